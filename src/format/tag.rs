//! A name for a version of a cache, or for some of its rows.

use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::shard::MAX_ROWS;

const MAX_NAME_BYTES: usize = 255;

/// What the index says of one tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub(crate) name: String,
    /// The digest of its version's index, less any tags, which is kept as a file.
    pub(crate) index: Digest,
    /// That version's identity.
    pub(crate) identity: Digest,
    pub(crate) rows: u64,
    /// Its first row, unless it has a `list`.
    #[serde(default)]
    pub(crate) start: u64,
    /// The digest of the file that lists its rows, unless they are consecutive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) list: Option<Digest>,
    /// The identity of the view that was tagged, unless that was the whole version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) view: Option<Digest>,
}

impl Tag {
    pub(crate) fn check_name(name: &str) -> Result<(), String> {
        match name.len() {
            1..=MAX_NAME_BYTES => Ok(()),
            len => Err(format!("a tag's name has 1 to {MAX_NAME_BYTES} bytes, not {len}")),
        }
    }

    pub(super) fn check_all(tags: &[Self]) -> Result<(), String> {
        if !tags.is_sorted_by(|a, b| a.name < b.name) {
            return Err("its tags' names do not rise".into());
        }
        tags.iter().try_for_each(|tag| {
            Self::check_name(&tag.name)?;
            let is_possible = tag.rows.max(tag.start) <= MAX_ROWS
                && (tag.list.is_none() || tag.start == 0)
                && (tag.view.is_some() || (tag.list, tag.start) == (None, 0));
            is_possible
                .then_some(())
                .ok_or_else(|| format!("the tag {:?} has impossible rows", tag.name))
        })
    }

    /// The size of an entry in a list of the rows of a version that has `version_rows`.
    pub(crate) fn entry_bytes(version_rows: u64) -> usize {
        if u32::try_from(version_rows).is_ok() { 4 } else { 8 }
    }

    /// What the record of its rows' checksum is named by.
    pub(crate) fn checksum_name(&self) -> Digest {
        let Self { index, rows, start, list, view, .. } = self;
        let first = list.map_or_else(|| start.to_string(), String::from);
        view.map_or(*index, |_| Digest::of(format!("{index} {first} {rows}").as_bytes()))
    }
}
