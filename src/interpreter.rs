//! The one way in which the core calls Python.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;

use crate::columns::Frame;
use crate::definition::PythonFunction;
use crate::error::Result;

pub trait Interpreter: Send + Sync {
    /// One result per row of `arguments`. With no rows, it only checks that the function compiles.
    /// `first_row` is the number by which errors name the first of them.
    fn call(
        &self,
        function: &PythonFunction,
        arguments: RecordBatch,
        returns: &DataType,
        first_row: usize,
    ) -> Result<ArrayRef>;

    /// What the function `module:function` makes of `sources`.
    fn transform(&self, function: &str, sources: Vec<Frame>) -> Result<Frame>;
}
