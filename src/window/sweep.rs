//! Folds rows into panes, scans the blocks both ways and merges two states per window.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, NullArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{nullif, take};

use super::bounds::{Blocks, Panes, rows_in_windows};
use super::{Measure, Questions, Timeline};
use crate::aggregate::ordered::{self, RowWindows};
use crate::aggregate::{Algebra, Family, Packed, WithAlgebra};
use crate::definition::OperatorKind;
use crate::error::{Context, Error, Result};
use crate::time::Micros;

/// Positions among the measures, by window length.
type ByLength = BTreeMap<Micros, Vec<usize>>;

/// One column per measure, with one value per question.
pub fn evaluate(timeline: &Timeline, questions: &Questions, measures: &[Measure]) -> Result<Vec<ArrayRef>> {
    let mut sharing: BTreeMap<_, BTreeMap<_, ByLength>> = BTreeMap::new();
    let mut answers = vec![std::sync::Arc::new(NullArray::new(0)) as ArrayRef; measures.len()];
    let mut row_windows = BTreeMap::new();
    for (index, Measure { name, input, operator, shape, wanted }) in measures.iter().enumerate() {
        if let Some(family) = Family::of(*operator) {
            let lengths = sharing.entry(shape.panes).or_default().entry((*input, family)).or_default();
            lengths.entry(shape.length).or_default().push(index);
        } else {
            let rows = row_windows
                .entry(shape.length)
                .or_insert_with(|| rows_in_windows(&timeline.grouping, questions, shape.length));
            let windows = RowWindows { rows, runs: questions.runs.iter().map(|(_, asked)| asked.clone()).collect() };
            let values = ordered::evaluate(*operator, &timeline.inputs[*input], &windows);
            let mut values = values.context(|| format!("feature `{name}`"))?;
            if let Some(order) = &questions.order {
                values = take(&values, &UInt32Array::from(order.clone()), None)?;
            }
            answers[index] = only_wanted(values, wanted.as_ref())?;
        }
    }
    for (grid, states) in sharing {
        let lengths = || states.values().flat_map(|lengths| lengths.keys().copied());
        let panes = Panes::cut(&timeline.grouping, questions, grid, lengths().max().unwrap_or(0));
        let mut blocks = BTreeMap::new();
        for length in lengths() {
            blocks.entry(length).or_insert_with(|| Blocks::lay(&panes, questions, length));
        }
        for ((input, family), lengths) in &states {
            let input = &timeline.inputs[*input];
            let nulls = input.values().logical_nulls().filter(|nulls| nulls.null_count() > 0);
            let sweep = Sweep {
                panes: &panes,
                blocks: &blocks,
                nulls,
                carried: input.carried.as_ref(),
                lengths,
                measures,
                answers: &mut answers,
            };
            input.apply(*family, sweep)?;
        }
    }
    Ok(answers)
}

/// All the measures that share one column's pane states.
struct Sweep<'a> {
    panes: &'a Panes,
    blocks: &'a BTreeMap<Micros, Blocks>,
    nulls: Option<NullBuffer>,
    carried: Option<&'a BinaryArray>,
    lengths: &'a ByLength,
    measures: &'a [Measure<'a>],
    answers: &'a mut [ArrayRef],
}

impl WithAlgebra for Sweep<'_> {
    fn run<A: Algebra>(self, algebra: &A) -> Result<()> {
        let fold = |rows: &std::ops::Range<u32>| {
            let present = (rows.start as usize..rows.end as usize)
                .filter(|&row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            present.fold(A::EMPTY, |state, row| algebra.add(state, row))
        };
        let mut panes: Vec<A::State> = self.panes.rows.iter().map(fold).collect();
        if let Some(carried) = self.carried {
            // A carried row is so early that it has a pane to itself.
            for (pane, rows) in
                panes.iter_mut().zip(&self.panes.rows).filter(|(_, rows)| carried.is_valid(rows.start as usize))
            {
                let state = Packed::unpack(&mut carried.value(rows.start as usize));
                *pane = state
                    .ok_or_else(|| Error::Failed("the carried state is damaged; refresh with full=True".into()))?;
            }
        }
        let (mut heads, mut tails) = (vec![A::EMPTY; panes.len() + 1], vec![A::EMPTY; panes.len() + 1]);
        for (length, sharing) in self.lengths {
            let Blocks { opens, covers } = &self.blocks[length];
            let mut state = A::EMPTY;
            for ((head, &pane), &opens) in heads[1..].iter_mut().zip(&panes).zip(opens) {
                state = if opens { pane } else { A::merge(state, pane) };
                *head = state;
            }
            for ((tail, &pane), &closes) in tails[1..].iter_mut().zip(&panes).zip(&opens[1..]).rev() {
                state = if closes { pane } else { A::merge(pane, state) };
                *tail = state;
            }
            let windows: Vec<A::State> =
                covers.iter().map(|cover| A::merge(tails[cover.tail as usize], heads[cover.head as usize])).collect();
            for &index in sharing {
                let Measure { name, operator, wanted, .. } = &self.measures[index];
                let values = match operator {
                    OperatorKind::TotalState | OperatorKind::MomentsState => Ok(packed(&windows)),
                    _ => algebra.finish(*operator, &windows, wanted.as_ref()),
                }
                .context(|| format!("feature `{name}`"))?;
                self.answers[index] = only_wanted(values, wanted.as_ref())?;
            }
        }
        Ok(())
    }
}

fn packed<S: Packed>(states: &[S]) -> ArrayRef {
    let bytes = |state: &S| {
        let mut bytes = Vec::new();
        state.pack(&mut bytes);
        bytes
    };
    std::sync::Arc::new(BinaryArray::from_iter_values(states.iter().map(bytes)))
}

fn only_wanted(values: ArrayRef, wanted: Option<&NullBuffer>) -> Result<ArrayRef> {
    match wanted {
        Some(wanted) if wanted.null_count() > 0 => Ok(nullif(&values, &BooleanArray::from(!wanted.inner()))?),
        _ => Ok(values),
    }
}
