//! Writes a user's frame to a table: creating it, adding to it or replacing its rows.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchReader, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Fields, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Change, FileGroup, FileWriters, Table, Tuning};
use crate::columns::{
    batch_of, canonical_field, conform_columns, find_column, holds_values_of, type_name, without_index,
};
use crate::definition::check_distinct;
use crate::error::{Error, Result, refuse};
use crate::job::Job;

/// Rows converted and encoded between two looks at whether to stop.
const STEP_ROWS: usize = 1 << 17;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteMode {
    Error,
    Append,
    Overwrite,
}

/// Writes `rows` to the table `base`, or to a new one in `folder`.
pub fn write_rows(
    folder: &Path,
    mut base: Option<Table>,
    rows: Box<dyn RecordBatchReader + Send>,
    mode: WriteMode,
    partition_by: Option<&[String]>,
    job: &Job,
) -> Result<()> {
    let replaces = mode == WriteMode::Overwrite;
    base.as_ref().map_or(Ok(()), |base| check_writable(base, replaces))?;
    let fields = target_fields(&without_index(rows.schema().fields()), base.as_ref(), replaces)?;
    let partitions = partition_positions(&fields, base.as_ref(), partition_by, replaces)?;
    let partition_columns: Vec<String> = partitions.iter().map(|&column| fields[column].name().clone()).collect();
    let stored: Vec<usize> = (0..fields.len()).filter(|column| !partitions.contains(column)).collect();
    let schema = Arc::new(Schema::new(fields.clone()));
    let writers = FileWriters::new(folder, Arc::new(schema.project(&stored)?), Tuning::Size, 1);
    for batch in rows {
        let batch = batch.map_err(|error| Error::Invalid(format!("the frame cannot be read: {error}")))?;
        for start in (0..batch.num_rows()).step_by(STEP_ROWS) {
            let step = batch.slice(start, STEP_ROWS.min(batch.num_rows() - start));
            let columns = conform_columns(step.schema().fields(), step.columns(), step.num_rows(), &fields)?;
            let step =
                batch_of(&schema, columns, step.num_rows()).map_err(|error| Error::Invalid(error.to_string()))?;
            for (partition_values, part) in split_by_partition(&step, &partitions)? {
                writers.write(FileGroup { prefix: "part".into(), partition_values }, &part.project(&stored)?, job)?;
            }
        }
    }
    let mut files = writers.finish()?;
    loop {
        job.check()?;
        let is_reshaped =
            base.as_ref().is_none_or(|base| base.fields() != &fields || base.partition_columns() != partition_columns);
        if is_reshaped && base.is_some() && !replaces {
            return Err(Error::Failed("its columns were changed by another writer meanwhile; append again".into()));
        }
        let change = Change {
            operation: "WRITE",
            fields: is_reshaped.then_some(&fields),
            partition_columns: is_reshaped.then_some(&partition_columns),
            remove: Table::files_of(base.as_ref().filter(|_| replaces))?.iter().collect(),
            add: &mut files,
            ..Change::default()
        };
        if change.commit(folder, base.as_ref())? {
            return Ok(());
        }
        check_writable(base.insert(Table::open(folder, None)?), replaces)?;
    }
}

/// The table's columns after the write.
fn target_fields(given: &Fields, base: Option<&Table>, replaces: bool) -> Result<Fields> {
    if given.is_empty() {
        refuse!("the frame has no columns");
    }
    check_distinct("the frame's columns", given.iter().map(|field| field.name()))?;
    if let Some(base) = base.filter(|_| !replaces) {
        for field in given {
            let target = base.fields()[find_column(base.fields(), field.name(), "the table")?].data_type();
            if !holds_values_of(target, field.data_type()) {
                let (given, target) = (type_name(field.data_type()), type_name(target));
                refuse!("column `{}` is {given} in the frame and {target} in the table", field.name());
            }
        }
        base.fields().iter().try_for_each(|field| find_column(given, field.name(), "the frame").map(drop))?;
        return Ok(base.fields().clone());
    }
    let target = |field: &Arc<arrow::datatypes::Field>| {
        // An untyped column, as in an empty pandas frame, says nothing against the type that it had.
        let earlier = base.filter(|_| field.data_type().is_null()).and_then(|base| base.fields().find(field.name()));
        earlier.map_or_else(|| canonical_field(field), |(_, earlier)| canonical_field(earlier))
    };
    given.iter().map(target).collect()
}

