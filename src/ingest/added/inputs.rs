//! The columns that a function is given, and whether the added ones still have the values it saw.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Result;
use crate::format::{Digest, Group, PlacedShard};
use crate::load::SourceColumn;
use crate::version::Added;

/// A function's input: each column's name, and where it comes from.
pub(super) type Inputs = Vec<(String, SourceColumn)>;

/// An added column that a call gives its function.
pub(super) struct Given<'a> {
    /// Its name in the batch.
    pub(super) name: &'a str,
    pub(super) source: &'a SourceColumn,
    /// The current version's group if that has the view's values in the view's rows, and
    /// otherwise the view's own.
    pub(super) group: &'a Group,
    pub(super) added: &'a Added,
    /// Whether the dataset that the call returns has other values under that name.
    pub(super) is_outdated: bool,
}

/// What a recipe records of a [`Given`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AddedInput {
    /// Its name in the batch, and in the cache.
    pub(super) name: String,
    column: String,
    /// How many shards its group had, and their digest. Further rows only add shards.
    shards: usize,
    digest: Digest,
}

fn digest(shards: &[PlacedShard]) -> Digest {
    Digest::of(json!(shards).to_string().as_bytes())
}

/// A warning if a call's first column, of this `name`, comes from values that have been replaced.
pub(super) fn outdated(name: &str, inputs: &[Given<'_>]) -> Option<String> {
    let input = &inputs.iter().find(|it| it.is_outdated)?.source.name;
    Some(format!(
        "{name:?} was computed from this dataset's {input:?}, and the cache has other values for \
         that now; call add_columns again on the dataset that it returned"
    ))
}

impl AddedInput {
    pub(super) fn of(Given { name, source, group, .. }: &Given<'_>) -> Self {
        let (name, column) = ((*name).into(), source.name.clone());
        Self { name, column, shards: group.shards.len(), digest: digest(&group.shards) }
    }

    pub(super) fn is(&self, given: &Given<'_>) -> bool {
        self.name == given.name && self.column == given.source.name
    }

    /// Whether `given` has the values that this had, in each row that is computed in `ours`.
    pub(super) fn is_unchanged(&self, given: &Given<'_>, ours: &Added) -> Result<bool> {
        let seen = given.group.shards.get(..self.shards).filter(|it| digest(it) == self.digest);
        let Some(seen) = seen else { return Ok(false) };
        let seen: u64 = seen.iter().map(|it| it.shard.rows).sum();
        if given.added.computed == seen {
            return Ok(true);
        }
        // A row that it has gained since was null when the function saw it.
        let (mut rows, theirs, ours) =
            (0..given.added.cache_rows, given.added.placement()?, ours.placement()?);
        while !rows.is_empty() {
            let (first, count) = theirs.run(rows.clone());
            let known = first.map_or(count, |first| seen.saturating_sub(first).min(count));
            let gained = rows.start + known..rows.start + count;
            if !gained.is_empty() && ours.run(gained) != (None, count - known) {
                return Ok(false);
            }
            rows.start += count;
        }
        Ok(true)
    }
}
