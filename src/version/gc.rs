//! Removing the files that a cache's current version and its tags do not need.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::commit::Lock;
use super::open::Version;
use crate::error::{Count, Error, Result, lossy_path};
use crate::format::CacheFile;
use crate::progress::Progress;
use crate::storage::{FileKind, Folder};
use crate::table::OpenOptions;

/// The options of [`gc`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GcOptions {
    /// Count what would be removed, and remove nothing.
    pub dry_run: bool,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// What [`gc`] removed. It prints as `rowmap gc` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Freed {
    /// The cache's folder.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// The number of files.
    pub files: usize,
    /// Their total size.
    pub bytes: u64,
    /// Whether they were only counted.
    pub dry_run: bool,
    /// What the user should know, such as that the file system has no locks.
    pub warnings: Vec<String>,
}

impl fmt::Display for Freed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "would free" } else { "freed" };
        write!(f, "{verb} {} in {}", ByteSize(self.bytes), Count(self.files, "file"))
    }
}

/// Removes earlier versions of a cache that have no tag, and what unfinished ingests left. It waits
/// for any writer.
///
/// A dataset that is still on an earlier version loses the shards that it has not yet opened. Only
/// files with names that rowmap gives are removed, and none if the index is damaged or lost.
pub fn gc(cache: impl AsRef<Path>, options: &GcOptions) -> Result<Freed> {
    let GcOptions { dry_run, ref progress } = *options;
    let folder = Folder::new(cache.as_ref())?;
    // Taking the lock would make a cache of an empty folder, so this fails first.
    let before = match current(&folder) {
        // Its first ingest may be about to commit, so this is judged under the lock.
        Err(Error::Cache { .. })
            if folder.has(CacheFile::Lock) && !folder.has(CacheFile::Index) =>
        {
            None
        }
        before => before?.map(|version| version.digest),
    };
    let mut temporaries = file_sizes(&folder, folder.temporaries().unwrap_or_default());
    let lock = (!dry_run).then(|| Lock::acquire(&folder, progress)).transpose()?;
    let current = current(&folder)?;
    current.iter().try_for_each(Version::check_writable)?;
    // Taking the lock has removed the temporaries, unless they were a writer's that has committed.
    temporaries.retain(|_| current.as_ref().map(|version| version.digest) == before);
    // Another user's may have stayed.
    temporaries.retain(|(path, _)| dry_run || folder.storage().stat(path).is_err());
    let mut sizes = Vec::from_iter(temporaries.into_iter().map(|(_, size)| size));
    let needed = current.as_ref().map(needed_files).transpose()?.unwrap_or_default();
    let mut unused = folder.named_files()?;
    // Readers may still be on the version that a recent index replaced.
    let is_recent = |file| folder.is_recent(&folder.path_of(file));
    let spares_all = current.is_some() && is_recent(CacheFile::Index);
    unused.retain(|&file| !(needed.contains(&file) || spares_all || is_recent(file)));
    for &file in &unused {
        progress.advance(0)?;
        sizes.push(folder.storage().stat(&folder.path_of(file))?.size);
    }
    if let Some(lock) = &lock {
        // If the last writer died before its own sync, a power cut could bring the old index back.
        lock.sync()?;
        progress.begin("removing", unused.len() as u64);
        for file in unused {
            progress.advance(1)?;
            lock.remove(&folder.path_of(file))?;
        }
    }
    let (files, bytes) = (sizes.len(), sizes.iter().sum());
    let warnings = Vec::from_iter(lock.and_then(|lock| lock.warning()));
    Ok(Freed { path: folder.path().into(), files, bytes, dry_run, warnings })
}

/// The files of the current version and of its tags.
fn needed_files(current: &Version) -> Result<HashSet<CacheFile>> {
    let mut needed = HashSet::from_iter(current.files());
    for tag in &current.index.amendments.tags {
        needed.extend(current.files_of_tag(tag).map_err(|error| match error {
            Error::Corrupt(_) => {
                let problem = format!(
                    "nothing was removed, since the tag {:?} cannot be read: {error}; run `rowmap \
                     repair`, or delete the tag",
                    tag.name
                );
                Error::cache(current.folder.path(), problem)
            }
            other => other,
        })?);
    }
    Ok(needed)
}

/// The current version, or `None` for a cache whose first ingest has not finished.
fn current(folder: &Folder) -> Result<Option<Version>> {
    if folder.has(CacheFile::Lock) && folder.index_file()?.is_none() {
        // A provenance is written just before the index, and holds a copy of it.
        if !folder.named_files()?.iter().any(|file| matches!(file, CacheFile::Provenance(_))) {
            return Ok(None);
        }
        return Err(Error::cache(
            folder.path(),
            "it holds a finished ingest but no index, so nothing was removed; \
             restore the index with `rowmap repair`, or run the ingest again",
        ));
    }
    Version::current(folder, &OpenOptions::default()).map(Some)
}

/// Each file among and below these entries, and its size. One that has gone meanwhile is left out.
fn file_sizes(folder: &Folder, mut entries: Vec<(PathBuf, FileKind)>) -> Vec<(PathBuf, u64)> {
    let mut sizes = Vec::new();
    while let Some((path, kind)) = entries.pop() {
        match kind {
            FileKind::File => sizes.extend(folder.storage().stat(&path).map(|it| (path, it.size))),
            FileKind::Folder => entries.extend(folder.list(&path).unwrap_or_default()),
            FileKind::Other => {}
        }
    }
    sizes
}
