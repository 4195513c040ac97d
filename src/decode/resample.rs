//! Resizing in two passes, across and then down, rounding to bytes after each as Pillow does.
//!
//! It works out only a window of the result, and splits channels and mirrors on the way.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, i16x16, i32x8, u8x16, u8x32, u16x16};
use fearless_simd_macros::simd;

use super::copy::arranged;
use super::filter::{Axis, PRECISION, Taps};
use super::{Rect, Size, Target, View, room};
use crate::cpu;
use crate::schema::Layout;

/// The pass across makes this many pixels at a time.
const GROUP: usize = 8;
/// The pass down makes this many samples at a time.
const RUN: usize = 32;
/// One load of the pass across, which holds four pixels of up to four channels.
const LOAD: usize = 16;
const HALF: i32 = 1 << (PRECISION - 1);

/// Weights and buffers that one image after another reuses.
#[derive(Default)]
pub(crate) struct Resampler {
    across: Taps,
    down: Taps,
    passes: Passes,
    rearranged: Vec<u8>,
}

#[derive(Default)]
struct Passes {
    /// For each group of pixels, the byte of a row at which each one's taps begin.
    starts: Vec<[u32; GROUP]>,
    /// For each group and pair of taps, each pixel's two weights, once for each of four channels.
    weights: Vec<[[i16; 8]; GROUP]>,
    /// A copy of a row that lies too near the end of its memory for whole loads.
    padded: Vec<u8>,
    /// What the pass across makes: each row as one padded run for each channel.
    between: Vec<u8>,
}

impl Resampler {
    /// Works out the weights, and returns the part of the source that they read.
    pub(crate) fn prepare(&mut self, across: &Axis, down: &Axis) -> Rect {
        self.across.compute(across);
        self.down.compute(down);
        let (across, down) = (&self.across.needed, &self.down.needed);
        let size = Size { width: across.len(), height: down.len() };
        Rect { left: across.start, top: down.start, size }
    }

    /// Resizes the part that [`Self::prepare`] named into the planes of `to`.
    pub(crate) fn run(&mut self, from: View<'_>, mut to: Target<'_>) -> Result<(), String> {
        let Self { across, down, passes, rearranged } = self;
        let (channels, together) = (from.channels, from.channels <= 4);
        let from = arranged(from, if together { Layout::Hwc } else { Layout::Chw }, rearranged)?;
        passes.arrange(across, from.strides.pixel, to.mirrored);
        if together {
            return passes.run(from, down, to);
        }
        (0..channels).try_for_each(|c| passes.run(from.channel(c), down, to.channel(c)))
    }
}

impl Passes {
    /// Lays the weights out as the pass across reads them.
    fn arrange(&mut self, taps: &Taps, channels: usize, mirrored: bool) {
        let (width, pairs) = (taps.spans.len(), taps.stride / 2);
        self.starts.clear();
        self.starts.resize(width.div_ceil(GROUP), [0; GROUP]);
        self.weights.resize(self.starts.len() * pairs, Default::default());
        let pixels = taps.spans.iter().zip(taps.weights.chunks_exact(taps.stride));
        for (x, (span, weights)) in pixels.enumerate() {
            let x = if mirrored { width - 1 - x } else { x };
            self.starts[x / GROUP][x % GROUP] = (span.start * channels) as u32;
            let slots = self.weights[x / GROUP * pairs..].iter_mut();
            for (slot, &[a, b]) in slots.zip(weights.as_chunks().0) {
                slot[x % GROUP] = [a, b, a, b, a, b, a, b];
            }
        }
    }

    fn run(&mut self, from: View<'_>, down: &Taps, to: Target<'_>) -> Result<(), String> {
        let run = to.size.width.next_multiple_of(RUN);
        let size = Size { width: run, height: from.size.height };
        let between = room(&mut self.between, size, from.channels)?;
        let (starts, weights) = (&self.starts[..], &self.weights[..]);
        let reach = (from.size.width + 2 * weights.len() / starts.len()) * from.channels + LOAD;
        for (y, planes) in between.chunks_exact_mut(run * from.channels).enumerate() {
            let mut row = &from.data[y * from.strides.row..];
            if row.len() < reach {
                self.padded.clear();
                self.padded.extend(row);
                self.padded.resize(reach, 0);
                row = &self.padded;
            }
            dispatch!(cpu::level(), simd => across(simd, row, from.channels, starts, weights, planes));
        }
        dispatch!(cpu::level(), simd => downward(simd, between, down, to));
        Ok(())
    }
}

