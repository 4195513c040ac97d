//! What an index says besides its ingested rows. Every commit carries it forward.

use serde::{Deserialize, Serialize};

use super::features::Feature;

/// Each field is a key of the index, which is left out while it is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Amendments {}

impl Amendments {
    /// The features that they need: at least one, unless there are no amendments.
    pub(super) fn features(&self) -> impl Iterator<Item = Feature> {
        std::iter::empty()
    }
}
