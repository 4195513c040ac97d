//! Which documents share a packed row: best-fit decreasing within pools, as format-spec.md fixes it.

use std::ops::Range;

use crate::error::{Count, Error, Result};
use crate::{memory, progress};

/// A pool ends once its tokens would fill this many rows. It leaves about one row unfilled, and the
/// documents of a row lie no further apart than that.
pub(super) const POOL_ROWS: u64 = 1024;
const WHAT: &str = "the plan of packed rows";
const REMEDY: &str = "pack a subset at a time, and concat those";

/// Each row's pieces. Piece `k` of a document has its tokens from `k * length` on, up to `length`.
pub(super) struct Packing {
    /// Each piece's document, row after row.
    documents: Vec<u32>,
    /// Each piece's `k`. Zeros at the end are left out, so it is empty unless a document was split.
    parts: Vec<u32>,
    /// Each row's first piece, and then their count.
    starts: Vec<u32>,
    /// Each pool's rows and documents.
    pub(super) pools: Vec<(Range<u64>, Range<u64>)>,
}

impl Packing {
    pub(super) fn rows(&self) -> u64 {
        self.starts.len() as u64 - 1
    }

    /// The document and the `k` of each piece in a row.
    pub(super) fn pieces(&self, row: u64) -> impl ExactSizeIterator<Item = (u64, u64)> {
        let pieces = self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize;
        pieces.map(|at| (self.documents[at].into(), self.parts.get(at).map_or(0, |&k| k.into())))
    }
}

#[derive(Clone, Copy)]
struct Piece {
    document: u32,
    part: u32,
    tokens: u32,
}

/// Takes pieces in order, and makes the rows of each pool as it ends.
pub(super) struct Packer {
    length: u32,
    pool: Vec<Piece>,
    pool_tokens: u64,
    packing: Packing,
}

fn too_many() -> Error {
    let most = Count(u32::MAX, "document");
    Error::usage(format!("one view packs at most {most}, or pieces of them; {REMEDY}"))
}

impl Packer {
    /// For this many documents, and rows of `length` tokens.
    pub(super) fn new(documents: u64, length: u32) -> Result<Self> {
        u32::try_from(documents).map_err(|_| too_many())?;
        let documents = memory::list(documents, WHAT, REMEDY)?;
        let packing = Packing { documents, parts: Vec::new(), starts: vec![0], pools: Vec::new() };
        Ok(Self { length, pool: Vec::new(), pool_tokens: 0, packing })
    }

    /// Adds the first `tokens` of a document, in as many pieces as they take.
    pub(super) fn add(&mut self, document: u64, tokens: u64) -> Result<()> {
        let (length, mut left, mut part) = (u64::from(self.length), tokens, 0);
        while left > 0 {
            if self.packing.documents.len() + self.pool.len() == u32::MAX as usize {
                return Err(too_many());
            }
            let tokens = left.min(length);
            let piece = Piece { document: document as u32, part, tokens: tokens as u32 };
            memory::push(&mut self.pool, piece, WHAT, REMEDY)?;
            self.pool_tokens += tokens;
            if self.pool_tokens >= POOL_ROWS * length {
                self.end_pool()?;
            }
            (left, part) = (left - tokens, part + 1);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Packing> {
        self.end_pool()?;
        Ok(self.packing)
    }

    fn end_pool(&mut self) -> Result<()> {
        let Self { pool, packing, .. } = self;
        let Some((first, last)) = pool.first().zip(pool.last()) else { return Ok(()) };
        let documents = u64::from(first.document)..u64::from(last.document) + 1;
        let (bins, counts) = best_fit(pool, self.length)?;

        // A counting sort. Each bin takes its place among the rows when its first piece is met.
        let (first_row, base) = (packing.rows(), packing.documents.len());
        (0..pool.len()).try_for_each(|_| memory::push(&mut packing.documents, 0, WHAT, REMEDY))?;
        let (mut next, mut end) = (vec![None; counts.len()], base);
        for (piece, bin) in pool.iter().zip(bins) {
            let at = next[bin as usize].unwrap_or(end);
            if at == end {
                end += counts[bin as usize];
                memory::push(&mut packing.starts, end as u32, WHAT, REMEDY)?;
            }
            next[bin as usize] = Some(at + 1);
            packing.documents[at] = piece.document;
            if piece.part > 0 {
                while packing.parts.len() <= at {
                    memory::push(&mut packing.parts, 0, WHAT, REMEDY)?;
                }
                packing.parts[at] = piece.part;
            }
        }
        packing.pools.push((first_row..packing.rows(), documents));
        self.pool.clear();
        self.pool_tokens = 0;
        Ok(())
    }
}

/// Two numbers as one, which sorts by the first and then by the second.
fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn unpair(both: u64) -> (u32, u32) {
    ((both >> 32) as u32, both as u32)
}

/// Each piece's bin, and each bin's number of pieces.
fn best_fit(pool: &[Piece], length: u32) -> Result<(Vec<u32>, Vec<usize>)> {
    let mut longest_first = memory::list(pool.len() as u64, WHAT, REMEDY)?;
    longest_first.extend(pool.iter().zip(0..).map(|(piece, at)| pair(length - piece.tokens, at)));
    longest_first.sort_unstable();
    let (mut bins, mut counts) = (memory::zeroed(pool.len() as u64, WHAT, REMEDY)?, Vec::new());
    // The room and the number of each bin that has any room, in rising order. No two bins are half
    // empty, so there are at most about twice POOL_ROWS, and a list beats a tree.
    let mut open = Vec::new();
    for some in longest_first.chunks(1 << 16) {
        progress::check()?;
        for (shortfall, at) in some.iter().copied().map(unpair) {
            let tokens = length - shortfall;
            let best = open.partition_point(|&bin| bin < pair(tokens, 0));
            if best == open.len() {
                open.push(pair(length, counts.len() as u32));
                counts.push(0);
            }
            let (room, bin) = unpair(open[best]);
            bins[at as usize] = bin;
            counts[bin as usize] += 1;
            if room == tokens {
                open.remove(best);
            } else {
                let fuller = pair(room - tokens, bin);
                let place = open[..best].partition_point(|&bin| bin < fuller);
                open.copy_within(place..best, place + 1);
                open[place] = fuller;
            }
        }
    }
    Ok((bins, counts))
}
