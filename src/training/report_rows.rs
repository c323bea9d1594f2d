//! The keys and times at which `compute_features` reports.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{Field, Schema};
use arrow::row::{RowConverter, SortField};

use super::graph::{Graph, Step};
use crate::columns::{Frame, batch_of, conform, timestamp_type, type_name, wider_type};
use crate::definition::TableFeature;
use crate::error::{Result, refuse};
use crate::job::Job;
use crate::materialize::rows_of;
use crate::source::EventSource;
use crate::storage::Location;
use crate::time::Micros;

/// Distinct keys and times in `bounds`, in order: the offline table's rows for fixed windows, and the source's for
/// the others.
pub fn keys_and_times(graph: &Graph, bounds: Range<Micros>, spill_folder: &Location, job: &Job) -> Result<Frame> {
    let mut groups: Vec<(&EventSource, Vec<TableFeature>)> = Vec::new();
    let shares_rows = |a: &TableFeature, b: &TableFeature| {
        a.rows == b.rows
            && a.window.is_fixed() == b.window.is_fixed()
            && (!a.window.is_fixed() || a.timing() == b.timing())
    };
    for node in &graph.nodes {
        let Step::Table(lookup) = &node.step else { continue };
        match groups.iter_mut().find(|(_, features)| shares_rows(&features[0], &lookup.feature)) {
            Some((_, features)) => features.push(lookup.feature.clone()),
            None => groups.push((&graph.sources[lookup.source].1, vec![lookup.feature.clone()])),
        }
    }
    let schema = Arc::new(Schema::new(common_fields(graph)?));
    let mut batches = Vec::new();
    for (source, features) in &groups {
        let job = job.part(1.0 / groups.len() as f64);
        let found = match features[0].window.is_fixed() {
            true => rows_of(features, source, &bounds, spill_folder, &job)?,
            false => source.keys_and_times(bounds.clone().into(), &job)?,
        };
        for batch in found {
            let columns =
                batch.columns().iter().zip(schema.fields()).map(|(column, field)| conform(column, field.data_type()));
            batches.push(batch_of(&schema, columns.collect::<Result<_>>()?, batch.num_rows())?);
        }
    }
    distinct_in_order(&concat_batches(&schema, &batches)?).map(Frame::from)
}

fn common_fields(graph: &Graph) -> Result<Vec<Field>> {
    let (definition, first) = &graph.sources[0];
    let mut fields: Vec<Field> =
        first.key_fields().map(|key| Field::new(key.name(), key.data_type().clone(), true)).collect();
    for (other, source) in &graph.sources {
        if !other.has_columns_of(definition) {
            refuse!(
                "compute_features takes features of one entity and timeseries_column, and was given {:?} with `{}` and \
                 {:?} with `{}`; call it once for each",
                definition.entity,
                definition.time,
                other.entity,
                other.time
            );
        }
        for (field, key) in fields.iter_mut().zip(source.key_fields()) {
            let Some(common) = wider_type(field.data_type(), key.data_type()) else {
                let (one, other) = (type_name(field.data_type()), type_name(key.data_type()));
                refuse!(
                    "key column `{}` is {one} in {} and {other} in {}",
                    key.name(),
                    first.rows.label,
                    source.rows.label
                );
            };
            field.set_data_type(common);
        }
    }
    fields.push(Field::new(first.time_field().name(), timestamp_type(), true));
    Ok(fields)
}

fn distinct_in_order(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns: Vec<ArrayRef> = batch.columns().iter().map(crate::columns::as_key).collect();
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let rows = converter.convert_columns(&columns)?;
    let mut order: Vec<u32> = (0..batch.num_rows() as u32).collect();
    order.sort_unstable_by_key(|&row| rows.row(row as usize));
    order.dedup_by_key(|row| rows.row(*row as usize));
    Ok(take_record_batch(&batch_of(&batch.schema(), columns, batch.num_rows())?, &UInt32Array::from(order))?)
}
