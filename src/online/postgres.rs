//! A store in PostgreSQL. All tables share two of the database's, and a publication is one transaction.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::postgres_state::{self, Transaction};
use super::{Found, FoundState, Header, Publication, StateChange, Store};
use crate::error::{Context, Result};
use crate::postgres::{Server, TIMEOUT, within};

const EXISTS: &str = "SELECT to_regclass($1::text) IS NOT NULL";

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS transom_online_tables (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE, header text);
    CREATE TABLE IF NOT EXISTS transom_online_rows (
        table_id bigint NOT NULL, key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (table_id, key))";

/// One statement, so that the header and the rows are of one version. Position 0 is the header.
macro_rules! lookup_in {
    ($rows:literal) => {
        concat!(
            "WITH found AS (SELECT id, header FROM transom_online_tables WHERE name = $1)
            SELECT 0::bigint, convert_to(header, 'UTF8') FROM found
            UNION ALL
            SELECT position, (SELECT value FROM ",
            $rows,
            " WHERE table_id = found.id AND key = wanted.key)
            FROM found, unnest($2::bytea[]) WITH ORDINALITY AS wanted (key, position)"
        )
    };
}

/// Makes the caller the table's one writer until its transaction ends.
const CLAIM: &str = "INSERT INTO transom_online_tables (name) VALUES ($1)
    ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING id, header";

pub struct Postgres {
    pub(super) server: Server,
    /// Sets this workspace's tables apart from those of a copy of it.
    instance: String,
    /// By table, the last header seen.
    headers: Mutex<HashMap<String, TextAndHeader>>,
}

type TextAndHeader = (Vec<u8>, Arc<Header>);

impl Postgres {
    pub fn new(url: &str, instance: String) -> Result<Self> {
        Ok(Self { server: Server::new("url", url)?, instance, headers: Mutex::default() })
    }

    fn name_of(&self, table: &str) -> String {
        format!("{}/{table}", self.instance)
    }

    /// A role that may not create tables can still use those that are there.
    fn create_unless_there(&self, table: &str, create: &str) -> Result<()> {
        // The lock keeps two first users from racing.
        let create = format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext('transom_online')); {create}; COMMIT");
        self.server.with_client(TIMEOUT, async |client| {
            if client.query_one(EXISTS, &[&table]).await?.try_get(0)? {
                Ok(())
            } else {
                client.batch_execute(&create).await
            }
        })
    }

    /// The header, then each key's row.
    fn read(&self, query: &str, table: &str, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let name = self.name_of(table);
        self.server.with_client(TIMEOUT + Duration::from_millis(keys.len() as u64), async |client| {
            let mut found: Vec<Option<Vec<u8>>> = vec![None; keys.len() + 1];
            match client.query_typed(query, &[(&name, Type::TEXT), (&keys, Type::BYTEA_ARRAY)]).await {
                Err(error) if is_missing_table(&error) => {}
                rows => {
                    for row in rows? {
                        found[row.try_get::<_, i64>(0)? as usize] = row.try_get(1)?;
                    }
                }
            }
            Ok(found)
        })
    }

    fn header(&self, table: &str, text: Vec<u8>) -> Result<Arc<Header>> {
        let mut headers = self.headers.lock();
        if headers.get(table).is_none_or(|(known, _)| *known != text) {
            let header = Arc::new(Header::parse(&String::from_utf8_lossy(&text))?);
            headers.insert(table.to_owned(), (text, header));
        }
        Ok(headers[table].1.clone())
    }
}

/// A copy has another inode and birth time, and a folder that is moved keeps both.
pub fn identity_on_disk(folder: &Path) -> Result<String> {
    let folder = folder.metadata()?;
    let born = folder.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Ok(format!("{:x}-{:x}", folder.ino(), born.as_nanos()))
}

fn is_missing_table(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::UNDEFINED_TABLE)
}

