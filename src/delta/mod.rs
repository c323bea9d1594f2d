//! Delta tables on the local file system. The kernel replays the log; data files are read and written here.

mod commit;
mod encoding;
mod files;
mod prune;
mod read;
mod schema;
mod stats;
mod table;
mod user_write;
mod write;

pub use commit::{Change, fence, sync_folder};
pub use files::DataFile;
pub use prune::WantedValues;
pub use read::{TimeFilter, read_parquet};
pub use schema::parse_schema;
pub use table::Table;
pub use user_write::{WriteMode, write_rows};
pub use write::{FileGroup, FileWriters, NewFile};
