//! The change data feed: which rows of a rewritten file really changed, for other engines to read.

use arrow::datatypes::Fields;

use crate::definition::same_name;
use crate::error::{Result, refuse};

const CHANGE_TYPE: &str = "_change_type";

pub(super) fn check_feed_names(fields: &Fields) -> Result<()> {
    let is_taken = |name: &&str| fields.iter().any(|field| same_name(field.name(), name));
    match [CHANGE_TYPE, "_commit_version", "_commit_timestamp"].into_iter().find(is_taken) {
        Some(name) => refuse!("the change data feed needs the column name `{name}`: rename the table's column"),
        None => Ok(()),
    }
}
