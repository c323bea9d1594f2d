//! A typed query, as a tree. It is what a lake view's strategy is chosen from, and what DataFusion is given to run.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;

use crate::columns::{Frame, RowSource};
use crate::definition::FullName;
use crate::error::Result;
use crate::job::Job;

/// Cheap to clone. A common table expression is one subtree, shared by all its uses.
#[derive(Clone)]
pub struct Relation(Arc<()>);

/// How a relation's rows follow from those of its [`Relation::inputs`].
pub enum Shape<'a> {
    /// No input. `table` is the name that the query used.
    Scan { table: Option<&'a FullName> },
    /// No input, and the same rows every time.
    Constant,
    /// One input, each row of which is transformed or dropped alone.
    RowWise,
    /// Any number of inputs.
    UnionAll,
    /// Two inputs. A cross join is one too.
    InnerJoin,
    /// Two inputs. Each row of the first gives rows that depend on it and on all of the second: `LEFT JOIN` and
    /// `LEFT SEMI JOIN`, which `construct` names, and a subquery in an expression.
    Lookup { construct: &'static str },
    /// One input, under nothing but `SUM`, `COUNT`, `MIN` and `MAX`. See [`Relation::partial_states`].
    Aggregate,
    /// Anything else, in words for a user: "DISTINCT", "the window function `rank`", "the aggregate `avg`".
    Other { construct: String },
}

#[expect(unused_variables, clippy::todo)]
impl Relation {
    pub fn scan(table: Option<FullName>, rows: Arc<dyn RowSource>) -> Self {
        todo!()
    }

    /// All of `inputs`, which are at least one and have the same types.
    pub fn union_all(inputs: Vec<Self>) -> Self {
        todo!()
    }

    pub fn fields(&self) -> &Fields {
        todo!()
    }

    pub fn shape(&self) -> Shape<'_> {
        todo!()
    }

    pub fn inputs(&self) -> &[Self] {
        todo!()
    }

    /// The same operation on other inputs of the same types.
    pub fn with_inputs(&self, inputs: Vec<Self>) -> Self {
        todo!()
    }

    /// The same for clones, and different for all else that is alive.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// What makes this operation, its inputs apart, give other rows another time: "`rand()`", "the current time".
    pub fn nondeterminism(&self) -> Option<String> {
        todo!()
    }

    /// For a [`Shape::Aggregate`]: one row per group of `input`, with its keys and mergeable states. Every column has
    /// a distinct plain name and a type that a Delta table holds. Views store these rows, so they are a stored format.
    pub fn partial_states(&self, input: Self) -> Result<Self> {
        todo!()
    }

    /// For a [`Shape::Aggregate`]: `states`, with one row per group.
    pub fn merged_states(&self, states: Self) -> Result<Self> {
        todo!()
    }

    /// For a [`Shape::Aggregate`]: its rows, from `states` that have one row per group.
    pub fn finished_states(&self, states: Self) -> Result<Self> {
        todo!()
    }

    /// Hands every batch to `sink`, from many threads and in no order. What exceeds the job's memory is spilled to
    /// `spill_folder`, which exists.
    pub fn run(
        &self,
        spill_folder: &Path,
        job: &Job,
        sink: Arc<dyn Fn(RecordBatch) -> Result<()> + Send + Sync>,
    ) -> Result<()> {
        todo!()
    }

    /// The rows in order: that of `ORDER BY`, or the table's for a query that only filters and transforms one.
    pub fn collect(&self, spill_folder: &Path, job: &Job) -> Result<Frame> {
        todo!()
    }
}
