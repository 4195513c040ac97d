//! Count, minimum, maximum, mean and variance for each channel.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f64x8};
use fearless_simd_macros::simd;

use crate::cpu;
use crate::progress;
use crate::schema::Channels;
use crate::value::Number;

const LANES: usize = 8;
/// Values in each lane of a tile.
const DEPTH: usize = 256;

/// The minimum and maximum include infinities. The mean and variance are of the finite values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moments {
    pub(crate) finite: u64,
    pub(crate) nans: u64,
    pub(crate) infinite: u64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    mean: f64,
    /// The sum of squared deviations from the mean. Unlike a plain sum of squares, it keeps its
    /// precision when the mean is large.
    m2: f64,
}

impl Default for Moments {
    fn default() -> Self {
        let (min, max) = (f64::INFINITY, f64::NEG_INFINITY);
        Self { finite: 0, nans: 0, infinite: 0, min, max, mean: 0.0, m2: 0.0 }
    }
}

impl Moments {
    /// Counts `value` this many times.
    #[inline]
    pub(crate) fn push(&mut self, value: f64, times: u64) {
        let empty = Self::default();
        let only = Self { min: value, max: value, ..empty };
        self.merge(&match times {
            0 => empty,
            _ if value.is_finite() => Self { finite: times, mean: value, ..only },
            _ if value.is_nan() => Self { nans: times, ..empty },
            _ => Self { infinite: times, ..only },
        });
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.finite > 0 {
            let weight = other.finite as f64 / (self.finite + other.finite) as f64;
            let delta = other.mean - self.mean;
            self.m2 += other.m2 + self.finite as f64 * weight * delta * delta;
            self.mean += weight * delta;
        }
        self.finite += other.finite;
        self.nans += other.nans;
        self.infinite += other.infinite;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    /// The minimum, maximum, mean and population standard deviation.
    ///
    /// The last two are exact for a constant, and 0 for no values, so `Normalize` always takes them.
    pub(crate) fn summary(&self) -> [f64; 4] {
        let Self { min, max, .. } = *self;
        match self.finite {
            0 if min > max => [f64::NAN, f64::NAN, 0.0, 0.0],
            0 => [min, max, 0.0, 0.0],
            _ if min == max => [min, max, min, 0.0],
            count => [min, max, self.mean, (self.m2 / count as f64).sqrt()],
        }
    }
}

/// Adds whole rows to the `moments` of their channels, and returns their least and greatest value.
pub(crate) fn add_to_channels<T: Number>(
    moments: &mut [Moments],
    channels: Channels,
    values: &[T],
) -> (f64, f64) {
    let (mut tile, mut extremes) = (Vec::new(), (f64::INFINITY, f64::NEG_INFINITY));
    if channels.run == 1 {
        add_interleaved(moments, values, &mut tile, &mut extremes);
    } else {
        for (plane, values) in values.chunks(channels.run).enumerate() {
            let moments = &mut moments[plane % channels.count..][..1];
            add_interleaved(moments, values, &mut tile, &mut extremes);
        }
    }
    extremes
}

/// Adds values that come in pieces, with the same rounding as one call of [`add_to_channels`].
#[derive(Default)]
pub(crate) struct Piecewise {
    /// The start of a block that the next piece may go on with.
    rest: Vec<f64>,
}

impl Piecewise {
    /// A longer block is not worth its memory, and its last digits may differ.
    const MAX_BLOCK: usize = 1 << 22;

    pub(crate) fn add<T: Number>(
        &mut self,
        moments: &mut [Moments],
        channels: Channels,
        values: &[T],
    ) {
        let block = line_len(channels.count) * DEPTH;
        if channels.run > 1 || block > Self::MAX_BLOCK {
            add_to_channels(moments, channels, values);
            return;
        }
        let (first, values) = values.split_at(values.len().min(block - self.rest.len()));
        self.rest.extend(first.iter().map(|value| value.to_f64()));
        if self.rest.len() == block {
            self.finish(moments, channels);
            let (whole, last) = values.split_at(values.len() / block * block);
            add_to_channels(moments, channels, whole);
            self.rest.extend(last.iter().map(|value| value.to_f64()));
        }
    }

