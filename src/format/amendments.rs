//! What an index says besides its ingested rows. Every commit carries it forward.

use serde::{Deserialize, Serialize};

use super::features::{ADDED_COLUMNS, Feature, TAGS};
use super::group::Group;
use super::tag::Tag;
use crate::schema::Column;

/// Each field is a key of the index, which is left out while it is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Amendments {
    /// The groups of added columns, in the order of their columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<Group>,
    /// In the byte order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<Tag>,
}

impl Amendments {
    /// The features that they need: at least one, unless there are no amendments.
    pub(super) fn features(&self) -> impl Iterator<Item = Feature> {
        let added = (!self.groups.is_empty()).then_some(ADDED_COLUMNS);
        added.into_iter().chain((!self.tags.is_empty()).then_some(TAGS))
    }

    /// The columns that the cache has after its ingested ones.
    pub(crate) fn added_columns(&self) -> impl Iterator<Item = &Column> {
        self.groups.iter().flat_map(Group::live_columns).map(|(_, column)| column)
    }
}
