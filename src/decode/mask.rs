//! Reads an image whose pixels are ids, so that a palette or a bit depth does not change them.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::file::catch_panic;
use super::stored::{self, Stored};
use super::{Color, ImageFile, Pixels, formats, pixels, tiff};

/// A mask as it is stored, whatever its EXIF orientation.
pub(crate) struct Mask {
    /// One channel for ids, two for the bytes of ids above 255, and three for colours.
    pub(crate) pixels: Pixels,
    /// Whether decoding the file as any image gives these pixels.
    pub(crate) is_plain: bool,
}

pub(crate) fn mask(bytes: &[u8]) -> Result<Mask, String> {
    ImageFile::open(bytes, false)?;
    let (format, changed) = (formats::recognise(bytes), |pixels| Mask { pixels, is_plain: false });
    if let Some(copy) = format.and_then(|format| with_grey_palette(bytes, format)) {
        return pixels(&copy, Some(Color::Grey), false).map(changed);
    } else if stored::recognises(bytes) {
        Stored::open(bytes)?.check_ids()?;
    } else if let Some(format @ (ImageFormat::Png | ImageFormat::Tiff)) = format
        && let Some(pixels) = catch_panic(|| wide_ids(bytes, format))?
    {
        return Ok(changed(pixels));
    }
    let mut pixels = pixels(bytes, None, false)?;
    // The decoder stretches grey of fewer than 8 bits to fill a byte.
    if let (Some(ImageFormat::Png), Some(&[bits @ 1..8, 0])) = (format, bytes.get(24..26)) {
        pixels.data.iter_mut().for_each(|id| *id /= 255 / ((1 << bits) - 1));
        return Ok(changed(pixels));
    }
    Ok(Mask { pixels, is_plain: true })
}

/// The ids in a file of 16-bit samples, as bytes if they all fit.
fn wide_ids(bytes: &[u8], format: ImageFormat) -> Result<Option<Pixels>, String> {
    let Ok(decoder) = ImageReader::with_format(Cursor::new(bytes), format).into_decoder() else {
        return Ok(None);
    };
    let kind = decoder.color_type();
    if kind.bytes_per_pixel() == kind.channel_count() {
        return Ok(None);
    } else if kind.bytes_per_pixel() > 2 * kind.channel_count() {
        return Err(
            "a mask or depth map needs 8 or 16 bits a pixel; ingest floats as arrays".into()
        );
    } else if kind.has_color() {
        return Err("a mask in colour needs 8 bits a channel; save it as a grey PNG of ids".into());
    }
    let ids = DynamicImage::from_decoder(decoder).map_err(formats::problem)?.into_luma16();
    let (width, height) = (ids.width() as usize, ids.height() as usize);
    Ok(Some(match ids.iter().map(|&id| u8::try_from(id).ok()).collect() {
        Some(data) => Pixels { width, height, channels: 1, data },
        None => Pixels { width, height, channels: 2, data: bytemuck::cast_slice(&ids).into() },
    }))
}

/// A copy of a file that has a palette, in which each index stands for the grey of its number.
fn with_grey_palette(bytes: &[u8], format: ImageFormat) -> Option<Vec<u8>> {
    let number = |at: usize| bytes.get(at..)?.first_chunk::<4>().copied();
    let ramp = |copy: &mut [u8], start: usize, entries: usize, entry_bytes: usize| {
        let palette = copy.get_mut(start..)?.get_mut(..entries.min(256) * entry_bytes)?;
        palette
            .chunks_mut(entry_bytes)
            .zip(0..=255)
            .for_each(|(entry, index)| entry[..3].fill(index));
        Some(())
    };
    let mut copy = bytes.to_vec();
    match format {
        ImageFormat::Png if bytes.get(25) == Some(&3) => {
            let (mut chunk, length) = (8, |at| Some(u32::from_be_bytes(number(at)?) as usize));
            while &number(chunk + 4)? != b"PLTE" {
                chunk += 12 + length(chunk)?;
            }
            let end = chunk + 8 + length(chunk)?;
            ramp(&mut copy, chunk + 8, length(chunk)? / 3, 3)?;
            let checksum = crc32fast::hash(copy.get(chunk + 4..end)?);
            copy.get_mut(end..end + 4)?.copy_from_slice(&checksum.to_be_bytes());
        }
        ImageFormat::Gif => {
            // The file may have a palette, and so may its first frame, after any extensions.
            let entries = |flags: u8| usize::from(flags >> 7) << ((flags & 7) + 1);
            let global = entries(*bytes.get(10)?);
            ramp(&mut copy, 13, global, 3)?;
            let mut at = 13 + 3 * global;
            while *bytes.get(at)? == b'!' {
                at += 2;
                while let length @ 1.. = usize::from(*bytes.get(at)?) {
                    at += 1 + length;
                }
                at += 1;
            }
            ramp(&mut copy, at + 10, entries(*bytes.get(at + 9)?), 3)?;
        }
        ImageFormat::Bmp => {
            let [pixels, header] = [10, 14].map(|at| number(at).map(u32::from_le_bytes));
            let (start, (bits, entry_bytes)) = match header? {
                12 => (26, (24, 3)),
                header => (14 + header as usize, (28, 4)),
            };
            bytes.get(bits).filter(|bits| (1..=8).contains(*bits))?;
            ramp(
                &mut copy,
                start,
                (pixels? as usize).checked_sub(start)? / entry_bytes,
                entry_bytes,
            )?;
        }
        ImageFormat::Tiff => match tiff::retagged(bytes)? {
            (grey, tiff::Samples::Palette(_)) => return Some(grey),
            _ => return None,
        },
        _ => return None,
    }
    Some(copy)
}
