//! Files that appear whole under their names.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{At, Result};
use crate::format::TEMPORARY;
use crate::storage::backend::{Durability, NewFile};
use crate::storage::fork::Maker;
use crate::storage::os::{self, HUGE_PAGE};

pub(super) struct TemporaryFile {
    file: NamedTempFile,
    maker: Maker,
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
        Ok(Self { file, maker: Maker::current(), durability, len: 0, flushed: 0 })
    }
}

impl Write for TemporaryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.maker.check_writer()?;
        if self.durability == Durability::Durable && bytes.len() >= HUGE_PAGE {
            os::preallocate(self.file.as_file(), self.len..self.len + bytes.len() as u64);
        }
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
            os::sync_file(self.file.as_file()).at(path)?;
        }
        // Tempfile's own rename bypasses the C library, where tools that watch or fail calls sit.
        fs::rename(self.file.path(), path).at(path)?;
        self.file.disable_cleanup(true);
        Ok(())
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        if !self.maker.is_current() {
            self.file.disable_cleanup(true);
        }
    }
}
