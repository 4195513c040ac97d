//! Decodes only a rectangle of a sequential, one-scan JPEG.
//!
//! A random crop keeps under half of an image. The blocks before it must still be skipped in the
//! bit stream, but they need no IDCT or colour conversion, and those after it are never decoded.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::huffman::{BitReader, Component, PADDING};
use super::segments::Scan;
use super::{idct, ycbcr};
use crate::cpu;
use crate::decode::{Rect, Size, image_buffer};

const BLOCK: usize = 8;
/// With fewer MCUs than this to skip, building the skip table costs more than it saves.
const MIN_MCUS_FOR_SKIP_TABLE: usize = 32;

/// Scratch buffers, reused across images.
#[derive(Default)]
pub(in crate::decode) struct Scratch {
    bits: Vec<u8>,
    planes: [Vec<u8>; 3],
    /// One upsampled row of each chroma plane.
    upsampled: [Vec<u8>; 2],
}

/// The MCUs (minimum coded units) that cover a rectangle. Each has one block of each chroma plane.
struct McuRegion {
    /// Luma blocks in an MCU, across and down.
    luma: Size,
    /// MCUs in a row of the whole image.
    per_row: usize,
    columns: Range<usize>,
    rows: Range<usize>,
}

impl McuRegion {
    fn new(whole: Size, luma: Size, part: Rect) -> Self {
        let cover = |start: usize, len: usize, whole: usize, blocks: usize| {
            // Upsampling interpolates with the neighbouring chroma sample, so that is needed too.
            let (margin, mcu_side) = (blocks - 1, blocks * BLOCK);
            start.saturating_sub(margin) / mcu_side
                ..(start + len + margin).min(whole).div_ceil(mcu_side)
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
/// `luma` is luma's sampling factors: 1 × 1, 2 × 1 or 2 × 2.
pub(super) fn decode(
    file: &[u8],
    whole: Size,
    luma: Size,
    part: Rect,
    scratch: &mut Scratch,
    pixels: &mut Vec<u8>,
) -> Option<(Size, Rect)> {
    let (scan, mcus) = (Scan::find(file)?, McuRegion::new(whole, luma, part));
    let kept = mcus.rows.len() * mcus.columns.len();
    let will_skip = mcus.rows.end * mcus.per_row - kept >= MIN_MCUS_FOR_SKIP_TABLE;
    let mut components = Vec::with_capacity(scan.components.len());
    for (index, (tables, plane)) in scan.components.iter().zip(&mut scratch.planes).enumerate() {
        components.push(Component::new(tables, will_skip)?);
        image_buffer(plane, mcus.plane(index), 1).ok()?;
    }
    let Scratch { bits, planes, upsampled } = scratch;
    dispatch!(cpu::level(), simd => decode_scan(simd, &scan, &mcus, &mut components, bits, planes))?;

    let left = part.left - mcus.columns.start * luma.width * BLOCK;
    let top = part.top - mcus.rows.start * luma.height * BLOCK;
    if components.len() == 1 {
        std::mem::swap(pixels, &mut planes[0]);
        return Some((mcus.plane(0), Rect { left: BLOCK + left, top, ..part }));
    }
    // Chroma is upsampled in pairs of pixels.
    let odd = left % luma.width;
    let size = Size { width: (odd + part.size.width).next_multiple_of(ycbcr::RUN), ..part.size };
    let rgb = image_buffer(pixels, size, 3).ok()?;
    upsampled.iter_mut().for_each(|row| row.resize(size.width, 0));
    to_rgb(&mcus, whole, Rect { left: left - odd, top, size }, planes, upsampled, rgb);
    Some((size, Rect { left: odd, top: 0, ..part }))
}

#[simd]
fn decode_scan<S: Simd>(
    simd: S,
    scan: &Scan<'_>,
    mcus: &McuRegion,
    components: &mut [Component<'_>],
    bits: &mut Vec<u8>,
    planes: &mut [Vec<u8>; 3],
) -> Option<()> {
    let mut ends = scan.unstuff(bits)?.into_iter();
    // The reader runs up to a word ahead of what it has used.
    bits.extend([0; PADDING + 8]);
    let restart_interval =
        if scan.restart_interval == 0 { usize::MAX } else { scan.restart_interval };
    let (mut reader, mut end, mut until_restart) =
        (BitReader::new(bits, 0)?, ends.next()?, restart_interval);
    let mut blocks = [[[0; 64]; 4]; 3];
    for row in 0..mcus.rows.end {
        let is_last = row + 1 == mcus.rows.end;
        for column in 0..if is_last { mcus.columns.end } else { mcus.per_row } {
            if until_restart == 0 {
                (reader, end, until_restart) =
                    (BitReader::new(bits, end)?, ends.next()?, restart_interval);
                components.iter_mut().for_each(|component| component.dc_predictor = 0);
            }
            until_restart -= 1;
            let is_kept = row >= mcus.rows.start && mcus.columns.contains(&column);
            for (index, (component, blocks)) in components.iter_mut().zip(&mut blocks).enumerate() {
                for block in &mut blocks[..mcus.blocks(index).area()] {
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
                    (mcus.blocks(index), mcus.plane(index).width / BLOCK);
                let (left, top) =
                    ((column - mcus.columns.start) * width, (row - mcus.rows.start) * height);
                let plane = planes[index].as_chunks_mut().0;
                for (nth, block) in blocks[index][..width * height].iter().enumerate() {
                    let start = (top + nth / 2) * BLOCK * stride + 1 + left + nth % 2;
                    idct::write(simd, block, &component.quant_table, &mut plane[start..], stride)?;
                }
            }
        }
    }
    Some(())
}

/// Upsamples chroma, and converts `part` of the planes into `rgb`.
fn to_rgb(
    mcus: &McuRegion,
    whole: Size,
    part: Rect,
    [luma, cb, cr]: &mut [Vec<u8>; 3],
    upsampled: &mut [Vec<u8>; 2],
    rgb: &mut [u8],
) {
    let (sampling, Size { width, height }) = (mcus.luma, part.size);
    let (luma_stride, stride) = (mcus.plane(0).width, mcus.plane(1).width);
    // The last chroma samples that are in the image. Beyond its edges they repeat.
    let last = |whole: usize, sampling: usize, mcus: &Range<usize>| {
        whole.div_ceil(sampling).min(mcus.end * BLOCK) - mcus.start * BLOCK - 1
    };
    let right = BLOCK + last(whole.width, sampling.width, &mcus.columns);
    let bottom = last(whole.height, sampling.height, &mcus.rows);
    for plane in [&mut *cb, &mut *cr] {
        for row in plane.chunks_exact_mut(stride).take(bottom + 1) {
            (row[BLOCK - 1], row[right + 1]) = (row[BLOCK], row[right]);
        }
    }
    let (red, rest) = rgb.split_at_mut(width * height);
    let (green, blue) = rest.split_at_mut(width * height);
    let [red, green, blue] = [red, green, blue].map(|plane| plane.chunks_exact_mut(width));
    for (y, ((red, green), blue)) in (part.top..).zip(red.zip(green).zip(blue)) {
        let near = y / sampling.height;
        let (far, round) = match (sampling.height, y % 2) {
            (1, _) => (near, [4, 8]),
            (_, 0) => (near.saturating_sub(1), [8, 7]),
            _ => (bottom.min(near + 1), [8, 7]),
        };
        let start = |row: usize| row * stride + BLOCK + part.left / sampling.width;
        let luma = &luma[y * luma_stride + BLOCK + part.left..];
        dispatch!(cpu::level(), simd => if sampling.width == 1 {
            ycbcr::to_rgb(simd, [luma, &cb[start(y)..], &cr[start(y)..]], [red, green, blue]);
        } else {
            for (plane, to) in [&*cb, &*cr].into_iter().zip(&mut *upsampled) {
                ycbcr::upsample(simd, &plane[start(near) - 1..], &plane[start(far) - 1..], round, to);
            }
            ycbcr::to_rgb(simd, [luma, &upsampled[0], &upsampled[1]], [red, green, blue]);
        });
    }
}
