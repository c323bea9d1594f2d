//! Joins the small files that frequent appends leave, so that their number stays bounded.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Change, DataFile, RowWriter, Table};
use crate::error::Result;
use crate::job::Job;

const SMALL_FILE_BYTES: u64 = 8 << 20;
/// In one partition and of one size, within this same factor, so that a row is rewritten only a few times.
const MOST_SMALL_FILES: usize = 32;
/// Clean-up lists the table's folder and log, so it waits for every this many commits.
pub const UPKEEP_INTERVAL: u64 = 10;

impl Table {
    /// Compacts and cleans up a table that Transom alone writes, as far as either is due at this version.
    pub fn tidy(self: &Arc<Self>, job: &Job) -> Result<()> {
        let is_compacted = self.compact(&job.part(0.0))?;
        if is_compacted || self.version().is_multiple_of(UPKEEP_INTERVAL) {
            Table::open(self.folder(), None)?.clean_up()?;
        }
        Ok(())
    }

    /// False if there was no need, or another commit got there first.
    fn compact(self: &Arc<Self>, job: &Job) -> Result<bool> {
        let mut alike: BTreeMap<(BTreeMap<_, _>, u32), Vec<&DataFile>> = BTreeMap::new();
        for file in self.files()?.iter().filter(|file| file.bytes < SMALL_FILE_BYTES) {
            let size = file.rows_estimate().max(1).ilog(MOST_SMALL_FILES as u64);
            alike.entry((file.partition_values.iter().collect(), size)).or_default().push(file);
        }
        let remove: Vec<&DataFile> =
            alike.into_values().filter(|files| files.len() > MOST_SMALL_FILES).flatten().collect();
        if remove.is_empty() {
            return Ok(false);
        }
        let writer = RowWriter::new(self.folder(), self.fields().clone(), self.partition_columns())?;
        let columns: Vec<usize> = (0..self.fields().len()).collect();
        // In order, so that rows which came by time stay so.
        for part in self.rows_of(remove.iter().copied().cloned().collect()).parts(&columns)? {
            part()?.try_for_each(|batch| writer.write(&batch?, job))?;
        }
        let add = &mut writer.finish()?;
        Change { operation: "OPTIMIZE", only_moves_rows: true, remove, add, ..Change::default() }
            .commit(self.folder(), Some(self))
    }
}
