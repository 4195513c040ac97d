//! Augmentations that draw their operations, and how strong each is, from one table.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::filters::sharpen;
use super::geometry::rotation;
use super::policies::{AutoAugmentPolicy, DRAWN, Op};
use crate::decode::{Rect, Size};
use crate::random::Stream;
use crate::transform::image::canvas::Border;
use crate::transform::image::color::ColorOp;
use crate::transform::image::jitter::{check_channels, recolor};
use crate::transform::image::options::{check_fill, check_range, up_to};
use crate::transform::image::warp::Warp;
use crate::transform::image::{Canvas, Interpolation, Step};

const MAX_OPS: f64 = 1000.0;

/// What the operations do at the greatest magnitude, and how they treat pixels that move.
struct Space<'a> {
    shear: f64,
    /// In pixels, or else 150/331 of the side.
    shift: Option<f64>,
    degrees: f64,
    /// How far from 1 a factor of brightness, colour, contrast or sharpness is.
    enhancement: f64,
    lost_bits: f64,
    interpolation: Interpolation,
    fill: &'a [u8],
}

impl<'a> Space<'a> {
    fn usual(interpolation: Interpolation, fill: &'a [u8]) -> Self {
        let (shear, degrees, enhancement, lost_bits) = (0.3, 30.0, 0.9, 4.0);
        Self { shear, shift: None, degrees, enhancement, lost_bits, interpolation, fill }
    }

    fn wide(interpolation: Interpolation, fill: &'a [u8]) -> Self {
        let (shear, degrees, enhancement, lost_bits) = (0.99, 135.0, 0.99, 6.0);
        Self { shear, shift: Some(32.0), degrees, enhancement, lost_bits, interpolation, fill }
    }

    /// Draws a sign, and applies `op` with the magnitude `bin` of `bins`.
    fn apply(
        &self,
        op: Op,
        [bin, bins]: [usize; 2],
        canvas: &mut Canvas<'a>,
        draws: &mut Stream,
    ) -> Result<(), String> {
        let (size, is_negative) = (canvas.size(), draws.unit() < 0.5);
        let part_of = |most: f64| most * bin as f64 / (bins - 1) as f64;
        let signed = |most: f64| if is_negative { -part_of(most) } else { part_of(most) };
        let shift =
            |side: usize| signed(self.shift.unwrap_or(side as f64 * 150.0 / 331.0)) as isize;
        let factor = 1.0 + signed(self.enhancement);
        let mut warp = |matrix, pivot: [f64; 2]| {
            let filter = self.interpolation.filter(false, size, size, draws);
            canvas.warp(size, Warp::new(matrix, pivot, pivot, filter), self.fill)
        };
        let (corner, middle) =
            ([-0.5; 2], [size.width, size.height].map(|it| it as f64 / 2.0 - 0.5));
        let color = match op {
            Op::Identity => return Ok(()),
            Op::ShearX => return warp([[1.0, -signed(self.shear)], [0.0, 1.0]], corner),
            Op::ShearY => return warp([[1.0, 0.0], [-signed(self.shear), 1.0]], corner),
            Op::Rotate => return warp(rotation(signed(self.degrees)), middle),
            Op::TranslateX => return translate(canvas, [shift(size.width), 0], self.fill),
            Op::TranslateY => return translate(canvas, [0, shift(size.height)], self.fill),
            Op::Sharpness => return sharpen(canvas, factor),
            Op::Brightness => ColorOp::Brightness(factor as f32),
            Op::Color => ColorOp::Saturation(factor as f32),
            Op::Contrast => ColorOp::Contrast(factor as f32),
            Op::Posterize => {
                ColorOp::Posterize((8.0 - part_of(self.lost_bits)).round_ties_even() as u8)
            }
            Op::Solarize => ColorOp::Solarize((255.0 - part_of(255.0)).ceil() as u8),
            Op::AutoContrast => ColorOp::Autocontrast,
            Op::Equalize => ColorOp::Equalize,
            Op::Invert => ColorOp::Invert,
        };
        recolor(canvas, color)
    }
}

