//! The statements that change a table, as parsed.

pub enum Modification {}
