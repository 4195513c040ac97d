//! A keyed permutation of `0..len`, computed on demand.

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use crate::cpu;
use crate::random::Stream;

const ROUNDS: usize = 8;
/// A Feistel network whose halves have fewer values than this is measurably biased.
const MIN_SIDE: u64 = 16;
const LANES: usize = 64;

/// A Feistel network over a grid of about √len × √len, with cycle walking.
///
/// The grid is barely larger than `len`, so almost no value walks, and each half fits 32 bits,
/// so the rounds vectorise.
#[derive(Clone)]
pub(crate) struct Permutation {
    len: u64,
    height: u32,
    width: u32,
    keys: [u32; ROUNDS],
}

/// Adds a keyed hash of `other` to `half`, modulo `side`.
#[inline(always)]
fn round(half: u32, other: u32, key: u32, side: u32) -> u32 {
    let mut x = (other ^ key).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 15)).wrapping_mul(0xc2b2_ae35);
    let sum = half + ((u64::from(x) * u64::from(side)) >> 32) as u32;
    sum.min(sum.wrapping_sub(side))
}

impl Permutation {
    /// `len` is at most 2^62.
    pub(crate) fn new(len: u64, stream: Stream) -> Self {
        let height = (len.saturating_sub(1).isqrt() + 1).max(MIN_SIDE);
        let width = len.div_ceil(height).max(MIN_SIDE);
        Self { len, height: height as u32, width: width as u32, keys: [0; ROUNDS] }
            .with_keys(stream)
    }

    /// Another permutation of the same length.
    #[inline(always)]
    pub(crate) fn with_keys(&self, mut stream: Stream) -> Self {
        Self { keys: std::array::from_fn(|_| (stream.next() >> 32) as u32), ..*self }
    }

    pub(crate) fn get(&self, mut value: u64) -> u64 {
        let width = u64::from(self.width);
        loop {
            let (mut high, mut low) = ((value / width) as u32, (value % width) as u32);
            for &[first, second] in self.keys.as_chunks().0 {
                high = round(high, low, first, self.height);
                low = round(low, high, second, self.width);
            }
            value = u64::from(high) * width + u64::from(low);
            if value < self.len {
                return value;
            }
        }
    }

    /// Replaces each value by its permuted value.
    pub(crate) fn apply(&self, values: &mut [u64]) {
        dispatch!(cpu::level(), simd => encipher(simd, self, values));
        for value in values.iter_mut().filter(|value| **value >= self.len) {
            *value = self.get(*value);
        }
    }

    /// Replaces each value by its image under a permutation of its own.
    pub(crate) fn apply_each(permutations: &[Self], values: &mut [u64]) {
        dispatch!(cpu::level(), simd => encipher_each(simd, permutations, values));
        for (value, own) in values.iter_mut().zip(permutations) {
            if *value >= own.len {
                *value = own.get(*value);
            }
        }
    }
}

#[simd]
fn encipher_each<S: Simd>(_: S, permutations: &[Permutation], values: &mut [u64]) {
    const LANES: usize = 32;
    for (values, permutations) in values.chunks_mut(LANES).zip(permutations.chunks(LANES)) {
        let [mut high, mut low, mut heights, mut widths] = [[0u32; LANES]; 4];
        let mut keys = [[0u32; LANES]; ROUNDS];
        for (lane, (&value, own)) in values.iter().zip(permutations).enumerate().take(LANES) {
            let wide = u64::from(own.width);
            (high[lane], low[lane]) = ((value / wide) as u32, (value % wide) as u32);
            (heights[lane], widths[lane]) = (own.height, own.width);
            keys.iter_mut().zip(own.keys).for_each(|(keys, key)| keys[lane] = key);
        }
        for [first, second] in keys.as_chunks().0 {
            for lane in 0..LANES {
                high[lane] = round(high[lane], low[lane], first[lane], heights[lane]);
                low[lane] = round(low[lane], high[lane], second[lane], widths[lane]);
            }
        }
        for (lane, value) in values.iter_mut().enumerate().take(LANES) {
            *value = u64::from(high[lane]) * u64::from(widths[lane]) + u64::from(low[lane]);
        }
    }
}

