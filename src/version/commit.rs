//! The writers' lock, and the commit of a new version. New files come first, and the index last.

use std::io::ErrorKind;

use crate::error::{Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, Index};
use crate::progress::Progress;
use crate::storage::{self, Folder, Guard};

/// The right to change a cache, until it is dropped or its process ends.
pub(crate) struct Lock {
    pub(crate) folder: Folder,
    /// The index's file when the lock was taken, unless it was missing or too large.
    base: Option<Vec<u8>>,
    _guard: Guard,
}

impl Lock {
    /// Makes the folder a cache if it is new or empty, and waits for any other writer.
    pub(crate) fn acquire(folder: &Folder, progress: &Progress) -> Result<Self> {
        let (storage, root) = (folder.storage(), folder.path());
        if folder.is_file() {
            let problem = "this is a file, and a cache is a folder; choose another name";
            return Err(Error::cache(root, problem));
        }
        storage.create_folder(root)?;
        // The lock is a cache's first file, so this order of tests is safe beside another writer.
        if !folder.list(root)?.is_empty() && !folder.is_cache() {
            let problem = "this folder is not a rowmap cache and is not empty; choose another";
            return Err(Error::cache(root, problem));
        }
        let path = folder.path_of(CacheFile::Lock);
        let guard = storage.lock(&path, "waiting for another writer", progress)?;
        if !storage::exists(&folder.meta()) {
            // Without its lock file, what a power cut leaves would not be recognised as a cache.
            storage.sync(root)?;
        }
        folder.create_subfolders()?;
        for (path, _) in folder.temporaries()? {
            match storage.remove(&path) {
                // A reader records a checksum without the lock, and may have just finished.
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        let base = match folder.index_file() {
            Err(Error::Corrupt(_)) => None,
            base => base?,
        };
        Ok(Self { folder: folder.clone(), base, _guard: guard })
    }

    /// Makes `index` the current version, and returns its file. `prepare` first writes what
    /// belongs beside that version, given its digest.
    pub(crate) fn commit(
        &self,
        index: &Index,
        prepare: impl FnOnce(Digest) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let folder = &self.folder;
        index.check().map_err(|problem| Error::cache(folder.path(), problem))?;
        let bytes = sealed::seal(Sealed::Index, index)?;
        prepare(Digest::of(&bytes))?;
        folder.sync_subfolders()?;
        folder.storage().sync(folder.path())?;
        self.replace_index(&bytes)?;
        Ok(bytes)
    }

    /// Replaces the index's file, unless another writer has done so since the lock was taken.
    /// That can happen only where the storage has no locks, or does not enforce them.
    pub(crate) fn replace_index(&self, bytes: &[u8]) -> Result<()> {
        let (folder, path) = (&self.folder, self.folder.path_of(CacheFile::Index));
        if folder.storage().swap(&folder.meta(), &path, self.base.as_deref(), bytes)? {
            return Ok(());
        }
        let problem = "its index was changed by another program meanwhile; run the command again";
        Err(Error::cache(folder.path(), problem))
    }
}
