//! Sampling an image through an affine map.

use std::array::from_fn;

use crate::decode::{Filter, Rect, View, cubic, sinc};

/// A position between two pixels is rounded to one of this many.
const PHASES: usize = 256;
/// Positions are fixed-point numbers with this many bits after the point.
const FRACTION: u32 = 24;

/// Where each pixel of the result comes from. Pixels' centres are at whole numbers.
pub(super) struct Warp {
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

    /// Writes the `window` of the result as planes. Whatever is outside `from` has the colour `fill`.
    pub(super) fn run(&self, from: View<'_>, window: Rect, fill: &[u8], to: &mut [u8]) {
        match self.filter {
            Filter::Nearest | Filter::NearestExact => {
                self.sample(from, window, fill, to, &phases::<1>(|_| 1.0));
            }
            Filter::NarrowBicubic => {
                self.sample(from, window, fill, to, &phases::<4>(|x| cubic(x, -0.75)));
            }
            Filter::NarrowLanczos => {
                self.sample(from, window, fill, to, &phases::<8>(|x| sinc(x) * sinc(x / 4.0)));
            }
            _ => self.sample(from, window, fill, to, &phases::<2>(|x| 1.0 - x.abs())),
        }
    }

    fn sample<const TAPS: usize>(
        &self,
        from: View<'_>,
        window: Rect,
        fill: &[u8],
        to: &mut [u8],
        weights: &[[f32; TAPS]; PHASES],
    ) {
        // Takes a position to its first tap, and rounds it to a phase.
        let lead = 1.0 - TAPS as f64 / 2.0 + if TAPS == 1 { 0.0 } else { 0.5 / PHASES as f64 };
        let fixed = |value: f64| (value * f64::from(1 << FRACTION)) as i64;
        let split = |at: i64| {
            let phase = (at >> (FRACTION - PHASES.ilog2())) as usize % PHASES;
            ((at >> FRACTION) as usize, &weights[phase])
        };
        let (width, area) = (window.size.width, window.size.area());
        let steps = self.inverse.map(|[x, _, _]| fixed(x));
        for row in 0..window.size.height {
            // Stepping from the row's start, so that a window has the pixels of the whole.
            let y = (window.top + row) as f64;
            let mut at = self.inverse.map(|[a, b, c]| {
                fixed(b * y + c + lead).saturating_add(fixed(a).saturating_mul(window.left as i64))
            });
            for place in row * width..(row + 1) * width {
                // A place before the edge wraps round to one far beyond it.
                let [(left, across), (top, down)] = at.map(split);
                let inside = |start: usize, len: usize| start < len.saturating_sub(TAPS - 1);
                let whole = inside(left, from.size.width) && inside(top, from.size.height);
                for channel in 0..from.channels {
                    to[channel * area + place] = if whole {
                        blend(across, down, |i, j| from.sample(left + i, top + j, channel))
                    } else {
                        blend(across, down, |i, j| {
                            match (left.wrapping_add(i), top.wrapping_add(j)) {
                                (x, y) if x < from.size.width && y < from.size.height => {
                                    from.sample(x, y, channel)
                                }
                                _ => fill[channel.min(fill.len() - 1)],
                            }
                        })
                    };
                }
                at = from_fn(|i| at[i].saturating_add(steps[i]));
            }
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
fn blend<const TAPS: usize>(
    across: &[f32; TAPS],
    down: &[f32; TAPS],
    sample: impl Fn(usize, usize) -> u8,
) -> u8 {
    if TAPS == 1 {
        return sample(0, 0);
    }
    let row = |j| (0..TAPS).map(|i| across[i] * f32::from(sample(i, j))).sum::<f32>();
    ((0..TAPS).map(|j| down[j] * row(j)).sum::<f32>() + 0.5) as u8
}