    /// Ends the run of values.
    pub(crate) fn finish(&mut self, moments: &mut [Moments], channels: Channels) {
        if !self.rest.is_empty() {
            add_to_channels(moments, channels, &std::mem::take(&mut self.rest));
        }
    }
}

fn line_len(channels: usize) -> usize {
    if channels < LANES * LANES { channels * LANES } else { channels }
}

/// Splits the values into lines of whole rows, so that each SIMD lane sees only one channel.
fn add_interleaved<T: Number>(
    moments: &mut [Moments],
    values: &[T],
    tile: &mut Vec<[f64; LANES]>,
    extremes: &mut (f64, f64),
) {
    let count = moments.len();
    let line = line_len(count);
    // One row can be long enough to matter. The caller of a cancelled job checks again.
    for block in values.chunks(line * DEPTH).take_while(|_| progress::check().is_ok()) {
        for first in (0..line.min(block.len())).step_by(LANES) {
            tile.resize((block.len() - first).div_ceil(line), [0.0; LANES]);
            dispatch!(cpu::level(), simd => fill(simd, &block[first..], line, tile));
            let lanes = dispatch!(cpu::level(), simd => summarise(simd, tile));
            for (place, mut lane) in (first..line.min(block.len())).zip(lanes) {
                lane.nans =
                    (block.len() - place).div_ceil(line) as u64 - lane.finite - lane.infinite;
                moments[place % count].merge(&lane);
                *extremes = (extremes.0.min(lane.min), extremes.1.max(lane.max));
            }
        }
    }
}

/// Copies the start of each line, with NaN past the end of `values`.
#[simd]
fn fill<S: Simd, T: Number>(_: S, values: &[T], line: usize, tile: &mut [[f64; LANES]]) {
    for (at, lanes) in tile.iter_mut().enumerate() {
        let onward = &values[at * line..];
        match onward.first_chunk::<LANES>() {
            Some(whole) => lanes.iter_mut().zip(whole).for_each(|(to, x)| *to = x.to_f64()),
            None => {
                *lanes = std::array::from_fn(|i| onward.get(i).map_or(f64::NAN, |x| x.to_f64()))
            }
        }
    }
}

/// Each lane's moments, in two passes. NaNs are skipped and not counted.
#[simd]
fn summarise<S: Simd>(simd: S, tile: &[[f64; LANES]]) -> [Moments; LANES] {
    let [zero, one, mut min, mut max] =
        [0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY].map(|value| f64x8::splat(simd, value));
    let (mut finite, mut numbers, mut sum, mut m2) = (zero, zero, zero, zero);
    for lanes in tile {
        let x = f64x8::load_array_ref(simd, lanes);
        finite += x.is_finite().select(one, zero);
        numbers += x.simd_eq(x).select(one, zero);
        sum += x.is_finite().select(x, zero);
        (min, max) = (x.simd_lt(min).select(x, min), x.simd_gt(max).select(x, max));
    }
    let mean = sum / finite.max(one);
    for lanes in tile {
        let x = f64x8::load_array_ref(simd, lanes);
        let distance = x.is_finite().select(x - mean, zero);
        m2 += distance * distance;
    }
    std::array::from_fn(|lane| Moments {
        finite: finite[lane] as u64,
        nans: 0,
        infinite: (numbers[lane] - finite[lane]) as u64,
        min: min[lane],
        max: max[lane],
        mean: mean[lane],
        m2: m2[lane],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_round_as_the_whole_does() {
        for count in [1, 3, 67] {
            let channels = Channels { count, run: 1 };
            let values = Vec::from_iter((0..5000 * count).map(|at| (at as f32).sin()));
            let mut whole = vec![Moments::default(); count];
            add_to_channels(&mut whole, channels, &values);
            for rows in [7, 2048, 4500] {
                let (mut cut, mut piecewise) =
                    (vec![Moments::default(); count], Piecewise::default());
                values
                    .chunks(rows * count)
                    .for_each(|some| piecewise.add(&mut cut, channels, some));
                piecewise.finish(&mut cut, channels);
                assert_eq!(cut, whole);
            }
        }
    }

    #[test]
    fn every_vector_path_agrees_with_counting_one_value_at_a_time() {
        let value = |i: usize| match i % 23 {
            7 => f64::NAN,
            19 if i > 200 => f64::INFINITY,
            _ => 1e6 + (i * i % 101) as f64,
        };
        cpu::at_every_level(|| {
            for (count, run) in [(1, 1), (3, 1), (8, 1), (67, 1), (3, 5), (2, 37)] {
                for rows in (0..20).chain([3 * LANES * DEPTH / (count * run) + 1, DEPTH + 1]) {
                    let values: Vec<f64> = (0..rows * count * run).map(value).collect();
                    let mut vector = vec![Moments::default(); count];
                    let mut scalar = vector.clone();
                    add_to_channels(&mut vector, Channels { count, run }, &values);
                    for (i, &value) in values.iter().enumerate() {
                        scalar[i / run % count].push(value, 1);
                    }
                    for (vector, scalar) in vector.into_iter().zip(scalar) {
                        let Moments { mean, m2, .. } = scalar;
                        assert!((vector.mean - mean).abs() <= 1e-13 * mean);
                        assert!((vector.m2 - m2).abs() <= 1e-9 * m2);
                        assert_eq!(Moments { mean, m2, ..vector }, scalar);
                    }
                }
            }
        });
    }
}
