//! Spark SQL on DataFusion: an expression gives Spark's answer or an error, never another answer.
#![allow(unused)]

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};

use crate::columns::Frame;
use crate::definition::{FullName, PythonFunction};
use crate::delta::Table;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::time::Micros;

fn pending<T>() -> Result<T> {
    Err(Error::Failed("not written yet".into()))
}

pub enum Statement {
    Query(Box<Query>),
    CreateFunction {
        function: PythonFunction,
        or_replace: bool,
        if_not_exists: bool,
    },
    Drop {
        kind: ObjectKind,
        name: FullName,
        if_exists: bool,
    },
    /// `namespace` is `catalog.schema` in lower case.
    Show {
        kind: ObjectKind,
        namespace: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ObjectKind {
    Table,
    Function,
}

pub struct Query;

/// The parts of `SELECT ... FROM one_table [WHERE ...]`, as the user wrote them. `*` alone is no transformation.
pub struct SourceQuery {
    pub table: FullName,
    pub transformation: Option<String>,
    pub filter: Option<String>,
}

pub fn parse_statement(text: &str) -> Result<Statement> {
    pending()
}

pub fn parse_source_query(text: &str) -> Result<SourceQuery> {
    pending()
}

/// A Spark type such as `BIGINT` or `decimal(10,2)`. It reads back whatever `columns::type_name` writes.
pub fn parse_type(text: &str) -> Result<DataType> {
    Ok(match text {
        "double" => DataType::Float64,
        _ => return pending(),
    })
}

/// Checks all that can be checked of a source's fragments without its table.
pub fn check_fragments(filter: Option<&str>, transformation: Option<&str>) -> Result<()> {
    Ok(())
}

impl Query {
    pub fn run(&self, open: &dyn Fn(&FullName) -> Result<Arc<Table>>, job: &Job) -> Result<Frame> {
        pending()
    }
}

/// `SELECT {transformation} FROM table WHERE {filter}`, checked against the table's columns. It is `Send + Sync`.
pub struct RowProgram(Fields);

/// Some of a program's outputs, ready to run on batches from any thread.
pub struct RowEvaluator(Vec<usize>);

impl RowProgram {
    /// With neither fragment, it passes the columns through and costs nothing.
    pub fn compile(
        table: &FullName,
        columns: &Fields,
        filter: Option<&str>,
        transformation: Option<&str>,
        now: Micros,
    ) -> Result<Self> {
        if filter.or(transformation).is_some() { pending() } else { Ok(Self(columns.clone())) }
    }

    /// The output columns, in the types of `columns::canonical_type` (or a timestamp without zone).
    pub fn fields(&self) -> &Fields {
        &self.0
    }

    /// The table's column, if `output` is just that column under any name.
    pub fn stored_column(&self, output: usize) -> Option<usize> {
        Some(output)
    }

    /// Whether its rows can change with no commit, as with `current_date()`.
    pub fn reads_clock(&self) -> bool {
        false
    }

    /// Computes the filter and only `outputs`, which may repeat.
    pub fn evaluator(&self, outputs: &[usize]) -> Result<RowEvaluator> {
        Ok(RowEvaluator(outputs.to_vec()))
    }
}

impl RowEvaluator {
    /// The table's columns that `apply` takes, in order.
    pub fn inputs(&self) -> &[usize] {
        &self.0
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(batch.clone())
    }
}
