//! When a materialization's later runs are due.

use chrono::DateTime;
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, did_you_mean, refuse};
use crate::time::{Micros, SECOND};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Trigger {
    CronSchedule { quartz_cron_expression: Option<String>, timezone_id: String, mode: Option<CronScheduleMode> },
    TableTrigger,
    StreamingMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CronScheduleMode {
    Derived,
    Manual,
}

impl Default for Trigger {
    fn default() -> Self {
        let mode = Some(CronScheduleMode::Derived);
        Self::CronSchedule { quartz_cron_expression: None, timezone_id: "UTC".to_owned(), mode }
    }
}

impl Trigger {
    /// Checks the schedule, and infers its mode if there is none.
    pub fn validated(mut self) -> Result<Self> {
        let Self::CronSchedule { quartz_cron_expression, timezone_id, mode } = &mut self else { return Ok(self) };
        zone(timezone_id)?;
        *mode = Some(match (quartz_cron_expression, *mode) {
            (None, Some(CronScheduleMode::Manual)) => refuse!("mode MANUAL needs a quartz_cron_expression"),
            (None, _) => CronScheduleMode::Derived,
            (Some(_), Some(CronScheduleMode::Derived)) => {
                refuse!("mode DERIVED takes no quartz_cron_expression: leave out one of the two")
            }
            (Some(expression), _) => quartz(expression).map(|_| CronScheduleMode::Manual)?,
        });
        Ok(self)
    }
}

/// The first time after `time` that the expression names, if there is one.
///
/// A fixed time that a clock change skips fires when the gap ends, and one that it repeats fires once.
pub fn next_firing(expression: &str, timezone_id: &str, time: Micros) -> Result<Option<Micros>> {
    let (schedule, zone) = (quartz(expression)?, zone(timezone_id)?);
    let start = DateTime::from_timestamp(time.div_euclid(SECOND), 0).map(|start| start.with_timezone(&zone));
    Ok(start.and_then(|start| schedule.find_next_occurrence(&start, false).ok()).map(|next| next.timestamp_micros()))
}

fn zone(id: &str) -> Result<Tz> {
    id.parse().map_err(|_| {
        let hint = did_you_mean(id, chrono_tz::TZ_VARIANTS.map(|zone| zone.name()));
        Error::Invalid(format!("timezone_id `{id}` is not a time zone such as `Europe/Paris`.{hint}"))
    })
}

fn quartz(expression: &str) -> Result<Cron> {
    let parser = CronParser::builder().seconds(Seconds::Required).alternative_weekdays(true).sloppy_ranges(true);
    parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression).map_err(|error| {
        Error::Invalid(format!(
            "quartz_cron_expression `{expression}` is not valid ({error}). It has six or seven fields, seconds first: \
             `0 0 * * * ?` is hourly"
        ))
    })
}
