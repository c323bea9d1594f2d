//! The record that a stream's tables keep in a property, and that changes in the same commit as their rows.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::{Message, Offsets};
use crate::delta::{Change, NewFile, Table, read_state};
use crate::error::Result;
use crate::storage::Location;

const PROPERTY: &str = "transom.stream";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub offsets: Offsets,
    /// The tables that have been copied in.
    pub backfills: Vec<String>,
    /// In a rejects table, the id of the ingestion table that the offsets go with.
    pub rejected_from: Option<String>,
}

impl State {
    pub fn of(table: &Table) -> Result<Self> {
        read_state(table, PROPERTY, FORMAT)
    }

    /// Moves the offsets past `message`. False if they were past it already.
    pub(super) fn advance(&mut self, message: &Message) -> bool {
        let Some(partitions) = self.offsets.get_mut(message.topic) else {
            self.offsets.insert(message.topic.to_owned(), BTreeMap::new());
            return self.advance(message);
        };
        let next = partitions.entry(message.partition).or_insert(i64::MIN);
        let is_new = message.offset >= *next;
        *next = message.offset.saturating_add(1).max(*next);
        is_new
    }

    /// Commits this state and `files` after `base`. Returns the version that has them, or none if it lost a race.
    pub(super) fn commit(&self, base: &Table, files: &mut [NewFile]) -> Result<Option<u64>> {
        let mut properties = BTreeMap::new();
        if *self != Self::of(base)? {
            properties.insert(PROPERTY, serde_json::to_string(self)?);
        } else if files.is_empty() {
            return Ok(Some(base.version()));
        }
        let change = Change { operation: "STREAMING UPDATE", properties, add: files, ..Change::default() };
        Ok(change.commit(base.folder(), Some(base))?.then_some(base.version() + 1))
    }
}

pub fn is_stream_table(table: &Table) -> bool {
    table.properties().contains_key(PROPERTY)
}

/// Makes an empty table in a folder that nobody else knows.
pub fn create_table(folder: &Location, fields: &Fields) -> Result<()> {
    let state = State { format: FORMAT, offsets: Offsets::new(), backfills: Vec::new(), rejected_from: None };
    let properties = BTreeMap::from([
        (PROPERTY, serde_json::to_string(&state)?),
        // At two commits a second, Delta's usual month would be five million log entries.
        ("delta.logRetentionDuration", "interval 1 hours".into()),
        ("delta.deletedFileRetentionDuration", "interval 1 hours".into()),
        ("delta.checkpointInterval", "50".into()),
    ]);
    Change { operation: "CREATE TABLE", fields: Some(fields), properties, ..Change::default() }
        .commit(folder, None)
        .map(drop)
}
