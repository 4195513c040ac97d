//! Crops that take an image of any size, however small.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::canvas::Border;
use super::options::place_crop;
use super::{Canvas, Extent, Interpolation, Step};
use crate::decode::{Rect, Size};
use crate::random::Stream;

/// Keeps the middle. An image that is too small is padded with zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CenterCrop {
    /// The side of a square, or height and width.
    pub size: Extent,
}

impl CenterCrop {
    /// A crop of this size.
    pub fn new(size: impl Into<Extent>) -> Self {
        Self { size: size.into() }
    }
}

impl Step for CenterCrop {
    fn output_size(&self, _: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        self.size.fixed_size()
    }

    fn apply(&self, canvas: &mut Canvas<'_>, _: &mut Stream) -> Result<(), String> {
        let (size, whole) = (self.size.size(), canvas.size());
        let across = size.width.saturating_sub(whole.width);
        let down = size.height.saturating_sub(whole.height);
        let (left, top) = (across / 2, down / 2);
        canvas.pad(Border { left, top, right: across - left, bottom: down - top }, &[0])?;
        // torchvision rounds half a pixel to the even side.
        let half = |slack: usize| slack / 2 + usize::from(slack % 4 == 3);
        let left = half(whole.width.saturating_sub(size.width));
        let top = half(whole.height.saturating_sub(size.height));
        canvas.crop(Rect { left, top, size });
        Ok(())
    }
}

/// Crops as MXNet does: an image that is too small is first enlarged, in proportion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FitCrop {
    /// The side of a square, or height and width.
    #[setters(skip)]
    pub size: Extent,
    /// Whether to crop anywhere, and not in the middle, rounded down. Off by default.
    pub anywhere: bool,
    /// Bilinear by default.
    pub interpolation: Interpolation,
    /// Chooses between Pillow's and OpenCV's bicubic and Lanczos filters. On, Pillow's, by default.
    pub antialias: bool,
}

impl FitCrop {
    /// A central crop of this size.
    pub fn new(size: impl Into<Extent>) -> Self {
        let interpolation = Interpolation::default();
        Self { size: size.into(), anywhere: false, interpolation, antialias: true }
    }

    pub(super) fn crop(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let size = self.size.size();
        let filter = self.interpolation.filter(self.antialias, canvas.size(), size, draws);
        // In single precision, since MXNet's rounding decides the other side.
        let scaled = |side: usize, to: usize, from: usize| {
            ((to as f32 / from as f32 * side as f32) as usize).max(side)
        };
        let Size { width, height } = canvas.size();
        if height < size.height {
            canvas.resize(Size { width: scaled(width, size.height, height), ..size }, filter)?;
        }
        let Size { width, height } = canvas.size();
        if width < size.width {
            canvas.resize(Size { height: scaled(height, size.width, width), ..size }, filter)?;
        }
        canvas.crop(place_crop(size, canvas.size(), self.anywhere.then_some(draws)));
        Ok(())
    }
}

impl Step for FitCrop {
    fn output_size(&self, _: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        self.size.fixed_size()
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        self.crop(canvas, draws)
    }
}
