//! An open file as a stream.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::backend::{File, OpenMode};
use super::resolve::at;
use crate::error::{At, Result};
use crate::progress;

/// Marks an error as the storage's, so that a decoder's caller can tell it from damaged data.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Failure(io::Error);

fn as_failure(error: io::Error) -> io::Error {
    if error.raw_os_error().is_some() {
        error
    } else {
        io::Error::new(error.kind(), Failure(error))
    }
}

/// Whether this error came from under a [`Reader`], and not from whatever decodes its bytes.
pub(crate) fn is_storage_failure(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Failure>())
}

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

    pub(crate) fn size(&self) -> u64 {
        self.file.len()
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
        progress::check_io().map_err(as_failure)?;
        let len = self.file.read_at(bytes, self.position).map_err(as_failure)?;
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
        self.position = position.ok_or_else(|| as_failure(io::ErrorKind::InvalidInput.into()))?;
        Ok(self.position)
    }
}
