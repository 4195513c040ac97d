//! The machine's own file systems.

mod anchor;
mod file;
#[cfg(feature = "ingest")]
mod find;
#[cfg(feature = "ingest")]
mod lease;
#[cfg(feature = "ingest")]
mod lock;
mod stat;
#[cfg(feature = "ingest")]
mod write;

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::{Anchor, File, OpenMode, Stat, Storage, Trail};
#[cfg(feature = "ingest")]
use super::backend::{Durability, FileKind, Guard, NewFile};
use super::budget::with_free_descriptor;
use crate::error::{At, Result};
#[cfg(feature = "ingest")]
use crate::progress::Progress;

pub(super) struct Local;

/// The folder in which rowmap keeps what it can make again, if the user has a home.
#[cfg(feature = "ingest")]
pub(crate) fn user_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("rowmap"))
}

/// Maps a file that is already open, if the process can spare a mapping. A `flock` on it then lasts
/// as long as that.
#[cfg(feature = "remote")]
pub(super) fn map_open_file(file: fs::File, path: &Path) -> io::Result<Box<dyn File>> {
    let address = file::Address { anchor: None, path: path.into() };
    Ok(Box::new(file::LocalFile::new(file, address, OpenMode::Mapped)?))
}

impl Storage for Local {
    fn absolute(&self, path: &Path) -> Result<PathBuf> {
        std::path::absolute(path).at(path)
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        Ok(Stat::from(&path.metadata().at(path)?))
    }

    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        super::os::check_regular(path).at(path)?;
        let file = with_free_descriptor(|| fs::File::open(path)).at(path)?;
        let mut bytes = Vec::new();
        let len = file.metadata().at(path)?.len();
        if len > limit {
            return Err(ErrorKind::FileTooLarge.into()).at(path);
        }
        bytes.try_reserve_exact(len as usize).map_err(io::Error::from).at(path)?;
        file.take(limit).read_to_end(&mut bytes).at(path)?;
        Ok(bytes)
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        super::os::check_regular(path)?;
        Ok(Arc::new(file::LocalFile::open(
            file::Address { anchor: None, path: path.into() },
            mode,
        )?))
    }

    fn anchor(&self, folder: &Path, trail: Option<Trail>) -> Option<Arc<dyn Anchor>> {
        Some(Arc::new(anchor::LocalAnchor::new(folder, trail)?))
    }

    #[cfg(feature = "ingest")]
    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        self.list_prefixed(folder, "")
    }

    #[cfg(feature = "ingest")]
    fn list_prefixed(&self, folder: &Path, prefix: &str) -> Result<Vec<(PathBuf, FileKind)>> {
        find::list(folder, prefix).at(folder)
    }

    #[cfg(feature = "ingest")]
    fn create_folder(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).at(folder)
    }

    #[cfg(feature = "ingest")]
    fn create(&self, staging: &Path, durability: Durability) -> Result<Box<dyn NewFile>> {
        let file = with_free_descriptor(|| write::TemporaryFile::create(staging, durability));
        Ok(Box::new(file.at(staging)?))
    }

    /// The comparison and the rename are two steps. The lock keeps other writers from between them.
    #[cfg(feature = "ingest")]
    fn swap(
        &self,
        staging: &Path,
        path: &Path,
        expected: Option<&[u8]>,
        bytes: &[u8],
    ) -> Result<bool> {
        let found = match self.read(path, crate::format::MAX_INDEX_BYTES) {
            Err(crate::Error::Io { source, .. })
                if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::FileTooLarge) =>
            {
                None
            }
            found => Some(found?),
        };
        if found.as_deref() != expected {
            return Ok(false);
        }
        self.put(staging, path, bytes)?;
        // The folder itself may be new, so its parent is synced too.
        for folder in path.ancestors().skip(1).take(2) {
            self.sync(folder)?;
        }
        Ok(true)
    }

    #[cfg(feature = "ingest")]
    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).at(to)
    }

    #[cfg(feature = "ingest")]
    fn remove(&self, path: &Path) -> Result<()> {
        let is_folder = path.symlink_metadata().at(path)?.is_dir();
        let remove = || if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        with_free_descriptor(remove).at(path)
    }

    #[cfg(feature = "ingest")]
    fn sync(&self, folder: &Path) -> Result<bool> {
        with_free_descriptor(|| super::os::sync_folder(folder)).at(folder)
    }

    #[cfg(feature = "ingest")]
    fn lock(
        &self,
        path: &Path,
        waiting: &'static str,
        progress: &Progress,
    ) -> Result<Box<dyn Guard>> {
        Ok(Box::new(lock::FileLock::acquire(path, waiting, progress)?))
    }

    #[cfg(feature = "ingest")]
    fn grace_period(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }
}
