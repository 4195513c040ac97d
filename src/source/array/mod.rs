//! Arrays: files whose rows all have the same shape.

mod dense;
mod idx;
mod npy;

use super::Format;

pub(super) const FORMATS: &[&dyn Format] = &[&idx::Idx, &npy::Npy];
