//! Verified copies of a window's rows, read past the page cache into the process's own memory.
//!
//! Rows that are read once an epoch gain nothing from the page cache. It would hold them in small
//! pages, which cost more to fill, map and drop than the rows cost to gather.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;

use super::verified::VerifiedFile;
use crate::format::sidecar::Part;
use crate::storage::{DIRECT_ALIGNMENT, HUGE_PAGE, budget};

/// Memory is taken this much at a time.
const SLAB_BYTES: usize = 8 << 20;
/// A read waits for the disk, so shorter ones are left to the page cache, which takes many at once.
const MIN_PIECE_BYTES: usize = 64 << 10;

/// One buffer of one column, through all the shards of a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    /// The address of the table's index.
    pub(super) table: usize,
    pub(super) column: usize,
    pub(super) part: Part,
}

/// Bytes of a shard that lie in a slab.
struct Piece {
    /// The [`position`] of the first.
    start: u128,
    len: usize,
    slab: usize,
    at: usize,
}

struct Slab {
    memory: MmapMut,
    used: usize,
    pieces: Vec<(Lane, Piece)>,
}

/// The memory of a pass's finished windows, which is reused because new memory must be zeroed.
#[derive(Clone, Default)]
pub(crate) struct SlabPool(Arc<Mutex<Vec<MmapMut>>>);

/// Collects pieces from several threads. Each takes a slab out while it reads into it.
pub(crate) struct Holder {
    slabs: Mutex<Vec<Slab>>,
    pool: SlabPool,
}

/// What a [`Holder`] has collected.
pub(crate) struct Held {
    slabs: Vec<MmapMut>,
    /// In rising order of their starts.
    pieces: HashMap<Lane, Vec<Piece>>,
    pool: SlabPool,
}

/// A byte of the shard that begins at the table's row `base`, as one number that is quick to compare.
fn position(base: u64, byte: usize) -> u128 {
    u128::from(base) << 64 | byte as u128
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SlabPool {
    /// A holder that takes its memory from here first, and gives it back.
    pub(crate) fn holder(&self) -> Holder {
        Holder { slabs: Mutex::default(), pool: self.clone() }
    }

    fn slab(&self, least: usize) -> Option<Slab> {
        let len = least.max(SLAB_BYTES).next_multiple_of(HUGE_PAGE);
        // One that is too small is freed, so that the pool never adds to the peak of memory.
        let reused = lock(&self.0).pop().filter(|memory| memory.len() >= least);
        Some(Slab {
            memory: reused.or_else(|| budget::direct_memory(len))?,
            used: 0,
            pieces: Vec::new(),
        })
    }
}

impl Holder {
    /// Reads and verifies the blocks under these bytes of the shard that begins at row `base`, and
    /// says whether it now holds them. Damaged ones are not held: a gather then reports them.
    pub(super) fn read(
        &self,
        lane: Lane,
        base: u64,
        shard: &VerifiedFile,
        bytes: &Range<usize>,
    ) -> bool {
        let is_cached = |at| shard.file.is_resident(at) == Some(true);
        let has_better_way = bytes.len() < MIN_PIECE_BYTES || shard.file.mapped().is_none();
        if (has_better_way && !shard.file.is_remote)
            || [bytes.start, bytes.start.midpoint(bytes.end)].into_iter().all(is_cached)
        {
            return false;
        }
        let blocks = shard.blocks(bytes);
        let bytes = shard.byte_range(blocks.clone());
        let room = bytes.len().next_multiple_of(DIRECT_ALIGNMENT);
        let Some(mut slab) = self.take(room).or_else(|| self.pool.slab(room)) else {
            return false;
        };
        shard.prefetch_crcs(&blocks);
        let copy = &mut slab.memory[slab.used..][..room];
        let read = shard.file.handle.read_direct(copy, bytes.start as u64);
        let is_held = read.is_ok_and(|len| len >= bytes.len())
            && shard.verifies_copy(blocks, &copy[..bytes.len()]);
        if is_held {
            let piece = Piece {
                start: position(base, bytes.start),
                len: bytes.len(),
                slab: 0,
                at: slab.used,
            };
            slab.pieces.push((lane, piece));
            slab.used += room;
        }
        lock(&self.slabs).push(slab);
        is_held
    }

    fn take(&self, room: usize) -> Option<Slab> {
        let mut slabs = lock(&self.slabs);
        let at = slabs.iter().position(|slab| slab.memory.len() - slab.used >= room)?;
        Some(slabs.swap_remove(at))
    }

    /// All that has been read. No read may be under way.
    pub(crate) fn finish(&self) -> Held {
        let mut held = Held { slabs: Vec::new(), pieces: HashMap::new(), pool: self.pool.clone() };
        for (slab, Slab { memory, pieces, .. }) in lock(&self.slabs).drain(..).enumerate() {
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
    /// A function from a shard's first row and a range of its bytes to those bytes, if they are
    /// held. `None` if nothing of the lane is.
    pub(super) fn finder<'a>(
        &'a self,
        lane: Lane,
    ) -> Option<impl Fn(u64, Range<usize>) -> Option<&'a [u8]>> {
        let pieces = self.pieces.get(&lane)?;
        Some(move |base, bytes: Range<usize>| {
            let wanted = position(base, bytes.start);
            let piece = pieces[..pieces.partition_point(|piece| piece.start <= wanted)].last()?;
            let skipped = usize::try_from(wanted - piece.start).ok()?;
            self.slabs[piece.slab][piece.at..][..piece.len].get(skipped..)?.get(..bytes.len())
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.pool.0).append(&mut self.slabs);
    }
}
