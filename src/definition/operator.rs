//! Aggregation operators, and the types that they take and give.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use serde::{Deserialize, Serialize};

use crate::columns::{canonical_type, type_name};
use crate::error::{Result, refuse};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub input: String,
    #[serde(flatten)]
    pub kind: OperatorKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum OperatorKind {
    Sum,
    Count,
    Avg,
    Min,
    Max,
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
}

impl Operator {
    pub fn validate(&self) -> Result<()> {
        if self.input.is_empty() {
            refuse!("input must name a column, but it is empty");
        }
        Ok(())
    }
}

impl OperatorKind {
    /// The operator's part of a generated name.
    pub fn label(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Count => "count",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
            Self::VarPop => "var_pop",
            Self::VarSamp => "var_samp",
            Self::StddevPop => "stddev_pop",
            Self::StddevSamp => "stddev_samp",
        }
    }

    /// Whether an empty window gives 0 rather than null.
    pub fn is_zero_when_empty(self) -> bool {
        matches!(self, Self::Sum | Self::Count)
    }

    /// The type of the result, or an error if the operator does not fit the input.
    pub fn output_type(self, input: &DataType) -> Result<DataType> {
        let needs = match (self, input) {
            (Self::Count, _) => return Ok(DataType::Int64),
            (Self::Min | Self::Max, _) if input.is_nested() => "a scalar",
            (Self::Min | Self::Max, _) => return canonical_type(input),
            _ if !input.is_numeric() => "a number",
            (Self::Sum, DataType::Decimal128(precision, scale)) => {
                return Ok(DataType::Decimal128((precision + 10).min(DECIMAL128_MAX_PRECISION), *scale));
            }
            (Self::Sum, _) if input.is_integer() => return Ok(DataType::Int64),
            _ => return Ok(DataType::Float64),
        };
        refuse!("{self:?} needs {needs}, but the column is {}", type_name(input))
    }
}
