//! Copying a cache's current version and its tags to another place, file by file.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use derive_setters::Setters;
use rayon::prelude::*;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::commit::{Lock, check_destination};
use super::gc::needed_files;
use super::open::Version;
use crate::error::{At, Count, Error, Result, lossy_path, printable};
use crate::format::sealed::{self, Sealed};
use crate::format::sidecar::Head;
use crate::format::{CacheFile, Digest, Index, ShardEntry};
use crate::progress::{self, Progress};
use crate::storage::{Content, Durability, Folder, OpenMode};
use crate::table::OpenOptions;
use crate::threads;

/// Each shard is itself sent and fetched by several requests at once.
const SHARDS_AT_ONCE: usize = 4;
const BUFFER_BYTES: u64 = 2 << 20;
/// How often a remote file is fetched before it counts as damaged.
const FETCHES: usize = 3;

/// The options of [`copy`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct CopyOptions {
    /// Replace any other version that the destination holds, unless that would lose a tag, and any
    /// damaged shard in a bucket.
    pub replace: bool,
    /// How many shards to copy at once: 4 by default.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// What [`copy`] did. It prints as `rowmap copy` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The copy's folder or URL.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// How many files were copied, besides the index.
    pub files: usize,
    /// Their total size.
    pub bytes: u64,
    /// How many files were there already.
    pub files_skipped: usize,
    /// What the user should know, such as that the file system has no locks.
    pub warnings: Vec<String>,
}

impl fmt::Display for Copied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, files) = (printable(self.path.display()), Count(self.files, "file"));
        write!(f, "{path}: copied {} in {files}", ByteSize(self.bytes))?;
        match self.files_skipped {
            0 => Ok(()),
            skipped => write!(f, ", and found {} there already", Count(skipped, "file")),
        }
    }
}

/// Copies a cache's current version and its tags, from a folder or a URL to another.
///
/// Each file is checked as it passes, and the index comes last. A call that was stopped goes on
/// from the files that it finished.
pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>, options: &CopyOptions) -> Result<Copied> {
    let (from, to) = (Folder::new(from.as_ref())?, Folder::new(to.as_ref())?);
    threads::count(options.threads)?;
    options.progress.run(|| to.job(|| copy_folder(&from, &to, options)))
}

fn copy_folder(from: &Folder, to: &Folder, options: &CopyOptions) -> Result<Copied> {
    let (version, progress) = (Version::current(from, &OpenOptions::default())?, &options.progress);
    // A feature that this release lacks may have files that it does not know.
    version.check_writable()?;
    if from.is_at(to.path()) {
        return Err(Error::usage("a cache cannot be copied to itself; choose another place"));
    }
    check_destination(to)?;
    let mut tables = Vec::from_iter(version.tables());
    for tag in &version.index.amendments.tags {
        tables.extend(Version::of_tag(from, tag, &version.options)?.tables());
    }
    let mut owners = HashMap::new();
    for table in tables.into_iter().map(Arc::new) {
        for shard in &table.shards {
            owners.extend(shard.files(table.store).map(|it| (it, (table.clone(), shard.clone()))));
        }
    }
    let mut files = Vec::from_iter(needed_files(&version)?);
    // The commit writes the copy of an amended index.
    files.retain(|&it| {
        version.digest == version.identity || it != CacheFile::Provenance(version.digest)
    });
    files.sort_by_cached_key(|file| file.path(Path::new("")));
    let (shards, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| matches!(file, CacheFile::Shard(..)));

    let lock = Lock::acquire(to, progress)?;
    check_replaceable(&lock, &version, options.replace)?;
    let transfer = Transfer {
        from: &version.folder,
        to: &to.listed()?,
        owners,
        replaces: options.replace,
        progress,
    };
    progress.begin("copying", shards.iter().map(|file| transfer.owners[file].1.bytes).sum());
    let run = || {
        let mut outcomes = threads::overlap_map(&others, |&file| transfer.small_file(file))?;
        outcomes.extend(threads::install(options.threads.or(Some(SHARDS_AT_ONCE)), || {
            let shards = shards.par_iter().with_max_len(1);
            shards.map(|&file| transfer.shard(file)).collect::<Result<Vec<_>>>()
        })?);
        Ok(outcomes)
    };
    let outcomes = run().map_err(|error| lock.explain(error))?;
    progress.begin("committing", 0);
    progress.advance(0)?;
    lock.commit_file(&version.index, &version.index_bytes, version.identity)?;

    let warnings = Vec::from_iter(lock.warning());
    let mut done =
        Copied { path: to.path().into(), files: 0, bytes: 0, files_skipped: 0, warnings };
    for outcome in outcomes {
        match outcome {
            Outcome::Copied(bytes) => {
                (done.files, done.bytes) = (done.files + 1, done.bytes + bytes)
            }
            Outcome::Skipped => done.files_skipped += 1,
            Outcome::Absent => {}
        }
    }
    Ok(done)
}

/// Fails unless the locked cache may become `version`.
fn check_replaceable(lock: &Lock, version: &Version, replace: bool) -> Result<()> {
    let refuse = |problem: &str| Err(Error::cache(lock.folder.path(), problem));
    if !replace && lock.folder.index_file()?.is_some_and(|it| it != version.index_bytes) {
        return refuse(
            "it holds another cache, or another version of this one; choose another place, or \
             replace it with --replace or replace=True",
        );
    }
    let Some(replaced) = lock.index()? else { return Ok(()) };
    replaced.features.check_writable(lock.folder.path())?;
    match replaced.amendments.tags.iter().find(|it| !version.index.amendments.tags.contains(it)) {
        Some(tag) => {
            refuse(&format!("its tag {:?} would be lost or moved; delete that first", tag.name))
        }
        None => Ok(()),
    }
}

