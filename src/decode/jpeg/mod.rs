//! JPEG, with the arithmetic of libjpeg-turbo, which Pillow and torchvision decode with.
//!
//! The library decodes every kind of JPEG and reports every error. [`part`] is a fast path that
//! gives the same pixels for a crop.

mod cmyk;
mod huffman;
mod idct;
mod part;
mod segments;
#[cfg(test)]
mod tests;
mod ycbcr;

use libjpeg_turbo_rs::{ColorSpace, ComponentInfo, Decoder, JpegError, PixelFormat};

pub(super) use part::Scratch;

use super::header::{Header, TRUNCATED};
use super::{Rect, Size, View, image_buffer};
use crate::schema::Layout;

const END_OF_IMAGE: &[u8] = &[0xff, 0xd9];

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(&[0xff, 0xd8, 0xff])
}

fn problem(error: JpegError) -> String {
    match error {
        JpegError::UnexpectedEof => TRUNCATED.into(),
        error => format!("cannot decode the JPEG: {error}"),
    }
}

pub(super) struct Jpeg<'a> {
    bytes: &'a [u8],
    decoder: Box<Decoder<'a>>,
    size: Size,
    components: usize,
}

impl<'a> Jpeg<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<(Self, Header), String> {
        let decoder = Box::new(Decoder::new(bytes).map_err(problem)?);
        let frame = decoder.header();
        let size = Size { width: frame.width.into(), height: frame.height.into() };
        let components = frame.components.len();
        let header = Header {
            size,
            is_grey: components == 1,
            is_complete: bytes.ends_with(END_OF_IMAGE),
            orientation: decoder.exif_orientation().unwrap_or(1),
        };
        Ok((Self { bytes, decoder, size, components }, header))
    }

    pub(super) fn read<'b>(
        &mut self,
        part: Rect,
        scratch: &mut Scratch,
        buffer: &'b mut Vec<u8>,
    ) -> Result<View<'b>, String> {
        let fast_path = |luma| part::decode(self.bytes, self.size, luma, part, scratch, buffer);
        match self.common_sampling().and_then(fast_path) {
            Some((size, part)) => {
                Ok(View::new(buffer, size, self.components, Layout::Chw).crop(part))
            }
            None => Ok(self.read_whole(buffer)?.crop(part)),
        }
    }

    /// Luma's sampling factors, if the file is grey, 4:4:4, 4:2:2 or 4:2:0.
    fn common_sampling(&self) -> Option<Size> {
        let factors = |c: &ComponentInfo| [c.horizontal_sampling, c.vertical_sampling];
        let [width, height] = match &self.decoder.header().components[..] {
            [_] => [1, 1],
            // libjpeg does not interpolate chroma that is only two samples wide.
            [luma, cb, cr] if self.size.width > 4 && [cb, cr].map(factors) == [[1, 1]; 2] => {
                (self.decoder.jpeg_color_space() == ColorSpace::YCbCr).then(|| factors(luma))?
            }
            _ => return None,
        };
        let size = Size { width: width.into(), height: height.into() };
        matches!([width, height], [1, 1] | [2, 1 | 2]).then_some(size)
    }

    fn read_whole<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Result<View<'b>, String> {
        let format = if self.components == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb };
        let pixels = image_buffer(buffer, self.size, format.bytes_per_pixel())?;
        if self.components == 4 {
            cmyk::decode(self.bytes, self.size, pixels)?;
        } else {
            self.decoder.set_output_format(format);
            // As libjpeg does. It only affects a progressive file that lacks its last scans.
            self.decoder.set_block_smoothing(true);
            self.decoder.decode_image_into(pixels).map_err(problem)?;
        }
        Ok(View::new(pixels, self.size, format.bytes_per_pixel(), Layout::Hwc))
    }
}
