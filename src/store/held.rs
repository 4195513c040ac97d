//! Checked copies of a window's rows, read from the disk past the page cache.
//!
//! Rows that are read once an epoch gain nothing from that cache. It takes blocks of 1 MiB in small
//! pages, which cost more to fill, map and drop than the rows cost to gather.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;

use super::checked::CheckedFile;
use super::os::{self, DIRECT_ALIGNMENT, HUGE_PAGE};
use super::sidecar::Part;

/// Memory is taken this much at a time.
const SLAB_BYTES: usize = 32 << 20;
/// A read waits for the disk, so shorter ones are left to the page cache, which takes many at once.
const MIN_PIECE_BYTES: usize = 64 << 10;

/// One buffer of one column, through all the shards of a store.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    /// The address of the store's index.
    pub(super) store: usize,
    pub(super) column: usize,
    pub(super) part: Part,
}

/// Bytes of a shard that lie in a slab.
struct Piece {
    /// The store's row at which the shard begins, and where the bytes begin in its file.
    start: (u64, usize),
    len: usize,
    slab: usize,
    at: usize,
}

struct Slab {
    memory: MmapMut,
    used: usize,
    pieces: Vec<(Lane, Piece)>,
}

/// Collects pieces from several threads. Each takes a slab out while it reads into it.
#[derive(Default)]
pub(crate) struct Holder(Mutex<Vec<Slab>>);

/// What a [`Holder`] has collected.
pub(crate) struct Held {
    slabs: Vec<MmapMut>,
    /// In rising order of their starts.
    pieces: HashMap<Lane, Vec<Piece>>,
}

impl Slab {
    /// The system cannot take this memory back, so an eighth of the limit is always left free.
    fn new(least: usize) -> Option<Self> {
        let len = least.max(SLAB_BYTES).next_multiple_of(HUGE_PAGE);
        if os::memory_available() < len as u64 + os::memory_limit() / 8 {
            return None;
        }
        Some(Self { memory: os::direct_memory(len).ok()?, used: 0, pieces: Vec::new() })
    }
}

impl Holder {
    fn slabs(&self) -> MutexGuard<'_, Vec<Slab>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads and checks the blocks under these bytes of the shard that begins at row `base`, and
    /// says whether it now holds them. It turns damage down, to be reported when its rows are read.
    pub(super) fn read(
        &self,
        lane: Lane,
        base: u64,
        shard: &CheckedFile,
        bytes: &Range<usize>,
    ) -> bool {
        let is_cached = |at| shard.file.is_resident(at) == Some(true);
        if bytes.len() < MIN_PIECE_BYTES
            || shard.file.mapped().is_none()
            || [bytes.start, bytes.start.midpoint(bytes.end)].into_iter().all(is_cached)
        {
            return false;
        }
        let blocks = shard.blocks(bytes);
        let bytes = shard.bytes(blocks.clone());
        let room = bytes.len().next_multiple_of(DIRECT_ALIGNMENT);
        let Some(mut slab) = self.take(room).or_else(|| Slab::new(room)) else { return false };
        shard.ask_for_crcs(&blocks);
        let copy = &mut slab.memory[slab.used..][..room];
        let read = os::read_direct(&shard.file.path, copy, bytes.start as u64);
        let is_held = read.is_ok_and(|len| len >= bytes.len())
            && shard.vouches_for(blocks, &copy[..bytes.len()]);
        if is_held {
            let piece =
                Piece { start: (base, bytes.start), len: bytes.len(), slab: 0, at: slab.used };
            slab.pieces.push((lane, piece));
            slab.used += room;
        }
        self.slabs().push(slab);
        is_held
    }

    fn take(&self, room: usize) -> Option<Slab> {
        let mut slabs = self.slabs();
        let at = slabs.iter().position(|slab| slab.memory.len() - slab.used >= room)?;
        Some(slabs.swap_remove(at))
    }

    /// All that has been read. No read may be under way.
    pub(crate) fn finish(&self) -> Held {
        let mut held = Held { slabs: Vec::new(), pieces: HashMap::new() };
        for (slab, Slab { memory, pieces, .. }) in self.slabs().drain(..).enumerate() {
            held.slabs.push(memory);
            for (lane, piece) in pieces {
                held.pieces.entry(lane).or_default().push(Piece { slab, ..piece });
            }
        }
        held.pieces.values_mut().for_each(|it| it.sort_unstable_by_key(|piece| piece.start));
        held
    }
}

impl Held {
    /// If any of the lane is held: finds bytes of the shard that begins at a row, if those are.
    pub(super) fn finder<'a>(
        &'a self,
        lane: Lane,
    ) -> Option<impl Fn(u64, Range<usize>) -> Option<&'a [u8]>> {
        let pieces = self.pieces.get(&lane)?;
        Some(move |base, bytes: Range<usize>| {
            let after = pieces.partition_point(|piece| piece.start <= (base, bytes.start));
            let &Piece { start: (shard, start), len, slab, at } = pieces[..after].last()?;
            (shard == base && bytes.end <= start + len)
                .then(|| &self.slabs[slab][at + bytes.start - start..][..bytes.len()])
        })
    }
}
