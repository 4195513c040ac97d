//! Which source pixels make each resized pixel, and with what weights, along one axis.

use std::f64::consts::PI;
use std::ops::Range;

/// Weights are fixed-point numbers with this many fractional bits.
pub(super) const PRECISION: u32 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    /// The pixel under the left edge, as PyTorch's `nearest` and OpenCV take.
    Nearest,
    /// The pixel under the centre, as Pillow takes.
    NearestExact,
    /// Each pixel by how much of it is covered.
    Area,
    // Pillow's filters, which widen as an image shrinks.
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
    // OpenCV's, which keep their width and so alias.
    NarrowBilinear,
    NarrowBicubic,
    NarrowLanczos,
}

/// A resize of `from` pixels to `to`, of which only those in `window` are wanted.
pub(crate) struct Axis {
    pub(crate) filter: Filter,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) window: Range<usize>,
}

impl Axis {
    /// The source of each pixel, for one of the two nearest filters.
    pub(crate) fn nearest(&self) -> impl Iterator<Item = usize> {
        // PyTorch's rounding, in single precision, decides which pixel a boundary takes.
        let scale = (self.from as f64 / self.to as f64) as f32;
        let offset = if self.filter == Filter::Nearest { 0.0 } else { 0.5 };
        self.window
            .clone()
            .map(move |i| (((i as f32 + offset) * scale) as usize).min(self.from - 1))
    }

    /// For each pixel, the first source pixel that it reads, and the weights from there on.
    pub(crate) fn weights(&self) -> Vec<(usize, Vec<f32>)> {
        let mut taps = Taps::default();
        taps.compute(self);
        let share = |weight: &i16| f32::from(*weight) / f32::from(1i16 << PRECISION);
        let pixels = taps.spans.iter().zip(taps.weights.chunks_exact(taps.stride));
        let pixels = pixels.map(|(span, weights)| {
            (taps.needed.start + span.start, weights[..span.len()].iter().map(share).collect())
        });
        pixels.collect()
    }
}

/// The filter taps of every output pixel in an axis's window.
#[derive(Default)]
pub(super) struct Taps {
    /// The source pixels that have any weight.
    pub(super) needed: Range<usize>,
    /// For each pixel, the source pixels that it reads, counted from the first needed one.
    pub(super) spans: Vec<Range<usize>>,
    /// For each pixel, `stride` weights: one for each of its span, then zeros.
    pub(super) weights: Vec<i16>,
    /// Even, since weights are applied in pairs.
    pub(super) stride: usize,
    exact: Vec<f64>,
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

/// Keys' cubic, within two pixels of its centre.
fn cubic(x: f64, a: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
    }
}

/// The bilinear kernel, within one pixel of its centre.
pub(crate) fn triangle(x: f64) -> f64 {
    1.0 - x.abs()
}

/// OpenCV's bicubic kernel, within two pixels.
pub(crate) fn narrow_cubic(x: f64) -> f64 {
    cubic(x, -0.75)
}

/// OpenCV's Lanczos kernel, within four pixels.
pub(crate) fn narrow_lanczos(x: f64) -> f64 {
    sinc(x) * sinc(x / 4.0)
}

impl Taps {
    pub(super) fn compute(&mut self, axis: &Axis) {
        let scale = axis.from as f64 / axis.to as f64;
        let wide = scale.max(1.0);
        match axis.filter {
            Filter::Nearest | Filter::NearestExact => self.nearest(axis),
            Filter::Area => self.convolve(axis, (scale + 1.0) / 2.0, 1.0, |x| {
                (x + 0.5).min(scale / 2.0) - (x - 0.5).max(-scale / 2.0)
            }),
            Filter::Box => self.convolve(axis, 0.5, wide, |_| 1.0),
            Filter::Bilinear => self.convolve(axis, 1.0, wide, triangle),
            Filter::Hamming => {
                self.convolve(axis, 1.0, wide, |x| sinc(x) * (0.54 + 0.46 * (PI * x).cos()));
            }
            Filter::Bicubic => self.convolve(axis, 2.0, wide, |x| cubic(x, -0.5)),
            Filter::Lanczos => self.convolve(axis, 3.0, wide, |x| sinc(x) * sinc(x / 3.0)),
            Filter::NarrowBilinear => self.convolve(axis, 1.0, 1.0, triangle),
            Filter::NarrowBicubic => self.convolve(axis, 2.0, 1.0, narrow_cubic),
            Filter::NarrowLanczos => self.convolve(axis, 4.0, 1.0, narrow_lanczos),
        }
        let first = self.spans.first().map_or(0, |span| span.start);
        self.needed = first..self.spans.last().map_or(0, |span| span.end);
        self.spans.iter_mut().for_each(|span| *span = span.start - first..span.end - first);
    }

    fn nearest(&mut self, axis: &Axis) {
        self.spans.clear();
        self.spans.extend(axis.nearest().map(|source| source..source + 1));
        (self.weights, self.stride) = ([1 << PRECISION, 0].repeat(self.spans.len()), 2);
    }

    /// `kernel` is zero beyond `radius`, and is stretched over `stretch` times as many pixels.
    fn convolve(&mut self, axis: &Axis, radius: f64, stretch: f64, kernel: impl Fn(f64) -> f64) {
        let (scale, support) = (axis.from as f64 / axis.to as f64, radius * stretch);
        let centre = |i: usize| (i as f64 + 0.5) * scale;
        let (end, per_pixel) = (axis.from as i64, stretch.recip());
        // Past the edge Pillow drops the weights, and OpenCV gives them to the last pixel.
        let repeats_edge = matches!(axis.filter, Filter::NarrowBicubic | Filter::NarrowLanczos);
        let bound = |at: f64| ((at + 0.5) as i64).clamp(0, end) as usize;
        self.spans.clear();
        self.spans.extend(axis.window.clone().map(|i| {
            let start = bound(centre(i) - support).min(axis.from - 1);
            start..bound(centre(i) + support).max(start + 1)
        }));
        self.stride = self.spans.iter().map(Range::len).fold(1, usize::max).next_multiple_of(2);
        self.weights.clear();
        self.weights.resize(self.spans.len() * self.stride, 0);
        let pixels = self.spans.iter().zip(self.weights.chunks_exact_mut(self.stride));
        for (i, (span, weights)) in axis.window.clone().zip(pixels) {
            let distance = |source: i64| (source as f64 + 0.5 - centre(i)) * per_pixel;
            self.exact.clear();
            self.exact.extend(span.clone().map(|source| kernel(distance(source as i64))));
            if repeats_edge {
                let beyond = (-4..0).chain(end..end + 4);
                for source in beyond.filter(|&source| distance(source).abs() < radius) {
                    let edge = if source < 0 { 0 } else { span.len() - 1 };
                    self.exact[edge] += kernel(distance(source));
                }
            }
            quantise(&self.exact, weights);
        }
    }
}

/// Converts weights to fixed point. It rounds the running total, so that they sum to exactly one
/// and a flat colour is unchanged.
fn quantise(exact: &[f64], weights: &mut [i16]) {
    // Truncation rounds down only above zero, and a total can dip just below it.
    const BIAS: i32 = 1 << (PRECISION + 1);
    let unit = f64::from(1 << PRECISION) / exact.iter().sum::<f64>();
    let (mut total, mut assigned) = (f64::from(BIAS) + 0.5, BIAS);
    for (weight, exact) in weights.iter_mut().zip(exact) {
        total += exact * unit;
        *weight = (total as i32 - assigned) as i16;
        assigned = total as i32;
    }
}
