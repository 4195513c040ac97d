//! A part of a mixture's stream in which the weights do not change.

use std::sync::Arc;

use crate::load::filler::Filler;
use crate::order::Shares;

/// The stream from `start` on. A position's source depends on that position and the weights alone,
/// so a resume with the same weights goes on as an unbroken run does.
pub(super) struct Stage {
    pub(super) start: u64,
    pub(super) weights: Arc<[f64]>,
    pub(super) shares: Shares,
    /// What each source has really given, less what these weights would have drawn. It wraps.
    offsets: Vec<u64>,
    /// Filler is the first good rows of the stream that has had these weights all along.
    pub(super) filler: Filler,
}

impl Stage {
    /// `drawn` is how many rows each source has given before `start`.
    pub(super) fn new(names: &[String], weights: Vec<f64>, start: u64, drawn: &[u64]) -> Self {
        let shares = Shares::new(&weights, names);
        let offsets = drawn.iter().zip(shares.counts(start)).map(|(a, b)| a.wrapping_sub(b));
        Self {
            start,
            weights: weights.into(),
            offsets: offsets.collect(),
            shares,
            filler: Filler::default(),
        }
    }

    /// How many rows each source has given before `position`.
    pub(super) fn drawn(&self, position: u64) -> Vec<u64> {
        let counts = self.shares.counts(position).into_iter().zip(&self.offsets);
        counts.map(|(count, offset)| count.wrapping_add(*offset)).collect()
    }

    /// The source of each position, which is replaced by how many rows that source has given.
    pub(super) fn apply(&self, positions: &mut [u64]) -> Vec<u32> {
        let sources = self.shares.apply(positions);
        for (count, &source) in positions.iter_mut().zip(&sources) {
            *count = count.wrapping_add(self.offsets[source as usize]);
        }
        sources
    }
}
