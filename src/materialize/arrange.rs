//! Orders a piece's candidates by slice, so that the kernel's answers are written as they come.

use std::cell::RefCell;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

use super::layout::Slices;
use super::rows::Run;
use crate::intervals::Intervals;

/// Consecutive boundaries of one entity, in one slice.
pub struct Segment {
    pub entity: usize,
    pub boundaries: Range<i64>,
}

pub struct Arranged {
    /// By slice, and then as given. A *row* is a position among their boundaries.
    pub segments: Vec<Segment>,
    /// Each slice's rows.
    pub slices: Vec<(i64, Range<usize>)>,
    /// For each row, its position among the runs' boundaries.
    pub order: Vec<u32>,
    /// Each segment's first row, with the row of the boundary before it if that is in the same run.
    firsts: Vec<(usize, Option<usize>)>,
    /// The rows that are there only for the sake of the next.
    context: Vec<usize>,
    hull: Range<i64>,
    /// A table's features mostly ask for the same few.
    masks: RefCell<Vec<(Intervals, BooleanBuffer)>>,
}

impl Arranged {
    pub fn new(runs: &[Run], slices: Slices) -> Self {
        // Slice, run, boundaries and the first's position among the runs'.
        let mut cut: Vec<(i64, usize, Range<i64>, u32)> = Vec::new();
        let mut position = 0;
        for (index, Run { boundaries, .. }) in runs.iter().enumerate() {
            let (mut start, mut slice) = (boundaries.start, slices.of(boundaries.start));
            while start < boundaries.end {
                let end = slices.boundaries(slice).end.min(boundaries.end);
                cut.push((slice, index, start..end, position));
                (position, start, slice) = (position + (end - start) as u32, end, slice + 1);
            }
        }
        cut.sort_by_key(|(slice, ..)| *slice);
        let (starts, ends) = (runs.iter().map(|run| run.boundaries.start), runs.iter().map(|run| run.boundaries.end));
        let mut arranged = Self {
            segments: Vec::with_capacity(cut.len()),
            slices: Vec::new(),
            order: Vec::with_capacity(position as usize),
            firsts: Vec::with_capacity(cut.len()),
            context: Vec::new(),
            hull: starts.min().unwrap_or(0)..ends.max().unwrap_or(0),
            masks: RefCell::default(),
        };
        let mut last_rows = vec![None; runs.len()];
        for (slice, run, boundaries, position) in cut {
            let first = arranged.order.len();
            arranged.order.extend(position..position + (boundaries.end - boundaries.start) as u32);
            let before = last_rows[run].replace(arranged.order.len() - 1);
            arranged.firsts.push((first, before));
            arranged.context.extend((before.is_none() && runs[run].starts_with_context).then_some(first));
            match arranged.slices.last_mut().filter(|(last, _)| *last == slice) {
                Some((_, rows)) => rows.end = arranged.order.len(),
                None => arranged.slices.push((slice, first..arranged.order.len())),
            }
            arranged.segments.push(Segment { entity: runs[run].entity, boundaries });
        }
        arranged
    }

    /// Which rows are at one of `boundaries`.
    pub fn mask(&self, boundaries: &Intervals) -> BooleanBuffer {
        if boundaries.covers(&self.hull) {
            return BooleanBuffer::new_set(self.order.len());
        }
        let boundaries: Intervals = boundaries.within(self.hull.clone()).collect();
        if let Some((_, mask)) = self.masks.borrow().iter().find(|(known, _)| *known == boundaries) {
            return mask.clone();
        }
        let mut mask = BooleanBufferBuilder::new(self.order.len());
        for segment in &self.segments {
            let mut next = segment.boundaries.start;
            for inside in boundaries.within(segment.boundaries.clone()) {
                mask.append_n((inside.start - next) as usize, false);
                mask.append_n((inside.end - inside.start) as usize, true);
                next = inside.end;
            }
            mask.append_n((segment.boundaries.end - next) as usize, false);
        }
        let mask = mask.finish();
        self.masks.borrow_mut().push((boundaries, mask.clone()));
        mask
    }

    /// The rows that should exist: those that are `filled`, or follow one that is.
    pub fn existing(&self, filled: &BooleanBuffer) -> BooleanBuffer {
        let mut follows = BooleanBufferBuilder::new(filled.len());
        follows.append(false);
        follows.append_buffer(&filled.slice(0, filled.len() - 1));
        self.firsts
            .iter()
            .for_each(|&(first, before)| follows.set_bit(first, before.is_some_and(|row| filled.value(row))));
        let mut existing = BooleanBufferBuilder::new(filled.len());
        existing.append_buffer(&(&follows.finish() | filled));
        self.context.iter().for_each(|&row| existing.set_bit(row, false));
        existing.finish()
    }
}
