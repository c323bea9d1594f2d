//! Runs the statements that change a table.

use super::Workspace;
use crate::columns::Frame;
use crate::error::Result;
use crate::job::Job;
use crate::sql::Modification;

impl Workspace {
    pub(super) fn modify(&self, modification: Modification, _job: &Job) -> Result<Frame> {
        match modification {}
    }
}
