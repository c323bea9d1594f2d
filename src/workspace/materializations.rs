//! Making, listing and deleting materializations.

use std::collections::HashMap;

use uuid::Uuid;

use super::Workspace;
use super::features::{Registered, resolve};
use super::tables::NewTable;
use crate::definition::{
    FullName, MaterializeRequest, MaterializedFeature, OfflineStoreConfig, TableFeature, Trigger, check_distinct,
};
use crate::error::{Error, Result, listed, refuse};
use crate::job::Job;
use crate::materialize::{Goal, TableState, Target, update};
use crate::registry::{Materialization, Session, TableKind};
use crate::time::{MINUTE, duration_text};

/// Features that share an offline table.
struct Group {
    members: Vec<Registered>,
    features: Vec<TableFeature>,
}

impl Workspace {
    /// Writes each new table in full before the registry names it, so a call that fails or dies leaves nothing to undo.
    pub fn materialize_features(&self, request: &MaterializeRequest, job: &Job) -> Result<Vec<MaterializedFeature>> {
        let Some(config) = &request.offline_config else {
            refuse!("materialize_features needs offline_config: an OfflineStoreConfig that says where the table goes");
        };
        config.validate()?;
        request.labels.validate()?;
        let trigger = request.trigger.clone().unwrap_or_default().validated()?;
        loop {
            let (asked, missing) = self.registry.read(|session| {
                let asked = resolve(session, &request.features)?;
                let missing = not_yet_materialized(session, &asked, config, &trigger)?;
                Ok((asked, missing))
            })?;
            check_distinct("the names of the features", asked.iter().map(|asked| asked.name.object()))?;
            if missing.is_empty() {
                let records = self.registry.read(|session| {
                    asked.iter().map(|asked| session.materializations_of(&asked.name)).collect::<Result<Vec<_>>>()
                })?;
                return self.describe(records.into_iter().flatten());
            }
            let groups = group_by_table(&missing, &trigger)?;
            let mut timed = Vec::new();
            for Group { members, features } in &groups {
                if self.open_source(&features[0].rows, job)?.rows.program.reads_clock() {
                    timed.extend(members.iter().map(|member| &member.name));
                }
            }
            if !timed.is_empty() {
                refuse!(
                    "the source of {} reads the clock, as `current_date()` does, so its rows would change with no \
                     commit. It can be trained on, but not materialized",
                    listed(timed)
                );
            }
            let job = job.part(1.0 / groups.len() as f64);
            let mut tables =
                groups.iter().map(|group| self.first_run(group, config, &job)).collect::<Result<Vec<_>>>()?;
            job.check()?;
            let is_recorded = self.registry.write(|session| {
                let is_unchanged =
                    |asked: &Registered| session.feature(&asked.name).is_ok_and(|now| now == asked.feature);
                // If another process did some of this meanwhile, the next round starts from what it left.
                if !missing.iter().all(is_unchanged)
                    || not_yet_materialized(session, &missing, config, &trigger)?.len() < missing.len()
                {
                    return Ok(false);
                }
                for (group, table) in groups.iter().zip(&tables) {
                    session.insert_table(&table.record)?;
                    for member in &group.members {
                        session.put_materialization(&Materialization {
                            id: Uuid::new_v4().to_string(),
                            feature: member.name.clone(),
                            table: table.record.name.clone(),
                            config: config.clone(),
                            trigger: trigger.clone(),
                            labels: request.labels.clone(),
                            owner: self.settings.principal.clone(),
                            latest_backfill: None,
                        })?;
                    }
                }
                Ok(true)
            })?;
            tables.iter_mut().for_each(|table| table.is_kept = is_recorded);
        }
    }

    fn first_run(&self, group: &Group, config: &OfflineStoreConfig, job: &Job) -> Result<NewTable> {
        let name = config.table_name(&Uuid::new_v4().simple().to_string()[..8])?;
        let table = self.new_table(name, TableKind::Offline)?;
        let target = Target {
            folder: &table.folder,
            is_new: true,
            features: &group.features,
            open_source: &|| self.open_source(&group.features[0].rows, job),
            may_commit: &|| Ok(()),
        };
        update(&target, Goal::Advance, job)?;
        Ok(table)
    }

    pub fn list_materialized_features(
        &self,
        feature: Option<&str>,
        max_results: i64,
    ) -> Result<Vec<MaterializedFeature>> {
        if max_results < 1 {
            refuse!("max_results must be at least 1, not {max_results}");
        }
        let feature = feature.map(FullName::parse).transpose()?;
        let records = self.registry.read(|session| match &feature {
            Some(name) => session.feature(name).and_then(|_| session.materializations_of(name)),
            None => session.materializations(),
        })?;
        self.describe(records.into_iter().take(max_results as usize))
    }

