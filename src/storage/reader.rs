//! An open file as a stream.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::backend::{File, OpenMode};
use super::resolve::at;
use crate::error::{At, Result};

/// A position in an open file. Clones share the file, and each has a position of its own.
#[derive(Clone)]
pub(crate) struct Reader {
    file: Arc<dyn File>,
    position: u64,
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: at(path)?.open(path, OpenMode::Stream).at(path)?, position: 0 })
    }

    pub(crate) fn file(&self) -> &dyn File {
        &*self.file
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Another reader of the same file, which begins at `position`.
    pub(crate) fn starting_at(&self, position: u64) -> Self {
        Self { file: self.file.clone(), position }
    }
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(bytes, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.file.len().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
