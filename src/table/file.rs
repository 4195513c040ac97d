//! A shard or a sidecar that is open. A read that fails here is damage to the cache.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{At, Count, Error, Result};
use crate::format::CacheFile;
use crate::storage::{self, Content, File, Folder, Hint, OpenMode};
use crate::value::Buffer;

pub(super) struct StoredFile {
    pub(super) path: PathBuf,
    pub(super) len: usize,
    mapping: Option<Arc<Bytes>>,
    /// Whether bytes must be fetched before they are read, and may come wrong once.
    pub(super) is_remote: bool,
    pub(super) handle: Arc<dyn File>,
}

fn read_error(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        // The storage says why.
        ErrorKind::NotFound if error.get_ref().is_some() => Error::corrupt(path, error.to_string()),
        ErrorKind::NotFound => {
            Error::corrupt(path, "it is missing (`rowmap gc` removes those of earlier versions)")
        }
        ErrorKind::UnexpectedEof => Error::corrupt(path, "it was cut short while it was open"),
        _ if storage::is_disk_fault(&error) => {
            Error::corrupt(path, format!("the disk cannot read it: {error}"))
        }
        ErrorKind::InvalidData => Error::corrupt(path, error.to_string()),
        _ => Error::io(path, error),
    }
}

impl StoredFile {
    pub(super) fn open(
        folder: &Folder,
        file: CacheFile,
        content: Content,
        mode: OpenMode,
    ) -> Result<Self> {
        let path = folder.path_of(file);
        let handle = match folder.open(file, content, mode) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(read_error(&path, error)),
            handle => handle.at(&path),
        }?;
        let (len, mapping) = (handle.len() as usize, handle.mapping().map(Arc::new));
        Ok(Self { path, len, mapping, is_remote: folder.is_remote(), handle })
    }

    /// Fails unless the file is `len` bytes long, so that no read of a map can pass its end.
    pub(super) fn expect_len(&self, len: u64) -> Result<()> {
        if self.len as u64 == len {
            return Ok(());
        }
        Err(Error::corrupt(
            &self.path,
            format!("it is {} long instead of {len}", Count(self.len, "byte")),
        ))
    }

    /// The whole map. Only bytes that have been through [`Self::read`] may be used from it.
    #[inline(always)]
    pub(super) fn mapped(&self) -> Option<&[u8]> {
        self.mapping.as_ref().map(|mapping| &mapping[..])
    }

    /// Waits for these bytes, and says whether they are on this machine to stay.
    #[inline]
    pub(super) fn fetch(&self, range: &Range<usize>) -> Result<bool> {
        if !self.is_remote || range.is_empty() {
            return Ok(true);
        }
        self.handle.fetch(range.clone()).map_err(|error| read_error(&self.path, error))
    }

    /// Remote bytes as the store has them now.
    pub(super) fn refetch(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.handle.refetch(range).map_err(|error| read_error(&self.path, error))
    }

    /// Bytes that lie inside the file, in place if it is mapped.
    #[inline]
    pub(super) fn read(&self, range: Range<usize>) -> Result<Buffer<'_>> {
        match self.mapped() {
            Some(mapped) if self.fetch(&range)? => Ok(Buffer::Borrowed(&mapped[range])),
            _ => self.share(range),
        }
    }

    /// The same, but they keep the map alive by themselves.
    pub(super) fn share(&self, range: Range<usize>) -> Result<Buffer<'static>> {
        if let Some(mapping) = &self.mapping
            && self.fetch(&range)?
        {
            return Ok(Buffer::Shared(mapping.clone(), range));
        }
        let mut copy = Buffer::zeroed(range.len())?;
        self.copy(range.start, copy.to_mut())?;
        Ok(copy)
    }

    /// A part of [`Self::mapped`], which keeps the map alive by itself.
    pub(super) fn share_mapped(&self, part: &[u8]) -> Option<Bytes> {
        Some(self.mapping.as_ref()?.slice_ref(part))
    }

    /// Copies bytes that lie inside the file, without using its map.
    pub(super) fn copy(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.handle.read_exact_at(bytes, start as u64).map_err(|it| read_error(&self.path, it))
    }

    pub(super) fn is_resident(&self, at: usize) -> Option<bool> {
        self.handle.is_resident(at)
    }

    pub(super) fn hint(&self, range: Range<usize>, hint: Hint) {
        if !range.is_empty() {
            self.handle.hint(range, hint);
        }
    }
}
