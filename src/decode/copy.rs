//! Copying pixels between layouts, mirrored or not.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16};
use fearless_simd_macros::simd;

use super::{Target, View, image_buffer};
use crate::cpu;
use crate::schema::Layout;

const LANES: usize = 16;

/// Copies `from` into `to`, which has the same size and channels.
pub(crate) fn copy(from: View<'_>, to: Target<'_>) {
    dispatch!(cpu::level(), simd => run(simd, from, to));
}

/// The same pixels in `layout`. They are copied into `buffer` only if their layout differs.
pub(crate) fn in_layout<'a>(
    from: View<'a>,
    layout: Layout,
    buffer: &'a mut Vec<u8>,
) -> Result<View<'a>, String> {
    let View { size, channels, .. } = from;
    if from.strides.pixel == if layout == Layout::Hwc { channels } else { 1 } {
        return Ok(from);
    }
    let pixels = image_buffer(buffer, size, channels)?;
    copy(from, Target::new(pixels, size, channels, layout));
    Ok(View::new(pixels, size, channels, layout))
}

#[simd]
fn run<S: Simd>(simd: S, from: View<'_>, mut to: Target<'_>) {
    match (from.strides.pixel, to.strides.pixel) {
        (1, 1) => {
            for channel in 0..from.channels {
                let (from, mut to) = (from.channel(channel), to.channel(channel));
                if to.mirrored && from.size.width >= LANES {
                    mirror_plane(simd, from, &mut to);
                } else {
                    copy_rows::<1>(from, &mut to);
                }
            }
        }
        (3, 3) => copy_rows::<3>(from, &mut to),
        (4, 4) => copy_rows::<4>(from, &mut to),
        (3, 1) => deinterleave(from, &mut to),
        (1, 3) => interleave(from, &mut to),
        _ => {
            for channel in 0..from.channels {
                copy_strided(from.channel(channel), &mut to.channel(channel));
            }
        }
    }
}

/// Copies rows whose pixels have `N` bytes in both source and target.
#[inline(always)]
fn copy_rows<const N: usize>(from: View<'_>, to: &mut Target<'_>) {
    for y in 0..from.size.height {
        let (row, start) = (from.row(y), to.row_start(y));
        let target = &mut to.data[start..][..row.len()];
        if to.mirrored {
            let pixels = row.as_chunks::<N>().0.iter().rev();
            target.as_chunks_mut().0.iter_mut().zip(pixels).for_each(|(to, from)| *to = *from);
        } else {
            target.copy_from_slice(row);
        }
    }
}

/// The last vector of a row overlaps the one before, or narrow rows would be mostly scalar tail.
#[inline(always)]
fn mirror_plane<S: Simd>(simd: S, from: View<'_>, to: &mut Target<'_>) {
    let last = from.size.width - LANES;
    for y in 0..from.size.height {
        let (row, start) = (from.row(y), to.row_start(y));
        let target = &mut to.data[start..][..row.len()];
        for vector in 0..row.len().div_ceil(LANES) {
            let at = last.min(vector * LANES);
            let reversed = u8x16::from_slice(simd, &row[at..][..LANES]).reverse();
            reversed.store_slice(&mut target[last - at..][..LANES]);
        }
    }
}

/// Interleaved RGB to planes.
#[inline(always)]
fn deinterleave(from: View<'_>, to: &mut Target<'_>) {
    let (width, plane) = (from.size.width, to.strides.channel);
    for y in 0..from.size.height {
        let start = to.row_start(y);
        let (red, rest) = to.data[start..].split_at_mut(plane);
        let (green, blue) = rest.split_at_mut(plane);
        let (red, green, blue) = (&mut red[..width], &mut green[..width], &mut blue[..width]);
        for (x, pixel) in from.row(y).as_chunks::<3>().0[..width].iter().enumerate() {
            [red[x], green[x], blue[x]] = *pixel;
        }
        if to.mirrored {
            for row in [red, green, blue] {
                row.reverse();
            }
        }
    }
}

/// Planes to interleaved RGB.
#[inline(always)]
fn interleave(from: View<'_>, to: &mut Target<'_>) {
    let width = from.size.width;
    for y in 0..from.size.height {
        let row = |channel| &from.channel(channel).row(y)[..width];
        let (red, green, blue, start) = (row(0), row(1), row(2), to.row_start(y));
        let pixels = &mut to.data[start..].as_chunks_mut::<3>().0[..width];
        for (x, pixel) in pixels.iter_mut().enumerate() {
            *pixel = [red[x], green[x], blue[x]];
        }
        if to.mirrored {
            pixels.reverse();
        }
    }
}

/// Copies one channel sample by sample, at any strides.
#[inline(always)]
fn copy_strided(from: View<'_>, to: &mut Target<'_>) {
    let width = from.size.width;
    for y in 0..from.size.height {
        let (row, start) = (from.rest(y), to.row_start(y));
        for x in 0..width {
            let to_x = if to.mirrored { width - 1 - x } else { x };
            to.data[start + to_x * to.strides.pixel] = row[x * from.strides.pixel];
        }
    }
}
