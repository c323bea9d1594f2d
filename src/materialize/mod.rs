//! The one path that writes feature values: plan, run, commit.
//!
//! A first materialization, a later run, a backfill and the removal of a feature differ only in their [`Goal`].

mod estimate;
mod history;
mod layout;
mod merge;
mod plan;
mod preview;
mod rows;
mod run;
mod state;
mod update;

pub use plan::Goal;
pub use preview::rows_of;
pub use state::{FeatureState, TableState};
pub use update::{Outcome, Target, update};
