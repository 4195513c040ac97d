//! Sampling an image through an affine map.

use std::array::from_fn;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x4, i32x4};
use fearless_simd_macros::simd;

use crate::cpu;
use crate::decode::{Filter, Rect, Size, View, narrow_cubic, narrow_lanczos, triangle};

/// A position between two pixels is rounded to one of this many.
const PHASES: usize = 256;
/// Positions are fixed-point numbers with this many bits after the point.
const FRACTION: u32 = 24;

/// Where each pixel of the result comes from. Pixels' centres are at whole numbers.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transform) struct Warp {
    /// The source's x and y, each from the result's x, y and 1.
    inverse: [[f64; 3]; 2],
    filter: Filter,
}

impl Warp {
    /// The map that applies `matrix` about the point `from`, and moves that point to `to`.
    pub(super) fn new(matrix: [[f64; 2]; 2], from: [f64; 2], to: [f64; 2], filter: Filter) -> Self {
        let [[a, b], [c, d]] = matrix;
        let rows = [[d, -b], [-c, a]].map(|row| row.map(|value| value / (a * d - b * c)));
        let inverse = from_fn(|i| {
            let [x, y] = rows[i];
            [x, y, from[i] - x * to[0] - y * to[1]]
        });
        Self { inverse, filter }
    }

    /// The same map for images that are `scale` times as large, with another filter.
    pub(super) fn scaled(&self, scale: f64, filter: Filter) -> Self {
        let scaled = |[a, b, c]: [f64; 3]| [a, b, scale * c + (scale - 1.0) * (1.0 - a - b) / 2.0];
        Self { inverse: self.inverse.map(scaled), filter }
    }

    /// Where a point of the result lies in the source.
    pub(in crate::transform) fn backward(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        self.inverse.map(|[a, b, c]| a * x + b * y + c)
    }

    /// Where a point of the source lies in the result.
    pub(in crate::transform) fn forward(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [[a, b, left], [c, d, top]] = self.inverse;
        let (x, y) = (x - left, y - top);
        [d * x - b * y, a * y - c * x].map(|value| value / (a * d - b * c))
    }

    /// The x and y of the nearest source pixel, for each pixel along a row of the result. They are
    /// rounded as [`Self::run`] rounds them, and a negative one wraps to a huge one.
    pub(in crate::transform) fn nearest_in_row(
        &self,
        row: usize,
    ) -> impl Iterator<Item = [usize; 2]> {
        let lines = self.inverse.map(|[a, b, c]| [a, b * row as f64 + c + 0.5].map(fixed));
        (0..).map(move |x| {
            lines.map(|[step, start]| {
                (start.wrapping_add(step.wrapping_mul(x)) >> FRACTION) as usize
            })
        })
    }

    /// Writes the `window` of the result as planes. `from` must be interleaved, and whatever is
    /// outside it has the colour `fill`.
    pub(super) fn run(&self, from: View<'_>, window: Rect, fill: &[u8], to: &mut [u8]) {
        let job = WarpJob { warp: self, from, window, fill, to };
        match self.filter {
            Filter::Nearest | Filter::NearestExact => job.run::<1>(|_| 1.0),
            Filter::NarrowBicubic => job.run::<4>(narrow_cubic),
            Filter::NarrowLanczos => job.run::<8>(narrow_lanczos),
            // Area, box and Hamming need a scale to widen by. OpenCV's warp makes area bilinear too.
            _ => job.run::<2>(triangle),
        }
    }
}

#[inline(always)]
fn fixed(value: f64) -> i64 {
    (value * f64::from(1 << FRACTION)) as i64
}

struct WarpJob<'a> {
    warp: &'a Warp,
    from: View<'a>,
    window: Rect,
    fill: &'a [u8],
    to: &'a mut [u8],
}

impl WarpJob<'_> {
    fn run<const TAPS: usize>(mut self, kernel: impl Fn(f64) -> f64) {
        let weights = phases::<TAPS>(kernel);
        for first in (0..self.from.channels).step_by(4) {
            dispatch!(cpu::level(), simd => four_channels(simd, &mut self, first, &weights));
        }
    }
}

/// Up to four channels from `first`, as the lanes of one vector.
#[simd]
fn four_channels<S: Simd, const TAPS: usize>(
    simd: S,
    job: &mut WarpJob<'_>,
    first: usize,
    weights: &[[f32; TAPS]; PHASES],
) {
    let WarpJob { warp, from, window, fill, .. } = *job;
    let (Size { width, height }, area) = (from.size, window.size.area());
    let fill = u32::from_le_bytes(from_fn(|i| fill[(first + i).min(fill.len() - 1)]));
    let (planes, count) = (&mut job.to[first * area..], (from.channels - first).min(4));
    // The offset from a position to its first tap, plus half a phase for rounding.
    let lead = 1.0 - TAPS as f64 / 2.0 + if TAPS == 1 { 0.0 } else { 0.5 / PHASES as f64 };
    let phase = |at: i64| &weights[(at >> (FRACTION - PHASES.ilog2())) as usize % PHASES];
    let [step_x, step_y] = warp.inverse.map(|[step, _, _]| fixed(step));
    for row in 0..window.size.height {
        // Steps are counted from column 0, so a window rounds exactly as the whole image does.
        let [mut x, mut y] = warp.inverse.map(|[a, b, c]| {
            let start = fixed(b * (window.top + row) as f64 + c + lead);
            start.wrapping_add(fixed(a).wrapping_mul(window.left as i64))
        });
        for place in row * window.size.width..(row + 1) * window.size.width {
            // A negative coordinate wraps to a huge one, so one comparison checks both edges.
            let (left, top) = ((x >> FRACTION) as usize, (y >> FRACTION) as usize);
            let pixel = blend(
                simd,
                phase(x),
                phase(y),
                #[inline(always)]
                |i, j| {
                    let (x, y) = (left.wrapping_add(i), top.wrapping_add(j));
                    if x < width && y < height { from.four_samples(x, y, first) } else { fill }
                },
            );
            for (channel, &sample) in pixel.iter().enumerate().take(count) {
                planes[channel * area + place] = sample as u8;
            }
            (x, y) = (x.wrapping_add(step_x), y.wrapping_add(step_y));
        }
    }
}

/// For each phase, the weights of the pixels around it, which sum to one.
fn phases<const TAPS: usize>(kernel: impl Fn(f64) -> f64) -> [[f32; TAPS]; PHASES] {
    from_fn(|phase| {
        let at = phase as f64 / PHASES as f64 + TAPS as f64 / 2.0 - 1.0;
        let weights: [f64; TAPS] = from_fn(|tap| kernel(tap as f64 - at));
        weights.map(|weight| (weight / weights.iter().sum::<f64>()) as f32)
    })
}

#[inline(always)]
fn blend<S: Simd, const TAPS: usize>(
    simd: S,
    across: &[f32; TAPS],
    down: &[f32; TAPS],
    samples: impl Fn(usize, usize) -> u32,
) -> [i32; 4] {
    let shifts: i32x4<S> = [0, 8, 16, 24].simd_into(simd);
    let mut sum = f32x4::splat(simd, 0.5);
    for (j, &down) in down.iter().enumerate() {
        let mut row = f32x4::splat(simd, 0.0);
        for (i, &across) in across.iter().enumerate() {
            let lanes = (i32x4::splat(simd, samples(i, j).cast_signed()) >> shifts) & 0xff;
            if TAPS == 1 {
                return lanes.to_array();
            }
            row += lanes.to_float::<f32x4<S>>() * across;
        }
        sum += row * down;
    }
    sum.to_int::<i32x4<S>>().max(0).min(255).to_array()
}
