//! Steps that map each sample to another, or drop the colour.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::decode::Size;
use crate::random::Stream;
use crate::transform::image::color::ColorOp;
use crate::transform::image::jitter::{check_channels, recolor};
use crate::transform::image::options::{check_amount, check_range};
use crate::transform::image::{Canvas, Step};

/// A step with no option but its chance.
macro_rules! by_chance {
    ($(#[$doc:meta])* $name:ident, $op:ident, $p:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            #[doc = concat!("The chance of the change. ", $p, " by default.")]
            pub p: f64,
        }

        impl $name {
            /// Changes images with this chance.
            pub fn new(p: f64) -> Self {
                Self { p }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new($p)
            }
        }

        impl Step for $name {
            fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
                check_chance(self.p, channels).map(|()| size)
            }

            fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
                recolor_by_chance(canvas, draws, self.p, ColorOp::$op)
            }
        }
    };
}

pub(super) fn check_chance(p: f64, channels: usize) -> Result<(), String> {
    check_amount("p", p, 1.0).and_then(|()| check_channels(channels))
}

fn recolor_by_chance(
    canvas: &mut Canvas<'_>,
    draws: &mut Stream,
    p: f64,
    op: ColorOp,
) -> Result<(), String> {
    if draws.unit() < p { recolor(canvas, op) } else { Ok(()) }
}

by_chance! {
    /// Makes some images grey, and keeps their channels.
    RandomGrayscale, Grey, 0.1
}

by_chance! {
    /// Turns some images into their negatives.
    RandomInvert, Invert, 0.5
}

by_chance! {
    /// Stretches each channel of some images, so that it runs from 0 to 255.
    RandomAutocontrast, Autocontrast, 0.5
}

by_chance! {
    /// Flattens the histogram of each channel of some images.
    RandomEqualize, Equalize, 0.5
}

/// Inverts the bright samples of some images.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomSolarize {
    /// The least sample that is inverted, up to 255.
    #[setters(skip)]
    pub threshold: f64,
    /// The chance of the change. 0.5 by default.
    pub p: f64,
}

impl RandomSolarize {
    /// Solarises half of the images.
    pub fn new(threshold: f64) -> Self {
        Self { threshold, p: 0.5 }
    }
}

impl Step for RandomSolarize {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_amount("threshold", self.threshold, 255.0)?;
        if self.threshold > 0.0 && self.threshold < 1.0 {
            let meant = (self.threshold * 255.0).ceil();
            return Err(format!("threshold counts in levels from 0 to 255; give {meant}"));
        }
        check_chance(self.p, channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        recolor_by_chance(canvas, draws, self.p, ColorOp::Solarize(self.threshold.ceil() as u8))
    }
}

/// Clears the low bits of each sample of some images.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomPosterize {
    /// How many bits stay, up to 8.
    #[setters(skip)]
    pub bits: u8,
    /// The chance of the change. 0.5 by default.
    pub p: f64,
}

impl RandomPosterize {
    /// Posterises half of the images.
    pub fn new(bits: u8) -> Self {
        Self { bits, p: 0.5 }
    }
}

impl Step for RandomPosterize {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_range("bits", [self.bits.into(); 2], [0.0, 8.0])?;
        check_chance(self.p, channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        recolor_by_chance(canvas, draws, self.p, ColorOp::Posterize(self.bits))
    }
}

/// Makes every image grey. Alpha is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Grayscale {
    /// 1, the default, or 3 for equal red, green and blue.
    pub num_output_channels: usize,
}

impl Grayscale {
    /// Gives this many channels.
    pub fn new(num_output_channels: usize) -> Self {
        Self { num_output_channels }
    }
}

impl Default for Grayscale {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Step for Grayscale {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        match self.num_output_channels {
            1 | 3 => check_channels(channels).map(|()| size),
            other => Err(format!("num_output_channels must be 1 or 3, not {other}")),
        }
    }

    fn output_channels(&self, _: usize) -> usize {
        self.num_output_channels
    }

    fn apply(&self, canvas: &mut Canvas<'_>, _: &mut Stream) -> Result<(), String> {
        recolor(canvas, ColorOp::Grey)?;
        canvas.repeat_first_plane(self.num_output_channels)
    }
}
