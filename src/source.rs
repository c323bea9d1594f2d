//! A feature's source at one version: its columns checked against the definition, and its rows ready to shuffle.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::columns::{any_null, find_column, micros, type_name};
use crate::definition::{KeyedSource, TableFeature};
use crate::delta::{DataFile, Scan, Table, TimeFilter};
use crate::error::{Context, Result, refuse};
use crate::intervals::Intervals;
use crate::job::Job;
use crate::runtime::threads;
use crate::shuffle::{Buckets, KeyCodec, Rows};
use crate::time::Micros;

/// Identifies the rows that were read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceVersion {
    pub table_id: String,
    pub version: u64,
}

/// The earliest timestamp of a source, and a file that holds it. While that file is live, it need not be read again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Earliest {
    pub time: Micros,
    file: String,
    found_in: SourceVersion,
}

pub struct EventSource {
    table: Table,
    /// How messages name the source.
    label: String,
    keys: Vec<usize>,
    time: usize,
    opened: Mutex<HashSet<String>>,
}

/// A planned read of some of a source's columns and times.
pub struct EventScan<'a> {
    source: &'a EventSource,
    scan: Scan<'a>,
    times: &'a Intervals,
}

impl EventSource {
    pub fn new(table: Table, definition: &KeyedSource) -> Result<Self> {
        let label = format!("table `{}`", definition.source.table()?);
        let find = |name: &String| find_column(table.fields(), name, &label);
        let keys = definition.entity.iter().map(find).collect::<Result<Vec<_>>>()?;
        let time = find(&definition.time)?;
        let source = Self { table, label, keys, time, opened: Mutex::default() };
        source.check_types()?;
        Ok(source)
    }

    fn check_types(&self) -> Result<()> {
        let label = &self.label;
        for key in self.key_fields() {
            let data_type = key.data_type();
            if data_type.is_nested() || data_type.is_temporal() || data_type.is_null() {
                refuse!(
                    "entity column `{}` of {label} is {}; a key must be a number, a string, a boolean or binary",
                    key.name(),
                    type_name(data_type)
                );
            }
        }
        let name = self.time_field().name();
        match self.time_field().data_type() {
            DataType::Timestamp(..) => Ok(()),
            other => refuse!(
                "timeseries_column `{name}` of {label} is {}, and must be a timestamp. Convert it first, as in \
                 `CAST({name} AS TIMESTAMP)`",
                type_name(other)
            ),
        }
    }

    pub fn version(&self) -> SourceVersion {
        SourceVersion { table_id: self.table.id().to_owned(), version: self.table.version() }
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.keys.iter().map(|&key| self.field(key))
    }

    pub fn time_field(&self) -> &Field {
        self.field(self.time)
    }

    pub fn field(&self, column: usize) -> &Field {
        &self.table.fields()[column]
    }

    /// The column that `feature` reads, and the type of its values.
    pub fn bind(&self, feature: &TableFeature) -> Result<(usize, DataType)> {
        let input = &feature.operator.input;
        let subject = || format!("feature `{}`", feature.name);
        let column = find_column(self.table.fields(), input, &self.label).context(subject)?;
        let output = feature.operator.kind.output_type(self.field(column).data_type());
        Ok((column, output.context(|| format!("{}, over column `{input}` of {}", subject(), self.label))?))
    }

    /// How many data files have been opened so far.
    pub fn files_read(&self) -> usize {
        self.opened.lock().len()
    }

    fn scan_files<'a>(
        &'a self,
        files: impl IntoIterator<Item = &'a DataFile>,
        inputs: &[usize],
        times: &'a Intervals,
    ) -> Result<Scan<'a>> {
        let columns = [&self.keys[..], &[self.time], inputs].concat();
        let scan = self.table.scan(files, &columns, Some(TimeFilter { column: self.time, times }))?;
        self.opened.lock().extend(scan.files.iter().map(|file| file.path.clone()));
        Ok(scan)
    }

    pub fn scan<'a>(&'a self, inputs: &[usize], times: &'a Intervals) -> Result<EventScan<'a>> {
        Ok(EventScan { source: self, scan: self.scan_files(self.table.files()?, inputs, times)?, times })
    }

    /// The earliest timestamp among the rows that have a key. `known` is an earlier answer, to save reading.
    pub fn earliest(&self, known: Option<&Earliest>, job: &Job) -> Result<Option<Earliest>> {
        let version = self.version();
        if known.is_some_and(|known| known.found_in == version) {
            return Ok(known.cloned());
        }
        let mut best = None;
        let mut candidates = Vec::new();
        for file in self.table.files()? {
            match known.filter(|known| known.found_in.table_id == version.table_id && known.file == file.identity()) {
                Some(known) => best = Some((known.time, file)),
                None => candidates.push((self.table.time_bounds(file, self.time)?.start, file)),
            }
        }
        // Statistics give only a bound: they are cut to milliseconds, and count deleted and keyless rows.
        candidates.sort_by_key(|(least, _)| *least);
        let mut rest = &candidates[..];
        let mut at_once = 1;
        while let Some((least, _)) = rest.first()
            && best.is_none_or(|(time, _)| *least < time)
        {
            let now;
            (now, rest) = rest.split_at(at_once.min(rest.len()));
            at_once = threads()?;
            let earlier = Intervals::before(best.map_or(Micros::MAX, |(time, _)| time));
            let scan = self.scan_files(now.iter().map(|(_, file)| *file), &[], &earlier)?;
            let found = Mutex::new(Vec::new());
            scan.run(&job.part(0.0), |(position, _), batch| {
                found.lock().extend(self.earliest_in(&batch).map(|time| (time, &scan.files[position].path)));
                Ok(())
            })?;
            let found = found.into_inner().into_iter().min().and_then(|(time, path)| {
                now.iter().find(|(_, file)| &file.path == path).map(|(_, file)| (time, *file))
            });
            best = best.into_iter().chain(found).min_by_key(|(time, _)| *time);
        }
        Ok(best.map(|(time, file)| Earliest { time, file: file.identity(), found_in: version }))
    }

    fn earliest_in(&self, keys_and_time: &RecordBatch) -> Option<Micros> {
        let nulls = any_null(keys_and_time.columns());
        let times = micros(keys_and_time.column(self.keys.len())).values().clone();
        arrow::compute::min(&arrow::array::Int64Array::new(times, nulls))
    }
}

impl EventScan<'_> {
    pub fn rows_estimate(&self) -> u64 {
        self.scan.rows_estimate()
    }

    /// Reads the rows into `buckets`, with their keys as `codec`'s types.
    pub fn shuffle(&self, codec: &KeyCodec, buckets: &Buckets, job: &Job) -> Result<()> {
        let key_count = self.source.keys.len();
        self.scan.run(job, |_, batch| {
            let (keys, rest) = batch.columns().split_at(key_count);
            let rows = Rows { keys: codec.encode(keys)?, times: micros(&rest[0]), values: rest[1..].to_vec() };
            buckets.add(rows, self.times, job)
        })
    }
}
