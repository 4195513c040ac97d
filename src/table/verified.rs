//! A shard's bytes, each block of which is verified the first time that it is read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};

use super::file::StoredFile;
use crate::cpu::{crc32, prefetch};
use crate::error::Result;
use crate::format::sidecar::{CRC_BYTES, Head, Part};
use crate::storage::Hint;
use crate::value::Buffer;

/// Without a map, blocks are read and verified in runs of about this size.
const RUN_BYTES: usize = 1 << 20;
/// A remote block is damaged only if it is still wrong when it has been fetched this often more.
const REFETCHES: usize = 3;

pub(super) struct VerifiedFile {
    pub(super) file: StoredFile,
    pub(super) sidecar: StoredFile,
    /// Where the CRCs begin in the sidecar.
    pub(super) crc_offset: usize,
    /// The logarithm of the block size.
    shift: u32,
    /// One bit a block, set once it is verified. Empty when verification is off.
    verified: Box<[AtomicU64]>,
    /// For each buffer, its start in the file shifted left by one. The low bit is set once all of it
    /// is mapped and verified. A shuffle evicts the processor's caches between batches, so the hot
    /// path reads only this small table.
    buffers: Box<[AtomicU64]>,
    chunks: usize,
}

impl VerifiedFile {
    pub(super) fn new(file: StoredFile, sidecar: StoredFile, head: &Head, verify: bool) -> Self {
        // Verifying a block is what fetches it into a lazy map.
        let words = if verify || file.is_remote { head.blocks().div_ceil(64) } else { 0 };
        let crc_offset = sidecar.len - head.blocks() * CRC_BYTES;
        let verified = (0..words).map(|_| AtomicU64::new(0)).collect();
        let (chunks, columns) = (head.chunks.len(), head.chunks[0].columns.len());
        let start = |at: usize| {
            let (buffer, chunk) = (at / chunks, at % chunks);
            let parts = &head.chunks[chunk].columns[buffer / Part::ALL.len()].parts;
            AtomicU64::new((parts[buffer % Part::ALL.len()].start as u64) << 1)
        };
        let buffers = (0..columns * Part::ALL.len() * chunks).map(start).collect();
        Self {
            file,
            sidecar,
            crc_offset,
            shift: head.block_size.ilog2(),
            verified,
            buffers,
            chunks,
        }
    }

    #[inline(always)]
    fn buffer(&self, chunk: u32, column: usize, part: Part) -> &AtomicU64 {
        &self.buffers[(column * Part::ALL.len() + part as usize) * self.chunks + chunk as usize]
    }

    /// The map from a buffer's start on, if [`Self::mark_buffer_if_verified`] has marked it.
    #[inline(always)]
    pub(super) fn verified_buffer(&self, chunk: u32, column: usize, part: Part) -> Option<&[u8]> {
        let word = self.buffer(chunk, column, part).load(Acquire);
        self.file.mapped().filter(|_| word & 1 == 1)?.get((word >> 1) as usize..)
    }

    /// Marks the buffer that lies at `bytes` if all its blocks are verified.
    pub(super) fn mark_buffer_if_verified(
        &self,
        chunk: u32,
        column: usize,
        part: Part,
        bytes: &Range<usize>,
    ) {
        if self.is_verified(bytes) {
            self.buffer(chunk, column, part).fetch_or(1, Release);
        }
    }

    #[inline(always)]
    fn is_block_verified(&self, block: usize) -> bool {
        self.verified.get(block / 64).is_none_or(|word| word.load(Acquire) >> (block % 64) & 1 == 1)
    }

    /// The blocks that hold these bytes.
    #[inline(always)]
    pub(super) fn blocks(&self, bytes: &Range<usize>) -> Range<usize> {
        let first = bytes.start >> self.shift;
        first..if bytes.is_empty() { first } else { ((bytes.end - 1) >> self.shift) + 1 }
    }

    pub(super) fn byte_range(&self, blocks: Range<usize>) -> Range<usize> {
        blocks.start << self.shift..(blocks.end << self.shift).min(self.file.len)
    }

    /// Where the CRCs of these blocks lie in the sidecar.
    fn crcs(&self, blocks: &Range<usize>) -> Range<usize> {
        self.crc_offset + blocks.start * CRC_BYTES..self.crc_offset + blocks.end * CRC_BYTES
    }

    /// Whether these bytes may be read with no further check.
    #[inline(always)]
    pub(super) fn is_verified(&self, bytes: &Range<usize>) -> bool {
        let Range { start, end } = self.blocks(bytes);
        // Testing both ends outright spares a branch on whether a row straddles two blocks.
        start == end
            || (self.is_block_verified(start) & self.is_block_verified(end - 1)
                && (start + 1..end - 1).all(|block| self.is_block_verified(block)))
    }

    /// The mapped block that verifying these bytes will read first, for the caller to prefetch.
    /// Its CRC is prefetched here.
    pub(super) fn first_unverified(&self, bytes: &Range<usize>) -> Option<&[u8]> {
        let block = self.blocks(bytes).find(|&block| !self.is_block_verified(block))?;
        prefetch(&self.sidecar.mapped()?[self.crcs(&(block..block + 1))]);
        Some(&self.file.mapped()?[self.byte_range(block..block + 1)])
    }

