//! Files that appear whole under their names, and the lock that writers take.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::error::{At, Result};
use crate::format::TEMPORARY;
use crate::progress::Progress;
use crate::storage::backend::{Durability, NewFile};
use crate::storage::os::{self, HUGE_PAGE};

pub(super) struct TemporaryFile {
    file: NamedTempFile,
    durability: Durability,
    len: u64,
    /// How many bytes the system has been told to write to the disk.
    flushed: u64,
}

impl TemporaryFile {
    pub(super) fn create(folder: &Path, durability: Durability) -> io::Result<Self> {
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let file = tempfile::Builder::new().prefix(TEMPORARY).make_in(folder, create)?;
        Ok(Self { file, durability, len: 0, flushed: 0 })
    }
}

impl Write for TemporaryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.as_file_mut().write(bytes)?;
        self.len += len as u64;
        if self.durability == Durability::Durable && self.len - self.flushed >= HUGE_PAGE as u64 {
            os::start_writeback(self.file.as_file(), self.flushed..self.len);
            self.flushed = self.len;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for TemporaryFile {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        os::read_exact_at(self.file.as_file(), bytes, offset)
    }

    fn publish(mut self: Box<Self>, path: &Path) -> Result<()> {
        if self.durability == Durability::Durable {
            self.file.as_file().sync_data().at(path)?;
        }
        // Tempfile's own rename bypasses the C library, where tools that watch or fail calls sit.
        fs::rename(self.file.path(), path).at(path)?;
        self.file.disable_cleanup(true);
        Ok(())
    }
}

/// An exclusive `flock`. The system releases it when its process ends, however that happens.
pub(super) struct FileLock(File);

impl FileLock {
    pub(super) fn acquire(path: &Path, waiting: &'static str, progress: &Progress) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path).at(path)?;
        while let Err(refusal) = file.try_lock() {
            if let TryLockError::Error(error) = refusal {
                return Err(error).at(path);
            }
            progress.begin(waiting, 0);
            progress.advance(0)?;
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self(file))
    }
}

impl Drop for FileLock {
    /// Closing the file would not be enough: a child forked meanwhile shares the lock.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
