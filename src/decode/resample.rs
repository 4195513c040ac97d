//! Resizes in two passes, horizontal and then vertical, rounding to bytes after each as Pillow
//! does.
//!
//! The vertical pass, a weighted sum of whole rows, vectorises well, and the horizontal pass does
//! not. So the horizontal pass transposes a strip of rows, works as the vertical pass does, and
//! transposes it back. Splitting the channels and mirroring then cost nothing: they only change
//! where a vector is stored.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, i16x16, i32x8, u8x16, u8x32, u16x16, u32x8};
use fearless_simd_macros::simd;

use super::filter::{Axis, PRECISION, Taps};
use super::lanes::{join, to_bytes, transposed};
use super::view::padded;
use super::{Rect, Size, Target, View, image_buffer};
use crate::cpu;

/// Samples in a vector, and so rows in a strip.
const LANES: usize = 32;
/// The side of a square of bytes that is transposed at once.
const BLOCK: usize = 16;

type Line = [u8; LANES];

/// Weights and scratch buffers, reused across images.
#[derive(Default)]
pub(crate) struct Resampler {
    horizontal: Taps,
    vertical: Taps,
    /// A strip of the source, with a line for each byte of a row.
    columns: Vec<u8>,
    /// That strip resized, with a line for each pixel of one channel after another.
    resized: Vec<u8>,
    /// The output of the horizontal pass: in each row, one channel after another, padded to whole
    /// lines.
    intermediate: Vec<u8>,
}

impl Resampler {
    /// Works out the weights, and returns the part of the source that they read.
    pub(crate) fn prepare(&mut self, horizontal: &Axis, vertical: &Axis) -> Rect {
        self.horizontal.compute(horizontal);
        self.vertical.compute(vertical);
        let (horizontal, vertical) = (&self.horizontal.needed, &self.vertical.needed);
        let size = Size { width: horizontal.len(), height: vertical.len() };
        Rect { left: horizontal.start, top: vertical.start, size }
    }

    /// Resizes the part that [`Self::prepare`] named into the planes of `to`.
    pub(crate) fn run(&mut self, from: View<'_>, mut to: Target<'_>) -> Result<(), String> {
        if from.strides.pixel != from.channels {
            return (0..from.channels).try_for_each(|c| self.run(from.channel(c), to.channel(c)));
        }
        let (Size { width, height }, channels) = (from.size, from.channels);
        let run = to.size.width.next_multiple_of(LANES);
        // Taps of zero weight read past the last pixel and the last row.
        let lines = |height| Size { width: LANES, height };
        let columns = image_buffer(
            &mut self.columns,
            lines(width + self.horizontal.stride + BLOCK),
            channels,
        )?;
        let resized = image_buffer(&mut self.resized, lines(run), channels)?;
        let rows = Size { width: run, height: height + self.vertical.stride + LANES };
        let intermediate = image_buffer(&mut self.intermediate, rows, channels)?;
        let strips = intermediate.chunks_exact_mut(LANES * run * channels);
        for (top, strip) in (0..height).step_by(LANES).zip(strips) {
            let rows: [&[u8]; LANES] = from_fn(|y| from.rest((top + y).min(height - 1)));
            let next_rows = (top + LANES..height.min(top + 2 * LANES)).map(|y| from.row(y));
            dispatch!(cpu::level(), simd => {
                to_columns(simd, &rows, width * channels, cast_slice_mut(columns));
                let (columns, lines) = (cast_slice(columns), cast_slice_mut(resized));
                horizontal_pass(simd, columns, &self.horizontal, to.mirrored, lines, next_rows);
                to_rows(simd, lines, strip);
            });
        }
        dispatch!(cpu::level(), simd => vertical_pass(simd, cast_slice(intermediate), &self.vertical, to));
        Ok(())
    }
}

/// Transposes the first `len` bytes of each row. Reading on past them is harmless.
#[simd]
fn to_columns<S: Simd>(simd: S, rows: &[&[u8]; LANES], len: usize, columns: &mut [Line]) {
    let blocks = &mut columns.as_chunks_mut::<BLOCK>().0[..len.div_ceil(BLOCK)];
    for (half, rows) in rows.as_chunks::<BLOCK>().0.iter().enumerate() {
        let whole = rows.iter().fold(blocks.len(), |least, row| least.min(row.len() / BLOCK));
        let pieces = rows.map(|row| &row.as_chunks::<BLOCK>().0[..whole]);
        for (at, lines) in blocks.iter_mut().enumerate() {
            let mut block = [u8x16::splat(simd, 0); BLOCK];
            if at < whole {
                (0..BLOCK).for_each(|y| block[y] = pieces[y][at].simd_into(simd));
            } else {
                let padded = rows.map(|row| padded::<BLOCK>(&row[at * BLOCK..]));
                (0..BLOCK).for_each(|y| block[y] = padded[y].simd_into(simd));
            }
            for (line, column) in lines.iter_mut().zip(&transposed(block)) {
                column.store_slice(&mut line[half * BLOCK..][..BLOCK]);
            }
        }
    }
}

