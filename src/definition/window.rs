//! Time windows.

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::time::{DAY, Grid, Micros, duration_text};

/// Keeps every sum of an instant and a few durations far from overflow.
const MAX_DURATION: Micros = 3_650_000 * DAY;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Window {
    #[serde(rename = "TumblingWindow")]
    Tumbling { window_duration: Micros, delay: Option<Micros>, offset: Option<Micros>, start_time: Option<Micros> },
    #[serde(rename = "SlidingWindow")]
    Sliding {
        window_duration: Micros,
        slide_duration: Micros,
        delay: Option<Micros>,
        offset: Option<Micros>,
        start_time: Option<Micros>,
    },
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
    pub fn validate(&self) -> Result<()> {
        check_duration("window_duration", self.length(), 1)?;
        check_duration("delay", self.delay(), 0)?;
        let Grid { period, offset } = self.grid();
        let mut period_name = "window_duration";
        if let Self::Sliding { window_duration, .. } = *self {
            period_name = "slide_duration";
            check_duration(period_name, period, 1)?;
            if period >= window_duration {
                refuse!(
                    "slide_duration ({}) must be shorter than window_duration ({}); for windows that do not \
                     overlap, use TumblingWindow",
                    duration_text(period),
                    duration_text(window_duration)
                );
            }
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

    pub fn length(&self) -> Micros {
        let (Self::Tumbling { window_duration, .. } | Self::Sliding { window_duration, .. }) = *self;
        window_duration
    }

    pub fn delay(&self) -> Micros {
        let (Self::Tumbling { delay, .. } | Self::Sliding { delay, .. }) = *self;
        delay.unwrap_or(0)
    }

    pub fn start_time(&self) -> Option<Micros> {
        let (Self::Tumbling { start_time, .. } | Self::Sliding { start_time, .. }) = *self;
        start_time
    }

    /// The boundaries at which the window ends.
    pub fn grid(&self) -> Grid {
        let (Self::Tumbling { window_duration: period, offset, .. }
        | Self::Sliding { slide_duration: period, offset, .. }) = *self;
        Grid { period, offset: offset.unwrap_or(0) }
    }

    /// The value is null while the window ends before this instant. `earliest` is the source's earliest timestamp.
    pub fn emits_from(&self, earliest: Option<Micros>) -> Micros {
        let first_full_window = earliest.map(|time| self.grid().floor(time).saturating_add(self.length()));
        self.start_time().or(first_full_window).unwrap_or(Micros::MAX)
    }

    /// The window's part of a generated name: `sliding_7d_1d`.
    pub(super) fn label(&self) -> String {
        let length = duration_text(self.length());
        let label = match *self {
            Self::Tumbling { .. } => format!("tumbling_{length}"),
            Self::Sliding { slide_duration, .. } => format!("sliding_{length}_{}", duration_text(slide_duration)),
        };
        if self.delay() > 0 { format!("{label}_{}", duration_text(self.delay())) } else { label }
    }
}