    /// Verifies the blocks under these bytes, and returns the first that is damaged. `next` is the
    /// block that the caller will verify after them, if it knows; it is prefetched meanwhile.
    ///
    /// Remote blocks that the local copy has no room for stay unverified. See [`Self::copy`].
    pub(super) fn verify(&self, bytes: &Range<usize>, next: &[u8]) -> Result<Option<usize>> {
        if self.file.is_remote
            && !self.is_verified(bytes)
            && !self.file.fetch(&self.byte_range(self.blocks(bytes)))?
        {
            return Ok(None);
        }
        let Range { start: mut block, end } = self.blocks(bytes);
        while block < end {
            if self.is_block_verified(block) {
                block += 1;
                continue;
            }
            // A run stays within one word of `verified`, so that one atomic write marks it.
            let limit =
                end.min((block / 64 + 1) * 64).min(block + (RUN_BYTES >> self.shift).max(1));
            let run =
                block..(block..limit).find(|&block| self.is_block_verified(block)).unwrap_or(limit);
            let damaged = self.first_damaged(run.clone(), next)?;
            let good = (run.start..damaged.unwrap_or(run.end))
                .fold(0, |bits, block| bits | 1 << (block % 64));
            self.verified[block / 64].fetch_or(good, Release);
            if damaged.is_some() {
                return Ok(damaged);
            }
            block = run.end;
        }
        Ok(None)
    }

    /// A verified copy of remote bytes, or the first block under them that is damaged. Each read
    /// of them may come anew from the network, so it is the copy that is checked.
    pub(super) fn copy(&self, bytes: &Range<usize>) -> Result<Result<Buffer<'static>, usize>> {
        let blocks = self.blocks(bytes);
        let whole = self.byte_range(blocks.clone());
        let mut copy = Buffer::zeroed(whole.len())?;
        self.file.copy(whole.start, copy.to_mut())?;
        let mut first = blocks.start;
        let at = |block: usize| (block << self.shift).min(whole.end) - whole.start;
        while let Some(block) = self.compare(first..blocks.end, &copy[at(first)..], &[])? {
            let Some(right) = self.refetch(block)? else { return Ok(Err(block)) };
            first = blocks.end.min(block + right.len().div_ceil(1 << self.shift));
            copy.to_mut()[at(block)..at(first)].copy_from_slice(&right[..at(first) - at(block)]);
        }
        let within = bytes.start - whole.start..bytes.end - whole.start;
        Ok(Ok(Buffer::Shared(Arc::new(copy), within)))
    }

    /// Compares blocks with their CRCs, whether or not they were verified before.
    pub(super) fn first_damaged(
        &self,
        mut blocks: Range<usize>,
        next: &[u8],
    ) -> Result<Option<usize>> {
        let mut refetched = None;
        loop {
            let bytes = self.file.read(self.byte_range(blocks.clone()))?;
            match self.compare(blocks.clone(), &bytes, next)? {
                Some(block) if refetched != Some(block) && self.refetch(block)?.is_some() => {
                    (refetched, blocks.start) = (Some(block), block);
                }
                damaged => return Ok(damaged),
            }
        }
    }

    /// Fetches a remote block and its CRC again, and returns it if they now agree. So it does with
    /// those that follow, since a power cut spoils many, and corrects the storage's copies of them.
    #[cold]
    fn refetch(&self, block: usize) -> Result<Option<Vec<u8>>> {
        let (size, all) = (1 << self.shift, self.blocks(&(0..self.file.len)).end);
        let mut blocks = block..all.min(block + (RUN_BYTES >> self.shift).max(1));
        for _ in (0..REFETCHES).filter(|_| self.file.is_remote) {
            let mut bytes = self.file.refetch(self.byte_range(blocks.clone()))?;
            let crcs = self.sidecar.refetch(self.crcs(&blocks))?;
            let good = first_mismatch(bytes.chunks(size), &crcs, &[]).unwrap_or(blocks.len());
            if good > 0 {
                bytes.truncate(good * size);
                self.file.handle.correct(block << self.shift, &bytes);
                self.sidecar.handle.correct(self.crcs(&blocks).start, &crcs[..good * CRC_BYTES]);
                return Ok(Some(bytes));
            }
            blocks.end = block + 1;
        }
        Ok(None)
    }

    /// Whether a copy of these blocks may be used. The same blocks of the map stay unverified.
    pub(super) fn verifies_copy(&self, blocks: Range<usize>, copy: &[u8]) -> bool {
        self.verified.is_empty() || matches!(self.compare(blocks, copy, &[]), Ok(None))
    }

    /// Asks the storage for the CRCs of blocks that are about to be verified.
    pub(super) fn prefetch_crcs(&self, blocks: &Range<usize>) {
        if !self.verified.is_empty() {
            self.sidecar.hint(self.crcs(blocks), Hint::ReadAsync);
        }
    }

    /// The first of `blocks` whose CRC is not that of its part of `bytes`.
    fn compare(&self, blocks: Range<usize>, bytes: &[u8], next: &[u8]) -> Result<Option<usize>> {
        let crcs = self.sidecar.read(self.crcs(&blocks))?;
        Ok(first_mismatch(bytes.chunks(1 << self.shift), &crcs, next).map(|at| blocks.start + at))
    }
}

#[inline(always)]
fn first_mismatch(blocks: std::slice::Chunks<'_, u8>, crcs: &[u8], next: &[u8]) -> Option<usize> {
    let mut all = blocks.clone().zip(blocks.skip(1).chain([next])).zip(crcs.as_chunks().0);
    all.position(|((block, next), &crc)| crc32(block, next) != u32::from_le_bytes(crc))
}
