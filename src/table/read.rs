//! Verified reads of the bytes that a chunk stores, and advice on them.

use std::ops::Range;
use std::sync::Arc;

use super::advice::Advice;
use super::held::Lane;
use super::shard::Place;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::storage::{HUGE_PAGE, Hint, Urgency};
use crate::value::Buffer;

impl Place<'_> {
    pub(super) fn lane(&self, column: usize, part: Part) -> Lane {
        Lane { table: Arc::as_ptr(&self.shard.index).addr(), column, part }
    }

    /// Verifies the blocks under these bytes of the file, and prefetches `next` meanwhile. Returns
    /// a copy of remote bytes that cannot be read in place.
    pub(super) fn verify(
        &self,
        column: usize,
        bytes: &Range<usize>,
        next: &[u8],
    ) -> Result<Option<Buffer<'static>>> {
        let shard = &self.shard.bytes;
        let verified = match shard.verify(bytes, next)? {
            Some(block) => Err(block),
            None if shard.file.is_remote && !shard.is_verified(bytes) => {
                shard.copy(bytes)?.map(Some)
            }
            None => Ok(None),
        };
        verified.map_err(|block| self.damaged_block(column, block))
    }

    /// Verified bytes from one of the chunk's buffers, shared with the map if there is one.
    pub(super) fn share(
        &self,
        column: usize,
        part: Part,
        range: Range<usize>,
    ) -> Result<Buffer<'static>> {
        let bytes = self.in_file(column, part, range);
        self.verify(column, &bytes, &[])?.map_or_else(|| self.shard.bytes.file.share(bytes), Ok)
    }

    /// Takes advice on `range` of one of the chunk's buffers, if it has that buffer. Only a wait
    /// for remote bytes can fail.
    pub(super) fn advise(
        &self,
        column: usize,
        part: Part,
        range: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        if range.is_empty() || self.extents(column).parts[part as usize].is_empty() {
            return Ok(());
        }
        let (shard, bytes) = (&self.shard.bytes, self.in_file(column, part, range));
        let (file, blocks) = (&shard.file, shard.blocks(&bytes));
        match advice {
            Advice::Fetch(_) if !file.is_remote => {}
            Advice::Fetch(Urgency::Now) => _ = file.fetch(&shard.byte_range(blocks))?,
            Advice::Fetch(urgency) => file.hint(shard.byte_range(blocks), Hint::Fetch(urgency)),
            // The pages around remote rows may hold columns that are not wanted.
            Advice::Populate if file.is_remote => {
                file.hint(shard.byte_range(blocks), Hint::ReadHugePages);
                drop(shard.verify(&bytes, &[]));
            }
            // The cores have nothing else to do until the first window has been read, and the huge
            // pages around that window hold much of the rest.
            Advice::Populate if file.mapped().is_some() => {
                let end = bytes.end.next_multiple_of(HUGE_PAGE).min(file.len);
                let pages = bytes.start / HUGE_PAGE * HUGE_PAGE..end;
                file.hint(pages.clone(), Hint::ReadHugePages);
                drop(shard.verify(&pages, &[]));
            }
            // Local offsets are not held, since finding the values reads them through the map anyway.
            Advice::Hold(holder)
                if (file.is_remote || matches!(part, Part::Values | Part::Indices))
                    && holder.read(self.lane(column, part), self.base, shard, &bytes) => {}
            Advice::Prefetch | Advice::Populate | Advice::Hold(_) => {
                file.hint(shard.byte_range(blocks), Hint::ReadHugePages)
            }
            // Damage is reported when its rows are read.
            Advice::VerifyAhead => drop(shard.verify(&bytes, &[])),
            Advice::DropDecoded => {}
            // A block at either end also holds other rows, which may still be wanted.
            Advice::Evict => {
                file.hint(shard.byte_range(blocks.start + 1..blocks.end - 1), Hint::Evict)
            }
        }
        Ok(())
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
