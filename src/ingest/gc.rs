//! Removing the files that a cache's current version does not need.

use std::collections::HashSet;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::part::RECEIPT;
use super::provenance::PROVENANCE;
use crate::error::{At, Result, lossy_path};
use crate::progress::Progress;
use crate::store::write::{Lock, TEMPORARY, sync_folder};
use crate::store::{Digest, Folder, Index, StoreKind};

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
}

impl fmt::Display for Freed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "would free" } else { "freed" };
        let plural = if self.files == 1 { "" } else { "s" };
        write!(f, "{verb} {} in {} file{plural}", ByteSize(self.bytes), self.files)
    }
}

/// Removes earlier versions of a cache, and what unfinished ingests left. It waits for any writer.
///
/// A dataset that is still on an earlier version loses the shards that it has not yet opened. Only
/// files with names that rowmap gives are removed, and none if the index cannot be read.
pub fn gc(cache: impl AsRef<Path>, options: &GcOptions) -> Result<Freed> {
    let GcOptions { dry_run, ref progress } = *options;
    let folder = Folder::new(cache.as_ref())?;
    // Taking the lock would make a cache of an empty folder.
    let (_, version) = folder.current()?;
    let mut sizes = temporaries(&folder);
    let _lock = (!dry_run).then(|| Lock::acquire(&folder, progress)).transpose()?;
    let (index, current) = folder.current()?;
    index.check_writable(folder.path())?;
    // Taking the lock has removed the temporaries, unless they were a writer's that has committed.
    sizes.retain(|_| current == version);
    let unused = unused(&folder, &index, current)?;
    sizes.extend(unused.iter().map(|(_, bytes)| bytes));
    if !dry_run {
        // If the last writer died before its own sync, a power cut could bring the old index back.
        sync_folder(folder.path())?;
        progress.begin("removing", unused.len() as u64);
        for (path, _) in &unused {
            progress.advance(1)?;
            fs::remove_file(path).at(path)?;
        }
    }
    Ok(Freed { path: folder.path().into(), files: sizes.len(), bytes: sizes.iter().sum(), dry_run })
}

/// The size of each unfinished file.
fn temporaries(folder: &Folder) -> Vec<u64> {
    let is_temporary = |entry: &DirEntry| {
        entry.depth() != 1 || entry.file_name().as_encoded_bytes().starts_with(TEMPORARY.as_bytes())
    };
    let entries = WalkDir::new(folder.meta()).into_iter().filter_entry(is_temporary).flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file);
    files.map(|file| file.len()).collect()
}

/// Rowmap's own files that the current index does not name, with their sizes.
fn unused(folder: &Folder, index: &Index, version: Digest) -> Result<Vec<(PathBuf, u64)>> {
    let mut needed = HashSet::from([folder.meta_file(version, PROVENANCE)]);
    for shard in &index.shards {
        needed.extend([folder.shard(shard.name, index.store), folder.sidecar(shard.sidecar)]);
    }
    let mut unused = Vec::new();
    for (name, path) in named_files(folder)? {
        let ours = [
            folder.shard(name, StoreKind::Arrow),
            folder.shard(name, StoreKind::Parquet),
            folder.sidecar(name),
            folder.meta_file(name, PROVENANCE),
            folder.meta_file(name, RECEIPT),
        ];
        if ours.contains(&path) && !needed.contains(&path) {
            let bytes = path.metadata().at(&path)?.len();
            unused.push((path, bytes));
        }
    }
    Ok(unused)
}

/// The regular files in a cache's two subfolders that are named by a digest.
pub(super) fn named_files(folder: &Folder) -> Result<Vec<(Digest, PathBuf)>> {
    let mut files = Vec::new();
    for subfolder in [folder.shards(), folder.meta()].iter().filter(|path| path.exists()) {
        for entry in fs::read_dir(subfolder).at(subfolder)? {
            let entry = entry.at(subfolder)?;
            let path = entry.path();
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if let Ok(name) = Digest::try_from(stem)
                && entry.file_type().at(&path)?.is_file()
            {
                files.push((name, path));
            }
        }
    }
    Ok(files)
}
