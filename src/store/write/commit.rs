//! The writers' lock, atomic files, and the commit of a new index.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::error::{At, Error, Result};
use crate::progress::Progress;
use crate::store::{Digest, Folder, Index, sealed};

pub(crate) const TEMPORARY: &str = "rowmap-tmp-";

impl Folder {
    /// A file in the cache that is removed unless it is given a name.
    pub(crate) fn temporary(&self) -> Result<NamedTempFile> {
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        tempfile::Builder::new().prefix(TEMPORARY).make_in(self.meta(), create).at(&self.meta())
    }

    /// A folder in the cache that is removed when it is dropped, or by the next writer.
    pub(crate) fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        tempfile::Builder::new().prefix(TEMPORARY).tempdir_in(self.meta()).at(&self.meta())
    }

    pub(crate) fn create_subfolders(&self) -> Result<()> {
        [self.shards(), self.meta()]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(folder).at(folder))
    }
}

/// Syncs a finished file and gives it its name.
pub(super) fn persist(mut file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_data().at(path)?;
    // Tempfile's own rename goes round the C library, where tools that watch or fail calls sit.
    fs::rename(file.path(), path).at(path)?;
    file.disable_cleanup(true);
    Ok(())
}

/// Writes a small file atomically.
pub(crate) fn publish(folder: &Folder, path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = folder.temporary()?;
    file.as_file_mut().write_all(bytes).at(path)?;
    persist(file, path)
}

pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    crate::store::os::sync_folder(path).at(path)
}

/// Creates a file if need be, and locks it. While another holds it, the job is in the stage `waiting`.
pub(crate) fn lock_file(path: &Path, waiting: &'static str, progress: &Progress) -> Result<File> {
    let file = File::options().append(true).create(true).open(path).at(path)?;
    while let Err(refusal) = file.try_lock() {
        if let TryLockError::Error(error) = refusal {
            return Err(error).at(path);
        }
        progress.begin(waiting, 0);
        progress.advance(0)?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(file)
}

/// The right to change a cache. The system releases it when its process ends, however that happens.
pub(crate) struct Lock {
    pub(crate) folder: Folder,
    file: File,
}

impl Lock {
    /// Makes the folder a cache if it is new or empty, and waits for any other writer.
    pub(crate) fn acquire(folder: &Folder, progress: &Progress) -> Result<Self> {
        let (root, path) = (folder.path(), folder.lock());
        if root.is_file() {
            return Err(Error::cache(
                root,
                "this is a file, and a cache is a folder; choose another name",
            ));
        }
        fs::create_dir_all(root).at(root)?;
        // The lock is a cache's first file, so this order of tests is safe beside another writer.
        if fs::read_dir(root).at(root)?.next().is_some() && !folder.is_cache() {
            return Err(Error::cache(
                root,
                "this folder is not a rowmap cache and is not empty; choose another",
            ));
        }
        let file = lock_file(&path, "waiting for another writer", progress)?;
        if !folder.meta().exists() {
            // Without its lock file, what a power cut leaves would not be known for a cache.
            sync_folder(root)?;
        }
        folder.create_subfolders()?;
        let lock = Self { folder: folder.clone(), file };
        lock.remove_temporaries()?;
        Ok(lock)
    }

    fn remove_temporaries(&self) -> Result<()> {
        let meta = self.folder.meta();
        for entry in fs::read_dir(&meta).at(&meta)? {
            let entry = entry.at(&meta)?;
            if entry.file_name().as_encoded_bytes().starts_with(TEMPORARY.as_bytes()) {
                let is_folder = entry.file_type().at(&meta)?.is_dir();
                let remove = if is_folder { fs::remove_dir_all } else { fs::remove_file };
                remove(entry.path()).at(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Makes `index` the current version. `prepare` first writes what belongs beside that version.
    pub(crate) fn commit(
        &self,
        index: &Index,
        prepare: impl FnOnce(Digest) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let folder = &self.folder;
        index.check().map_err(|problem| Error::cache(folder.path(), problem))?;
        let bytes = sealed::seal(Index::KIND, index)?;
        prepare(Digest::of(&bytes))?;
        for named in [&folder.shards(), &folder.meta(), folder.path()] {
            sync_folder(named)?;
        }
        publish(folder, &folder.index(), &bytes)?;
        sync_folder(folder.path())?;
        // A parent that can be entered but not read cannot be synced, and was not made by us.
        if let Some(parent) = folder.path().parent().filter(|parent| File::open(parent).is_ok()) {
            sync_folder(parent)?;
        }
        Ok(bytes)
    }
}

impl Drop for Lock {
    /// Closing the file would not be enough: a child forked meanwhile shares the lock.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
