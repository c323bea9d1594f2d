//! Time-window features over Delta tables. [`Workspace`] is the one entry; `docs/architecture.md` has the map.

mod aggregate;
mod backfill;
mod cluster;
mod columns;
pub mod definition;
mod delta;
mod digest;
mod error;
mod fault;
#[cfg(test)]
mod fuzz;
mod interpreter;
mod intervals;
mod job;
mod lake_view;
mod live;
mod log;
mod materialize;
mod online;
mod pool;
mod postgres;
#[cfg(feature = "python")]
mod python;
mod registry;
mod runtime;
mod serve;
mod shuffle;
mod source;
mod sql;
mod storage;
pub mod stream;
mod time;
mod training;
mod waiting;
pub mod window;
mod workspace;

pub use cluster::{Cluster, Shuffle};
pub use columns::Frame;
pub use error::{Error, Result};
pub use interpreter::{Interpreter, KafkaClient, Partition, Place, Polled, Topics};
pub use job::Job;
pub use log::send_logs_to;
pub use materialize::RunTasks;
pub use runtime::set_threads;
pub use serve::serve;
pub use storage::{Location, StorageOptions};
pub use training::JoinTasks;
pub use workspace::{Pending, Settings, TableRows, Workspace};
