//! A compressed tar's index as a cache records it, since making one decompresses the whole tar.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::index::Contents;
use super::member::Member;
use crate::any_path::{self, from_bytes, from_text, to_text};
use crate::storage::backend::Stat;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedIndex {
    #[serde(with = "any_path")]
    pub(super) path: PathBuf,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    /// The JSON of [`Encoded`]. It has an entry for each member, so it stays text until it is needed.
    contents: String,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    members: Vec<(String, Member)>,
    repeated: Option<(usize, Vec<u8>)>,
}

impl SavedIndex {
    pub(super) fn new(path: &Path, stat: Stat, contents: &Contents) -> Option<Self> {
        let members = contents.members.iter();
        let members = members.map(|(name, it)| (to_text(&from_bytes(name.to_vec())), it.clone()));
        let encoded = Encoded { members: members.collect(), repeated: contents.repeated.clone() };
        let Stat { size, modified, changed, .. } = stat;
        let contents = serde_json::to_string(&encoded).ok()?;
        Some(Self { path: path.into(), size, modified, changed, contents })
    }

    /// What it lists, if it is the index of the file at `path` as `stat` describes that now.
    pub(super) fn contents_of(&self, path: &Path, stat: Stat) -> Option<Contents> {
        if (self.size, self.modified, self.changed) != (stat.size, stat.modified, stat.changed)
            || self.path != path
        {
            return None;
        }
        let Encoded { members, repeated } = serde_json::from_str(&self.contents).ok()?;
        let bytes = |name: &str| from_text(name).into_os_string().into_encoded_bytes().into();
        let members = members.into_iter().map(|(name, member)| (bytes(&name), member)).collect();
        Some(Contents { members, repeated })
    }
}
