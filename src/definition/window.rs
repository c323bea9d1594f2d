//! Time windows.

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::intervals::Intervals;
use crate::time::{DAY, FOREVER, Grid, Micros, duration_text};

/// Keeps every sum of an instant and a few durations far from overflow.
const MAX_DURATION: Micros = 3_650_000 * DAY;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    #[serde(flatten)]
    pub kind: WindowKind,
    /// Absent for a lifetime window.
    pub window_duration: Option<Micros>,
    pub delay: Option<Micros>,
    pub start_time: Option<Micros>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum WindowKind {
    #[serde(rename = "RollingWindow")]
    Rolling,
    #[serde(rename = "TumblingWindow")]
    Tumbling { offset: Option<Micros> },
    #[serde(rename = "SlidingWindow")]
    Sliding { slide_duration: Micros, offset: Option<Micros> },
    /// All rows at or before the time: what a column selection reads.
    #[serde(skip)]
    UpToNow,
}

pub(super) fn check_duration(role: &str, duration: Micros, least: Micros) -> Result<()> {
    if duration < least {
        let rule = if least > 0 { "be greater than zero" } else { "not be negative" };
        refuse!("{role} must {rule}, but it is {}", duration_text(duration));
    }
    if duration > MAX_DURATION {
        refuse!("{role} must be at most 10,000 years");
    }
    Ok(())
}

impl Window {
    pub(super) const UP_TO_NOW: Self =
        Self { kind: WindowKind::UpToNow, window_duration: None, delay: None, start_time: None };

    pub fn validate(&self) -> Result<()> {
        let is_sliding = matches!(self.kind, WindowKind::Sliding { .. });
        match self.window_duration {
            Some(duration) => check_duration("window_duration", duration, 1)?,
            None if is_sliding => {}
            None => refuse!("window_duration is needed: only a SlidingWindow can be a lifetime window"),
        }
        check_duration("delay", self.delay(), 0)?;
        let Grid { period, offset } = self.grid();
        let period_name = if is_sliding { "slide_duration" } else { "window_duration" };
        check_duration(period_name, period, 1)?;
        if is_sliding && period >= self.length() {
            refuse!(
                "slide_duration ({}) must be shorter than window_duration ({}); for windows that do not overlap, use \
                 TumblingWindow",
                duration_text(period),
                duration_text(self.length())
            );
        }
        check_duration("offset", offset, 0)?;
        if offset >= period {
            refuse!(
                "offset ({}) must be shorter than {period_name} ({})",
                duration_text(offset),
                duration_text(period)
            );
        }
        Ok(())
    }

    /// [`FOREVER`] for a lifetime window.
    pub fn length(&self) -> Micros {
        self.window_duration.unwrap_or(FOREVER)
    }

    pub fn delay(&self) -> Micros {
        self.delay.unwrap_or(0)
    }

    /// Whether it ends only at boundaries, so that its values can be stored.
    pub fn is_fixed(&self) -> bool {
        matches!(self.kind, WindowKind::Tumbling { .. } | WindowKind::Sliding { .. })
    }

    /// The instants at which the window can end: every microsecond, unless it is fixed.
    pub fn grid(&self) -> Grid {
        match self.kind {
            WindowKind::Rolling | WindowKind::UpToNow => Grid::EVERY_INSTANT,
            WindowKind::Tumbling { offset } => Grid { period: self.length(), offset: offset.unwrap_or(0) },
            WindowKind::Sliding { slide_duration, offset } => {
                Grid { period: slide_duration, offset: offset.unwrap_or(0) }
            }
        }
    }

    /// Whether [`Window::emitting`] depends on the source.
    pub fn waits_to_fill(&self) -> bool {
        self.start_time.is_none() && self.is_fixed() && self.window_duration.is_some()
    }

    /// The boundaries at which the value is not null for want of history. `earliest` is the source's first timestamp.
    pub fn emitting(&self, earliest: Option<Micros>) -> Intervals {
        let grid = self.grid();
        match (self.start_time, earliest) {
            (Some(start), _) => Intervals::starting(grid.at_or_after(start)),
            _ if !self.waits_to_fill() => Intervals::all(),
            (None, Some(time)) => Intervals::starting(grid.at_or_after(grid.floor(time).saturating_add(self.length()))),
            (None, None) => Intervals::default(),
        }
    }

    /// The window's part of a generated name: `sliding_7d_1d`.
    pub(super) fn label(&self) -> String {
        let length = self.window_duration.map_or_else(|| "lifetime".to_owned(), duration_text);
        let label = match self.kind {
            WindowKind::Rolling | WindowKind::UpToNow => format!("rolling_{length}"),
            WindowKind::Tumbling { .. } => format!("tumbling_{length}"),
            WindowKind::Sliding { slide_duration, .. } => format!("sliding_{length}_{}", duration_text(slide_duration)),
        };
        if self.delay() > 0 { format!("{label}_{}", duration_text(self.delay())) } else { label }
    }
}
