//! Removing the files that a cache's current version and its tags do not need.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use derive_setters::Setters;
use serde::{Deserialize, Deserializer, Serialize};

use super::commit::Lock;
use super::open::Version;
use crate::error::{Count, Error, Result, lossy_path};
use crate::format::CacheFile;
use crate::progress::Progress;
use crate::storage::{FileKind, Folder, Stat};
use crate::table::OpenOptions;

/// A bucket's files are removed this many at a time, with a look for a writer before each.
const REMOVED_AT_ONCE: usize = 1000;
const UNITS: [(&str, u64); 4] = [("d", 24 * 3600), ("h", 3600), ("m", 60), ("s", 1)];

/// The options of [`gc`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GcOptions {
    /// Count what would be removed, and remove nothing.
    pub dry_run: bool,
    /// For a URL, where no lock shows who is at work: spare everything for this long after a writer
    /// began or committed, and each file for this long after it was written. 3 days by default.
    #[serde(deserialize_with = "deserialize_grace")]
    #[setters(strip_option)]
    pub grace: Option<Duration>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

impl GcOptions {
    /// Reads a time such as `12h` or `1.5d`. A bare number is of seconds.
    #[doc(hidden)]
    pub fn parse_grace(text: &str) -> Result<Duration> {
        let in_unit = UNITS.iter().find_map(|&(unit, size)| Some((text.strip_suffix(unit)?, size)));
        let (number, size) = in_unit.unwrap_or((text, 1));
        let seconds = number.trim().parse::<f64>().ok().map(|number| number * size as f64);
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or_else(|| {
            Error::usage(format!("a grace period is like 0, 90s, 30m, 12h or 3d, not {text:?}"))
        })
    }
}

fn deserialize_grace<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    GcOptions::parse_grace(&text).map(Some).map_err(serde::de::Error::custom)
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
    /// How many unused files the grace period spared.
    #[serde(skip_serializing_if = "is_zero")]
    pub files_spared: u64,
    /// Their total size.
    #[serde(skip_serializing_if = "is_zero")]
    pub bytes_spared: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl fmt::Display for Freed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "would free" } else { "freed" };
        write!(f, "{verb} {} in {}", ByteSize(self.bytes), Count(self.files, "file"))?;
        if self.files_spared > 0 {
            let (bytes, files) = (ByteSize(self.bytes_spared), Count(self.files_spared, "file"));
            write!(
                f,
                "; the grace period spares {bytes} in {files}, which a reader or a writer may still \
                 need (shorten it with --grace)"
            )?;
        }
        Ok(())
    }
}

/// Removes earlier versions of a cache that have no tag, and what unfinished ingests left. It waits
/// for any writer.
///
/// A dataset that is still on an earlier version loses the shards that it has not yet opened. Only
/// files with names that rowmap gives are removed, and none if the index is damaged or lost.
pub fn gc(cache: impl AsRef<Path>, options: &GcOptions) -> Result<Freed> {
    let GcOptions { dry_run, grace, ref progress } = *options;
    let folder = Folder::new(cache.as_ref())?;
    if folder.is_remote() {
        return progress.run(|| folder.job(|| gc_by_age(&folder, options)));
    } else if grace.is_some_and(|grace| !grace.is_zero()) {
        return Err(Error::usage("a grace period is for a cache at a URL; leave it out"));
    }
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
    unused.retain(|file| !needed.contains(file));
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
    let path = folder.path().into();
    Ok(Freed { path, files, bytes, dry_run, warnings, files_spared: 0, bytes_spared: 0 })
}

/// [`gc`] where there are no locks.
fn gc_by_age(folder: &Folder, options: &GcOptions) -> Result<Freed> {
    let GcOptions { dry_run, grace, ref progress } = *options;
    let grace = grace.unwrap_or(folder.storage().grace_period());
    let since = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(grace).as_secs() as i64;
    let is_recent = |stat: &Stat| !grace.is_zero() && stat.modified.0 >= since;
    // Readers may be on the version that the index replaced. A writer, which first puts the lock's
    // file, may take up shards of any age.
    let activity = || [CacheFile::Index, CacheFile::Lock].map(|file| folder.stat(file));
    let before = activity();
    let spares_all = before.iter().flatten().any(is_recent);

    let current = current(folder)?;
    current.iter().try_for_each(Version::check_writable)?;
    let needed = current.as_ref().map(needed_files).transpose()?.unwrap_or_default();
    let mut unused = folder.stored_files()?;
    unused.retain(|(path, _)| match CacheFile::parse(folder.path(), path) {
        Some(file) => !needed.contains(&file),
        None => path.ancestors().any(|it| folder.is_temporary(it)),
    });
    let (spared, old): (Vec<_>, Vec<_>) =
        unused.into_iter().partition(|(_, stat)| spares_all || is_recent(stat));
    progress.begin("removing", old.len() as u64);
    for some in old.chunks(REMOVED_AT_ONCE).filter(|_| !dry_run) {
        if activity() != before {
            let problem = "a writer has begun, so no more was removed; run gc again later";
            return Err(Error::cache(folder.path(), problem));
        }
        progress.advance(some.len() as u64)?;
        folder.storage().remove_files(&Vec::from_iter(some.iter().map(|it| it.0.clone())))?;
    }
    let [bytes, bytes_spared] =
        [&old, &spared].map(|files| files.iter().map(|(_, stat)| stat.size).sum::<u64>());
    let (path, files, files_spared) = (folder.path().into(), old.len(), spared.len() as u64);
    Ok(Freed { path, files, bytes, dry_run, warnings: Vec::new(), files_spared, bytes_spared })
}

/// The files of the current version and of its tags.
pub(super) fn needed_files(current: &Version) -> Result<HashSet<CacheFile>> {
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
