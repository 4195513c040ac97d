//! JPEG, with the arithmetic of libjpeg-turbo, which Pillow and torchvision decode with.
//!
//! The library decodes, and reports every error. [`part`] is a fast path that gives the same pixels
//! for a crop. [`markers`] and [`planes`] handle what libjpeg reads and the library refuses.

mod cmyk;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod huffman;
mod idct;
mod markers;
mod part;
mod planes;
mod segments;
#[cfg(test)]
mod tests;
mod ycbcr;

use std::borrow::Cow;

use libjpeg_turbo_rs::{ColorSpace, DecodeLimits, Decoder, JpegError, PixelFormat, Subsampling};

#[cfg(fuzzing)]
pub use fuzz::fuzz_jpeg;
pub(super) use part::Scratch;

use self::markers::{EOI, has_repeats, is_cut_arithmetic, normalised};
use self::planes::factors;
use super::header::{Header, TRUNCATED};
use super::{Pixels, Rect, Size, View, image_buffer};
use crate::schema::Layout;

const QUALITY: u8 = 95;
/// A scan of a few bytes can take a pass over the whole image. Encoders write about ten.
const MAX_SCANS: usize = 500;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(&[0xff, 0xd8, 0xff])
}

fn problem(error: JpegError) -> String {
    match error {
        JpegError::UnexpectedEof => TRUNCATED.into(),
        error => format!("cannot decode the JPEG: {error}"),
    }
}

/// Grey or RGB pixels as a JPEG.
pub(crate) fn encode(pixels: &Pixels) -> Result<Vec<u8>, String> {
    let (format, sampling) = match pixels.channels {
        1 => (PixelFormat::Grayscale, Subsampling::S444),
        _ => (PixelFormat::Rgb, Subsampling::S420),
    };
    libjpeg_turbo_rs::compress(&pixels.data, pixels.width, pixels.height, format, QUALITY, sampling)
        .map_err(|problem| problem.to_string())
}

fn open(file: &[u8]) -> Result<Decoder<'_>, String> {
    let limits = DecodeLimits { max_scans: MAX_SCANS, ..DecodeLimits::default() };
    let decoder = Decoder::new_with_limits(file, limits).map_err(problem)?;
    if has_repeats(&Vec::from_iter(decoder.header().components.iter().map(|it| it.id))) {
        // The library would mix them up.
        return Err("cannot decode the JPEG: two of its components have one id".into());
    }
    Ok(decoder)
}

/// Luma's sampling factors, if the file is grey, 4:4:4, 4:2:2 or 4:2:0.
fn common_sampling(decoder: &Decoder<'_>) -> Option<Size> {
    let frame = decoder.header();
    let [width, height] = match &frame.components[..] {
        [_] => [1, 1],
        // libjpeg does not interpolate chroma that is only two samples wide.
        [luma, cb, cr] if frame.width > 4 && [cb, cr].map(factors) == [[1, 1]; 2] => {
            (decoder.jpeg_color_space() == ColorSpace::YCbCr).then(|| factors(luma))?
        }
        _ => return None,
    };
    matches!([width, height], [1, 1] | [2, 1 | 2]).then_some(Size { width, height })
}

fn size_and_channels(decoder: &Decoder<'_>) -> (Size, usize) {
    let frame = decoder.header();
    let channels = if frame.components.len() == 1 { 1 } else { 3 };
    (Size { width: frame.width(), height: frame.height() }, channels)
}

pub(super) struct Jpeg<'a> {
    bytes: Cow<'a, [u8]>,
    size: Size,
    channels: usize,
    common_sampling: Option<Size>,
}

impl<'a> Jpeg<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<(Self, Header), String> {
        Self::parse(bytes.into())
            .or_else(|error| Self::parse(normalised(bytes).ok_or(error)?.into()))
    }

    fn parse(bytes: Cow<'a, [u8]>) -> Result<(Self, Header), String> {
        let decoder = open(&bytes)?;
        let ((size, channels), common_sampling) =
            (size_and_channels(&decoder), common_sampling(&decoder));
        let header = Header {
            size,
            is_grey: channels == 1,
            is_complete: bytes.ends_with(&[0xff, EOI]),
            orientation: decoder.exif_orientation().unwrap_or(1),
        };
        drop(decoder);
        Ok((Self { bytes, size, channels, common_sampling }, header))
    }

    pub(super) fn read<'b>(
        &self,
        part: Rect,
        scratch: &mut Scratch,
        buffer: &'b mut Vec<u8>,
    ) -> Result<View<'b>, String> {
        let fast_path = |luma| part::decode(&self.bytes, self.size, luma, part, scratch, buffer);
        match self.common_sampling.and_then(fast_path) {
            Some((size, part)) => {
                Ok(View::new(buffer, size, self.channels, Layout::Chw).crop(part))
            }
            None => Ok(self.read_whole(buffer)?.crop(part)),
        }
    }

    fn read_whole<'b>(&self, buffer: &'b mut Vec<u8>) -> Result<View<'b>, String> {
        let pixels = image_buffer(buffer, self.size, self.channels)?;
        self.decode(&self.bytes, pixels)
            .or_else(|error| self.decode(&normalised(&self.bytes).ok_or(error)?, pixels))
            .map_err(|error| match error == TRUNCATED && self.bytes.ends_with(&[0xff, EOI]) {
                true => {
                    "the JPEG is damaged or cut short: its data ends before its pixels do".into()
                }
                false => error,
            })?;
        Ok(View::new(pixels, self.size, self.channels, Layout::Hwc))
    }

    fn decode(&self, file: &[u8], pixels: &mut [u8]) -> Result<(), String> {
        let mut decoder = open(file)?;
        if size_and_channels(&decoder) != (self.size, self.channels) {
            return Err("cannot decode the JPEG: it states two sizes".into());
        } else if is_cut_arithmetic(file) {
            return Err(TRUNCATED.into());
        } else if planes::are_needed(file, decoder.header()) {
            return planes::decode(file, decoder.header(), decoder.jpeg_color_space(), pixels);
        }
        if decoder.header().precision > 8 {
            // The library aborts if it cannot allocate its copies of 12-bit samples.
            image_buffer(std::hint::black_box(&mut Vec::new()), self.size, 8 * self.channels)?;
        }
        let format = if self.channels == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb };
        decoder.set_output_format(format);
        // As libjpeg does. It only affects a progressive file that lacks its last scans.
        decoder.set_block_smoothing(true);
        decoder.decode_image_into(pixels).map(drop).map_err(problem)
    }
}
