//! Carries out a plan in two stages: scan once into key-hash buckets, then sweep each bucket into files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;

use super::estimate::Estimate;
use super::layout::{Slices, Stored};
use super::merge::Bucket;
use super::plan::Plan;
use super::rows::Candidates;
use crate::columns::{batch_of, conform, find_column, micros};
use crate::delta::{FileWriters, NewFile, Table, TimeFilter};
use crate::error::Result;
use crate::intervals::Intervals;
use crate::job::Job;
use crate::runtime::{parallel, threads};
use crate::shuffle::{Buckets, Entities, KeyCodec, Rows, SealedBuckets, Selection};
use crate::source::{EventRead, EventSource, position_or_push, read_together};
use crate::window::Timeline;

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Table { folder: &'a Path },
    Memory { spill_folder: &'a Path },
}

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub schema: &'a SchemaRef,
    pub destination: Destination<'a>,
    pub source: Option<&'a EventSource>,
    pub table: Option<&'a Table>,
    pub stored: &'a Stored<'a>,
    /// The boundaries of the slices being replaced. Their rows outside the plan are copied.
    pub replace: &'a Intervals,
}

#[derive(Default)]
pub struct Written {
    pub files: Vec<NewFile>,
    pub batches: Vec<RecordBatch>,
    /// Rows recomputed, by slice.
    pub recomputed: BTreeMap<i64, u64>,
}

impl Run<'_> {
    /// Returns the files, and the slice length, which for a new table is chosen here.
    pub fn execute(&self, job: &Job) -> Result<(Written, Slices)> {
        let (keys, features) = self.types();
        let codec = KeyCodec::new(keys)?;
        let (columns, inputs) = self.inputs()?;
        let (Destination::Table { folder } | Destination::Memory { spill_folder: folder }) = self.destination;
        let read = self.source.map(|source| source.plan_read(&columns, self.plan.source_times(), None)).transpose()?;
        let mut slices = Slices { length: self.plan.next.slice_length };
        let stored_needed = self.plan.stored_needed();
        let stored_rows: u64 = self.stored.files(slices, &stored_needed).iter().map(|file| file.rows_estimate()).sum();
        let count = Buckets::count_for(read.as_ref().map_or(0, EventRead::rows_estimate) + stored_rows)?;

        let events =
            Buckets::new(count, read.as_ref().map(|read| read.input_types.clone()).unwrap_or_default(), folder);
        read.map_or(Ok(()), |read| read_together(&[(&read, &codec, &events)], &job.part(0.25)))?;
        let events = events.seal();
        let estimate = Estimate::new(self.plan, &events)?;
        estimate.check(self.plan)?;
        if self.table.is_none() {
            slices = Slices::suited_to(estimate.rows_per_boundary, self.plan.grid());
        }

        // With few slices, several files of each are written at once, so that no thread waits for another.
        let rows_per_slice = (estimate.rows_per_boundary as f64 * slices.length as f64).min(estimate.rows);
        let lanes = (threads()? as f64 * rows_per_slice / estimate.rows.max(1.0)).min(rows_per_slice / 65_536.0);
        let writers = FileWriters::new(folder, self.schema.clone(), lanes.ceil().max(1.0) as usize);
        let stored = Buckets::new(count, features, folder);
        self.read_stored(slices, &stored_needed, &codec, &stored, &writers, &job.part(0.1))?;
        let sweep = Sweep {
            run: self,
            slices,
            codec,
            inputs,
            events,
            stored: stored.seal(),
            writers,
            written: Mutex::default(),
        };
        parallel(0..count, |bucket| sweep.bucket(bucket, &job.part(0.6 / count as f64)))?;
        Ok((Written { files: sweep.writers.finish()?, ..sweep.written.into_inner() }, slices))
    }

    fn key_count(&self) -> usize {
        self.schema.fields().len() - self.plan.columns.len() - 1
    }

    /// The types of the keys and of the features.
    fn types(&self) -> (Vec<DataType>, Vec<DataType>) {
        let types: Vec<DataType> = self.schema.fields().iter().map(|field| field.data_type().clone()).collect();
        (types[..self.key_count()].to_vec(), types[self.key_count() + 1..].to_vec())
    }

    /// The source columns to read, and the position among them of each recomputed feature's input.
    fn inputs(&self) -> Result<(Vec<usize>, Vec<usize>)> {
        let (mut columns, mut inputs) = (Vec::new(), vec![0; self.plan.columns.len()]);
        for (planned, input) in self.plan.columns.iter().zip(&mut inputs) {
            let Some(source) = self.source.filter(|_| !planned.recompute.is_empty()) else { continue };
            *input = position_or_push(&mut columns, source.bind(&planned.feature)?.0);
        }
        Ok((columns, inputs))
    }

    /// Puts the stored rows that the sweep needs in `buckets`, and copies those that merely share a replaced slice.
    fn read_stored(
        &self,
        slices: Slices,
        needed: &Intervals,
        codec: &KeyCodec,
        buckets: &Buckets,
        writers: &FileWriters,
        job: &Job,
    ) -> Result<()> {
        let Some(table) = self.table else { return Ok(()) };
        let (grid, lag, key_count) = (self.plan.grid(), self.plan.next.lag, self.key_count());
        let copied = self.replace.minus(&self.plan.review);
        let wanted = needed.union(&copied);
        let stamps = wanted
            .map(|range| grid.boundary(range.start).saturating_add(lag)..grid.boundary(range.end).saturating_add(lag));
        let columns =
            self.schema.fields().iter().map(|field| find_column(table.fields(), field.name(), "the offline table"));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let filter = TimeFilter { column: columns[key_count], times: &stamps };
        table.scan(self.stored.files(slices, &wanted), &columns, Some(filter))?.run(job, |_, batch| {
            let widened = batch
                .columns()
                .iter()
                .zip(self.schema.fields())
                .map(|(column, field)| conform(column, field.data_type()));
            let batch = batch_of(self.schema, widened.collect::<Result<_>>()?, batch.num_rows())?;
            let boundaries =
                micros(batch.column(key_count)).unary(|stamp| grid.at_or_before(stamp.saturating_sub(lag)));
            copy_rows(&batch, boundaries.values(), &copied, slices, writers, job)?;
            let (keys, values) = (&batch.columns()[..key_count], batch.columns()[key_count + 1..].to_vec());
            buckets.add(Rows { keys: codec.encode(keys)?, times: boundaries, values }, needed, job)
        })
    }
}

