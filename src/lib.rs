//! Time-window features over Delta tables. [`Workspace`] is the one entry; `docs/architecture.md` has the map.

mod aggregate;
mod backfill;
mod columns;
pub mod definition;
mod delta;
mod error;
mod intervals;
mod job;
mod materialize;
#[cfg(feature = "python")]
mod python;
mod registry;
mod runtime;
mod shuffle;
mod source;
mod time;
mod window;
mod workspace;

pub use columns::Frame;
pub use error::{Error, Result};
pub use job::Job;
pub use workspace::{Settings, TableRows, Workspace};
