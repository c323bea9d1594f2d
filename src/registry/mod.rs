//! The workspace's catalog, in SQLite.
//!
//! Each row is a key, the few columns that are searched, and a JSON record. A connection lasts for one transaction,
//! so none survives a `fork`, and nothing slow is done inside one.

mod catalog;
mod grants;
mod operations;
mod serving;
mod streams;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use catalog::{FeatureRecord, FunctionRecord, Materialization, OnlineTwin, TableKind, TableRecord};
pub use operations::{Operation, Revocation};
use rusqlite::{Connection, OpenFlags, Params, TransactionBehavior};
use serde::de::DeserializeOwned;
pub use serving::{RunRecord, ScheduleRecord, SpecRecord, StoreRecord, TokenRecord};
pub use streams::StreamRecord;

use crate::error::{Error, Result};

/// Step `n` takes the format from version `n` to `n + 1`. A released step is never edited.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE tables (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE features (key TEXT PRIMARY KEY, namespace TEXT NOT NULL, record TEXT NOT NULL);
    CREATE TABLE materializations (
        id TEXT PRIMARY KEY,
        feature TEXT NOT NULL REFERENCES features,
        table_key TEXT NOT NULL REFERENCES tables,
        record TEXT NOT NULL);
    CREATE INDEX materializations_by_feature ON materializations (feature);
    CREATE TABLE operations (
        id TEXT PRIMARY KEY, request_id TEXT UNIQUE, is_active INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE INDEX active_operations ON operations (is_active);
    CREATE TABLE operation_features (feature TEXT NOT NULL, operation TEXT NOT NULL REFERENCES operations);
    CREATE INDEX operations_by_feature ON operation_features (feature);
",
    "CREATE TABLE functions (key TEXT PRIMARY KEY, record TEXT NOT NULL);",
    "
    CREATE TABLE online_stores (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE feature_specs (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE tokens (id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
    CREATE TABLE runs (table_key TEXT PRIMARY KEY REFERENCES tables ON DELETE CASCADE, record TEXT NOT NULL);
",
    "CREATE TABLE schedules (key TEXT PRIMARY KEY, record TEXT NOT NULL);",
    "
    CREATE TABLE streams (
        key TEXT PRIMARY KEY,
        table_key TEXT NOT NULL UNIQUE REFERENCES tables,
        rejects_key TEXT NOT NULL UNIQUE REFERENCES tables,
        record TEXT NOT NULL);
",
    "
    CREATE TABLE grants (
        principal TEXT NOT NULL,
        kind TEXT NOT NULL,
        object_key TEXT NOT NULL,
        privilege TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (principal, kind, object_key, privilege));
",
];

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Registry {
    path: PathBuf,
}

pub type Stamp = std::time::SystemTime;

/// A file's time moves in ticks, so a second change within one tick would go unseen.
const STAMP_SETTLING: Duration = Duration::from_millis(25);

/// An open transaction.
pub struct Session<'a>(&'a Connection);

impl Registry {
    /// Creates the registry, or brings it to the current format.
    pub fn open(path: &Path) -> Result<Self> {
        let registry = Self { path: path.to_owned() };
        let mut connection = registry.connect(OpenFlags::SQLITE_OPEN_CREATE)?;
        if registry.format(&connection)? < MIGRATIONS.len() {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for step in &MIGRATIONS[registry.format(&transaction)?..] {
                transaction.execute_batch(step)?;
            }
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
            transaction.commit()?;
        }
        Ok(registry)
    }

    fn connect(&self, extra: OpenFlags) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.pragma_update(None, "foreign_keys", true)?;
        Ok(connection)
    }

    fn format(&self, connection: &Connection) -> Result<usize> {
        let format = connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
        if format > MIGRATIONS.len() {
            return Err(Error::Failed(format!(
                "{} has format version {format}, from a newer Transom; this one reads up to version {}. Upgrade Transom",
                self.path.display(),
                MIGRATIONS.len()
            )));
        }
        Ok(format)
    }

    /// Differs after any change, and costs one system call. `None` just after a change.
    pub fn stamp(&self) -> Option<Stamp> {
        let changed = self.path.metadata().ok()?.modified().ok()?;
        changed.elapsed().is_ok_and(|age| age > STAMP_SETTLING).then_some(changed)
    }

    pub fn read<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Runs `work` alone among writers, and keeps its changes only if it succeeds.
    pub fn write<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(&self, behavior: TransactionBehavior, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let mut connection = self.connect(OpenFlags::empty())?;
        let transaction = connection.transaction_with_behavior(behavior)?;
        self.format(&transaction)?;
        let result = work(&Session(&transaction))?;
        transaction.commit()?;
        Ok(result)
    }
}

impl Session<'_> {
    fn texts(&self, query: &str, parameters: impl Params) -> Result<Vec<String>> {
        Ok(self.0.prepare_cached(query)?.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn records<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>> {
        self.texts(query, parameters)?.iter().map(|record| Ok(serde_json::from_str(record)?)).collect()
    }

    fn execute(&self, statement: &str, parameters: impl Params) -> Result<()> {
        Ok(self.0.prepare_cached(statement)?.execute(parameters).map(drop)?)
    }
}