/// Four vectors of sums, as bytes in the same order.
#[inline(always)]
fn to_bytes<S: Simd>(simd: S, [a, b, c, d]: [i32x8<S>; 4]) -> u8x32<S> {
    let zero = i16x16::splat(simd, 0);
    let low = (a >> PRECISION).saturating_narrow(b >> PRECISION).max(zero).cast_unsigned();
    let high = (c >> PRECISION).saturating_narrow(d >> PRECISION).max(zero).cast_unsigned();
    low.saturating_narrow(high)
}

#[simd]
fn across<S: Simd>(
    simd: S,
    row: &[u8],
    channels: usize,
    starts: &[[u32; GROUP]],
    weights: &[[[i16; 8]; GROUP]],
    planes: &mut [u8],
) {
    let (pairs, run) = (weights.len() / starts.len(), planes.len() / channels);
    let spread = u8x32::from_fn(simd, |i| (i % 16 / 4 + i % 4 / 2 * channels) as u8);
    let by_channel = u8x32::from_fn(simd, |i| (i % GROUP * 4 + i / GROUP) as u8);
    for (group, (starts, weights)) in starts.iter().zip(weights.chunks_exact(pairs)).enumerate() {
        let mut sums = [i32x8::splat(simd, HALF); 4];
        for (pair, weights) in weights.iter().enumerate() {
            let row = &row[pair * 2 * channels..];
            let load = |x: usize| u8x16::from_slice(simd, &row[starts[x] as usize..][..LOAD]);
            for (i, sum) in sums.iter_mut().enumerate() {
                let bytes = load(2 * i).combine(load(2 * i + 1)).swizzle_dyn_within_blocks(spread);
                let samples = bytes.bitcast::<i16x16<S>>() & 0xff;
                let weights = i16x16::from_slice(simd, weights[2 * i..][..2].as_flattened());
                *sum += samples.pairwise_dot_product(weights);
            }
        }
        let bytes = to_bytes(simd, sums).swizzle_dyn(by_channel).to_array();
        for (channel, bytes) in bytes.as_chunks::<GROUP>().0.iter().take(channels).enumerate() {
            planes[channel * run + group * GROUP..][..GROUP].copy_from_slice(bytes);
        }
    }
}

#[simd]
fn downward<S: Simd>(simd: S, between: &[u8], taps: &Taps, to: Target<'_>) {
    let (width, run) = (to.size.width, to.size.width.next_multiple_of(RUN));
    let stride = run * to.channels;
    for (y, (span, weights)) in
        taps.spans.iter().zip(taps.weights.chunks_exact(taps.stride)).enumerate()
    {
        let rows = &between[span.start * stride..span.end * stride];
        for channel in 0..to.channels {
            let start = to.row_start(y) + channel * to.strides.channel;
            for (x, target) in to.data[start..][..width].chunks_mut(RUN).enumerate() {
                let at = channel * run + x * RUN;
                let mut sums = [i32x8::splat(simd, HALF); 4];
                for (two, &[a, b]) in rows.chunks(2 * stride).zip(weights.as_chunks().0) {
                    let weights = i16x16::from_fn(simd, |i| if i % 2 == 0 { a } else { b });
                    let upper = u8x32::from_slice(simd, &two[at..][..RUN]);
                    let lower = u8x32::from_slice(simd, &two[two.len() - stride + at..][..RUN]);
                    let (left, right) = upper.interleave(lower);
                    let ((a, b), (c, d)) = (left.widen(), right.widen());
                    for (sum, samples) in sums.iter_mut().zip([a, b, c, d]) {
                        let samples: u16x16<S> = samples;
                        *sum += samples.cast_signed().pairwise_dot_product(weights);
                    }
                }
                let bytes = to_bytes(simd, sums);
                match target.len() {
                    RUN => bytes.store_slice(target),
                    len => target.copy_from_slice(&bytes.as_slice()[..len]),
                }
            }
        }
    }
}
