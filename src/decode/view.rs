//! Borrowed rectangles of pixels.

use std::fmt;

use super::MAX_PIXELS;
use crate::schema::Layout;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) width: usize,
    pub(crate) height: usize,
}

impl Size {
    pub(crate) fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    pub(crate) fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    /// The same proportions. The longer side is rounded down, as torchvision and MXNet have it.
    pub(crate) fn with_shorter_side(self, side: usize) -> Self {
        let scaled = |len: usize| len.saturating_mul(side) / self.width.min(self.height);
        Self { width: scaled(self.width), height: scaled(self.height) }
    }

    /// Refuses an image with no pixels or too many.
    pub(crate) fn checked(self) -> Result<Self, String> {
        match self.area() {
            1..=MAX_PIXELS => Ok(self),
            _ => Err(format!("the image is {self}; the limit is 1 to {MAX_PIXELS} pixels")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} high and {} wide", self.height, self.width)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rect {
    pub(crate) left: usize,
    pub(crate) top: usize,
    pub(crate) size: Size,
}

impl From<Size> for Rect {
    fn from(size: Size) -> Self {
        Self { left: 0, top: 0, size }
    }
}

/// How many bytes lie between neighbours along each axis.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    pub(super) channel: usize,
    pub(super) row: usize,
    pub(super) pixel: usize,
}

impl Strides {
    fn of(size: Size, channels: usize, layout: Layout) -> Self {
        match layout {
            Layout::Chw => Self { channel: size.area(), row: size.width, pixel: 1 },
            Layout::Hwc => Self { channel: 1, row: size.width * channels, pixel: channels },
        }
    }

    fn offset(self, rect: Rect) -> usize {
        rect.top * self.row + rect.left * self.pixel
    }
}

/// Pixels to read.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    /// From the first pixel to the end of whatever holds the image.
    pub(super) data: &'a [u8],
    pub(super) strides: Strides,
    pub(crate) size: Size,
    pub(crate) channels: usize,
}

impl<'a> View<'a> {
    pub(crate) fn new(data: &'a [u8], size: Size, channels: usize, layout: Layout) -> Self {
        Self { data, strides: Strides::of(size, channels, layout), size, channels }
    }

    pub(crate) fn crop(self, rect: Rect) -> Self {
        Self { data: &self.data[self.strides.offset(rect)..], size: rect.size, ..self }
    }

    /// Four bytes of an interleaved pixel from `channel` on, little-endian. They may run into the
    /// next pixel.
    #[inline(always)]
    pub(crate) fn four_samples(self, x: usize, y: usize, channel: usize) -> u32 {
        let rest = &self.data[x * self.strides.pixel + y * self.strides.row + channel..];
        u32::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)))
    }

    /// One channel, as an image of its own.
    pub(super) fn channel(self, channel: usize) -> Self {
        Self { data: &self.data[channel * self.strides.channel..], channels: 1, ..self }
    }

    /// Row `y` of interleaved pixels, or of the first plane.
    #[inline(always)]
    pub(super) fn row(self, y: usize) -> &'a [u8] {
        &self.rest(y)[..self.size.width * self.strides.pixel]
    }

    /// Row `y` and all the memory that follows it.
    #[inline(always)]
    pub(super) fn rest(self, y: usize) -> &'a [u8] {
        &self.data[y * self.strides.row..]
    }
}

/// `rest`, padded with zeros. For the last few bytes of an image's memory.
#[cold]
pub(super) fn padded<const LEN: usize>(rest: &[u8]) -> [u8; LEN] {
    std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0))
}

/// Pixels to write, possibly mirrored.
pub(crate) struct Target<'a> {
    pub(super) data: &'a mut [u8],
    pub(super) strides: Strides,
    pub(super) size: Size,
    pub(super) channels: usize,
    /// Whether what is written lands right to left.
    pub(crate) mirrored: bool,
    /// Whether what is written lands bottom to top.
    pub(crate) upside_down: bool,
}

impl<'a> Target<'a> {
    pub(crate) fn new(data: &'a mut [u8], size: Size, channels: usize, layout: Layout) -> Self {
        let strides = Strides::of(size, channels, layout);
        Self { data, strides, size, channels, mirrored: false, upside_down: false }
    }

    pub(crate) fn crop(self, rect: Rect) -> Self {
        Self { data: &mut self.data[self.strides.offset(rect)..], size: rect.size, ..self }
    }

    pub(super) fn channel(&mut self, channel: usize) -> Target<'_> {
        Target { data: &mut self.data[channel * self.strides.channel..], channels: 1, ..*self }
    }

    /// Where the row that is written as `y` begins.
    #[inline(always)]
    pub(super) fn row_start(&self, y: usize) -> usize {
        (if self.upside_down { self.size.height - 1 - y } else { y }) * self.strides.row
    }
}

/// Space for an image in a reused buffer, which may still hold an earlier one.
pub(crate) fn image_buffer(
    buffer: &mut Vec<u8>,
    size: Size,
    channels: usize,
) -> Result<&mut [u8], String> {
    let len = size.checked()?.area() * channels;
    if buffer.len() < len {
        *buffer = bytemuck::try_zeroed_vec(len)
            .map_err(|()| format!("there is no memory for an image {size}"))?;
    }
    Ok(&mut buffer[..len])
}
