//! Runs on existing offline tables.

use super::Workspace;
use super::backfills::check_no_backfill;
use super::features::{Registered, resolve};
use crate::definition::{FeatureRef, FullName, RefreshResult, RefreshStrategy};
use crate::error::{Context, Error, Result, listed, refuse};
use crate::job::Job;
use crate::materialize::{Goal, Outcome, Target, update};
use crate::registry::{Materialization, Session};

impl Workspace {
    /// Runs the tables of `features`, or all of them, now.
    pub fn refresh_features(
        &self,
        features: Option<&[FeatureRef]>,
        full: bool,
        job: &Job,
    ) -> Result<Vec<RefreshResult>> {
        self.settle_lost_backfills()?;
        let tables = self.registry.read(|session| {
            let tables = tables_of(&match features {
                Some([]) => Vec::new(),
                Some(features) => materializations_of_all(session, &resolve(session, features)?)?,
                None => session.materializations()?,
            });
            for table in tables.iter().filter(|_| full) {
                let sharing = session.materializations_in(table)?;
                check_no_backfill(session, sharing.iter().map(|materialization| &materialization.feature))
                    .map_err(|error| Error::Invalid(format!("a full refresh is refused: {}", error.cause())))?;
            }
            Ok(tables)
        })?;
        let job = job.part(1.0 / tables.len().max(1) as f64);
        let refresh = |table: &FullName| {
            let outcome =
                self.update_table(table, if full { Goal::Rebuild } else { Goal::Advance }, &|| Ok(()), &job)?;
            let (strategy, reason) = match (full, outcome.has_computed) {
                (true, _) => (RefreshStrategy::Full, "a full refresh was asked for"),
                (false, true) => (RefreshStrategy::Incremental, "new boundaries have passed"),
                (false, false) => (RefreshStrategy::NoRefresh, "no boundary has passed since the last run"),
            };
            Ok(RefreshResult {
                table_name: table.clone(),
                strategy,
                reason: reason.to_owned(),
                rows_written: outcome.rows_recomputed,
                source_files_read: outcome.source_files_read,
                source_version: outcome.source_version,
                frozen_before: outcome.frozen_before,
            })
        };
        // One broken source does not hold up the other tables.
        let results: Vec<Result<RefreshResult>> = tables.iter().map(refresh).collect();
        results.into_iter().collect()
    }

    pub(super) fn update_table(
        &self,
        name: &FullName,
        goal: Goal,
        may_commit: &dyn Fn() -> Result<()>,
        job: &Job,
    ) -> Result<Outcome> {
        let (table, features) = self.registry.read(|session| {
            let definition = |materialization: &Materialization| session.feature(&materialization.feature)?.on_table();
            let features = session.materializations_in(name)?.iter().map(definition).collect::<Result<Vec<_>>>()?;
            Ok((session.table(name)?, features))
        })?;
        let target = Target {
            folder: &self.folder_of(&table),
            is_new: false,
            features: &features,
            open_source: &|| self.open_source(&features[0].rows, job),
            may_commit,
        };
        update(&target, goal, job).context(|| format!("updating `{name}`"))
    }
}

/// Each feature's materialization. Features that have none are an error that names them all.
pub(super) fn materializations_of_all(session: &Session, features: &[Registered]) -> Result<Vec<Materialization>> {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for feature in features {
        match session.materializations_of(&feature.name)?.pop() {
            Some(materialization) => found.push(materialization),
            None => missing.push(&feature.name),
        }
    }
    if !missing.is_empty() {
        refuse!(
            "not materialized, so there is no completed run: {}. Call `materialize_features` first",
            listed(missing)
        );
    }
    Ok(found)
}

/// The distinct tables, in order.
pub(super) fn tables_of(materializations: &[Materialization]) -> Vec<FullName> {
    let mut seen = std::collections::HashSet::new();
    let tables = materializations.iter().map(|materialization| &materialization.table);
    tables.filter(|table| seen.insert(table.key())).cloned().collect()
}