fn partition_positions(
    fields: &Fields,
    base: Option<&Table>,
    asked: Option<&[String]>,
    replaces: bool,
) -> Result<Vec<usize>> {
    let position = |name: &String| find_column(fields, name, "the frame");
    let existing: Vec<usize> = base.map_or(&[][..], Table::partition_columns).iter().flat_map(position).collect();
    check_distinct("partition_by", asked.unwrap_or_default())?;
    let positions = asked.map_or(Ok(existing.clone()), |names| names.iter().map(position).collect())?;
    if let Some(base) = base.filter(|_| !replaces && positions != existing) {
        refuse!(
            "it is partitioned by {:?}, and only mode=\"overwrite\" can change partition_by",
            base.partition_columns()
        );
    }
    if positions.len() == fields.len() {
        refuse!("partition_by cannot name every column");
    }
    for field in positions.iter().map(|&position| &fields[position]) {
        if field.data_type().is_nested() || field.data_type() == &DataType::Binary {
            refuse!("partition_by cannot name `{}`, which is {}", field.name(), type_name(field.data_type()));
        }
    }
    Ok(positions)
}

type PartitionValues = BTreeMap<String, Option<String>>;

fn split_by_partition(batch: &RecordBatch, partitions: &[usize]) -> Result<Vec<(PartitionValues, RecordBatch)>> {
    if partitions.is_empty() {
        return Ok(vec![(PartitionValues::new(), batch.clone())]);
    }
    let columns: Vec<ArrayRef> = partitions.iter().map(|&column| batch.column(column).clone()).collect();
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let types: Vec<_> = columns.iter().map(|column| arrow::row::SortField::new(column.data_type().clone())).collect();
    let keys = arrow::row::RowConverter::new(types)?.convert_columns(&columns)?;
    let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    keys.iter().zip(0..).for_each(|(key, row)| groups.entry(key).or_default().push(row));
    let group = |rows: Vec<u32>| {
        let (mut values, row) = (PartitionValues::new(), rows[0] as usize);
        for (column, &position) in columns.iter().zip(partitions) {
            let name = batch.schema_ref().field(position).name().clone();
            let text = ArrayFormatter::try_new(column, &options)?.value(row).try_to_string()?;
            if column.is_valid(row) && text.is_empty() {
                refuse!("partition column `{name}` holds an empty string, which Delta would read back as null");
            }
            let text = if column.data_type().is_floating() { text.replace("inf", "Infinity") } else { text };
            values.insert(name, column.is_valid(row).then_some(text));
        }
        Ok((values, take_record_batch(batch, &UInt32Array::from(rows))?))
    };
    groups.into_values().map(group).collect()
}

/// Refuses a table that asks its writers for something that is not done here.
fn check_writable(table: &Table, replaces: bool) -> Result<()> {
    const HARMLESS: [&str; 13] = [
        "appendOnly",
        "changeDataFeed",
        "checkConstraints",
        "columnMapping",
        "deletionVectors",
        "domainMetadata",
        "generatedColumns",
        "identityColumns",
        "invariants",
        "timestampNtz",
        "typeWidening",
        "v2Checkpoint",
        "vacuumProtocolCheck",
    ];
    let configuration = table.snapshot.table_configuration();
    let protocol = serde_json::to_value(configuration.protocol())?;
    let features = protocol["writerFeatures"].as_array().into_iter().flatten().filter_map(|name| name.as_str());
    let schema = configuration.metadata().schema_string();
    let is_set =
        |key: &str, value: &str| table.properties().get(key).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let in_use = [
        ("appendOnly", replaces && is_set("delta.appendOnly", "true")),
        ("checkConstraints", table.properties().keys().any(|key| key.starts_with("delta.constraints."))),
        ("columnMapping", &table.stored != table.fields()),
        ("generatedColumns", schema.contains("\"delta.generationExpression\"")),
        ("identityColumns", schema.contains("\"delta.identity.")),
        ("invariants", schema.contains("\"delta.invariants\"")),
    ];
    let unknown = features.filter(|name| !HARMLESS.contains(name));
    match unknown.chain(in_use.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name)).next() {
        Some(feature) => refuse!("it uses the Delta feature `{feature}`; write to it with the engine that made it"),
        None => Ok(()),
    }
}
