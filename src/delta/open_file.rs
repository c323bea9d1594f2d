//! Reads some columns of one data file as the table has them, a row group at a time.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::read::read_footer;
use super::table::{engine, folder_url};
use super::{DataFile, Table};
use crate::columns::{batch_of, conform_columns, find_stored, plain_fields};
use crate::error::{Context, Error, Result};

pub(super) struct OpenFile {
    path: PathBuf,
    pub footer: ArrowReaderMetadata,
    projection: ProjectionMask,
    stored: Fields,
    schema: SchemaRef,
    /// For each column, its one value if it is a partition column.
    constants: Vec<Option<ArrayRef>>,
    /// The deletion vector, which stops at the last deleted row.
    kept: Option<Vec<bool>>,
}

fn reading(path: &Path) -> String {
    format!("reading the data file {}", path.display())
}

impl OpenFile {
    pub fn new(table: &Table, file: &DataFile, stored: &Fields) -> Result<Arc<Self>> {
        let path = table.path_of(file)?;
        let subject = || reading(&path);
        let footer = read_footer(&path).context(subject)?;
        let kept = match file.deletions.has_vector() {
            true => file
                .deletions
                .get_selection_vector(&*engine(Path::new("/"))?, &folder_url(&table.folder)?)
                .context(subject)?,
            false => None,
        };
        let in_file = stored.iter().filter(|field| !table.is_partition_column(field));
        let roots = in_file.filter_map(|field| find_stored(footer.schema().fields(), field));
        let projection = ProjectionMask::roots(footer.parquet_schema(), roots);
        let constant =
            |field: &FieldRef| table.is_partition_column(field).then(|| table.partition_value(file, field)).transpose();
        let constants = stored.iter().map(constant).collect::<Result<_>>().context(subject)?;
        let schema = Arc::new(Schema::new(plain_fields(stored)));
        Ok(Arc::new(Self { path, footer, projection, stored: stored.clone(), schema, constants, kept }))
    }

    /// Each row group's number and first row.
    pub fn groups(&self) -> impl Iterator<Item = (usize, usize)> {
        self.footer.metadata().row_groups().iter().enumerate().scan(0, |rows_before, (group, metadata)| {
            Some((group, std::mem::replace(rows_before, *rows_before + metadata.num_rows() as usize)))
        })
    }

    /// The batches of one of [`OpenFile::groups`], each with its first row in the file.
    pub fn read(
        self: &Arc<Self>,
        group: usize,
        mut first_row: usize,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<(usize, RecordBatch)>> + Send + use<>> {
        let subject = || reading(&self.path);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            File::open(&self.path).context(subject)?,
            self.footer.clone(),
        )
        .with_projection(self.projection.clone())
        .with_row_groups(vec![group])
        .with_batch_size(batch_rows);
        let file = self.clone();
        Ok(reader.build().context(subject)?.map(move |stored| {
            let batch = stored.map_err(Error::from).and_then(|stored| file.logical(&stored));
            let mut batch = batch.context(|| reading(&file.path))?;
            let rows = first_row..first_row + batch.num_rows();
            first_row = rows.end;
            if let Some(kept) = &file.kept {
                let kept: Vec<bool> = rows.clone().map(|row| kept.get(row).copied().unwrap_or(true)).collect();
                batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
            }
            Ok((rows.start, batch))
        }))
    }

    fn logical(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let rows = stored.num_rows();
        let mut columns = conform_columns(stored.schema().fields(), stored.columns(), rows, &self.stored)?;
        for (column, constant) in columns.iter_mut().zip(&self.constants) {
            if let Some(value) = constant {
                *column = take(value, &UInt32Array::from_value(0, rows), None)?;
            }
        }
        batch_of(&self.schema, columns, rows)
    }
}
