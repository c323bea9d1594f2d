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
mod table_feature;
mod udf;
mod window;

pub use backfill::{BackfillRange, BackfillRequest, BackfillState, BackfillStatus};
pub use feature::{Argument, Feature, FeatureRef, Function, Meaning, with_upstream};
pub use materialization::{
    CronScheduleMode, Labels, MaterializeRequest, MaterializedFeature, OfflineStoreConfig, RefreshResult,
    RefreshStrategy, Trigger,
};
pub use name::FullName;
pub(crate) use name::{check_distinct, same_name};
pub use operator::{Operator, OperatorKind};
pub use source::{FieldDefinition, ScalarDataType, Source, SourceLateness, TableSource};
pub use table_feature::{KeyedSource, TableFeature, Timing};
pub use udf::{Parameter, PythonFunction};
pub use window::{Window, WindowKind};
