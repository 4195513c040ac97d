//! One open shard, and a row's place in it.

use std::ops::Range;
use std::sync::Arc;

use super::file::StoredFile;
use super::locator::Locator;
use super::verified::VerifiedFile;
use crate::error::{Error, Result};
use crate::format::sidecar::{CRC_BYTES, Extents, FIXED_BYTES, Head, Part};
use crate::format::{CacheFile, Index, ShardEntry};
use crate::storage::{Content, Folder, Hint, OpenMode};

/// A remote sidecar is damaged only if it is still wrong when it has been fetched this often more.
const REFETCHES: usize = 2;

pub(super) struct Shard {
    pub(super) index: Arc<Index>,
    pub(super) head: Head,
    pub(super) chunks: Locator,
    pub(super) bytes: VerifiedFile,
}

/// A row's place in the table.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) shard: &'a Shard,
    /// The table's row at which the shard begins.
    pub(super) base: u64,
    pub(super) chunk: u32,
    /// The row within the chunk.
    pub(super) row: u32,
}

impl Shard {
    pub(super) fn open(
        folder: &Folder,
        index: &Arc<Index>,
        entry: &ShardEntry,
        mode: OpenMode,
        verify: bool,
    ) -> Result<Self> {
        let content = Content { digest: entry.name, len: Some(entry.bytes) };
        let file =
            StoredFile::open(folder, CacheFile::Shard(entry.name, index.store), content, mode)?;
        file.expect_len(entry.bytes)?;
        let content = Content { digest: entry.sidecar, len: None };
        let mut refetches = 0..if folder.is_remote() { REFETCHES } else { 0 };
        let (sidecar, head) = loop {
            let sidecar =
                StoredFile::open(folder, CacheFile::Sidecar(entry.sidecar), content, mode)?;
            match read_head(&sidecar, index, entry) {
                Err(error @ Error::Corrupt(_)) => {
                    sidecar.handle.discard();
                    refetches.next().ok_or(error)?;
                }
                head => break (sidecar, head?),
            }
        };

        let chunks = Locator::new(head.chunks.iter().map(|chunk| chunk.rows));
        // A decoder must never be given damaged bytes.
        let verify = verify || !index.store.is_read_in_place();
        let bytes = VerifiedFile::new(file, sidecar, &head, verify);
        Ok(Self { index: index.clone(), head, chunks, bytes })
    }

    /// The place of the shard's row `row`, for a shard that begins at the table's row `base`.
    #[inline(always)]
    pub(super) fn place(&self, base: u64, row: u64) -> Place<'_> {
        let (chunk, row) = self.chunks.find(row);
        Place { shard: self, base, chunk: chunk as u32, row: row as u32 }
    }
}

fn read_head(sidecar: &StoredFile, index: &Index, entry: &ShardEntry) -> Result<Head> {
    let damaged = |problem: &str| Error::corrupt(&sidecar.path, problem);

    // Without the hints, a page fault would read far around the head.
    let (mut fixed, present) = ([0; FIXED_BYTES], FIXED_BYTES.min(sidecar.len));
    sidecar.hint(0..present, Hint::ReadAsync);
    fixed[..present].copy_from_slice(&sidecar.read(0..present)?);
    let len = Head::len_from(&fixed, sidecar.len, &index.columns)
        .filter(|&len| len <= sidecar.len)
        .ok_or_else(|| damaged("it is shorter than its head"))?;
    if len > 4096 {
        sidecar.hint(0..len, Hint::ReadAsync);
    }
    let head = Head::parse(&sidecar.read(0..len)?, entry, &index.columns, index.store)
        .map_err(|problem| damaged(&problem))?;
    sidecar.expect_len((len + head.blocks() * CRC_BYTES) as u64)?;
    Ok(head)
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub(super) fn extents(&self, column: usize) -> &'a Extents {
        &self.shard.head.chunks[self.chunk as usize].columns[column]
    }

    /// The table's rows that this place's chunk holds.
    pub(super) fn chunk_rows(&self) -> Range<u64> {
        let Range { start, end } = self.shard.chunks.range(self.chunk as usize);
        self.base + start..self.base + end
    }

    /// Whether the column has a null in this chunk.
    pub(super) fn has_nulls(&self, column: usize) -> bool {
        !self.extents(column).parts[Part::Validity as usize].is_empty()
    }

    /// Where `range` of one of the chunk's buffers lies in the file. It must lie inside the buffer.
    #[inline(always)]
    pub(super) fn in_file(&self, column: usize, part: Part, range: Range<usize>) -> Range<usize> {
        let start = self.extents(column).parts[part as usize].start;
        start + range.start..start + range.end
    }
}
