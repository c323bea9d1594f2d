//! The statistics that a Delta log holds for each data file.

use std::ops::Range;

use arrow::datatypes::{DataType, Field, Fields};
use chrono::{DateTime, NaiveDateTime, SecondsFormat};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Value, json};

use super::schema::struct_fields;
use crate::time::{CALENDAR, DAY, Micros};

/// A range that holds every value of the timestamp at `path`, given a file's statistics.
pub fn time_bounds(stats: Option<&str>, path: &[&str]) -> Range<Micros> {
    let stats: Value = stats.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let bound = |kind: &str| {
        let text = path.iter().fold(&stats[kind], |parent, name| &parent[name]).as_str()?;
        let zoned = DateTime::parse_from_rfc3339(text).map(|time| time.naive_utc());
        let time = zoned.or_else(|_| text.replace(' ', "T").parse::<NaiveDateTime>()).ok()?;
        Some(time.and_utc().timestamp_micros())
    };
    // Writers cut timestamps to milliseconds, and some cut towards zero before 1970.
    let least = bound("minValues").map(|time| if time <= 0 { time - 999 } else { time });
    least.unwrap_or(Micros::MIN)..bound("maxValues").map_or(Micros::MAX, |time| time + 1000)
}

/// The least and greatest value of a column chunk of integers, dates or timestamps.
pub fn integer_bounds(statistics: &Statistics) -> Option<(i64, i64)> {
    match statistics {
        Statistics::Int32(values) => Some((i64::from(*values.min_opt()?), i64::from(*values.max_opt()?))),
        Statistics::Int64(values) => Some((*values.min_opt()?, *values.max_opt()?)),
        _ => None,
    }
}

/// A written file's statistics. Only integers, dates and timestamps get bounds: theirs are short and exact.
pub fn describe(fields: &Fields, footer: &ParquetMetaData) -> String {
    let (mut least, mut greatest, mut nulls) = (json!({}), json!({}), json!({}));
    let schema = footer.file_metadata().schema_descr();
    for leaf in 0..schema.num_columns() {
        let Some(path) = path_to(&fields[schema.get_column_root_idx(leaf)], &schema.column(leaf).path().parts()[1..])
        else {
            continue;
        };
        let field = path[path.len() - 1];
        let record = |stats: &mut Value, value: Value| {
            *path.iter().fold(stats, |parent, field| &mut parent[field.name()]) = value;
        };
        let chunks: Option<Vec<&Statistics>> =
            footer.row_groups().iter().map(|group| group.column(leaf).statistics()).collect();
        let Some(chunks) = chunks.filter(|_| !field.data_type().is_nested()) else { continue };
        if let Some(count) = chunks.iter().map(|chunk| chunk.null_count_opt()).sum::<Option<u64>>() {
            record(&mut nulls, count.into());
        }
        let bounds = chunks.into_iter().filter_map(integer_bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let as_json = |value| bound_json(field.data_type(), value);
        if let Some((Some(low), Some(high))) = bounds.map(|(low, high)| (as_json(low), as_json(high))) {
            record(&mut least, low);
            record(&mut greatest, high);
        }
    }
    let rows = footer.file_metadata().num_rows();
    json!({"numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}).to_string()
}

/// A column, then the fields that `names` lead through, unless a list or a map is on the way.
fn path_to<'a>(column: &'a Field, names: &[String]) -> Option<Vec<&'a Field>> {
    let mut path = vec![column];
    for name in names {
        path.push(struct_fields(path.last()?)?.find(name)?.1);
    }
    Some(path)
}

fn bound_json(data_type: &DataType, value: i64) -> Option<Value> {
    let in_calendar = |time: Micros| DateTime::from_timestamp_micros(time).filter(|_| CALENDAR.contains(&time));
    match data_type {
        DataType::Timestamp(_, Some(_)) => {
            Some(in_calendar(value)?.to_rfc3339_opts(SecondsFormat::AutoSi, true).into())
        }
        DataType::Timestamp(_, None) => Some(in_calendar(value)?.format("%Y-%m-%dT%H:%M:%S%.f").to_string().into()),
        DataType::Date32 => Some(in_calendar(value.saturating_mul(DAY))?.date_naive().to_string().into()),
        _ => data_type.is_integer().then(|| value.into()),
    }
}
