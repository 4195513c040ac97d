//! Another cache as a source, to change its store or its shards.

use super::Format;

pub(super) const FORMATS: &[&dyn Format] = &[];
