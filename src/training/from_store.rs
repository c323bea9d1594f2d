//! Reads label rows' values from offline tables.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, interleave};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::labels::Labels;
use crate::aggregate::empty_values;
use crate::columns::{conform, find_column, micros};
use crate::definition::TableFeature;
use crate::delta::{Table, TimeFilter};
use crate::error::Result;
use crate::intervals::Intervals;
use crate::job::Job;
use crate::materialize::TableState;
use crate::shuffle::Entities;

/// A feature's column in one version of its offline table.
pub struct StoredFeature {
    pub table: Arc<Table>,
    pub state: TableState,
    /// Where the stored feature emits.
    pub emitting: Intervals,
    /// Whether stale values are read too.
    pub reads_stale: bool,
}

/// One feature to read.
pub struct StoredRead<'a> {
    pub feature: &'a TableFeature,
    pub stored: &'a StoredFeature,
    pub output: &'a DataType,
    /// The label rows to read it for. The others get null.
    pub rows: &'a BooleanBuffer,
}

/// The labels' rows whose boundary is one of `boundaries`.
pub fn rows_at(labels: &Labels, feature: &TableFeature, boundaries: &Intervals) -> BooleanBuffer {
    let times = feature.timing().times_at(boundaries);
    &labels.complete & &BooleanBuffer::collect_bool(labels.len(), |row| times.contains(labels.times.value(row)))
}

/// One column per read. The reads are of one table.
pub fn read_stored(labels: &Labels, reads: &[StoredRead], job: &Job) -> Result<Vec<ArrayRef>> {
    let (table, rows, timing) = (&reads[0].stored.table, &reads[0].feature.rows, reads[0].feature.timing());
    let asked = reads.iter().fold(BooleanBuffer::new_unset(labels.len()), |asked, read| &asked | read.rows);
    let (mut entities, mut numbers) = (Entities::default(), Vec::new());
    entities.number(&labels.keys, &mut numbers);
    let place = |row: usize| (numbers[row], timing.end_at(labels.times.value(row)).saturating_add(timing.lag));
    let mut found: HashMap<(u32, i64), Option<(usize, usize)>> =
        asked.set_indices().map(|row| (place(row), None)).collect();

    let names = rows.entity.iter().chain([&rows.time]).chain(reads.iter().map(|read| &read.feature.name));
    let columns =
        names.map(|name| find_column(table.fields(), name, "the offline table")).collect::<Result<Vec<_>>>()?;
    let key_count = rows.entity.len();
    let stamps = labels.spans(&asked).map(|times| timing.end_at(times.start).saturating_add(timing.lag)..times.end);
    let matches = Mutex::new(Vec::new());
    let filter = TimeFilter { column: columns[key_count], inner: &[], times: &stamps };
    table.scan(table.files()?, &columns, Some(filter))?.run(job, |_, batch| {
        let stored_entities = entities.find(&labels.codec.encode(&batch.columns()[..key_count])?);
        let stamps = micros(batch.column(key_count));
        let places = stored_entities
            .into_iter()
            .zip(stamps.values())
            .map(|(entity, &stamp)| entity.map(|entity| (entity, stamp)).filter(|place| found.contains_key(place)));
        let places: Vec<Option<(u32, i64)>> = places.collect();
        let kept = filter_record_batch(&batch, &places.iter().map(|place| place.is_some()).collect::<BooleanArray>())?;
        matches.lock().push((places.into_iter().flatten().collect::<Vec<_>>(), kept));
        Ok(())
    })?;
    let matches = matches.into_inner();
    for (batch, (places, _)) in matches.iter().enumerate() {
        found.extend(places.iter().enumerate().map(|(row, &place)| (place, Some((batch, row)))));
    }
    let origins: Vec<_> = (0..labels.len()).map(|row| asked.value(row).then(|| found[&place(row)]).flatten()).collect();

    let column = |(index, read): (usize, &StoredRead)| {
        let parts = matches.iter().map(|(_, batch)| conform(batch.column(key_count + 1 + index), read.output));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let (empty, null) = ((parts.len(), 0), (parts.len() + 1, 0));
        parts.extend([empty_values(read.feature.operator.kind, read.output, 1)?, new_null_array(read.output, 1)]);
        let emits = rows_at(labels, read.feature, &read.stored.emitting);
        let origin = |(row, origin): (usize, &Option<(usize, usize)>)| match origin {
            _ if !read.rows.value(row) => null,
            Some(origin) => *origin,
            None if emits.value(row) => empty,
            None => null,
        };
        let origins: Vec<_> = origins.iter().enumerate().map(origin).collect();
        Ok(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &origins)?)
    };
    reads.iter().enumerate().map(column).collect()
}
