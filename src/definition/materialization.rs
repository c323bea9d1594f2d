//! What a materialization is asked with, and what it and its runs report.

use std::collections::BTreeMap;

use croner::parser::{CronParser, Seconds};
use serde::{Deserialize, Serialize};

use super::name::check_part;
use super::{FeatureRef, FullName};
use crate::error::{Result, did_you_mean, refuse};
use crate::time::Micros;

const MAX_TAGS: usize = 25;
const MAX_PREFIX_CHARS: usize = 200;

#[derive(Debug, Clone, Deserialize)]
pub struct MaterializeRequest {
    pub features: Vec<FeatureRef>,
    pub offline_config: Option<OfflineStoreConfig>,
    pub trigger: Option<Trigger>,
    #[serde(flatten)]
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OfflineStoreConfig {
    pub catalog_name: String,
    pub schema_name: String,
    pub table_name_prefix: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Trigger {
    CronSchedule { quartz_cron_expression: Option<String>, timezone_id: String, mode: Option<CronScheduleMode> },
    TableTrigger,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CronScheduleMode {
    Derived,
    Manual,
}

/// Recorded and reported, with no other effect.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub tags: Option<BTreeMap<String, String>>,
    pub budget_policy_id: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct MaterializedFeature {
    pub materialized_feature_id: String,
    pub feature_name: FullName,
    pub table_name: FullName,
    pub is_online: bool,
    pub last_materialization_time: Option<Micros>,
    pub materialized_through: Option<Micros>,
    pub latest_backfill_operation: Option<String>,
    pub trigger: Trigger,
    #[serde(flatten)]
    pub labels: Labels,
}

#[derive(Debug, Clone, Serialize)]
pub struct RefreshResult {
    pub table_name: FullName,
    pub strategy: RefreshStrategy,
    pub reason: String,
    pub rows_written: u64,
    pub source_files_read: usize,
    pub source_version: u64,
    pub frozen_before: Option<Micros>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RefreshStrategy {
    NoRefresh,
    Incremental,
    Full,
}

impl OfflineStoreConfig {
    pub fn validate(&self) -> Result<()> {
        check_part("table_name_prefix", &self.table_name_prefix)?;
        if self.table_name_prefix.chars().count() > MAX_PREFIX_CHARS {
            refuse!("table_name_prefix is longer than {MAX_PREFIX_CHARS} characters");
        }
        self.table_name("").map(drop)
    }

    pub fn table_name(&self, suffix: &str) -> Result<FullName> {
        let object = format!("{}_{suffix}", self.table_name_prefix.to_lowercase());
        FullName::new(&self.catalog_name, &self.schema_name, &object)
    }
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
        if timezone_id.parse::<chrono_tz::Tz>().is_err() {
            let hint = did_you_mean(timezone_id, chrono_tz::TZ_VARIANTS.map(|zone| zone.name()));
            refuse!("timezone_id `{timezone_id}` is not a time zone such as `Europe/Paris`.{hint}");
        }
        *mode = Some(match (quartz_cron_expression, *mode) {
            (None, Some(CronScheduleMode::Manual)) => refuse!("mode MANUAL needs a quartz_cron_expression"),
            (None, _) => CronScheduleMode::Derived,
            (Some(_), Some(CronScheduleMode::Derived)) => {
                refuse!("mode DERIVED takes no quartz_cron_expression: leave out one of the two")
            }
            (Some(expression), _) => {
                let quartz = CronParser::builder().seconds(Seconds::Required).alternative_weekdays(true);
                if let Err(error) = quartz.sloppy_ranges(true).build().parse(expression) {
                    refuse!(
                        "quartz_cron_expression `{expression}` is not valid ({error}). It has six or seven fields, \
                         seconds first: `0 0 * * * ?` is hourly"
                    );
                }
                CronScheduleMode::Manual
            }
        });
        Ok(self)
    }
}

impl Labels {
    pub fn validate(&self) -> Result<()> {
        match &self.tags {
            Some(tags) if tags.len() > MAX_TAGS => {
                refuse!("{} tags were given, and the most is {MAX_TAGS}", tags.len())
            }
            _ => Ok(()),
        }
    }
}
