//! Noticing that scattered rows are not in memory, and asking the disk for just those.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::reader::Store;
use super::shard::Place;
use super::sidecar::Part;
use crate::error::Result;

/// After a cold read, this many more count as cold. A few samples often miss the cold rows of a
/// half-warm cache, and each of those would then fault and be read around.
const COLD_READS: i64 = 32;
/// Once this many reads in a row were warm, only one in [`WARM_STRIDE`] asks the kernel again.
const WARM_STREAK: i64 = 16;
const WARM_STRIDE: i64 = 64;

fn must_ask(streak: i64) -> bool {
    streak < WARM_STREAK || streak % WARM_STRIDE == 0
}

impl Store {
    /// Whether the next read of a column's values may go without [`Self::request_if_cold`].
    pub(super) fn is_assumed_warm(&self, column: usize) -> bool {
        !must_ask(self.streaks[column][Part::Values as usize].load(Relaxed))
    }

    /// Counts such a read.
    pub(super) fn count_as_warm(&self, column: usize) {
        self.streaks[column][Part::Values as usize].fetch_add(1, Relaxed);
    }

    /// If these reads would wait for the disk, asks for all their blocks at once. The disk then
    /// works on many together, and no page fault reads around a row.
    pub(super) fn request_if_cold<'a>(
        &self,
        column: usize,
        part: Part,
        places: &[Place<'a>],
        range: &dyn Fn(usize, &Place<'a>) -> Range<usize>,
    ) {
        let streak = &self.streaks[column][part as usize];
        let warm = streak.fetch_add(1, Relaxed);
        if must_ask(warm) && !places.is_empty() {
            let wanted = |slot: usize| {
                let place = &places[slot];
                (&place.shard.bytes, place.in_file(column, part, range(slot, place)))
            };
            let mut sample = [0, places.len() / 2, places.len() - 1].into_iter().map(wanted);
            let is_cold = sample.any(|(bytes, range)| {
                !range.is_empty() && bytes.file.is_resident(range.start) == Some(false)
            });
            if is_cold {
                streak.store(-COLD_READS, Relaxed);
            }
            if is_cold || warm < 0 {
                let mut wanted = Vec::from_iter((0..places.len()).map(wanted));
                wanted.retain(|(_, range)| !range.is_empty());
                // Consecutive rows make one request.
                wanted.dedup_by(|(file, next), (last_file, last)| {
                    let joins = std::ptr::eq(*file, *last_file)
                        && (last.start..=last.end).contains(&next.start);
                    last.end = if joins { last.end.max(next.end) } else { last.end };
                    joins
                });
                for (bytes, range) in wanted {
                    let blocks = bytes.blocks(&range);
                    if !bytes.is_verified(&range) {
                        bytes.prefetch_crcs(&blocks);
                    }
                    bytes.file.ask(bytes.bytes(blocks));
                }
            }
        }
    }

    /// Whether this row of a column, or one near it, is known to need no disk and no decoding.
    pub(crate) fn is_warm(&self, column: usize, row: u64) -> Result<bool> {
        let open = self.open_shards(|| true);
        let place = self.place(&open, row)?;
        let (values, rows) =
            (&place.extents(column).parts[Part::Values as usize], place.chunk_rows());
        let at =
            values.start + values.len() / (rows.end - rows.start) as usize * place.row as usize;
        let is_resident =
            || values.is_empty() || place.shard.bytes.file.is_resident(at) == Some(true);
        Ok(self.index.store == super::StoreKind::Arrow && is_resident())
    }
}
