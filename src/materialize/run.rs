//! Carries out a plan in two stages: scan once into key-hash buckets, then sweep each bucket into files.

use std::collections::BTreeMap;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;

use super::carry::{self, Carry};
use super::estimate::Estimate;
use super::layout::{Slices, Stored};
use super::plan::Plan;
use super::sweep::{Carrying, Sweep};
use crate::columns::{batch_of, conform, find_column, micros};
use crate::delta::{FileWriters, NewFile, Table, TimeFilter, Tuning};
use crate::error::{Error, Result};
use crate::intervals::Intervals;
use crate::job::Job;
use crate::runtime::{parallel, threads};
use crate::shuffle::{Buckets, KeyCodec, Rows};
use crate::source::{EventRead, EventSource, position_or_push, read_together};
use crate::storage::Location;

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Table { folder: &'a Location },
    Memory { spill_folder: &'a Location },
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
    pub carry: Vec<NewFile>,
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
            slices = Slices::suited_to(estimate.rows_per_boundary, self.plan);
        }

        // With few slices, several files of each are written at once, so that no thread waits for another.
        let rows_per_slice = (estimate.rows_per_boundary as f64 * slices.length as f64).min(estimate.rows);
        let lanes = (threads()? as f64 * rows_per_slice / estimate.rows.max(1.0)).min(rows_per_slice / 65_536.0);
        let writers = FileWriters::new(folder, self.schema.clone(), Tuning::Speed, lanes.ceil().max(1.0) as usize);
        let stored = Buckets::new(count, features, folder);
        self.read_stored(slices, &stored_needed, &codec, &stored, &writers, &job.part(0.1))?;
        let carry = Carry::of(self.plan, &self.schema.fields()[..self.key_count()], self.source)?.map(|carry| {
            carry::folder_in(folder).create_folder()?;
            let (past, next) = (
                carry.read(folder, &codec, count, job)?.seal(),
                FileWriters::new(&carry::folder_in(folder), carry.schema.clone(), Tuning::Speed, 1),
            );
            Ok::<_, Error>(Carrying { carry, past, next })
        });
        let sweep = Sweep {
            carrying: carry.transpose()?,
            run: self,
            slices,
            codec,
            inputs,
            events,
            stored: stored.seal(),
            writers,
            written: Mutex::default(),
        };
        parallel(sweep.events.by_size(), |bucket| sweep.bucket(bucket, &job.part(0.6 / count as f64)))?;
        let carry = sweep.carrying.map_or(Ok(Vec::new()), |carrying| carrying.next.finish())?;
        if !carry.is_empty() {
            carry::folder_in(folder).sync_folder()?;
        }
        Ok((Written { files: sweep.writers.finish()?, carry, ..sweep.written.into_inner() }, slices))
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
            let is_read = !planned.recompute.is_empty() || (planned.is_lifetime() && self.plan.advances_carry);
            let Some(source) = self.source.filter(|_| is_read) else { continue };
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
        let filter = TimeFilter { column: columns[key_count], inner: &[], times: &stamps };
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
