//! Rows split by key hash, in memory while they fit and in an unnamed file after that.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_empty_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat, concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use super::keys::{Entities, narrowed, stable_hashes, widened};
use crate::columns::counting_sort;
use crate::error::{Context, Result};
use crate::intervals::Intervals;
use crate::job::Job;
use crate::runtime::threads;
use crate::time::Micros;
use crate::window::Grouping;

/// A bucket of this many rows is swept inside the processor's cache.
const ROWS_PER_BUCKET: u64 = 1 << 16;
/// More buckets than this make each one's share of a batch too small to handle cheaply.
const MAX_BUCKETS: u64 = 1 << 10;
/// Spilling less than this at a time would cost more in bookkeeping than it frees.
const LEAST_SPILL_BYTES: usize = 256 << 10;

/// Sweeping a bucket takes about this many times its size.
const SWEEP_OVERHEAD: usize = 4;
/// A bucket smaller than this is never swept in stretches.
const LEAST_SPLIT_BYTES: usize = 4 << 20;

/// Rows as the shuffle moves them.
pub struct Rows {
    /// Encoded by a [`super::KeyCodec`].
    pub keys: ArrayRef,
    pub times: Int64Array,
    pub values: Vec<ArrayRef>,
}

pub struct Buckets {
    count: usize,
    value_types: Vec<DataType>,
    spill_folder: PathBuf,
    /// One bit per range of key hashes, set where a wanted key falls. Without it, all keys are wanted.
    wanted_hashes: Option<BooleanBuffer>,
    /// How many such sets of buckets share the memory for source rows.
    shares: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    chunks: Vec<Chunk>,
    bytes: usize,
    spilled: Spilled,
}

/// A batch of key, time and values, ordered by bucket.
struct Chunk {
    batch: RecordBatch,
    starts: Vec<u32>,
    first_time: Micros,
    row_bytes: usize,
}

/// Each spill adds one Arrow stream per bucket to one file.
#[derive(Default)]
struct Spilled {
    file: Option<File>,
    /// For each spill, where each bucket's stream starts, and a last end.
    starts: Vec<Vec<u64>>,
}

/// Which of a bucket's rows to load.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    All,
    Times(&'a Intervals),
    /// An even sample of about this many bytes.
    Sample(usize),
}

/// One bucket's rows, with their entities numbered.
pub struct Loaded {
    pub entities: Vec<u32>,
    pub times: Vec<Micros>,
    pub values: Vec<ArrayRef>,
}

impl Loaded {
    pub fn grouping(&self, entities: &Entities) -> Grouping {
        Grouping::new(&self.entities, &self.times, entities.count())
    }
}

impl Chunk {
    fn part(&self, bucket: usize) -> Option<RecordBatch> {
        let (start, end) = (self.starts[bucket] as usize, self.starts[bucket + 1] as usize);
        (start < end).then(|| self.batch.slice(start, end - start))
    }
}

impl Buckets {
    /// How many buckets suit about `rows` rows.
    pub fn count_for(rows: u64) -> Result<usize> {
        let for_threads = (rows / 1024).min(4 * threads()? as u64);
        Ok((rows / ROWS_PER_BUCKET).max(for_threads).clamp(1, MAX_BUCKETS) as usize)
    }

    pub fn new(count: usize, value_types: Vec<DataType>, spill_folder: &Path) -> Self {
        let spill_folder = spill_folder.to_owned();
        Self { count, value_types, spill_folder, wanted_hashes: None, shares: 1, held: Mutex::default() }
    }

    /// Drops nearly all rows whose key is not among `keys`.
    pub fn for_keys(self, keys: &dyn Array) -> Self {
        let bits = (8 * keys.len()).next_power_of_two().min(1 << 23);
        let mut wanted = BooleanBufferBuilder::new(bits);
        wanted.append_n(bits, false);
        stable_hashes(keys).into_iter().for_each(|hash| wanted.set_bit(hash as usize & (bits - 1), true));
        Self { wanted_hashes: Some(wanted.finish()), ..self }
    }