/// Moves the image right and down by whole pixels. A border and a crop do that without a copy.
fn translate<'a>(canvas: &mut Canvas<'a>, by: [isize; 2], fill: &'a [u8]) -> Result<(), String> {
    let size = canvas.size();
    let [[left, right], [top, bottom]] = by.map(|by| [by, -by].map(|it| it.max(0) as usize));
    canvas.pad(Border { left, top, right, bottom }, fill)?;
    canvas.crop(Rect { left: right, top: bottom, size });
    Ok(())
}

fn check(fill: &[u8], bins: usize, channels: usize) -> Result<(), String> {
    check_range("num_magnitude_bins", [bins as f64; 2], [2.0, 1e9])?;
    check_channels(channels).and_then(|()| check_fill(fill, channels))
}

/// Applies a few of 14 operations, all with one magnitude.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandAugment {
    /// How many each image gets. 2 by default.
    pub num_ops: usize,
    /// Below `num_magnitude_bins`. 9 by default.
    pub magnitude: usize,
    /// 31 by default.
    pub num_magnitude_bins: usize,
    /// Nearest by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl Default for RandAugment {
    fn default() -> Self {
        let interpolation = Interpolation::Nearest;
        Self { num_ops: 2, magnitude: 9, num_magnitude_bins: 31, interpolation, fill: vec![0] }
    }
}

impl Step for RandAugment {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check(&self.fill, self.num_magnitude_bins, channels)?;
        check_range("num_ops", [self.num_ops as f64; 2], [0.0, MAX_OPS])?;
        let most = (self.num_magnitude_bins - 1) as f64;
        check_range("magnitude", [self.magnitude as f64; 2], [0.0, most]).map(|()| size)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let space = Space::usual(self.interpolation, &self.fill);
        (0..self.num_ops).try_for_each(|_| {
            let op = DRAWN[up_to(draws, DRAWN.len() - 1)];
            space.apply(op, [self.magnitude, self.num_magnitude_bins], canvas, draws)
        })
    }
}

/// Applies one of 14 operations, with a random magnitude from a wide range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TrivialAugmentWide {
    /// 31 by default.
    pub num_magnitude_bins: usize,
    /// Nearest by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl Default for TrivialAugmentWide {
    fn default() -> Self {
        Self { num_magnitude_bins: 31, interpolation: Interpolation::Nearest, fill: vec![0] }
    }
}

impl Step for TrivialAugmentWide {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check(&self.fill, self.num_magnitude_bins, channels).map(|()| size)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let (op, bins) = (DRAWN[up_to(draws, DRAWN.len() - 1)], self.num_magnitude_bins);
        let magnitude = [up_to(draws, bins - 1), bins];
        Space::wide(self.interpolation, &self.fill).apply(op, magnitude, canvas, draws)
    }
}

/// Applies one of a learned policy's 25 pairs of operations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AutoAugment {
    /// ImageNet's by default.
    pub policy: AutoAugmentPolicy,
    /// Nearest by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl AutoAugment {
    const BINS: usize = 10;
}

impl Default for AutoAugment {
    fn default() -> Self {
        let policy = AutoAugmentPolicy::default();
        Self { policy, interpolation: Interpolation::Nearest, fill: vec![0] }
    }
}

impl Step for AutoAugment {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check(&self.fill, Self::BINS, channels).map(|()| size)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let (space, pairs) = (Space::usual(self.interpolation, &self.fill), self.policy.pairs());
        for (op, tenths, bin) in pairs[up_to(draws, pairs.len() - 1)] {
            if draws.below(10) < tenths {
                space.apply(op, [bin, Self::BINS], canvas, draws)?;
            }
        }
        Ok(())
    }
}
