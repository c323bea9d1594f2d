//! Registering, finding and deleting features.

use super::Workspace;
use crate::definition::{Feature, FeatureRef, FullName, KeyedSource, same_name};
use crate::error::{Error, Result, listed, refuse};
use crate::job::Job;
use crate::registry::{FeatureRecord, Session};
use crate::source::EventSource;

const MAX_FEATURES_PER_CALL: usize = 1000;

impl Workspace {
    pub(super) fn open_source(&self, rows: &KeyedSource) -> Result<EventSource> {
        EventSource::new(self.open_table(&rows.source.table()?, None)?, rows)
    }

    /// Checks the feature against its table and records it. Registering the same one again returns what is there.
    pub fn register_feature(&self, feature: Feature, catalog: &str, schema: &str) -> Result<Feature> {
        let mut feature = feature.validated()?;
        let name = FullName::new(catalog, schema, feature.name())?;
        if let Some(other) = feature.full_name.as_ref().filter(|other| **other != name) {
            refuse!("feature `{other}` is already registered; register `feature.clone()` to have it as `{name}` too");
        }
        let definition = feature.on_table()?;
        if definition.rows.entity.iter().chain([&definition.rows.time]).any(|column| same_name(column, feature.name()))
        {
            refuse!(
                "feature `{}` has the name of one of its key or time columns; give it another name",
                feature.name()
            );
        }
        self.open_source(&definition.rows)?.bind(&definition)?;
        feature.full_name = Some(name.clone());
        self.registry.write(|session| match session.find_feature(&name)? {
            Some(existing) if existing.feature.is_same_as(&feature) => Ok(existing.feature),
            Some(_) => Err(Error::AlreadyExists(format!(
                "feature `{name}` exists with another definition; give this one its own `name`, or delete that one"
            ))),
            None => {
                let record = FeatureRecord { feature, owner: self.settings.principal.clone() };
                session.insert_feature(&name, &record).map(|()| record.feature)
            }
        })
    }

    pub fn get_feature(&self, full_name: &str) -> Result<Feature> {
        let name = FullName::parse(full_name)?;
        self.registry.read(|session| session.feature(&name))
    }

    pub fn list_features(&self, catalog: &str, schema: &str) -> Result<Vec<Feature>> {
        let namespace = FullName::namespace_of(catalog, schema)?;
        let records = self.registry.read(|session| session.features_in(&namespace))?;
        Ok(records.into_iter().map(|record| record.feature).collect())
    }

    /// With `cascade`, its materializations are deleted first.
    pub fn delete_feature(&self, full_name: &str, cascade: bool, job: &Job) -> Result<()> {
        let name = FullName::parse(full_name)?;
        if cascade {
            for materialization in self.registry.read(|session| session.materializations_of(&name))? {
                self.delete_materialized_feature(&materialization.id, job)?;
            }
        }
        self.registry.write(|session| {
            session.feature(&name)?;
            let materializations = session.materializations_of(&name)?;
            if !materializations.is_empty() {
                refuse!(
                    "feature `{name}` is materialized in {}; delete that materialization first, or pass cascade=True",
                    listed(materializations.iter().map(|materialization| &materialization.table))
                );
            }
            session.delete_feature(&name)
        })
    }
}

/// A feature as the registry has it.
#[derive(Clone)]
pub(super) struct Registered {
    pub name: FullName,
    pub feature: Feature,
}

/// The registered features that a call names, in order and each once.
pub(super) fn resolve(session: &Session, features: &[FeatureRef]) -> Result<Vec<Registered>> {
    if features.is_empty() || features.len() > MAX_FEATURES_PER_CALL {
        refuse!("features must hold between 1 and {MAX_FEATURES_PER_CALL} features, not {}", features.len());
    }
    let unregistered = features.iter().filter_map(|feature| match feature {
        FeatureRef::Definition(feature) if feature.full_name.is_none() => Some(feature.name()),
        _ => None,
    });
    let unregistered = listed(unregistered);
    if !unregistered.is_empty() {
        refuse!("not registered: {unregistered}. Use what `register_feature` or `create_feature` returns");
    }
    let mut resolved: Vec<Registered> = Vec::new();
    for given in features {
        let (name, definition) = match given {
            FeatureRef::Name(name) => (FullName::parse(name)?, None),
            FeatureRef::Definition(feature) => (FullName::parse(&feature.label())?, Some(feature)),
        };
        let feature = session.feature(&name)?;
        if definition.is_some_and(|definition| !definition.is_same_as(&feature)) {
            refuse!("feature `{name}` is registered with another definition than the one given; use `get_feature`");
        }
        if resolved.iter().all(|known| known.name != name) {
            resolved.push(Registered { name: feature.full_name.clone().unwrap_or(name), feature });
        }
    }
    Ok(resolved)
}