    pub fn one_of(self, shares: usize) -> Self {
        Self { shares, ..self }
    }

    /// Adds the rows that have a key and a time in `wanted`. Any thread may call it.
    pub fn add(&self, rows: Rows, wanted: &Intervals, job: &Job) -> Result<()> {
        let times = rows.times.values();
        let nulls = NullBuffer::union(rows.keys.nulls(), rows.times.nulls());
        let (least, greatest) =
            times.iter().fold((Micros::MAX, Micros::MIN), |(a, b), &time| (a.min(time), b.max(time)));
        let span = least..greatest.saturating_add(1);
        let discarded = self.count as u32;
        let bucket_of = |hash: u64| match &self.wanted_hashes {
            Some(wanted) if !wanted.value(hash as usize & (wanted.len() - 1)) => discarded,
            _ => (((hash >> 32) * self.count as u64) >> 32) as u32,
        };
        let mut buckets: Vec<u32> = stable_hashes(&rows.keys).into_iter().map(bucket_of).collect();
        if let (None, [only]) = (&nulls, wanted.ranges()) {
            if !wanted.covers(&span) {
                buckets
                    .iter_mut()
                    .zip(times)
                    .for_each(|(bucket, time)| *bucket = if only.contains(time) { *bucket } else { discarded });
            }
        } else if nulls.is_some() || !wanted.covers(&span) {
            for (row, bucket) in buckets.iter_mut().enumerate() {
                let is_wanted = wanted.contains(times[row]) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                *bucket = if is_wanted { *bucket } else { discarded };
            }
        }
        let (mut order, starts) = counting_sort(&buckets, self.count + 1);
        order.truncate(starts[self.count] as usize);
        let Some(first_time) = order.first().map(|&row| times[row as usize]) else { return Ok(()) };
        let columns = [narrowed(rows.keys), Arc::new(rows.times)].into_iter().chain(rows.values);
        let batch = untitled(columns)?;
        let batch = take_record_batch(&batch, &UInt32Array::from(order))?;
        let mut held = self.held.lock();
        held.bytes += batch.get_array_memory_size() + size_of_val(&starts[..]);
        held.chunks.push(Chunk {
            row_bytes: batch.get_array_memory_size() / batch.num_rows(),
            batch,
            starts,
            first_time,
        });
        // A job has two sets of buckets, and needs the rest to sweep and to write.
        if held.bytes > (job.memory_limit() / 4 / self.shares).max(LEAST_SPILL_BYTES) {
            self.spill(&mut held).context(|| format!("spilling to {}", self.spill_folder.display()))?;
        }
        Ok(())
    }

    fn spill(&self, Held { chunks, bytes, spilled }: &mut Held) -> Result<()> {
        chunks.sort_by_key(|chunk| chunk.first_time);
        let file = spilled.file.take().map_or_else(|| tempfile::tempfile_in(&self.spill_folder), Ok)?;
        let file = spilled.file.insert(file);
        let mut starts = vec![file.stream_position()?];
        for bucket in 0..self.count {
            // One stream has one schema, and not every chunk's keys were narrow.
            let uniform = |part: RecordBatch| {
                untitled([widened(part.column(0))].into_iter().chain(part.columns()[1..].iter().cloned()))
            };
            let parts =
                chunks.iter().filter_map(|chunk| chunk.part(bucket)).map(uniform).collect::<Result<Vec<_>>>()?;
            if let Some(schema) = parts.first().map(RecordBatch::schema) {
                let mut writer = StreamWriter::try_new_buffered(&*file, &schema)?;
                for some in parts.chunks(64) {
                    writer.write(&concat_batches(&schema, some)?)?;
                }
                writer.into_inner()?.flush()?;
            }
            starts.push(file.stream_position()?);
        }
        spilled.starts.push(starts);
        (*chunks, *bytes) = Default::default();
        Ok(())
    }

