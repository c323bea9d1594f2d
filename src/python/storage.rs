//! Storage options from Python.

use std::collections::BTreeMap;

use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::storage::StorageOptions;

#[derive(FromPyObject)]
pub enum Storage {
    Given(BTreeMap<String, String>),
    /// As a worker gets them from its caller.
    Inherited(String),
}

impl Storage {
    pub fn into_options(self) -> Result<StorageOptions> {
        match self {
            Self::Given(given) => StorageOptions::new(given),
            Self::Inherited(json) => {
                serde_json::from_str(&json).map_err(|_| Error::Failed("unreadable options".into()))
            }
        }
    }
}
