//! Keyed random numbers. Every function here is fixed by format-spec.md and must never change.

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a key is for. Each purpose has its own keys, so no two ever share draws.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Shuffle = 1,
    Blocks = 2,
    InsideBlock = 3,
    Rotation = 4,
    Split = 5,
    Weighted = 6,
    Augment = 7,
    Groups = 8,
    Source = 9,
    Deal = 10,
    View = 11,
    GroupSplit = 12,
    StickyDeal = 13,
    StickyEpoch = 14,
    Batch = 20,
}

/// SplitMix64's output function.
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// An endless stream of random numbers, which is a pure function of its key.
#[derive(Clone)]
pub(crate) struct Stream(u64);

impl Stream {
    /// Hashes the words in turn, so that neighbouring seeds share no epoch.
    pub(crate) fn new(purpose: Purpose, words: &[u64]) -> Self {
        words.iter().fold(Self(mix(purpose as u64)), |stream, &word| stream.keyed(word))
    }

    /// The stream whose key has one more word. Nothing must have been drawn from this one.
    pub(crate) fn keyed(&self, word: u64) -> Self {
        Self(mix(self.0.wrapping_add(GOLDEN) ^ word))
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN);
        mix(self.0)
    }

    /// The stream's state after `draws` more draws.
    pub(crate) fn skip(&self, draws: u64) -> Self {
        Self(self.0.wrapping_add(draws.wrapping_mul(GOLDEN)))
    }

    /// A whole number in `0..bound`.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    /// A number in `[0, 1)`.
    pub(crate) fn unit(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// The seed, the epoch and a batch's positions in the order: all that augmentation may depend on.
#[derive(Clone, Copy)]
pub(crate) struct Draws<'a> {
    pub(crate) seed: u64,
    pub(crate) epoch: u64,
    pub(crate) positions: &'a [u64],
}

impl Draws<'_> {
    /// The stream for the batch's row `slot`, and the transform at `index` in its list.
    pub(crate) fn stream(&self, slot: usize, index: usize) -> Stream {
        Stream::new(Purpose::Augment, &[self.seed, self.epoch, self.positions[slot], index as u64])
    }

    /// The draws of the view that has this name, which are those of another seed.
    pub(crate) fn of_view(self, name: &str) -> Self {
        let seeded = Stream::new(Purpose::View, &[self.seed]);
        Self { seed: name.bytes().fold(seeded, |key, byte| key.keyed(byte.into())).next(), ..self }
    }
}

/// A number that differs between calls, processes and machines. No order or draw depends on it.
#[cfg(feature = "ingest")]
pub(crate) fn unique() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    // Forked children inherit the same keys.
    RandomState::new().hash_one((std::process::id(), std::time::Instant::now()))
}
