//! Copying pixels between layouts, mirrored or not.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16};
use fearless_simd_macros::simd;

use super::{Target, View, image_buffer};
use crate::cpu;
use crate::schema::Layout;

const PIECE: usize = 16;

/// Copies `from` into `to`, which has the same size and channels.
pub(crate) fn copy(from: View<'_>, to: Target<'_>) {
    dispatch!(cpu::level(), simd => run(simd, from, to));
}

/// The same pixels in `layout`, which are copied into `buffer` only if they have the other.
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
                if to.mirrored && from.size.width >= PIECE {
                    mirrored_plane(simd, from, &mut to);
                } else {
                    rows::<1>(from, &mut to);
                }
            }
        }
        (3, 3) => rows::<3>(from, &mut to),
        (4, 4) => rows::<4>(from, &mut to),
        (3, 1) => split(from, &mut to),
        (1, 3) => join(from, &mut to),
        _ => {
            for channel in 0..from.channels {
                samples(from.channel(channel), &mut to.channel(channel));
            }
        }
    }
}

/// Rows of pixels that have `N` bytes on both sides.
#[inline(always)]
fn rows<const N: usize>(from: View<'_>, to: &mut Target<'_>) {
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

/// The last piece overlaps the one before, or a small image's rows would be mostly scalar tail.
#[inline(always)]
fn mirrored_plane<S: Simd>(simd: S, from: View<'_>, to: &mut Target<'_>) {
    let last = from.size.width - PIECE;
    for y in 0..from.size.height {
        let (row, start) = (from.row(y), to.row_start(y));
        let target = &mut to.data[start..][..row.len()];
        for piece in 0..row.len().div_ceil(PIECE) {
            let at = last.min(piece * PIECE);
            let reversed = u8x16::from_slice(simd, &row[at..][..PIECE]).reverse();
            reversed.store_slice(&mut target[last - at..][..PIECE]);
        }
    }
}

/// Interleaved RGB to planes.
#[inline(always)]
fn split(from: View<'_>, to: &mut Target<'_>) {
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
fn join(from: View<'_>, to: &mut Target<'_>) {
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

/// One channel, at any strides.
#[inline(always)]
fn samples(from: View<'_>, to: &mut Target<'_>) {
    let width = from.size.width;
    for y in 0..from.size.height {
        let (row, start) = (from.rest(y), to.row_start(y));
        for x in 0..width {
            let place = if to.mirrored { width - 1 - x } else { x };
            to.data[start + place * to.strides.pixel] = row[x * from.strides.pixel];
        }
    }
}
