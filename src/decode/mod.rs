//! Decodes image files to pixels, and copies and resamples pixels.
#![cfg_attr(not(feature = "ingest"), allow(dead_code, unused_imports, reason = "ingest uses them"))]

mod color;
mod copy;
mod file;
mod filter;
#[cfg(feature = "image")]
mod formats;
mod header;
mod ids;
#[cfg(feature = "image")]
mod jpeg;
mod lanes;
#[cfg(feature = "image")]
mod mask;
mod resample;
mod stored;
#[cfg(feature = "image")]
mod tiff;
mod view;

pub use color::Color;
pub(crate) use color::luma;
pub(crate) use copy::{copy, in_layout};
pub(crate) use file::{Buffers, ImageFile, Reorientation, check, is_image};
pub(crate) use filter::{Axis, Filter, narrow_cubic, narrow_lanczos, triangle};
pub(crate) use ids::{Ids, ids};
#[cfg(feature = "ingest")]
pub(crate) use jpeg::encode as encode_jpeg;
#[cfg(fuzzing)]
pub use jpeg::fuzz_jpeg;
#[cfg(feature = "ingest")]
pub(crate) use mask::{Mask, mask};
pub(crate) use resample::Resampler;
pub(crate) use view::{Rect, Size, Target, View, image_buffer};

use crate::schema::Layout;

/// The most pixels that an image may have, at any step.
pub(crate) const MAX_PIXELS: usize = 1 << 27;

/// A whole image, as height × width × channels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pixels {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) channels: usize,
    pub(crate) data: Vec<u8>,
}

/// Decodes a file. With no `color`, grey stays one channel and anything else becomes RGB.
pub(crate) fn pixels(bytes: &[u8], color: Option<Color>, exif: bool) -> Result<Pixels, String> {
    Pixels::read(ImageFile::open(bytes, exif)?, color)
}

impl Pixels {
    /// Like [`pixels`], for a file that is open or a tensor.
    pub(crate) fn read(mut file: ImageFile<'_>, color: Option<Color>) -> Result<Self, String> {
        let color = color.unwrap_or(if file.is_grey() { Color::Grey } else { Color::Rgb });
        let mut buffers = Buffers::default();
        Self::of(file.read(file.size().into(), color, &mut buffers)?)
    }

    fn of(view: View<'_>) -> Result<Self, String> {
        let (View { size, channels, .. }, mut data) = (view, Vec::new());
        copy(
            view,
            Target::new(image_buffer(&mut data, size, channels)?, size, channels, Layout::Hwc),
        );
        Ok(Self { width: size.width, height: size.height, channels, data })
    }

    pub(crate) fn view(&self) -> View<'_> {
        let size = Size { width: self.width, height: self.height };
        View::new(&self.data, size, self.channels, Layout::Hwc)
    }

    /// Resizes with an antialiased bilinear filter, as Pillow does.
    pub(crate) fn resized(&self, width: usize, height: usize) -> Result<Self, String> {
        let (size, channels, mut planes) = (Size { width, height }, self.channels, Vec::new());
        let target =
            Target::new(image_buffer(&mut planes, size, channels)?, size, channels, Layout::Chw);
        let axis = |from, to| Axis { filter: Filter::Bilinear, from, to, window: 0..to };
        let mut resampler = Resampler::default();
        let needed = resampler.prepare(&axis(self.width, width), &axis(self.height, height));
        resampler.run(self.view().crop(needed), target)?;
        Self::of(View::new(&planes, size, channels, Layout::Chw))
    }

    /// The image as a binary PGM, PPM or PAM file, which a loader reads in place.
    pub(crate) fn to_stored(&self) -> Vec<u8> {
        [stored::header(self.view().size, self.channels).as_bytes(), &self.data].concat()
    }
}

#[cfg(test)]
mod tests;
