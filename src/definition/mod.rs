//! What users define, as validated plain data.
//!
//! The serde form is both what crosses from Python and what the registry stores: field and variant names are the
//! public ones, and durations and instants are microseconds. Renaming one changes the stored format.

mod backfill;
mod feature;
mod materialization;
mod name;
mod operator;
mod source;
mod udf;
mod window;

pub use backfill::{BackfillRange, BackfillRequest, BackfillState, BackfillStatus};
pub use feature::{Feature, FeatureRef, Function, KeyedSource, TableFeature};
pub use materialization::{
    CronScheduleMode, Labels, MaterializeRequest, MaterializedFeature, OfflineStoreConfig, RefreshResult,
    RefreshStrategy, Trigger,
};
pub use name::FullName;
pub(crate) use name::{check_distinct, same_name};
pub use operator::{Operator, OperatorKind};
pub use source::{Source, SourceLateness, TableSource};
pub use udf::{Parameter, PythonFunction};
pub use window::Window;
