//! Delimited text and LibSVM.

use super::Format;

pub(super) const FORMATS: &[&dyn Format] = &[];
