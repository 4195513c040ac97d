//! A crop of a fixed size at a random place.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::canvas::Border;
use super::options::{check_fill, place_crop};
use super::pad::{border, pad};
use super::{Canvas, Extent, PaddingMode, Step};
use crate::decode::Size;
use crate::random::Stream;

/// Pads, and then crops anywhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomCrop {
    /// The side of a square, or height and width.
    #[setters(skip)]
    pub size: Extent,
    /// As for [`Pad`](super::Pad). None by default.
    #[setters(into)]
    pub padding: Vec<usize>,
    /// Whether an image that is still too small gets the shortfall as padding on both sides. If
    /// not, which is the default, it is a bad row.
    pub pad_if_needed: bool,
    /// The colour of constant padding: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
    /// Constant by default.
    pub padding_mode: PaddingMode,
}

impl RandomCrop {
    /// A crop of this size, with no padding.
    pub fn new(size: impl Into<Extent>) -> Self {
        Self {
            size: size.into(),
            padding: vec![0],
            pad_if_needed: false,
            fill: vec![0],
            padding_mode: PaddingMode::Constant,
        }
    }

    fn border_for(&self, image: Size) -> Result<Border, String> {
        let (size, given) = (self.size.size(), border(&self.padding)?);
        let padded = given.around(image);
        let across = size.width.saturating_sub(padded.width);
        let down = size.height.saturating_sub(padded.height);
        if across + down > 0 && !self.pad_if_needed {
            return Err(format!(
                "the image is {padded} with any padding, too small for a RandomCrop {size}; \
                 put Resize first, or set pad_if_needed"
            ));
        }
        Ok(given + Border { left: across, top: down, right: across, bottom: down })
    }
}

impl Step for RandomCrop {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        let fixed_size = self.size.fixed_size()?;
        check_fill(&self.fill, channels)?;
        self.border_for(size.unwrap_or(self.size.size())).map(|_| fixed_size)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        pad(canvas, self.border_for(canvas.size())?, &self.fill, self.padding_mode)?;
        canvas.crop(place_crop(self.size.size(), canvas.size(), Some(draws)));
        Ok(())
    }
}
