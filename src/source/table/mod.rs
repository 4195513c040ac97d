//! Typed tables: Parquet, Arrow and JSON Lines.

use super::Format;

pub(super) const FORMATS: &[&dyn Format] = &[];