impl Store for Postgres {
    fn publish(&self, table: &str, publication: &Publication) -> Result<()> {
        self.prepare()?;
        let (name, header) = (self.name_of(table), serde_json::to_string(&publication.header)?);
        let deadline = 6 * TIMEOUT + Duration::from_millis(publication.rows.len() as u64);
        self.server.with_client(deadline, async |client| {
            let transaction = client.transaction().await?;
            // A publisher that is paused must not hold the table for ever.
            transaction.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '30s'").await?;
            let existing = transaction.query_one(CLAIM, &[&name]).await?;
            let (id, existing): (i64, Option<&str>) = (existing.try_get(0)?, existing.try_get(1)?);
            if existing
                .and_then(|text| Header::parse(text).ok())
                .is_none_or(|existing| publication.header.supersedes(&existing))
            {
                transaction.execute("DELETE FROM transom_online_rows WHERE table_id = $1", &[&id]).await?;
                let copy =
                    transaction.copy_in("COPY transom_online_rows (table_id, key, value) FROM STDIN BINARY").await?;
                let mut copy = std::pin::pin!(BinaryCopyInWriter::new(copy, &[Type::INT8, Type::BYTEA, Type::BYTEA]));
                for (key, value) in &publication.rows {
                    copy.as_mut().write(&[&id, key, value]).await?;
                }
                copy.finish().await?;
                transaction
                    .execute("UPDATE transom_online_tables SET header = $2 WHERE id = $1", &[&id, &header])
                    .await?;
            }
            transaction.commit().await
        })
    }

    fn lookup(&self, table: &str, keys: &[&[u8]]) -> Result<Option<Found>> {
        let mut found = self.read(lookup_in!("transom_online_rows"), table, keys)?;
        found.remove(0).map(|header| Ok((self.header(table, header)?, found))).transpose()
    }

    fn read_state(&self, table: &str, keys: &[&[u8]]) -> Result<Option<FoundState>> {
        let mut found = self.read(lookup_in!("transom_online_state"), table, keys)?;
        Ok(found.remove(0).map(|header| (String::from_utf8_lossy(&header).into_owned(), found)))
    }

    fn change_state(&self, table: &str) -> Result<Box<dyn StateChange + '_>> {
        self.prepare()?;
        self.create_unless_there("transom_online_state", postgres_state::CREATE)?;
        let connection = self.server.idle.take().map_or_else(|| self.server.connect(), Ok);
        let claim = connection.and_then(|connection| {
            let (id, header) = within(&connection.runtime, postgres_state::DEADLINE, async {
                // A writer that is paused must not hold the table for ever. One that is building reads for long.
                connection
                    .client
                    .batch_execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15min'")
                    .await?;
                let claimed = connection.client.query_one(CLAIM, &[&self.name_of(table)]).await?;
                Ok((claimed.try_get(0)?, claimed.try_get(1)?))
            })?;
            Ok(Transaction { store: self, connection, id, header })
        });
        Ok(Box::new(claim.context(|| format!("PostgreSQL at {}", self.server.address))?))
    }

    fn remove(&self, table: &str) -> Result<()> {
        let name = self.name_of(table);
        self.server.with_client(60 * TIMEOUT, async |client| {
            let transaction = client.transaction().await?;
            let removed = match transaction
                .query_opt("DELETE FROM transom_online_tables WHERE name = $1 RETURNING id", &[&name])
                .await
            {
                Err(error) if is_missing_table(&error) => return transaction.rollback().await,
                removed => removed?,
            };
            if let Some(row) = removed {
                let id: i64 = row.try_get(0)?;
                transaction.execute("DELETE FROM transom_online_rows WHERE table_id = $1", &[&id]).await?;
                if transaction.query_one(EXISTS, &[&"transom_online_state"]).await?.try_get(0)? {
                    transaction.execute("DELETE FROM transom_online_state WHERE table_id = $1", &[&id]).await?;
                }
            }
            transaction.commit().await
        })
    }

    fn prepare(&self) -> Result<()> {
        self.create_unless_there("transom_online_rows", CREATE)
    }
}
