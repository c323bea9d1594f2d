//! The record that a stream's tables keep in a property, and that changes in the same commit as their rows.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::{Epochs, Message, Offsets};
use crate::delta::{Change, NewFile, Table, read_state};
use crate::error::Result;
use crate::storage::Location;

const PROPERTY: &str = "transom.stream";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub offsets: Offsets,
    #[serde(default, skip_serializing_if = "Epochs::is_empty")]
    pub epochs: Epochs,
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

    /// Keeps the epochs of those `messages` that the offsets now follow.
    pub(super) fn keep_epochs(&mut self, messages: &[Message]) {
        let runs = messages.chunk_by(|one, other| (one.partition, one.topic) == (other.partition, other.topic));
        for last in runs.filter_map(<[Message]>::last) {
            let next = self.offsets.get(last.topic).and_then(|partitions| partitions.get(&last.partition));
            if next == Some(&last.offset.saturating_add(1)) {
                self.set_epoch(last.topic, last.partition, last.epoch);
            }
        }
    }

    pub(super) fn set_epoch(&mut self, topic: &str, partition: i32, epoch: Option<i32>) {
        match epoch {
            Some(epoch) => self.epochs.entry(topic.to_owned()).or_default().insert(partition, epoch),
            None => self.epochs.get_mut(topic).and_then(|epochs| epochs.remove(&partition)),
        };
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
    let (offsets, epochs) = Default::default();
    let state = State { format: FORMAT, offsets, epochs, backfills: Vec::new(), rejected_from: None };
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
