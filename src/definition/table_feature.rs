//! Features that read a table, in the one form that the engine computes.

use super::{Operator, TableSource, Window, WindowKind, same_name};
use crate::intervals::Intervals;
use crate::time::{Grid, Micros, window_start};

/// An operator over a window of a table's rows. A column selection is one too.
#[derive(Debug, Clone)]
pub struct TableFeature {
    pub name: String,
    pub rows: KeyedSource,
    pub operator: Operator,
    pub window: Window,
}

/// A source with the columns that say whose each row is, and when it happened. Two are equal if one scan serves both.
#[derive(Debug, Clone)]
pub struct KeyedSource {
    pub source: TableSource,
    pub entity: Vec<String>,
    pub time: String,
}

/// Where the window ends for a value at a given time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timing {
    pub grid: Grid,
    pub lag: Micros,
}

impl Timing {
    /// Rows at or after the result are outside the window.
    pub fn end_at(self, time: Micros) -> Micros {
        self.grid.floor(time.saturating_sub(self.lag))
    }

    /// The times whose windows end at one of `boundaries`.
    pub fn times_at(self, boundaries: &Intervals) -> Intervals {
        let first_time = |number| match self.grid.boundary(number) {
            unbounded @ (Micros::MIN | Micros::MAX) => unbounded,
            end => end.saturating_add(self.lag),
        };
        boundaries.map(|numbers| first_time(numbers.start)..first_time(numbers.end))
    }
}

impl TableFeature {
    /// How long after a window's end its value may be used.
    pub fn lag(&self) -> Micros {
        self.window.delay() + self.rows.source.settling_delay()
    }

    /// The source times that the values at `times` are computed from.
    pub fn times_read_at(&self, times: &Intervals) -> Intervals {
        let timing = self.timing();
        times.map(|times| window_start(timing.end_at(times.start), self.window.length())..timing.end_at(times.end - 1))
    }

    pub fn timing(&self) -> Timing {
        // A column selection includes the rows at its very time.
        Timing { grid: self.window.grid(), lag: self.lag() - i64::from(self.window.kind == WindowKind::UpToNow) }
    }
}

/// Two are equal if they have one name and the same values, however they were spelt.
impl PartialEq for TableFeature {
    fn eq(&self, other: &Self) -> bool {
        let meaning = |feature: &Self| {
            (feature.operator.kind, feature.window.label(), feature.window.start_time, feature.timing())
        };
        same_name(&self.name, &other.name)
            && self.rows == other.rows
            && same_name(&self.operator.input, &other.operator.input)
            && meaning(self) == meaning(other)
    }
}

impl KeyedSource {
    pub fn has_columns_of(&self, other: &Self) -> bool {
        same_name(&self.time, &other.time)
            && self.entity.len() == other.entity.len()
            && self.entity.iter().zip(&other.entity).all(|(a, b)| same_name(a, b))
    }
}

impl PartialEq for KeyedSource {
    fn eq(&self, other: &Self) -> bool {
        self.source.has_rows_of(&other.source) && self.has_columns_of(other)
    }
}
