//! Steps that blend each pixel with its neighbours.

use derive_setters::Setters;
use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;
use serde::{Deserialize, Serialize};

use super::tone::check_chance;
use crate::cpu;
use crate::decode::{Size, image_buffer};
use crate::random::Stream;
use crate::transform::image::color::to_byte;
use crate::transform::image::options::{check_amount, check_range, uniform};
use crate::transform::image::{Canvas, Step};

const MAX_KERNEL_SIZE: usize = 255;

/// Calls `filter` with a copy of each of the first `planes` planes, and with the plane itself.
fn filter_planes(
    canvas: &mut Canvas<'_>,
    planes: usize,
    mut filter: impl FnMut(&[u8], &mut [u8]),
) -> Result<(), String> {
    let (size, mut copy) = (canvas.size(), Vec::new());
    let copy = image_buffer(&mut copy, size, 1)?;
    for plane in canvas.planes()?.chunks_exact_mut(size.area()).take(planes) {
        copy.copy_from_slice(plane);
        filter(copy, plane);
    }
    Ok(())
}

/// Blurs by a random amount. The image is mirrored beyond its edges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GaussianBlur {
    /// The kernel's width and height, which are odd.
    pub kernel_size: [usize; 2],
    /// The least and most standard deviation, in pixels. 0.1 to 2 by default.
    pub sigma: [f64; 2],
}

impl GaussianBlur {
    /// A square kernel with this side.
    pub fn new(kernel_size: usize) -> Self {
        Self { kernel_size: [kernel_size; 2], sigma: [0.1, 2.0] }
    }
}

impl Step for GaussianBlur {
    fn output_size(&self, size: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        match self.kernel_size.iter().find(|&&side| side % 2 == 0 || side > MAX_KERNEL_SIZE) {
            Some(side) => {
                Err(format!("kernel_size must be odd and at most {MAX_KERNEL_SIZE}, not {side}"))
            }
            None => check_range("sigma", self.sigma, [1e-6, 1e6]).map(|()| size),
        }
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let (sigma, width) = (uniform(draws, self.sigma), canvas.size().width);
        let [across, down] = self.kernel_size.map(|side| half_kernel(side / 2, sigma));
        let mut lines = [2 * across.len(), 0].map(|margins| vec![0; width + margins]);
        filter_planes(canvas, canvas.channels(), |from, to| {
            dispatch!(cpu::level(), simd => blur(simd, from, to, [&across, &down], &mut lines));
        })
    }
}

/// Over 2^16, the weight of the centre and then of each pair of pixels, as far as they matter.
fn half_kernel(radius: usize, sigma: f64) -> Vec<u16> {
    let pair =
        |at: usize| (-0.5 * (at as f64 / sigma).powi(2)).exp() * if at == 0 { 1.0 } else { 2.0 };
    let mut weights = Vec::from_iter((0..=radius).map(pair));
    // The pairs that are left out come to under a quarter of a level.
    let mut spare = weights.iter().sum::<f64>() / 1024.0;
    while let Some(last) = weights.pop_if(|last| *last < spare) {
        spare -= last;
    }
    let sum: f64 = weights.iter().sum();
    weights.iter().map(|weight| (weight / sum * 65536.0) as u16).collect()
}

/// The place that `at` mirrors in a line of `len` pixels: `2 1 | 0 1 2`.
#[inline(always)]
fn reflected(at: isize, len: usize) -> usize {
    if (0..len as isize).contains(&at) {
        return at as usize;
    }
    let period = (2 * len - 2).max(1);
    let at = at.unsigned_abs() % period;
    at.min(period - at)
}

/// Blurs down and then across, a line at a time, in 16-bit lanes with 8 bits after the point.
#[simd]
fn blur<S: Simd>(
    _: S,
    from: &[u8],
    to: &mut [u8],
    [across, down]: [&[u16]; 2],
    [padded, sums]: &mut [Vec<u16>; 2],
) {
    let (width, margin) = (sums.len(), across.len());
    let times = |pair: u16, weight: u16| ((u32::from(pair) * u32::from(weight)) >> 16) as u16;
    for (y, to) in to.chunks_exact_mut(width).enumerate() {
        let line = |at: isize| &from[reflected(y as isize + at, from.len() / width) * width..];
        sums.fill(0);
        for (at, &weight) in (0..).zip(down) {
            for ((sum, &above), &below) in sums.iter_mut().zip(line(-at)).zip(line(at)) {
                let pair = (u16::from(above) + u16::from(below)) << 7;
                *sum = sum.wrapping_add(times(pair, weight));
            }
        }
        // Halved, so that the sum of a pair fits.
        for (half, &sum) in padded[margin..].iter_mut().zip(&*sums) {
            *half = sum >> 1;
        }
        for x in (0..margin).chain(margin + width..2 * margin + width) {
            padded[x] = padded[margin + reflected(x as isize - margin as isize, width)];
        }
        // Half a level for rounding, and what each product loses on average.
        sums.fill(128 + ((across.len() + down.len()) / 2).min(127) as u16);
        for (at, &weight) in across.iter().enumerate() {
            let pairs = padded[margin - at..].iter().zip(&padded[margin + at..]);
            for (sum, (&left, &right)) in sums.iter_mut().zip(pairs) {
                *sum = sum.wrapping_add(times(left.wrapping_add(right), weight));
            }
        }
        for (to, &sum) in to.iter_mut().zip(&*sums) {
            *to = (sum >> 8) as u8;
        }
    }
}

/// Sharpens or softens some images. Their outermost pixels stay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomAdjustSharpness {
    /// 0 blurs, 1 changes nothing, and 2 sharpens as much.
    #[setters(skip)]
    pub sharpness_factor: f64,
    /// The chance of the change. 0.5 by default.
    pub p: f64,
}

impl RandomAdjustSharpness {
    /// Changes half of the images.
    pub fn new(sharpness_factor: f64) -> Self {
        Self { sharpness_factor, p: 0.5 }
    }
}

impl Step for RandomAdjustSharpness {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_amount("sharpness_factor", self.sharpness_factor, 1e6)?;
        check_chance(self.p, channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        if draws.unit() < self.p { sharpen(canvas, self.sharpness_factor) } else { Ok(()) }
    }
}

pub(super) fn sharpen(canvas: &mut Canvas<'_>, factor: f64) -> Result<(), String> {
    let (width, softness) = (canvas.size().width, (1.0 - factor) as f32);
    filter_planes(canvas, 3, |from, to| {
        dispatch!(cpu::level(), simd => towards_smooth(simd, from, to, width, softness));
    })
}

/// Moves each pixel by `amount` towards the mean of its 3 × 3 square, in which it counts five times.
#[simd]
fn towards_smooth<S: Simd>(_: S, from: &[u8], to: &mut [u8], width: usize, amount: f32) {
    let (height, inner) = (from.len() / width, width.saturating_sub(2));
    if inner == 0 {
        return;
    }
    for y in 1..height - 1 {
        let square: [&[u8]; 9] =
            std::array::from_fn(|at| &from[(y + at / 3 - 1) * width + at % 3..][..inner]);
        let [a, b, c, d, own, e, f, g, h] = square;
        let to = &mut to[y * width + 1..][..inner];
        for x in 0..inner {
            let around = [a[x], b[x], c[x], d[x], e[x], f[x], g[x], h[x]].map(u16::from);
            let smooth = (around.iter().sum::<u16>() + 5 * u16::from(own[x]) + 6) / 13;
            let own = f32::from(own[x]);
            to[x] = to_byte(own + amount * (f32::from(smooth) - own));
        }
    }
}
