//! Where a cache and its sources lay at an ingest, so that they are found after moving together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::any_path;
use crate::source::SourceFile;
use crate::storage::{self, Folder, real_path};

/// Real paths, which have no link or `..` in them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    #[serde(with = "any_path")]
    cache: PathBuf,
    /// The sources' folders that were given by another path than their real one, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    aliases: Vec<Alias>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Alias {
    #[serde(with = "any_path")]
    given: PathBuf,
    #[serde(with = "any_path")]
    real: PathBuf,
}

impl Place {
    pub(super) fn new<'a>(cache: &Folder, files: impl Iterator<Item = &'a SourceFile>) -> Self {
        let mut folders = HashMap::new();
        for given in files.map(SourceFile::given_folder) {
            folders.entry(given).or_insert_with(|| real_path(given));
        }
        let aliases = folders.into_iter().filter(|(given, real)| given != real);
        let mut aliases =
            Vec::from_iter(aliases.map(|(given, real)| Alias { given: given.into(), real }));
        aliases.sort_unstable_by(|a, b| a.given.cmp(&b.given));
        Self { cache: real_path(cache.path()), aliases }
    }

    /// `path` with the real path of the source's folder that it lay in.
    pub(super) fn real(&self, path: &Path) -> PathBuf {
        let real = |given: &Path| {
            let at =
                self.aliases.binary_search_by(|alias| alias.given.as_path().cmp(given)).ok()?;
            Some(join(&self.aliases[at].real, path.strip_prefix(given).ok()?))
        };
        path.ancestors().find_map(real).unwrap_or_else(|| path.into())
    }

    /// Where `path` is if it has moved with the cache to the place `now`. `None` if that is no move.
    pub(super) fn moved(&self, path: &Path, now: &Self) -> Option<PathBuf> {
        if self.cache == now.cache {
            return None;
        }
        let real = self.real(path);
        let mut folders = storage::ancestors(&self.cache).zip(storage::ancestors(&now.cache));
        let moved = folders.find_map(|(old, new)| Some(join(new, real.strip_prefix(old).ok()?)));
        moved.filter(|moved| *moved != real)
    }

    /// Where to look for what was at `path`: there, unless it is gone and may have moved.
    pub(super) fn find(&self, path: &Path, now: &Self) -> PathBuf {
        let moved =
            self.moved(path, now).filter(|it| !storage::exists(path) && storage::exists(it));
        moved.unwrap_or_else(|| path.into())
    }

    /// Whether the cache has moved away from a file that is still at `path`.
    pub(super) fn left_behind(&self, path: &Path) -> bool {
        !storage::exists(&self.cache) && storage::exists(path)
    }
}

/// Unlike [`Path::join`], this adds no slash for an empty `rest`.
fn join(folder: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { folder.into() } else { folder.join(rest) }
}
