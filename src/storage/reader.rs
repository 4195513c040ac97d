//! An open file as a stream.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::backend::File;
use crate::error::{Error, Location};
use crate::progress;

/// Marks an error as the storage's, so that a decoder's caller can tell it from damaged data.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Failure(io::Error);

/// Marks an error as a decoder's, though it came from under the [`Reader`] of an archive's member.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Damage(io::Error);

fn is_marked(error: &io::Error) -> bool {
    is_storage_failure(error) || error.get_ref().is_some_and(|inner| inner.is::<Damage>())
}

fn as_failure(error: io::Error) -> io::Error {
    if is_marked(&error) { error } else { io::Error::new(error.kind(), Failure(error)) }
}

pub(super) fn as_damage(error: io::Error) -> io::Error {
    if is_marked(&error) { error } else { io::Error::new(error.kind(), Damage(error)) }
}

/// Whether this error came from under a [`Reader`], and not from whatever decodes its bytes.
fn is_storage_failure(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Failure>())
}

/// The error for a failed read of the file at `path`, or of what decodes it.
pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    Location::file(path).error(match error.kind() {
        _ if is_storage_failure(&error) => return Error::Io { path: path.into(), source: error },
        ErrorKind::UnexpectedEof => "it is cut short; copy or download it again".into(),
        ErrorKind::OutOfMemory => error.to_string(),
        _ => format!("it is damaged ({error}); copy or download it again"),
    })
}

/// A position in an open file. Clones share the file, and each has a position of its own.
#[derive(Clone)]
pub(crate) struct Reader {
    file: Arc<dyn File>,
    position: u64,
}

impl Reader {
    pub(super) fn new(file: Arc<dyn File>) -> Self {
        Self { file, position: 0 }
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
        self.position = position.ok_or_else(|| as_failure(ErrorKind::InvalidInput.into()))?;
        Ok(self.position)
    }
}
