//! The statements that change a table.

use super::Parser;
use crate::error::Result;
use crate::sql::Modification;

impl Parser<'_> {
    /// `None`, with nothing read, if the statement is of another kind.
    pub(super) fn modification(&mut self) -> Result<Option<Modification>> {
        Ok(None)
    }
}
