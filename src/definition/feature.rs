//! Features: a function of a source's rows, per entity and time.

use serde::{Deserialize, Serialize};

use super::name::{check_part, is_forbidden};
use super::{FullName, Operator, Source, TableSource, Window, check_distinct, same_name};
use crate::error::{Result, refuse};
use crate::time::Micros;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub source: Source,
    pub function: Function,
    pub entity: Option<Vec<String>>,
    pub timeseries_column: Option<String>,
    /// Always present after [`Feature::validated`].
    pub name: Option<String>,
    pub description: Option<String>,
    /// Present once registered.
    pub full_name: Option<FullName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Function {
    #[serde(rename = "AggregationFunction")]
    Aggregation { operator: Operator, time_window: Window },
}

/// A registered feature, as a caller names it.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum FeatureRef {
    Name(String),
    Definition(Box<Feature>),
}

/// A feature that is an operator over a window of a table's rows.
#[derive(Debug, Clone, PartialEq)]
pub struct TableFeature {
    pub name: String,
    pub rows: KeyedSource,
    pub operator: Operator,
    pub window: Window,
}

/// A source with the columns that say whose each row is, and when it happened.
#[derive(Debug, Clone, PartialEq)]
pub struct KeyedSource {
    pub source: TableSource,
    pub entity: Vec<String>,
    pub time: String,
}

impl Function {
    pub fn validate(&self) -> Result<()> {
        let Self::Aggregation { operator, time_window } = self;
        operator.validate()?;
        time_window.validate()
    }

    fn generated_name(&self) -> String {
        let Self::Aggregation { operator, time_window } = self;
        let column = operator.input.trim().replace(is_forbidden, "_");
        format!("{column}_{}_{}", operator.kind.label(), time_window.label())
    }
}

impl Feature {
    /// Checks all that needs no table, and generates the name if there is none.
    pub fn validated(mut self) -> Result<Self> {
        self.source.validate()?;
        self.function.validate()?;
        check_part("name", self.name.get_or_insert_with(|| self.function.generated_name()))?;
        self.on_table()?;
        Ok(self)
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// The full name if there is one, for messages.
    pub fn label(&self) -> String {
        self.full_name.as_ref().map_or_else(|| self.name().to_owned(), FullName::to_string)
    }

    pub fn on_table(&self) -> Result<TableFeature> {
        let (Source::Table(source), Function::Aggregation { operator, time_window }) = (&self.source, &self.function);
        let Some(entity) = self.entity.clone().filter(|entity| !entity.is_empty()) else {
            refuse!("feature `{}` reads a table, so it needs entity: a list of key columns", self.name());
        };
        let Some(time) = self.timeseries_column.clone().filter(|time| !time.is_empty()) else {
            refuse!("feature `{}` reads a table, so it needs timeseries_column: a timestamp column", self.name());
        };
        check_distinct("entity and timeseries_column", entity.iter().chain([&time]))?;
        Ok(TableFeature {
            name: self.name().to_owned(),
            rows: KeyedSource { source: source.clone(), entity, time },
            operator: operator.clone(),
            window: time_window.clone(),
        })
    }

    /// Whether the two are one definition, whatever the letter case of the names in them.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let (Ok(a), Ok(b)) = (self.on_table(), other.on_table()) else { return false };
        same_name(&a.name, &b.name)
            && a.rows.is_same_as(&b.rows)
            && a.operator.kind == b.operator.kind
            && same_name(&a.operator.input, &b.operator.input)
            && a.window.label() == b.window.label()
            && (a.window.grid(), a.window.start_time(), a.lag()) == (b.window.grid(), b.window.start_time(), b.lag())
            && self.description == other.description
    }
}

impl TableFeature {
    /// How long after a window's end its value may be used.
    pub fn lag(&self) -> Micros {
        self.window.delay() + self.rows.source.settling_delay()
    }
}

impl KeyedSource {
    /// Whether one scan serves both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.source.has_rows_of(&other.source)
            && same_name(&self.time, &other.time)
            && self.entity.len() == other.entity.len()
            && self.entity.iter().zip(&other.entity).all(|(a, b)| same_name(a, b))
    }
}
