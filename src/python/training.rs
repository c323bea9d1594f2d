//! A training set, as a handle that keeps its label frame and pinned tables.

use pyo3::prelude::*;

use super::frame::Frame;
use super::json::Json;
use super::workspace::Workspace;
use crate::training::{self, Recipe};

#[pyclass(frozen, module = "transom._native")]
pub struct TrainingSet(pub training::TrainingSet);

#[pymethods]
impl TrainingSet {
    fn load(&self, py: Python, workspace: &Workspace) -> PyResult<Frame> {
        workspace.call(py, |_, job| self.0.load(job).map(Frame))
    }

    fn recipe(&self) -> Json<Recipe> {
        Json(self.0.recipe())
    }

    fn template(&self) -> Frame {
        Frame(self.0.template())
    }
}
