//! Random changes of colour.

use std::array::from_fn;
use std::f64::consts::TAU;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::color::ColorOp;
use super::options::{check_amount, check_range, uniform, up_to};
use super::{Canvas, Spread, Step};
use crate::decode::Size;
use crate::random::Stream;

/// Beyond any useful amount, and far from overflow in single precision.
const MAX_AMOUNT: f64 = 1e6;

pub(super) fn check_channels(channels: usize) -> Result<(), String> {
    match channels {
        1 | 3 | 4 => Ok(()),
        _ => Err(format!("it has {channels} channels, so it is not grey, RGB or RGBA")),
    }
}

pub(super) fn recolor(canvas: &mut Canvas<'_>, op: ColorOp) -> Result<(), String> {
    let channels = canvas.channels();
    canvas.planes().map(|planes| op.apply(planes, channels))
}

/// Changes brightness, contrast, saturation and hue in a random order, as torchvision does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(into)]
#[non_exhaustive]
pub struct ColorJitter {
    /// A factor around 1; 0 gives black.
    pub brightness: Spread,
    /// A factor around 1; 0 gives the image's mean grey.
    pub contrast: Spread,
    /// A factor around 1; 0 gives a grey image.
    pub saturation: Spread,
    /// Turns of the colour wheel, within ±0.5.
    pub hue: Spread,
}

impl ColorJitter {
    fn ranges(&self) -> [[f64; 2]; 4] {
        let Self { brightness, contrast, saturation, hue } = self;
        [brightness.factors(), contrast.factors(), saturation.factors(), hue.offsets()]
    }
}

impl Step for ColorJitter {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        for (name, range) in ["brightness", "contrast", "saturation"].into_iter().zip(self.ranges())
        {
            check_range(name, range, [0.0, MAX_AMOUNT])?;
        }
        check_range("hue", self.hue.offsets(), [-0.5, 0.5])?;
        check_channels(channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let [brightness, contrast, saturation, hue] =
            self.ranges().map(|range| uniform(draws, range) as f32);
        let mut changes = [
            (brightness != 1.0).then_some(ColorOp::Brightness(brightness)),
            (contrast != 1.0).then_some(ColorOp::Contrast(contrast)),
            (saturation != 1.0).then_some(ColorOp::Saturation(saturation)),
            (hue != 0.0).then_some(ColorOp::Hue(hue)),
        ];
        for last in (1..changes.len()).rev() {
            changes.swap(last, up_to(draws, last));
        }
        changes.into_iter().flatten().try_for_each(|next| recolor(canvas, next))
    }
}

/// Adds whole numbers to hue, lightness and saturation, as MXNet does. Each is clamped, hue too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HlsJitter {
    /// The most change either way, where a whole turn is 180.
    pub hue: f64,
    /// The most change either way, where white is 255.
    pub lightness: f64,
    /// The most change either way, where a pure colour is 255.
    pub saturation: f64,
}

impl Step for HlsJitter {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_amount("hue", self.hue, MAX_AMOUNT)?;
        check_amount("lightness", self.lightness, MAX_AMOUNT)?;
        check_amount("saturation", self.saturation, MAX_AMOUNT)?;
        check_channels(channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let amounts = [self.hue, self.lightness, self.saturation].map(|most| {
            // A trapezoidal distribution, which makes the extremes rarer.
            let along = (draws.unit() + 4.0 * draws.unit()) / 5.0;
            (most * (2.0 * along - 1.0)).trunc() as f32
        });
        recolor(canvas, ColorOp::Hls(amounts))
    }
}

/// AlexNet's lighting noise: adds one random colour, drawn along ImageNet's principal components.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PcaNoise {
    /// The standard deviation of each component's factor. AlexNet has 0.1.
    pub std: f64,
}

impl PcaNoise {
    const EIGENVALUES: [f64; 3] = [55.46, 4.794, 1.148];
    /// One row for each of red, green and blue.
    const EIGENVECTORS: [[f64; 3]; 3] =
        [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]];

    /// Noise of this strength.
    pub fn new(std: f64) -> Self {
        Self { std }
    }
}

impl Step for PcaNoise {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_amount("std", self.std, MAX_AMOUNT)?;
        check_channels(channels).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let mut normal = || (-2.0 * (1.0 - draws.unit()).ln()).sqrt() * (TAU * draws.unit()).cos();
        let factors = Self::EIGENVALUES.map(|value| value * self.std * normal());
        let dot = |row: [f64; 3]| row.iter().zip(factors).map(|(a, b)| a * b).sum::<f64>();
        recolor(canvas, ColorOp::Shift(from_fn(|channel| dot(Self::EIGENVECTORS[channel]) as f32)))
    }
}

/// `x * c + i` on floats, with one `c` and `i` drawn for each image. Nothing is clamped.
///
/// After the mean is taken away, this is MXNet's random contrast and illumination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomGain {
    /// `c` is this far from 1 at most.
    pub contrast: f64,
    /// `i` is this far from 0 at most.
    pub illumination: f64,
}

impl RandomGain {
    pub(super) fn check(self) -> Result<(), String> {
        check_amount("contrast", self.contrast, MAX_AMOUNT)?;
        check_amount("illumination", self.illumination, MAX_AMOUNT)
    }

    pub(super) fn draw(self, draws: &mut Stream) -> [f64; 2] {
        let factor = 1.0 + uniform(draws, [-self.contrast, self.contrast]);
        [factor, uniform(draws, [-self.illumination, self.illumination])]
    }
}
