//! Online stores: each entity's latest values, or its state, by key. They are a copy, which can always be published again.

mod cast;
mod embedded;
mod embedded_state;
mod fail_points;
mod plan;
mod postgres;
mod postgres_state;
mod publication;
mod state;
mod value;
mod value_arrow;

use std::sync::Arc;

pub use cast::encode_key;
pub use plan::{Lookups, OnlinePlan, OnlineTable};
pub use publication::{Header, Publication};
pub use state::{FoundState, StateChange, StateRow};
pub use value::Value;

use crate::error::Result;
use crate::registry::Shared;
use crate::storage::Location;
use fail_points::WithFailPoints;
use postgres::{Postgres, identity_on_disk};

/// What a lookup finds: the header that the rows were published with, and a row or none for each key.
pub type Found = (Arc<Header>, Vec<Option<Vec<u8>>>);

/// Tables of byte keys and byte values. `table` is an id that Transom made.
pub trait Store: Send + Sync {
    /// Replaces the whole table at once, unless what is there is at least as new.
    fn publish(&self, table: &str, publication: &Publication) -> Result<()>;

    /// Reads from one publication. `None` if the table has none.
    fn lookup(&self, table: &str, keys: &[&[u8]]) -> Result<Option<Found>>;

    /// Reads from one version of a table of state. `None` if there is none.
    fn read_state(&self, table: &str, keys: &[&[u8]]) -> Result<Option<FoundState>>;

    /// Waits for the table's other writers, and makes the table if there is none.
    fn change_state(&self, table: &str) -> Result<Box<dyn StateChange + '_>>;

    /// A table of either kind.
    fn remove(&self, table: &str) -> Result<()>;

    /// Makes the store ready for use, or says why it cannot be used.
    fn prepare(&self) -> Result<()>;
}

/// The store at `url`, or with none the workspace's own. It connects when it is first used.
pub fn open_store(
    id: &str,
    url: Option<&str>,
    workspace: &Location,
    shared: Option<&Shared>,
) -> Result<Arc<dyn Store>> {
    fn shareable(store: impl Store + 'static) -> Arc<dyn Store> {
        Arc::new(WithFailPoints(store))
    }
    Ok(match (url, workspace.local(), shared) {
        // Machines that mount one folder need not agree on its identity.
        (Some(url), _, Some(shared)) => shareable(Postgres::new(url, shared.id().to_owned())?),
        (Some(url), _, None) => shareable(Postgres::new(url, identity_on_disk(workspace.as_path())?)?),
        // Object storage cannot hold a database, and the registry's is at hand.
        (None, None, Some(shared)) => shareable(Postgres::new(shared.database_url(), format!("{}-{id}", shared.id()))?),
        (None, ..) => shareable(embedded::Embedded::new(workspace.as_path().join("online").join(id))),
    })
}
