//! Where a feature's rows come from.

use serde::{Deserialize, Serialize};

use super::FullName;
use super::window::check_duration;
use crate::error::Result;
use crate::time::Micros;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Source {
    #[serde(rename = "DeltaTableSource")]
    Table(TableSource),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableSource {
    pub catalog_name: String,
    pub schema_name: String,
    pub table_name: String,
    pub lateness: Option<SourceLateness>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SourceLateness {
    pub settling_delay: Micros,
}

impl Source {
    pub fn validate(&self) -> Result<()> {
        let Self::Table(table) = self;
        table.table()?;
        table.lateness.as_ref().map_or(Ok(()), SourceLateness::validate)
    }
}

impl TableSource {
    pub fn table(&self) -> Result<FullName> {
        FullName::new(&self.catalog_name, &self.schema_name, &self.table_name)
    }

    pub fn settling_delay(&self) -> Micros {
        self.lateness.map_or(0, |lateness| lateness.settling_delay)
    }

    /// Whether the two give the same rows, however late each settles.
    pub fn has_rows_of(&self, other: &Self) -> bool {
        self.table().ok() == other.table().ok()
    }
}

impl SourceLateness {
    pub fn validate(&self) -> Result<()> {
        check_duration("settling_delay", self.settling_delay, 0)
    }
}
