//! The record of what an offline table holds. It is a table property, so it changes in the same commit as the rows.

use serde::{Deserialize, Serialize};

use super::history::History;
use crate::delta::Table;
use crate::error::{Error, Result};
use crate::intervals::Intervals;
use crate::source::{Earliest, SourceVersion};
use crate::time::{CALENDAR, Grid, Micros};

pub const PROPERTY: &str = "transom.state";
pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub format: u32,
    pub grid: Grid,
    /// The row for boundary `E` is stamped `E + lag`.
    pub lag: Micros,
    /// How many boundaries make a slice. No data file crosses one.
    pub slice_length: i64,
    /// The number of the last materialized boundary.
    pub through: i64,
    /// The client's time at the last run that wrote.
    pub last_run: Micros,
    /// Counts the commits that rewrote stored values.
    pub revision: u64,
    pub earliest: Option<Earliest>,
    /// In the order of the table's feature columns.
    pub features: Vec<FeatureState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeatureState {
    pub name: String,
    /// The boundaries at which the stored feature emits. An absent row means its empty-window value there, and null
    /// elsewhere.
    pub emitting: Intervals,
    pub history: History,
    /// Every stored value that is not frozen was computed from this source version or a later one.
    pub checked: SourceVersion,
}

impl TableState {
    pub fn of(table: &Table) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let folder = table.folder().display();
        let Some(record) = table.properties().get(PROPERTY) else {
            return Err(Error::Failed(format!(
                "the offline table at {folder} has lost its `{PROPERTY}` property; restore it to an earlier version"
            )));
        };
        if serde_json::from_str::<Versioned>(record)?.format > FORMAT {
            return Err(Error::Failed(format!(
                "the table at {folder} was written by a newer Transom; upgrade to use it"
            )));
        }
        Ok(serde_json::from_str(record)?)
    }

    pub fn materialized_through(&self) -> Micros {
        self.grid.boundary(self.through).max(CALENDAR.start)
    }
}