#[simd]
fn to_rows<S: Simd>(simd: S, columns: &[Line], strip: &mut [u8]) {
    let blocks = columns.as_chunks::<BLOCK>().0;
    for (half, rows) in strip.as_chunks_mut().0.chunks_exact_mut(BLOCK * blocks.len()).enumerate() {
        for (at, lines) in blocks.iter().enumerate() {
            let mut block = [u8x16::splat(simd, 0); BLOCK];
            for (column, line) in block.iter_mut().zip(lines) {
                *column = u8x16::from_slice(simd, &line[half % 2 * BLOCK..][..BLOCK]);
            }
            for (y, row) in transposed(block).iter().enumerate() {
                row.store_array(&mut rows[y * blocks.len() + at]);
            }
        }
    }
}

/// The sum of `lines[0]`, `lines[step]` and so on, each times its weight.
#[inline(always)]
fn weighted_sum<S: Simd>(simd: S, lines: &[Line], step: usize, weights: &[[i16; 2]]) -> u8x32<S> {
    let mut sums = [i32x8::splat(simd, 1 << (PRECISION - 1)); 4];
    for (pair, &weights) in weights.iter().enumerate() {
        let weights: i16x16<S> = u32x8::splat(simd, bytemuck::cast(weights)).bitcast();
        let a: u32x8<S> = u8x32::load_array_ref(simd, &lines[2 * pair * step]).bitcast();
        let b: u32x8<S> = u8x32::load_array_ref(simd, &lines[(2 * pair + 1) * step]).bitcast();
        let low: u16x16<S> = join(a, b << 16).bitcast();
        let high: u16x16<S> = join(a >> 16, b).bitcast();
        for (sum, samples) in sums.iter_mut().zip([low & 0xff, low >> 8, high & 0xff, high >> 8]) {
            *sum += samples.cast_signed().pairwise_dot_product(weights);
        }
    }
    to_bytes::<S, PRECISION>(sums)
}

/// Runs `$body` with `$pairs` a constant for the common filters, so that their loops unroll.
macro_rules! unrolled {
    ($pairs:ident = $count:expr => $body:expr) => {
        match $count {
            $pairs @ 1 => $body,
            $pairs @ 2 => $body,
            $pairs => $body,
        }
    };
}

/// Also prefetches `next_rows`, since the hardware prefetcher does not predict a transposition's
/// reads.
#[simd]
fn horizontal_pass<'a, S: Simd>(
    simd: S,
    columns: &[Line],
    taps: &Taps,
    mirrored: bool,
    resized: &mut [Line],
    mut next_rows: impl Iterator<Item = &'a [u8]>,
) {
    let (width, run) = (taps.spans.len(), taps.spans.len().next_multiple_of(LANES));
    let channels = resized.len() / run;
    unrolled!(pairs = taps.stride / 2 => {
        for (channel, resized) in resized.chunks_exact_mut(run).enumerate() {
            let pixels = taps.spans.iter().zip(taps.weights.as_chunks().0.chunks_exact(pairs));
            for (x, (span, weights)) in pixels.enumerate() {
                if x % 16 == 0 && let Some(row) = next_rows.next() {
                    cpu::prefetch(row);
                }
                let line = weighted_sum(simd, &columns[span.start * channels + channel..], channels, weights);
                line.store_array(&mut resized[if mirrored { width - 1 - x } else { x }]);
            }
        }
    });
}

#[simd]
fn vertical_pass<S: Simd>(simd: S, intermediate: &[Line], taps: &Taps, to: Target<'_>) {
    let (width, run) = (to.size.width, to.size.width.div_ceil(LANES));
    let step = run * to.channels;
    unrolled!(pairs = taps.stride / 2 => {
        let rows = taps.spans.iter().zip(taps.weights.as_chunks().0.chunks_exact(pairs));
        for (y, (span, weights)) in rows.enumerate() {
            for channel in 0..to.channels {
                let start = to.row_start(y) + channel * to.strides.channel;
                let (whole, tail) = to.data[start..][..width].as_chunks_mut();
                let lines = &intermediate[span.start * step + channel * run..];
                for (x, line) in whole.iter_mut().enumerate() {
                    weighted_sum(simd, &lines[x..], step, weights).store_array(line);
                }
                if !tail.is_empty() {
                    let last = weighted_sum(simd, &lines[run - 1..], step, weights);
                    tail.copy_from_slice(&last.as_slice()[..tail.len()]);
                }
            }
        }
    });
}
