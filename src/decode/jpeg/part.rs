//! Decodes just a part of the commonest kind of JPEG.
//!
//! A random crop keeps under half of an image. The blocks before it must still be stepped over,
//! but they need no values, transform or colour, and those after it are never looked at.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::huffman::{Component, PADDING, Reader};
use super::segments::Scan;
use super::{idct, ycbcr};
use crate::cpu;
use crate::decode::{Rect, Size, image_buffer};

const BLOCK: usize = 8;
/// With fewer units than this to step over, a table for it costs more than it saves.
const WORTH_SKIPPING: usize = 32;

/// Memory that one image after another reuses.
#[derive(Default)]
pub(in crate::decode) struct Memory {
    bits: Vec<u8>,
    planes: [Vec<u8>; 3],
    /// A row of each colour plane at full width.
    wide: [Vec<u8>; 2],
}

/// The units, each with one block of colour, that hold a part of the image.
struct Units {
    /// Blocks of luma in a unit, across and down.
    luma: Size,
    /// In a row of the whole image.
    per_row: usize,
    columns: Range<usize>,
    rows: Range<usize>,
}

impl Units {
    fn new(whole: Size, luma: Size, part: Rect) -> Self {
        let cover = |start: usize, len: usize, whole: usize, blocks: usize| {
            // Coarse colour is smoothed with its neighbour's.
            let (margin, unit) = (blocks - 1, blocks * BLOCK);
            start.saturating_sub(margin) / unit..(start + len + margin).min(whole).div_ceil(unit)
        };
        Self {
            luma,
            per_row: whole.width.div_ceil(luma.width * BLOCK),
            columns: cover(part.left, part.size.width, whole.width, luma.width),
            rows: cover(part.top, part.size.height, whole.height, luma.height),
        }
    }

    fn blocks(&self, component: usize) -> Size {
        if component == 0 { self.luma } else { Size { width: 1, height: 1 } }
    }

    /// A component's plane. It has a spare block on the left, and a spare run and block on the right.
    fn plane(&self, component: usize) -> Size {
        let Size { width, height } = self.blocks(component);
        Size {
            width: (self.columns.len() * width + 2) * BLOCK + ycbcr::RUN,
            height: self.rows.len() * height * BLOCK,
        }
    }
}

/// Puts planes of grey or RGB in `pixels`, and returns their size and where `part` is in them.
/// `None` means that the file is unusual or damaged.
///
/// `luma` is how many times finer luma is than colour, each way: 1 × 1, 2 × 1 or 2 × 2.
pub(super) fn decode(
    file: &[u8],
    whole: Size,
    luma: Size,
    part: Rect,
    memory: &mut Memory,
    pixels: &mut Vec<u8>,
) -> Option<(Size, Rect)> {
    let (scan, units) = (Scan::find(file)?, Units::new(whole, luma, part));
    let kept = units.rows.len() * units.columns.len();
    let will_skip = units.rows.end * units.per_row - kept >= WORTH_SKIPPING;
    let mut components = Vec::with_capacity(scan.components.len());
    for (index, (tables, plane)) in scan.components.iter().zip(&mut memory.planes).enumerate() {
        components.push(Component::new(tables, will_skip)?);
        image_buffer(plane, units.plane(index), 1).ok()?;
    }
    let Memory { bits, planes, wide } = memory;
    dispatch!(cpu::level(), simd => read(simd, &scan, &units, &mut components, bits, planes))?;

    let left = part.left - units.columns.start * luma.width * BLOCK;
    let top = part.top - units.rows.start * luma.height * BLOCK;
    if components.len() == 1 {
        std::mem::swap(pixels, &mut planes[0]);
        return Some((units.plane(0), Rect { left: BLOCK + left, top, ..part }));
    }
    // Colour is widened in pairs.
    let odd = left % luma.width;
    let size = Size { width: (odd + part.size.width).next_multiple_of(ycbcr::RUN), ..part.size };
    let rgb = image_buffer(pixels, size, 3).ok()?;
    wide.iter_mut().for_each(|row| row.resize(size.width, 0));
    colour(&units, whole, Rect { left: left - odd, top, size }, planes, wide, rgb);
    Some((size, Rect { left: odd, top: 0, ..part }))
}

