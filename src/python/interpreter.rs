//! Runs functions written in Python, through `transom._udf`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema};
use pyo3::prelude::*;

use super::errors::InvalidParameterValue;
use super::frame::{Frame, Stream};
use super::json::Json;
use crate::columns::{self, conform};
use crate::definition::PythonFunction;
use crate::error::{Error, Result};
use crate::interpreter::Interpreter;

pub struct ThisInterpreter;

impl Interpreter for ThisInterpreter {
    fn call(
        &self,
        function: &PythonFunction,
        arguments: RecordBatch,
        returns: &DataType,
        first_row: usize,
    ) -> Result<ArrayRef> {
        let arguments = Frame(arguments.into());
        let schema = Arc::new(Schema::new(vec![Field::new("result", returns.clone(), true)]));
        let template = Frame(columns::Frame { schema, batches: Vec::new() });
        let results = Python::attach(|py| {
            let run = || {
                py.import("transom._udf")?
                    .call_method1("run", (Json(function), arguments, template, first_row))?
                    .extract()
            };
            run().map_err(|error: PyErr| match error.value(py).to_string() {
                message if error.is_instance_of::<InvalidParameterValue>(py) => Error::Invalid(message),
                message => Error::Failed(message),
            })
        });
        let results = Stream::collect(results?)?;
        conform(concat_batches(&results.schema, &results.batches)?.column(0), returns)
    }
}