    fn describe(&self, records: impl Iterator<Item = Materialization>) -> Result<Vec<MaterializedFeature>> {
        let mut states: HashMap<String, Option<TableState>> = HashMap::new();
        let describe = |record: Materialization| {
            // A damaged table is still listed, or it could not be deleted.
            let state = states.entry(record.table.key()).or_insert_with(|| self.state_of(&record.table).ok()).as_ref();
            MaterializedFeature {
                materialized_feature_id: record.id,
                feature_name: record.feature,
                table_name: record.table,
                is_online: false,
                last_materialization_time: state.map(|state| state.last_run),
                materialized_through: state.map(TableState::materialized_through),
                latest_backfill_operation: record.latest_backfill,
                trigger: record.trigger,
                labels: record.labels,
            }
        };
        Ok(records.map(describe).collect())
    }

    pub(super) fn state_of(&self, table: &FullName) -> Result<TableState> {
        TableState::of(&self.open_table(table, None)?)
    }

    /// Removes the feature's column, or the whole table if it is the last.
    pub fn delete_materialized_feature(&self, id: &str, job: &Job) -> Result<()> {
        self.settle_lost_backfills()?;
        let (record, emptied) = self.registry.write(|session| {
            let Some(record) = session.find_materialization(id)? else {
                return Err(Error::NotFound(format!(
                    "there is no materialized feature `{id}`; it may be deleted already"
                )));
            };
            if record.owner != self.settings.principal {
                let Materialization { feature, owner, .. } = &record;
                return Err(Error::PermissionDenied(format!(
                    "only `{owner}`, who materialized `{feature}`, can delete that"
                )));
            }
            super::backfills::check_no_backfill(session, [&record.feature])
                .map_err(|error| Error::Invalid(error.cause()))?;
            session.delete_materialization(id)?;
            let table = session.table(&record.table)?;
            let is_last = session.materializations_in(&record.table)?.is_empty();
            if is_last {
                session.delete_table(&record.table)?;
            }
            Ok((record, is_last.then_some(table)))
        })?;
        match emptied {
            Some(table) => self.remove_folder(&table),
            // If this is cut short, the table's next run drops the column.
            None => self.update_table(&record.table, Goal::Tidy, &|| Ok(()), job).map(drop),
        }
    }
}

/// Those of `features` that have no offline materialization. One that has another is an error.
fn not_yet_materialized(
    session: &Session,
    features: &[Registered],
    config: &OfflineStoreConfig,
    trigger: &Trigger,
) -> Result<Vec<Registered>> {
    let mut missing = Vec::new();
    for asked in features {
        match session.materializations_of(&asked.name)?.first() {
            None => missing.push(asked.clone()),
            Some(existing)
                if existing.config.table_name("")? == config.table_name("")? && &existing.trigger == trigger => {}
            Some(existing) => {
                return Err(Error::AlreadyExists(format!(
                    "feature `{}` is materialized in `{}` with another offline_config or trigger; delete that \
                     materialization first",
                    asked.name, existing.table
                )));
            }
        }
    }
    Ok(missing)
}

fn group_by_table(features: &[Registered], trigger: &Trigger) -> Result<Vec<Group>> {
    let unfit =
        features.iter().filter(|member| !member.feature.on_table().is_ok_and(|feature| feature.window.is_fixed()));
    let unfit = listed(unfit.map(|member| &member.name));
    if !unfit.is_empty() {
        refuse!(
            "only tumbling and sliding aggregations on a table can be materialized offline, and not {unfit}; a training set computes them as it needs them"
        );
    }
    let mut groups: Vec<Group> = Vec::new();
    for member in features {
        let feature = member.feature.on_table()?;
        if trigger == &Trigger::TableTrigger && feature.window.length() < 5 * MINUTE {
            let length = duration_text(feature.window.length());
            refuse!(
                "TableTrigger needs windows of at least 5 minutes, and `{}` has {length}; use CronSchedule",
                member.name
            );
        }
        let fits = |other: &TableFeature| {
            other.rows == feature.rows && other.window.grid() == feature.window.grid() && other.lag() == feature.lag()
        };
        match groups.iter_mut().find(|group| fits(&group.features[0])) {
            Some(group) => {
                group.members.push(member.clone());
                group.features.push(feature);
            }
            None => groups.push(Group { members: vec![member.clone()], features: vec![feature] }),
        }
    }
    Ok(groups)
}
