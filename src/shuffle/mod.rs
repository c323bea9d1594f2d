//! Brings each entity's rows together: split by key hash into buckets that can spill, then number the entities.

mod buckets;
mod gather;
mod keys;
mod spill;

pub use buckets::{Buckets, Loaded, Rows, SealedBuckets, Selection};
pub use keys::{Entities, KeyCodec};
