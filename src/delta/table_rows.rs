//! Some of a Delta table's files, for a query to read.

use std::sync::Arc;

use super::{DataFile, Table};
use crate::columns::RowSource;

#[expect(unused_variables, clippy::todo)]
impl Table {
    /// The rows of `files`, which this version or an earlier one with the same columns has.
    pub fn rows_of(self: &Arc<Self>, files: Vec<DataFile>) -> Arc<dyn RowSource> {
        todo!()
    }
}
