//! Finding which of several consecutive pieces holds a row, in constant time.

use std::ops::Range;

/// With this many buckets a piece, a row is rarely in a bucket that two pieces share.
const BUCKETS_PER_PIECE: u64 = 32;
const MAX_BUCKETS: u64 = 1 << 18;

/// Consecutive pieces of `0..total`, with a radix table over their starts.
pub(crate) struct Locator {
    /// Each piece's start, and then the total.
    starts: Vec<u64>,
    /// The first piece that reaches into each bucket.
    first: Vec<u32>,
    shift: u32,
}

impl Locator {
    /// The lengths' sum must not overflow.
    pub(crate) fn new(lengths: impl IntoIterator<Item = u64>) -> Self {
        let mut starts = vec![0];
        let mut total = 0;
        starts.extend(lengths.into_iter().map(|length| {
            total += length;
            total
        }));
        let buckets =
            ((starts.len() as u64).saturating_sub(2) * BUCKETS_PER_PIECE).clamp(1, MAX_BUCKETS);
        let shift = total.div_ceil(buckets).next_power_of_two().ilog2();
        let piece_at =
            |bucket: u64| starts.partition_point(|&start| start <= bucket << shift) as u32 - 1;
        Self { first: (0..=total >> shift).map(piece_at).collect(), starts, shift }
    }

    pub(crate) fn total(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub(crate) fn range(&self, piece: usize) -> Range<u64> {
        self.starts[piece]..self.starts[piece + 1]
    }

    /// The piece that holds `at`, which is below the total, and the offset in that piece.
    #[inline(always)]
    pub(crate) fn find(&self, at: u64) -> (usize, u64) {
        let mut piece = self.first[(at >> self.shift) as usize] as usize;
        while self.starts[piece + 1] <= at {
            piece += 1;
        }
        (piece, at - self.starts[piece])
    }
}