#[simd]
fn read<S: Simd>(
    simd: S,
    scan: &Scan<'_>,
    units: &Units,
    components: &mut [Component<'_>],
    bits: &mut Vec<u8>,
    planes: &mut [Vec<u8>; 3],
) -> Option<()> {
    let mut ends = scan.unstuff(bits)?.into_iter();
    // The reader runs up to a word ahead of what it has used.
    bits.extend([0; PADDING + 8]);
    let interval = if scan.interval == 0 { usize::MAX } else { scan.interval };
    let (mut reader, mut end, mut until_restart) = (Reader::new(bits, 0)?, ends.next()?, interval);
    let mut blocks = [[[0; 64]; 4]; 3];
    for row in 0..units.rows.end {
        let is_last = row + 1 == units.rows.end;
        for column in 0..if is_last { units.columns.end } else { units.per_row } {
            if until_restart == 0 {
                (reader, end, until_restart) = (Reader::new(bits, end)?, ends.next()?, interval);
                components.iter_mut().for_each(|component| component.mean = 0);
            }
            until_restart -= 1;
            let is_kept = row >= units.rows.start && units.columns.contains(&column);
            for (index, (component, blocks)) in components.iter_mut().zip(&mut blocks).enumerate() {
                for block in &mut blocks[..units.blocks(index).area()] {
                    if is_kept {
                        component.read(&mut reader, block)
                    } else {
                        component.skip(&mut reader)
                    }?;
                }
            }
            if reader.bytes_read() > end {
                return None;
            } else if !is_kept {
                continue;
            }
            for (index, component) in components.iter().enumerate() {
                let (Size { width, height }, stride) =
                    (units.blocks(index), units.plane(index).width / BLOCK);
                let (left, top) =
                    ((column - units.columns.start) * width, (row - units.rows.start) * height);
                let plane = planes[index].as_chunks_mut().0;
                for (nth, block) in blocks[index][..width * height].iter().enumerate() {
                    let start = (top + nth / 2) * BLOCK * stride + 1 + left + nth % 2;
                    idct::write(simd, block, &component.steps, &mut plane[start..], stride);
                }
            }
        }
    }
    Some(())
}

/// Converts `part` of the planes into `rgb`.
fn colour(
    units: &Units,
    whole: Size,
    part: Rect,
    [luma, cb, cr]: &mut [Vec<u8>; 3],
    wide: &mut [Vec<u8>; 2],
    rgb: &mut [u8],
) {
    let (fine, Size { width, height }) = (units.luma, part.size);
    let (luma_stride, stride) = (units.plane(0).width, units.plane(1).width);
    // The last colour samples that are in the image. Beyond its edges they repeat.
    let last = |whole: usize, fine: usize, units: &Range<usize>| {
        whole.div_ceil(fine).min(units.end * BLOCK) - units.start * BLOCK - 1
    };
    let right = BLOCK + last(whole.width, fine.width, &units.columns);
    let bottom = last(whole.height, fine.height, &units.rows);
    for plane in [&mut *cb, &mut *cr] {
        for row in plane.chunks_exact_mut(stride).take(bottom + 1) {
            (row[BLOCK - 1], row[right + 1]) = (row[BLOCK], row[right]);
        }
    }
    let (red, rest) = rgb.split_at_mut(width * height);
    let (green, blue) = rest.split_at_mut(width * height);
    let [red, green, blue] = [red, green, blue].map(|plane| plane.chunks_exact_mut(width));
    for (y, ((red, green), blue)) in (part.top..).zip(red.zip(green).zip(blue)) {
        let near = y / fine.height;
        let (far, round) = match (fine.height, y % 2) {
            (1, _) => (near, [4, 8]),
            (_, 0) => (near.saturating_sub(1), [8, 7]),
            _ => (bottom.min(near + 1), [8, 7]),
        };
        let start = |row: usize| row * stride + BLOCK + part.left / fine.width;
        let luma = &luma[y * luma_stride + BLOCK + part.left..];
        dispatch!(cpu::level(), simd => if fine.width == 1 {
            ycbcr::to_rgb(simd, [luma, &cb[start(y)..], &cr[start(y)..]], [red, green, blue]);
        } else {
            for (plane, to) in [&*cb, &*cr].into_iter().zip(&mut *wide) {
                ycbcr::widen(simd, &plane[start(near) - 1..], &plane[start(far) - 1..], round, to);
            }
            ycbcr::to_rgb(simd, [luma, &wide[0], &wide[1]], [red, green, blue]);
        });
    }
}
