//! PNG, WebP, BMP, GIF and TIFF. An animation or a stack of pages gives its first image.

use std::borrow::Cow;
use std::io::{Cursor, ErrorKind};

use image::metadata::Orientation;
use image::{ImageDecoder, ImageError, ImageFormat, ImageReader};

use super::header::{Header, TRUNCATED};
use super::tiff::{self, Samples};
use super::{Rect, Size, View, image_buffer};
use crate::schema::Layout;

const PNG_END: &[u8] = b"IEND\xae\x42\x60\x82";

pub(super) fn recognise(head: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Bmp, Gif, Png, Tiff, WebP};
    match image::guess_format(head).ok()? {
        // Text can begin with "BM" too, so also check that the header's size field is plausible.
        Bmp => matches!(head.get(14..18), Some([12..=124, 0, 0, 0])).then_some(Bmp),
        format @ (Png | WebP | Gif | Tiff) => Some(format),
        _ => None,
    }
}

pub(super) fn problem(error: ImageError) -> String {
    match error {
        ImageError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => TRUNCATED.into(),
        error => format!("cannot decode the image: {error}"),
    }
}

fn orientation(decoder: &mut impl ImageDecoder) -> Option<Orientation> {
    // Some writers keep the prefix that EXIF has in a JPEG, which the library does not expect.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    match exif.strip_prefix(b"Exif\0\0") {
        Some(exif) => Orientation::from_exif_chunk(exif),
        None => decoder.orientation().ok(),
    }
}

pub(super) struct Other<'a> {
    /// `None` once it has been read.
    decoder: Option<Box<dyn ImageDecoder + 'a>>,
    size: Size,
    retagged: Option<Samples>,
}

impl<'a> Other<'a> {
    pub(super) fn open(bytes: &'a [u8], format: ImageFormat) -> Result<(Self, Header), String> {
        let is_complete = match (format, bytes) {
            (ImageFormat::Png, _) => bytes.ends_with(PNG_END),
            (ImageFormat::WebP, &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
                rest.get(..u32::from_le_bytes([a, b, c, d]) as usize).ok_or(TRUNCATED)?;
                true
            }
            (ImageFormat::Tiff, _) if tiff::has_reversed_bits(bytes) => {
                let problem = "a TIFF with FillOrder 2 is not supported; save it again, or as PNG";
                return Err(problem.into());
            }
            _ => false,
        };
        let (copy, retagged) =
            (format == ImageFormat::Tiff).then(|| tiff::retagged(bytes)).flatten().unzip();
        let reader = ImageReader::with_format(
            Cursor::new(copy.map_or(Cow::Borrowed(bytes), Cow::Owned)),
            format,
        );
        let mut decoder = reader.into_decoder().map_err(problem)?;
        let (width, height) = decoder.dimensions();
        let size = Size { width: width as usize, height: height as usize };
        let header = Header {
            size,
            is_grey: !decoder.color_type().has_color() && retagged.is_none(),
            is_complete,
            orientation: orientation(&mut decoder).map_or(1, Orientation::to_exif),
        };
        Ok((Self { decoder: Some(Box::new(decoder)), size, retagged }, header))
    }

    pub(super) fn read<'b>(
        &mut self,
        part: Rect,
        buffer: &'b mut Vec<u8>,
    ) -> Result<View<'b>, String> {
        let decoder = self.decoder.take().ok_or("the image was read twice")?;
        let kind = decoder.color_type();
        let (mut channels, pixel_bytes): (usize, usize) =
            (kind.channel_count().into(), kind.bytes_per_pixel().into());
        let pixels = image_buffer(
            buffer,
            self.size,
            if self.retagged.is_some() { pixel_bytes.max(3) } else { pixel_bytes },
        )?;
        let samples = &mut pixels[..self.size.area() * pixel_bytes];
        // A decoder may skip pixels, as GIF's does those that its palette has no colour for.
        samples.fill(0);
        decoder.read_image(samples).map_err(problem)?;
        match pixel_bytes / channels {
            1 => {}
            2 => to_u8_in_place(samples, |sample: u16| (sample >> 8) as u8),
            _ => to_u8_in_place(samples, |sample: f32| (sample * 255.0).round() as u8),
        }
        if let Some(samples) = &self.retagged {
            if channels != samples.channels().0 {
                return Err(
                    "cannot decode the image: its TIFF channels are of no known kind".into()
                );
            }
            channels = samples.channels().1;
            samples.convert(&mut pixels[..self.size.area() * channels]);
        }
        Ok(View::new(pixels, self.size, channels, Layout::Hwc).crop(part))
    }
}

/// Converts 16-bit or float samples to bytes, packed at the front of the same buffer.
fn to_u8_in_place<T: bytemuck::Pod>(samples: &mut [u8], to_byte: impl Fn(T) -> u8) {
    let sample_bytes = size_of::<T>();
    for at in 0..samples.len() / sample_bytes {
        samples[at] =
            to_byte(bytemuck::pod_read_unaligned(&samples[at * sample_bytes..][..sample_bytes]));
    }
}
