//! How each column of a data file is encoded. Encoding is the largest cost of a materialization.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

const ROW_GROUP_ROWS: usize = 1 << 16;
const PAGE_ROWS: usize = 1 << 12;
const SAMPLE_ROWS: usize = 1024;

/// Chooses from a file's `first` rows.
pub fn properties_for(first: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(PAGE_ROWS)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    for (field, values) in first.schema_ref().fields().iter().zip(first.columns()) {
        let column = || ColumnPath::from(field.name().as_str());
        if field.data_type().is_floating() {
            // No reader prunes on a float feature.
            properties = properties.set_column_statistics_enabled(column(), EnabledStatistics::None);
            if rarely_repeats(values) {
                properties = properties.set_column_compression(column(), Compression::UNCOMPRESSED);
            }
        } else if matches!(field.data_type(), DataType::Int32 | DataType::Int64 | DataType::Timestamp(..)) {
            properties = properties
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(column(), Compression::UNCOMPRESSED);
        } else {
            continue;
        }
        // Dictionaries are slow to build, and rarely pay for numbers.
        properties = properties.set_column_dictionary_enabled(column(), false);
    }
    properties.build()
}

/// Such floats hardly compress, and trying takes longer than writing them.
fn rarely_repeats(values: &dyn Array) -> bool {
    let Some(floats) = values.as_primitive_opt::<Float64Type>() else { return false };
    let sample: Vec<u64> = floats.iter().flatten().take(SAMPLE_ROWS).map(f64::to_bits).collect();
    let distinct: foldhash::HashSet<&u64> = sample.iter().collect();
    2 * distinct.len() > sample.len()
}
