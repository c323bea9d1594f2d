//! Transom's own records in a table's properties. Each is JSON with a `format` number.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Table;
use crate::error::{Error, Result};

/// A record whose format is past `newest` is refused.
pub fn read_state<T: DeserializeOwned>(table: &Table, property: &str, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let folder = table.folder().display();
    let Some(record) = table.properties().get(property) else {
        return Err(Error::Failed(format!(
            "the table at {folder} has lost its `{property}` property; restore it to an earlier version"
        )));
    };
    if serde_json::from_str::<Versioned>(record)?.format > newest {
        return Err(Error::Failed(format!("the table at {folder} was written by a newer Transom; upgrade to use it")));
    }
    Ok(serde_json::from_str(record)?)
}