enum Outcome {
    Copied(u64),
    Skipped,
    /// It is a record that a cache may lack.
    Absent,
}

struct Transfer<'a> {
    from: &'a Folder,
    to: &'a Folder,
    /// The table and the entry that name each shard and sidecar.
    owners: HashMap<CacheFile, (Arc<Index>, ShardEntry)>,
    /// Whether the shards that a bucket has already are checked too.
    replaces: bool,
    progress: &'a Progress,
}

impl Transfer<'_> {
    fn fetches(&self) -> usize {
        if self.from.is_remote() { FETCHES } else { 1 }
    }

    fn damage(&self, file: CacheFile, problem: &str) -> Error {
        Error::corrupt(&self.from.path_of(file), problem)
    }

    fn is_sound(&self, file: CacheFile, bytes: &[u8]) -> bool {
        let unseals = |kind| sealed::unseal::<IgnoredAny>(kind, bytes, Path::new("")).is_ok();
        match file {
            CacheFile::Provenance(_) => unseals(Sealed::Provenance),
            CacheFile::Checksum(_) => unseals(Sealed::Checksum),
            CacheFile::TaggedIndex(name)
            | CacheFile::TaggedRows(name)
            | CacheFile::Vocabulary(name) => Digest::of(bytes) == name,
            _ => {
                self.owners.get(&file).is_some_and(|(table, shard)| is_sidecar(bytes, table, shard))
            }
        }
    }

    /// Copies a file that is no shard, through memory.
    fn small_file(&self, file: CacheFile) -> Result<Outcome> {
        let held = self.to.read(file, u64::MAX)?.filter(|bytes| self.is_sound(file, bytes));
        // A provenance keeps its name when the same rows come from other sources.
        if held.is_some() && !matches!(file, CacheFile::Provenance(_)) {
            return Ok(Outcome::Skipped);
        }
        let is_checksum = matches!(file, CacheFile::Checksum(_));
        let is_record = is_checksum || matches!(file, CacheFile::Provenance(_));
        for _ in 0..self.fetches() {
            // Keys that may not list are refused a missing file.
            let bytes = match self.from.read(file, u64::MAX) {
                Err(_) if is_checksum && self.from.is_remote() => None,
                bytes => bytes?,
            };
            match bytes {
                Some(_) if bytes == held => return Ok(Outcome::Skipped),
                None if is_record => return Ok(Outcome::Absent),
                None => return Err(self.damage(file, "it is missing")),
                Some(bytes) if self.is_sound(file, &bytes) => {
                    return self.to.put(file, &bytes).map(|()| Outcome::Copied(bytes.len() as u64));
                }
                Some(_) => {}
            }
        }
        // A checksum's record is not synced, so a power cut may have torn it.
        match is_checksum {
            true => Ok(Outcome::Absent),
            false => Err(self.damage(file, "it does not match its checksum")),
        }
    }

    fn shard(&self, file: CacheFile) -> Result<Outcome> {
        let (entry, path) = (&self.owners[&file].1, self.to.path_of(file));
        // An object appears whole or not at all, and reading it would cost as much as sending it.
        if self.to.stat(file).is_some_and(|stat| stat.size == entry.bytes)
            && ((self.to.is_remote() && !self.replaces) || pass(self.to, file, entry, |_| Ok(()))?)
        {
            return self.progress.advance(entry.bytes).map(|()| Outcome::Skipped);
        }
        for fetch in 0..self.fetches() {
            let mut new = self.to.create(Durability::Durable)?;
            let write = |bytes: &[u8]| {
                new.write_all(bytes).at(&path)?;
                self.progress.advance(if fetch == 0 { bytes.len() as u64 } else { 0 })
            };
            if pass(self.from, file, entry, write)? {
                return new.publish(&path).map(|()| Outcome::Copied(entry.bytes));
            }
        }
        Err(self.damage(file, "it does not match its name"))
    }
}

/// Hands over a shard's bytes, past any local copy, and says whether they were the right ones.
fn pass(
    folder: &Folder,
    file: CacheFile,
    entry: &ShardEntry,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<bool> {
    let (path, len) = (folder.path_of(file), entry.bytes);
    let content = Content { digest: entry.name, len: Some(len) };
    let stored = folder.open(file, content, OpenMode::Stream).at(&path)?;
    if stored.len() != len {
        return Ok(false);
    }
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; len.min(BUFFER_BYTES) as usize]);
    for start in (0..len).step_by(BUFFER_BYTES as usize) {
        progress::check()?;
        let bytes = &mut buffer[..(len - start).min(BUFFER_BYTES) as usize];
        stored.read_exact_at(bytes, start).at(&path)?;
        hasher.update(bytes);
        take(bytes)?;
    }
    Ok(Digest::from(hasher.finalize()) == entry.name)
}

fn is_sidecar(bytes: &[u8], table: &Index, shard: &ShardEntry) -> bool {
    let len = bytes.first_chunk().and_then(|it| Head::len_from(it, bytes.len(), &table.columns));
    len.and_then(|len| bytes.split_at_checked(len)).is_some_and(|(head, crcs)| {
        let head = Head::parse(head, shard, &table.columns, table.store);
        head.is_ok_and(|head| blake3::hash(crcs) == head.table_digest)
    })
}
