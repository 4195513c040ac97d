//! One open shard, and checked reads of its buffers.

use std::ops::Range;
use std::sync::Arc;

use super::advice::Advice;
use super::checked::VerifiedFile;
use super::file::StoredFile;
use super::held::Lane;
use super::os::HUGE_PAGE;
use super::sidecar::{CRC_BYTES, Extents, FIXED_BYTES, Head, Part};
use super::{Access, Folder, Index, Locator, OpenOptions, ShardEntry, StoreKind};
use crate::error::{Error, Result};
use crate::value::Buffer;

pub(super) struct Shard {
    pub(super) index: Arc<Index>,
    pub(super) head: Head,
    pub(super) chunks: Locator,
    pub(super) bytes: VerifiedFile,
}

/// A row's place in the store.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) shard: &'a Shard,
    /// The store's row at which the shard begins.
    pub(super) base: u64,
    pub(super) chunk: u32,
    /// The row within the chunk.
    pub(super) row: u32,
}

pub(super) fn lane(index: &Arc<Index>, column: usize, part: Part) -> Lane {
    Lane { store: Arc::as_ptr(index).addr(), column, part }
}

impl Shard {
    pub(super) fn open(
        folder: &Folder,
        index: &Arc<Index>,
        entry: &ShardEntry,
        options: &OpenOptions,
    ) -> Result<Self> {
        let map = options.access == Access::Mmap;
        let file = StoredFile::open(folder.shard(entry.name, index.store), map)?;
        file.expect_len(entry.bytes)?;
        let sidecar = StoredFile::open(folder.sidecar(entry.sidecar), map)?;
        let damaged = |problem: &str| Error::corrupt(&sidecar.path, problem);

        // Unasked, a page fault would read around the head.
        sidecar.request(0..FIXED_BYTES.min(sidecar.len));
        let mut fixed = [0; FIXED_BYTES];
        sidecar.read_into(0, &mut fixed[..FIXED_BYTES.min(sidecar.len)])?;
        let len = Head::len_from(&fixed)
            .filter(|&len| len <= sidecar.len)
            .ok_or_else(|| damaged("it is shorter than its head"))?;
        if len > 4096 {
            sidecar.request(0..len);
        }
        let head = Head::parse(&sidecar.share(0..len)?, entry, &index.columns, index.store)
            .map_err(|problem| damaged(&problem))?;
        sidecar.expect_len((len + head.blocks() * CRC_BYTES) as u64)?;

        let chunks = Locator::new(head.chunks.iter().map(|chunk| chunk.rows));
        // A decoder must never be given damaged bytes.
        let verify = options.verify || index.store == StoreKind::Parquet;
        let bytes = VerifiedFile::new(file, sidecar, &head, verify);
        Ok(Self { index: index.clone(), head, chunks, bytes })
    }

    /// The place of the shard's row `row`, for a shard that begins at the store's row `base`.
    #[inline(always)]
    pub(super) fn place(&self, base: u64, row: u64) -> Place<'_> {
        let (chunk, row) = self.chunks.find(row);
        Place { shard: self, base, chunk: chunk as u32, row: row as u32 }
    }
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub(super) fn extents(&self, column: usize) -> &'a Extents {
        &self.shard.head.chunks[self.chunk as usize].columns[column]
    }

    /// The store's rows that this place's chunk holds.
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

    /// Checks the blocks under these bytes of the file, and fetches `next` meanwhile.
    pub(super) fn check(&self, column: usize, bytes: &Range<usize>, next: &[u8]) -> Result<()> {
        match self.shard.bytes.check(bytes, next)? {
            Some(block) => Err(self.damaged_block(column, block)),
            None => Ok(()),
        }
    }

    /// Checked bytes from one of the chunk's buffers, shared with the map if there is one.
    pub(super) fn share(
        &self,
        column: usize,
        part: Part,
        range: Range<usize>,
    ) -> Result<Buffer<'static>> {
        let bytes = self.in_file(column, part, range);
        self.check(column, &bytes, &[])?;
        self.shard.bytes.file.share(bytes)
    }

    /// Says what is about to happen to `range` of one of the chunk's buffers, if it has that one.
    pub(super) fn advise(
        &self,
        column: usize,
        part: Part,
        range: Range<usize>,
        advice: Advice<'_>,
    ) {
        if range.is_empty() || self.extents(column).parts[part as usize].is_empty() {
            return;
        }
        let (shard, bytes) = (&self.shard.bytes, self.in_file(column, part, range));
        let (file, blocks) = (&shard.file, shard.blocks(&bytes));
        match advice {
            // The cores are idle until the first window has come, and that brings much of the rest.
            Advice::Populate if file.mapped().is_some() => {
                let end = bytes.end.next_multiple_of(HUGE_PAGE).min(file.len);
                let pages = bytes.start / HUGE_PAGE * HUGE_PAGE..end;
                file.ask(pages.clone());
                drop(shard.check(&pages, &[]));
            }
            // Offsets are also read through the map, to find the rest.
            Advice::Hold(holder)
                if matches!(part, Part::Values | Part::Indices)
                    && holder.read(
                        lane(&self.shard.index, column, part),
                        self.base,
                        shard,
                        &bytes,
                    ) => {}
            Advice::Prefetch | Advice::Populate | Advice::Hold(_) => file.ask(shard.bytes(blocks)),
            // Damage is reported when its rows are read.
            Advice::VerifyAhead => drop(shard.check(&bytes, &[])),
            Advice::DropDecoded => {}
            // A block at either end also holds other rows, which may still be wanted.
            Advice::Evict => file.release(shard.bytes(blocks.start + 1..blocks.end - 1)),
        }
    }

    /// The items between two offsets, if they rise and stay within the chunk.
    #[inline(always)]
    pub(super) fn items_between(
        &self,
        column: usize,
        start: i64,
        end: i64,
    ) -> Result<Range<usize>> {
        if 0 <= start && start <= end && end as u64 <= self.extents(column).items {
            return Ok(start as usize..end as usize);
        }
        Err(self.damaged_chunk(column, "its offsets do not rise within the column's items"))
    }
}
