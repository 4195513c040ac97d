//! The version that an ingest finds in a cache, and what that leaves to do.

use std::path::Path;

use super::provenance::Provenance;
use crate::error::{Error, Result};
use crate::format::CacheFile;
use crate::source::{Choices, Like, Pinned, Rules, SourceFile};
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::Version;

/// The version that a cache has now.
pub(super) struct Current {
    pub(super) version: Version,
    /// Empty if it is lost.
    pub(super) provenance: Provenance,
}

impl Current {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        let version = Version::current(folder, &OpenOptions::default())?;
        let provenance = Provenance::read(folder, version.identity)?.unwrap_or_default();
        Ok(Self { version, provenance })
    }

    /// The version that an ingest starts from. One whose index or provenance is damaged can be
    /// replaced, but not added to.
    pub(super) fn before(folder: &Folder, append: bool) -> Result<Option<Self>> {
        match folder.has(CacheFile::Index).then(|| Self::read(folder)).transpose() {
            Err(Error::Corrupt(_)) if !append => Ok(None),
            current => current,
        }
    }

    pub(super) fn like(&self) -> Like {
        like(&self.version, &self.provenance)
    }
}

fn like(version: &Version, provenance: &Provenance) -> Like {
    let first = provenance.ingests.first();
    Like {
        columns: version.index.columns.clone(),
        choices: first.map(|record| record.choices.clone()).unwrap_or_default(),
        rules: first
            .map(|record| record.rules.unwrap_or_else(Rules::unrecorded))
            .unwrap_or_default(),
    }
}

/// What `--like` takes from an open dataset if there is one, and else from the cache at `path`.
pub(super) fn like_cache(path: &Path, pinned: Option<&Pinned>) -> Result<Like> {
    let Some(version) = pinned.map(Pinned::version) else {
        return Ok(Current::read(&Folder::new(path)?)?.like());
    };
    Ok(like(version, &Provenance::read(&version.folder, version.identity)?.unwrap_or_default()))
}

/// The choices that the caches with these indexes all made. A copy keeps them for `--like`.
pub(super) fn inherited_choices(indexes: &[SourceFile]) -> Choices {
    let choices =
        |index: &SourceFile| Some(like_cache(index.cache()?, index.pinned.as_ref()).ok()?.choices);
    let common = |mut common: Choices, other: Choices| {
        common.retain(|name, value| other.get(name) == Some(value));
        common
    };
    let each = indexes.iter().map(|index| choices(index).unwrap_or_default());
    each.reduce(common).unwrap_or_default()
}
