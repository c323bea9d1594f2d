//! Delta tables on the local file system. The kernel replays the log; data files are read and written here.

mod changes;
mod commit;
mod dictionary;
mod executor;
mod file_encoder;
mod files;
mod open_file;
mod prune;
mod read;
mod recent;
mod schema;
mod stats;
mod table;
mod table_rows;
mod upkeep;
mod user_write;
mod word_column;
mod write;

pub use changes::FileChange;
pub use commit::{Change, fence, sync_folder};
pub use file_encoder::Tuning;
pub use files::DataFile;
pub use prune::WantedValues;
pub use read::{TimeFilter, read_parquet};
pub use schema::parse_schema;
pub use table::Table;
pub use upkeep::old_data_files;
pub use user_write::{WriteMode, write_rows};
pub use write::{FileGroup, FileWriters, NewFile};
