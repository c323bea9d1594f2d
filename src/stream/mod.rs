//! From a batch of raw messages to a stream's ingestion table, exactly once.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::time::Micros;

#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Micros>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// The next offset to read, by topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

/// What became of a batch. Messages below the committed offsets are in none of the counts.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Ingested {
    pub accepted: u64,
    pub rejected: u64,
    pub duplicates: u64,
    /// The table's, after the batch.
    #[serde(skip)]
    pub offsets: Offsets,
}
