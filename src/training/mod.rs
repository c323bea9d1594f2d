//! Point-in-time training sets: each feature's value for each label row's keys and time.

mod from_source;
mod from_store;
mod graph;
mod labels;
mod recipe;
mod report_rows;
mod set;

pub use from_store::StoredFeature;
pub use graph::{Catalog, Graph};
pub use recipe::{Materialized, Recipe, TrainingRequest};
pub use report_rows::keys_and_times;
pub use set::{Shaping, TrainingSet};
