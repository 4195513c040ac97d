//! The writers' lock, and the commit of a new version. New files come first, and the index last.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::open::shard_files;
use crate::error::{Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{Amendments, CacheFile, Digest, Index};
use crate::progress::{self, Progress};
use crate::storage::{self, Folder, Guard};

/// Fails if a cache at this place would lie among the files of another.
pub(crate) fn check_destination(cache: &Folder) -> Result<()> {
    match Folder::owner_of(&storage::real_path(cache.path())) {
        Some(owner) => {
            let problem = format!(
                "this is a part of the cache {}; choose another name",
                owner.path().display()
            );
            Err(Error::cache(cache.path(), problem))
        }
        None => Ok(()),
    }
}

/// The right to change a cache, until it is dropped or its process ends.
pub(crate) struct Lock {
    pub(crate) folder: Folder,
    /// The index's file when the lock was taken, unless it was missing or too large.
    base: Option<Vec<u8>>,
    /// Whether a folder could not be synced.
    is_unsynced: AtomicBool,
    guard: Box<dyn Guard>,
}

impl Lock {
    /// Makes the folder a cache if it is new or empty, and waits for any other writer.
    pub(crate) fn acquire(folder: &Folder, progress: &Progress) -> Result<Self> {
        folder.job(|| Self::take(folder, progress))
    }

    fn take(folder: &Folder, progress: &Progress) -> Result<Self> {
        let (storage, root) = (folder.storage(), folder.path());
        if folder.is_file() {
            let problem = "this is a file, and a cache is a folder; choose another name";
            return Err(Error::cache(root, problem));
        }
        storage.create_folder(root)?;
        let path = folder.path_of(CacheFile::Lock);
        // A power cut may keep the lease and lose the lock's file.
        let is_foreign = |(entry, _): &(PathBuf, _)| *entry != storage::lease_of(&path);
        // The lock is a cache's first file, so testing again is safe beside another writer.
        if !folder.is_cache() && folder.list(root)?.iter().any(is_foreign) && !folder.is_cache() {
            let problem = "this folder is not a rowmap cache and is not empty; choose another";
            return Err(Error::cache(root, problem));
        }
        let guard = storage.lock(&path, "waiting for another writer", progress)?;
        if !folder.is_remote() && !storage::exists(&folder.meta()) {
            // Without its lock file, what a power cut leaves would not be recognised as a cache.
            storage.sync(root)?;
        }
        folder.create_subfolders()?;
        let base = match folder.index_file() {
            Err(Error::Corrupt(_)) => None,
            base => base?,
        };
        let lock = Self { folder: folder.clone(), base, is_unsynced: false.into(), guard };
        for (path, _) in folder.temporaries()? {
            match lock.remove(&path) {
                // A reader records a checksum without the lock, and may have just finished.
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
                // Another user's is in nobody's way, and goes with that user's next writer.
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::PermissionDenied => {}
                removed => removed?,
            }
        }
        Ok(lock)
    }

    /// Removes a file or folder that another writer could come to need, if the lock is still held.
    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        let storage = self.folder.storage();
        let Some(fence) = self.guard.fence() else { return storage.remove(path) };
        let inside = fence.join(path.file_name().unwrap_or_default());
        let removed = storage.rename(path, &inside).and_then(|()| storage.remove(&inside));
        removed.map_err(|error| match self.explain(error) {
            Error::Io { source, .. } => Error::Io { path: path.into(), source },
            error => error,
        })
    }

    /// Makes the names of all the cache's files outlast a crash, if its file system can.
    pub(crate) fn sync(&self) -> Result<()> {
        let folder = &self.folder;
        for path in [&folder.shards(), &folder.meta(), folder.path()] {
            self.is_unsynced.fetch_or(!folder.storage().sync(path)?, Relaxed);
        }
        Ok(())
    }

    /// The index that the lock found, unless it was missing or damaged.
    pub(crate) fn index(&self) -> Result<Option<Index>> {
        let path = self.folder.path_of(CacheFile::Index);
        match self.base.as_ref().map(|bytes| Index::parse(bytes, &path)).transpose() {
            Err(Error::Corrupt(_)) => Ok(None),
            index => index,
        }
    }

    /// Makes new rows the current version, with these amendments, and returns the index's file.
    /// `prepare` first writes what belongs beside the rows, given their identity.
    pub(crate) fn commit(
        &self,
        rows: &Index,
        amendments: Amendments,
        prepare: impl FnOnce(Digest) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let identity = Digest::of(&self.seal(rows)?);
        self.check_held()?;
        prepare(identity).map_err(|error| self.explain(error))?;
        self.commit_as(Index { amendments, ..rows.clone() }, identity)
    }

    /// Makes `index`, whose rows have this identity, the current version. Returns its file.
    pub(crate) fn commit_as(&self, mut index: Index, identity: Digest) -> Result<Vec<u8>> {
        for group in &mut index.amendments.groups {
            group.fit(&self.folder, index.rows).map_err(|error| self.explain(error))?;
        }
        let index = index.with_features();
        index.check().map_err(|problem| Error::cache(self.folder.path(), problem))?;
        let bytes = index.clone().sealed_as(identity)?;
        self.commit_file(&index, &bytes, identity).map(|()| bytes)
    }

    /// The same, for an index whose file has these `bytes`.
    pub(super) fn commit_file(&self, index: &Index, bytes: &[u8], identity: Digest) -> Result<()> {
        if self.folder.is_remote() {
            self.folder.job(|| self.check_new_shards(index))?;
        }
        if Digest::of(bytes) != identity {
            // The record of the sources grows with their number, so it stays under the identity.
            let copy = json!({"ingests": [], "index": String::from_utf8_lossy(bytes)});
            let file = CacheFile::Provenance(Digest::of(bytes));
            let put = self.folder.put(file, &sealed::seal(Sealed::Provenance, &copy)?);
            put.map_err(|error| self.explain(error))?;
        }
        self.replace_index(bytes).inspect_err(|error| {
            // `repair` would take the copy of an index that lost a race for the current one's.
            if matches!(error, Error::Cache { .. })
                && Digest::of(bytes) != identity
                && self.folder.index_file().is_ok_and(|it| it.as_deref() != Some(bytes))
            {
                let _ = self.remove(&self.folder.path_of(CacheFile::Provenance(Digest::of(bytes))));
            }
        })?;
        // Among amended versions only the current one keeps a copy, so `repair` knows which it is.
        if let Some(base) = self.base.as_deref().filter(|&base| base != bytes)
            && matches!(self.index(), Ok(Some(Index { identity: Some(_), .. })))
        {
            let _ = self.remove(&self.folder.path_of(CacheFile::Provenance(Digest::of(base))));
        }
        Ok(())
    }

    /// Fails if a shard that the base lacks has gone. No lock keeps `gc` from a remote writer's files.
    fn check_new_shards(&self, index: &Index) -> Result<()> {
        let old = HashSet::<_>::from_iter(self.index()?.iter().flat_map(shard_files));
        let new = Vec::from_iter(shard_files(index).filter(|file| !old.contains(file)));
        let folder = if new.is_empty() { self.folder.clone() } else { self.folder.listed()? };
        if folder.each(&new, |&file| Ok(folder.has(file)))?.contains(&false) {
            let problem = "some of its new shards were removed meanwhile, as by `rowmap gc` with a \
                           short grace period; run the command again";
            return Err(Error::cache(folder.path(), problem));
        }
        Ok(())
    }

    fn seal(&self, index: &Index) -> Result<Vec<u8>> {
        index.check().map_err(|problem| Error::cache(self.folder.path(), problem))?;
        sealed::seal(Sealed::Index, index)
    }

    /// Syncs, and replaces the index's file, unless another writer has taken the lock or replaced
    /// that file meanwhile. The second can happen only where the storage has no locks.
    pub(crate) fn replace_index(&self, bytes: &[u8]) -> Result<()> {
        // A job whose store has failed it may have taken a file for missing.
        if self.folder.is_remote() {
            progress::check()?;
        }
        self.sync()?;
        let (folder, path) = (&self.folder, self.folder.path_of(CacheFile::Index));
        let staging = self.guard.fence().map_or_else(|| folder.meta(), Path::to_owned);
        let swapped = folder.storage().swap(&staging, &path, self.base.as_deref(), bytes);
        // Another writer may have done the very same work.
        let is_same = || folder.index_file().is_ok_and(|it| it.as_deref() == Some(bytes));
        if swapped.map_err(|error| self.explain(error))? || is_same() {
            return Ok(());
        }
        let problem = "its index was changed by another program meanwhile; run the command again";
        Err(Error::cache(folder.path(), problem))
    }

    fn check_held(&self) -> Result<()> {
        let is_gone = |fence| match self.folder.storage().stat(fence) {
            Err(Error::Io { source, .. }) => {
                matches!(source.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
            }
            _ => false,
        };
        if !self.guard.fence().is_some_and(is_gone) {
            return Ok(());
        }
        let problem = "this writer lost its lock: it stalled and another took over, or the folder \
                       was moved or removed; run the command again";
        Err(Error::cache(self.folder.path(), problem))
    }

    /// The loss of the lock, if that has happened, since its next holder removes this one's files.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match error {
            Error::Interrupted => error,
            _ => self.check_held().err().unwrap_or(error),
        }
    }

    /// One warning for all the guarantees that the file system has weakened.
    pub(crate) fn warning(&self) -> Option<String> {
        self.guard.warning(!self.is_unsynced.load(Relaxed))
    }
}
