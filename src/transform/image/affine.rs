//! Random rotation, shear and zoom.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::options::{RATIOS, check_amount, check_fill, check_range, uniform, up_to};
use super::warp::Warp;
use super::{Canvas, Interpolation, Spread, Step};
use crate::decode::{MAX_PIXELS, Size};
use crate::random::Stream;

pub(super) const ANY_ANGLE: [f64; 2] = [-1e9, 1e9];

/// Rotates, shifts, zooms and shears about the centre, as torchvision does. The size stays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomAffine {
    /// The clockwise angle.
    #[setters(skip)]
    pub degrees: Spread,
    /// The most shift either way, as fractions of the width and of the height. None by default.
    pub translate: [f64; 2],
    /// The least and most zoom. 1 by default.
    pub scale: [f64; 2],
    /// Degrees of shear along x: `[±]`, `[least, most]`, or that and then the same along y.
    #[setters(into)]
    pub shear: Vec<f64>,
    /// Nearest by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl RandomAffine {
    /// A rotation alone.
    pub fn new(degrees: impl Into<Spread>) -> Self {
        Self {
            degrees: degrees.into(),
            translate: [0.0; 2],
            scale: [1.0; 2],
            shear: vec![0.0],
            interpolation: Interpolation::Nearest,
            fill: vec![0],
        }
    }

    fn shears(&self) -> Result<[[f64; 2]; 2], String> {
        match self.shear[..] {
            [by] => Ok([[-by, by], [0.0; 2]]),
            [least, most] => Ok([[least, most], [0.0; 2]]),
            [a, b, c, d] => Ok([[a, b], [c, d]]),
            _ => Err(format!("shear needs 1, 2 or 4 values, not {}", self.shear.len())),
        }
    }
}

impl Step for RandomAffine {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_range("degrees", self.degrees.offsets(), ANY_ANGLE)?;
        self.translate.iter().try_for_each(|&most| check_amount("translate", most, 1.0))?;
        check_range("scale", self.scale, RATIOS)?;
        self.shears()?
            .iter()
            .try_for_each(|&range| check_range("shear", range, [-180.0, 180.0]))?;
        check_fill(&self.fill, channels).map(|()| size)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let size = canvas.size();
        let sides = [size.width as f64, size.height as f64];
        let angle = uniform(draws, self.degrees.offsets()).to_radians();
        let shift = [0, 1].map(|i| {
            let most = self.translate[i] * sides[i];
            uniform(draws, [-most, most]).round()
        });
        let zoom = uniform(draws, self.scale);
        let [along_x, along_y] = self.shears()?.map(|range| uniform(draws, range).to_radians());
        // Rotation, times shear along y, times shear along x.
        let ((sin, cos), slant_x, slant_y) = (angle.sin_cos(), along_x.tan(), along_y.tan());
        let (a, c) = (cos + sin * slant_y, sin - cos * slant_y);
        let matrix = [[a, -sin - a * slant_x], [c, cos - c * slant_x]];
        let centre = sides.map(|side| (side - 1.0) / 2.0);
        let warp = Warp::new(
            matrix.map(|row| row.map(|value| value * zoom)),
            centre,
            [centre[0] + shift[0], centre[1] + shift[1]],
            self.interpolation.filter(false, size, size, draws),
        );
        canvas.warp(size, warp, &self.fill)
    }
}

/// Rotates, shears, stretches and zooms as MXNet does: the size follows the zoom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct RandomWarp {
    /// The anticlockwise angles to choose from, in degrees. Only 0 by default.
    #[setters(into)]
    pub angles: Vec<f64>,
    /// The most shear either way, as a slope. 0 by default.
    pub shear: f64,
    /// The least and most zoom. 1 by default.
    pub scale: [f64; 2],
    /// The least and most that height is stretched against width. 1 by default.
    pub ratio: [f64; 2],
    /// The least that each side of the result may be. 1 by default.
    pub min_size: usize,
    /// The most that each side of the result may be.
    pub max_size: Option<usize>,
    /// Bilinear by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl Default for RandomWarp {
    fn default() -> Self {
        Self {
            angles: vec![0.0],
            shear: 0.0,
            scale: [1.0; 2],
            ratio: [1.0; 2],
            min_size: 1,
            max_size: None,
            interpolation: Interpolation::Bilinear,
            fill: vec![0],
        }
    }
}

impl RandomWarp {
    /// The width and height of the result, before they are rounded down.
    fn sides(&self, from: Size, zoom: f64) -> [f64; 2] {
        let (least, most) = (self.min_size.max(1), self.max_size.unwrap_or(MAX_PIXELS));
        [from.width, from.height]
            .map(|side| f64::from(side as f32 * zoom as f32).min(most as f64).max(least as f64))
    }
}

fn rounded_down([width, height]: [f64; 2]) -> Size {
    Size { width: width as usize, height: height as usize }
}

impl Step for RandomWarp {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        if self.angles.is_empty() {
            return Err("angles needs at least one value".into());
        }
        self.angles.iter().try_for_each(|&angle| check_range("angles", [angle; 2], ANY_ANGLE))?;
        check_amount("shear", self.shear, RATIOS[1])?;
        check_range("scale", self.scale, RATIOS)?;
        check_range("ratio", self.ratio, [0.0, RATIOS[1]])?;
        let limits = [self.min_size, self.max_size.unwrap_or(MAX_PIXELS)].map(|side| side as f64);
        check_range("min_size to max_size", limits, [0.0, MAX_PIXELS as f64])?;
        check_fill(&self.fill, channels)?;
        let [least, most] =
            self.scale.map(|zoom| size.map(|size| rounded_down(self.sides(size, zoom))));
        Ok(least.filter(|_| least == most))
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let from = canvas.size();
        let shear = uniform(draws, [-self.shear, self.shear]);
        let (sin, cos) = self.angles[up_to(draws, self.angles.len() - 1)].to_radians().sin_cos();
        let (zoom, ratio) = (uniform(draws, self.scale), uniform(draws, self.ratio));
        let across = 2.0 * zoom / (1.0 + ratio);
        let lower = [-sin, cos].map(|value| value * across * ratio);
        let upper = [across * cos + shear * lower[0], across * sin + shear * lower[1]];
        let sides = self.sides(from, zoom);
        let warp = Warp::new(
            [upper, lower],
            [from.width, from.height].map(|side| side as f64 / 2.0),
            sides.map(|side| side / 2.0),
            self.interpolation.filter(false, from, rounded_down(sides), draws),
        );
        canvas.warp(rounded_down(sides), warp, &self.fill)
    }
}