#[simd]
fn encipher<S: Simd>(_: S, permutation: &Permutation, values: &mut [u64]) {
    let Permutation { height, width, keys, .. } = *permutation;
    let wide = u64::from(width);
    // Positions mostly come in rising order, so most share a quotient with the one before.
    let (mut quotient, mut base) = (0, 0);
    for values in values.chunks_mut(LANES) {
        let (mut high, mut low) = ([0u32; LANES], [0u32; LANES]);
        for (lane, &value) in values.iter().enumerate() {
            if value.wrapping_sub(base) >= wide {
                quotient = value / wide;
                base = quotient * wide;
            }
            (high[lane], low[lane]) = (quotient as u32, (value - base) as u32);
        }
        for &[first, second] in keys.as_chunks().0 {
            for lane in 0..LANES {
                high[lane] = round(high[lane], low[lane], first, height);
                low[lane] = round(low[lane], high[lane], second, width);
            }
        }
        for (value, (&high, &low)) in values.iter_mut().zip(high.iter().zip(&low)) {
            *value = u64::from(high) * wide + u64::from(low);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::random::Purpose;

    fn keyed(len: u64, seed: u64) -> Permutation {
        Permutation::new(len, Stream::new(Purpose::Shuffle, &[seed, 0]))
    }

    /// How many standard deviations the counts' chi-square lies from that of a uniform draw.
    fn chi_square_z_score(counts: impl Iterator<Item = u64>, cells: usize, draws: u64) -> f64 {
        let expected = draws as f64 / cells as f64;
        let squares: f64 = counts.map(|count| (count * count) as f64).sum();
        let freedom = (cells - 1) as f64;
        ((squares / expected - draws as f64 - freedom) / (2.0 * freedom).sqrt()).abs()
    }

    #[test]
    fn every_vector_path_gives_the_scalar_permutation() {
        cpu::at_every_level(|| {
            for len in (1..140).chain([255, 256, 257, 1000, 4097]) {
                let permutation = keyed(len, len);
                let mut values: Vec<u64> = (0..len).collect();
                permutation.apply(&mut values);
                assert!((0..len).map(|at| permutation.get(at)).eq(values.iter().copied()));
                values.sort_unstable();
                assert!(values.into_iter().eq(0..len));
            }
            let each = Vec::from_iter((1..100).chain([1 << 62]).map(|len| keyed(len, len)));
            let mut values = Vec::from_iter(each.iter().map(|it| it.len / 2));
            Permutation::apply_each(&each, &mut values);
            assert!(each.iter().map(|it| it.get(it.len / 2)).eq(values));
            let huge = keyed(1 << 62, 1);
            let positions = [(1 << 62) - 1, 0, 1 << 40, 5];
            let mut values = positions;
            huge.apply(&mut values);
            assert_eq!(values, positions.map(|at| huge.get(at)));
        });
    }

    #[test]
    fn tiny_datasets_get_every_order_equally_often() {
        for (len, orders) in [(2, 2), (3, 6), (4, 24), (5, 120)] {
            let mut counts = HashMap::new();
            for seed in 0..6000 {
                let permutation = keyed(len, seed);
                *counts
                    .entry(Vec::from_iter((0..len).map(|at| permutation.get(at))))
                    .or_default() += 1;
            }
            assert_eq!(counts.len(), orders);
            assert!(chi_square_z_score(counts.into_values(), orders, 6000) < 4.0, "{len} rows");
        }
    }

    #[test]
    fn neighbouring_positions_land_independently() {
        for (len, apart) in [(256, 1), (256, 16), (300, 1), (1000, 32)] {
            let mut gaps = vec![0; len as usize];
            for seed in 0..100_000 {
                let permutation = keyed(len, seed);
                gaps[((permutation.get(apart) + len - permutation.get(0)) % len) as usize] += 1;
            }
            assert!(
                chi_square_z_score(gaps.into_iter(), len as usize - 1, 100_000) < 4.0,
                "{len} rows"
            );
        }
    }
}