fn copy_rows(
    batch: &RecordBatch,
    boundaries: &[i64],
    copied: &Intervals,
    slices: Slices,
    writers: &FileWriters,
    job: &Job,
) -> Result<()> {
    let mut by_slice: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
    for (&boundary, row) in boundaries.iter().zip(0..).filter(|(boundary, _)| copied.contains(**boundary)) {
        by_slice.entry(slices.of(boundary)).or_default().push(row);
    }
    by_slice.into_iter().try_for_each(|(slice, rows)| {
        writers.write(Slices::group(slice), &take_record_batch(batch, &UInt32Array::from(rows))?, job)
    })
}

/// The second stage: what every bucket's task shares.
struct Sweep<'a> {
    run: &'a Run<'a>,
    slices: Slices,
    codec: KeyCodec,
    inputs: Vec<usize>,
    events: SealedBuckets,
    stored: SealedBuckets,
    writers: FileWriters,
    written: Mutex<Written>,
}

impl Sweep<'_> {
    /// A bucket that a busy key has made too large is swept a stretch of time at once.
    fn bucket(&self, bucket: usize, job: &Job) -> Result<()> {
        let plan = self.run.plan;
        let of_events = self.events.cuts(bucket, job)?.into_iter().map(|time| plan.grid().at_or_after(time));
        let cuts: BTreeSet<i64> = of_events.chain(self.stored.cuts(bucket, job)?).chain([i64::MIN, i64::MAX]).collect();
        if cuts.len() > 2 {
            for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
                let plan = plan.within(&(start..end).into());
                self.stretch(
                    bucket,
                    &plan,
                    Selection::Times(&plan.source_times()),
                    Selection::Times(&plan.stored_needed()),
                    job,
                )?;
            }
        } else {
            self.stretch(bucket, plan, Selection::All, Selection::All, job)?;
        }
        job.advance(1.0);
        Ok(())
    }

    fn stretch(&self, bucket: usize, plan: &Plan, events: Selection, stored: Selection, job: &Job) -> Result<()> {
        job.check()?;
        let mut entities = Entities::default();
        let events = self.events.load(bucket, events, &mut entities)?;
        let stored = self.stored.load(bucket, stored, &mut entities)?;
        let (timeline, stored_order) =
            (Timeline::new(events.grouping(&entities), &events.values)?, stored.grouping(&entities));
        drop(events);
        let keys: Vec<ArrayRef> = self.codec.decode(&entities.into_keys())?;
        let bucket = Bucket {
            plan,
            schema: self.run.schema,
            slices: self.slices,
            inputs: &self.inputs,
            keys,
            events: timeline,
            stored: stored_order,
            stored_values: stored.values,
        };
        Candidates::new(plan).in_pieces(&bucket.events.grouping, &bucket.stored, |runs| {
            job.check()?;
            bucket.rows(runs)?.into_iter().try_for_each(|rows| {
                *self.written.lock().recomputed.entry(rows.slice).or_default() += rows.recomputed;
                match self.run.destination {
                    Destination::Table { .. } => self.writers.write(Slices::group(rows.slice), &rows.batch, job)?,
                    Destination::Memory { .. } => self.written.lock().batches.push(rows.batch),
                }
                Ok(())
            })
        })
    }
}