    /// Ends the adding. Putting the chunks in time order spares most entities a sort.
    pub fn seal(self) -> SealedBuckets {
        let Held { mut chunks, spilled, .. } = self.held.into_inner();
        chunks.sort_by_key(|chunk| chunk.first_time);
        SealedBuckets { count: self.count, value_types: self.value_types, chunks, spilled }
    }
}

/// Buckets that any number of threads can read.
pub struct SealedBuckets {
    pub count: usize,
    value_types: Vec<DataType>,
    chunks: Vec<Chunk>,
    spilled: Spilled,
}

impl SealedBuckets {
    /// About how many bytes a bucket's rows take.
    pub fn bytes(&self, bucket: usize) -> usize {
        let held = self.chunks.iter().map(|chunk| {
            let rows = (chunk.starts[bucket + 1] - chunk.starts[bucket]) as usize;
            rows * chunk.row_bytes
        });
        let spilled = self.spilled.starts.iter().map(|starts| (starts[bucket + 1] - starts[bucket]) as usize);
        held.chain(spilled).sum()
    }

    /// The buckets, largest first, so that a busy key's does not start when the other threads are nearly done.
    pub fn by_size(&self) -> Vec<usize> {
        let mut buckets: Vec<usize> = (0..self.count).collect();
        buckets.sort_by_cached_key(|&bucket| std::cmp::Reverse(self.bytes(bucket)));
        buckets
    }

    /// Times that cut a bucket too large to sweep at once into even stretches. For most buckets there are none.
    pub fn cuts(&self, bucket: usize, job: &Job) -> Result<Vec<Micros>> {
        let allowed = (job.memory_limit() / (2 * SWEEP_OVERHEAD * threads()?)).max(LEAST_SPLIT_BYTES);
        let stretches = self.bytes(bucket).div_ceil(allowed);
        if stretches <= 1 {
            return Ok(Vec::new());
        }
        let mut times = self.load(bucket, Selection::Sample(1 << 20), &mut Entities::default())?.times;
        times.sort_unstable();
        Ok(times.iter().step_by(times.len().div_ceil(stretches)).skip(1).copied().collect())
    }

    pub fn load(&self, bucket: usize, selection: Selection, entities: &mut Entities) -> Result<Loaded> {
        let mut loaded = Loaded { entities: Vec::new(), times: Vec::new(), values: Vec::new() };
        let mut values: Vec<Vec<ArrayRef>> = vec![Vec::new(); self.value_types.len()];
        let stride = if let Selection::Sample(bytes) = selection { self.bytes(bucket).div_ceil(bytes) } else { 1 };
        let mut keep = |mut batch: RecordBatch| -> Result<()> {
            if let Selection::Times(only) = selection {
                let times = batch.column(1).as_primitive::<Int64Type>();
                batch = filter_record_batch(&batch, &BooleanArray::from_unary(times, |time| only.contains(time)))?;
            } else if stride > 1 {
                let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(stride));
                batch = take_record_batch(&batch, &rows)?;
            }
            entities.number(&widened(batch.column(0)), &mut loaded.entities);
            loaded.times.extend_from_slice(batch.column(1).as_primitive::<Int64Type>().values());
            values.iter_mut().zip(&batch.columns()[2..]).for_each(|(parts, part)| parts.push(part.clone()));
            Ok(())
        };
        for (file, starts) in self.spilled.file.iter().cycle().zip(&self.spilled.starts) {
            let mut bytes = vec![0; (starts[bucket + 1] - starts[bucket]) as usize];
            file.read_exact_at(&mut bytes, starts[bucket])?;
            if !bytes.is_empty() {
                StreamReader::try_new(&bytes[..], None)?.try_for_each(|batch| keep(batch?))?;
            }
        }
        self.chunks.iter().filter_map(|chunk| chunk.part(bucket)).try_for_each(&mut keep)?;
        for (parts, data_type) in values.into_iter().zip(&self.value_types) {
            let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            loaded.values.push(if parts.is_empty() { new_empty_array(data_type) } else { concat(&parts)? });
        }
        Ok(loaded)
    }
}

fn untitled(columns: impl Iterator<Item = ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?)
}
