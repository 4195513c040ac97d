//! Rotation, and resizes that keep the aspect ratio.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::decode::{MAX_PIXELS, Size};
use crate::random::Stream;
use crate::transform::image::affine::ANY_ANGLE;
use crate::transform::image::canvas::Border;
use crate::transform::image::options::{RATIOS, check_fill, check_range, uniform};
use crate::transform::image::warp::Warp;
use crate::transform::image::{Canvas, Extent, Interpolation, Spread, Step};

fn sides(size: Size) -> [f64; 2] {
    [size.width as f64, size.height as f64]
}

/// The size with these sides rounded down, each to at least 1.
fn size_of(sides: [f64; 2]) -> Result<Size, String> {
    let [width, height] = sides.map(|side| (side as usize).clamp(1, MAX_PIXELS + 1));
    Size { width, height }.checked()
}

/// The matrix that turns an image anticlockwise.
pub(super) fn rotation(degrees: f64) -> [[f64; 2]; 2] {
    let (sin, cos) = degrees.to_radians().sin_cos();
    [[cos, sin], [-sin, cos]]
}

/// Rotates by a random angle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct RandomRotation {
    /// The anticlockwise angle.
    #[setters(skip)]
    pub degrees: Spread,
    /// Nearest by default. Area, box and Hamming act as bilinear.
    pub interpolation: Interpolation,
    /// Whether the result grows to hold the whole image. Off by default.
    pub expand: bool,
    /// The x and y of the point that stays, from the top left corner. The middle by default.
    pub center: Option<[f64; 2]>,
    /// The colour outside the image: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
}

impl RandomRotation {
    /// A rotation about the middle, which keeps the size.
    pub fn new(degrees: impl Into<Spread>) -> Self {
        let (degrees, interpolation) = (degrees.into(), Interpolation::Nearest);
        Self { degrees, interpolation, expand: false, center: None, fill: vec![0] }
    }

    /// The whole pixels that the image's corners span once they are turned back, which is what
    /// torchvision takes.
    fn expanded(&self, from: Size, degrees: f64, center: [f64; 2]) -> Result<Size, String> {
        let (back, [width, height]) = (rotation(-degrees), sides(from));
        let is_quarter_turn = self.center.is_none() && degrees % 90.0 == 0.0;
        size_of([0, 1].map(|axis| {
            let [x, y] = back[axis];
            let half = (x.abs() * width + y.abs() * height) / 2.0;
            let middle =
                center[axis] + x * (width / 2.0 - center[0]) + y * (height / 2.0 - center[1]);
            match is_quarter_turn {
                true => (2.0 * half).round(),
                false => (middle + half - 1e-4).ceil() - (middle - half + 1e-4).floor(),
            }
        }))
    }
}

impl Step for RandomRotation {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_range("degrees", self.degrees.offsets(), ANY_ANGLE)?;
        for &place in self.center.iter().flatten() {
            check_range("center", [place; 2], [-RATIOS[1], RATIOS[1]])?;
        }
        check_fill(&self.fill, channels).map(|()| size.filter(|_| !self.expand))
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let (from, degrees) = (canvas.size(), uniform(draws, self.degrees.offsets()));
        let center = self.center.unwrap_or(sides(from).map(|side| side / 2.0));
        let to = if self.expand { self.expanded(from, degrees, center)? } else { from };
        let pivot = center.map(|place| place - 0.5);
        let moved = [0, 1].map(|i| pivot[i] + (sides(to)[i] - sides(from)[i]) / 2.0);
        let filter = self.interpolation.filter(false, from, from, draws);
        canvas.warp(to, Warp::new(rotation(degrees), pivot, moved, filter), &self.fill)
    }
}

/// Fits the image into a size, and then zooms it at random: large scale jitter. A crop should follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScaleJitter {
    /// The width and then the height, in the order in which torchvision uses them.
    #[setters(skip)]
    pub target_size: [usize; 2],
    /// The least and most zoom. 0.1 to 2 by default.
    pub scale_range: [f64; 2],
    /// Bilinear by default.
    pub interpolation: Interpolation,
    /// Whether the filter widens as the image shrinks. On by default.
    pub antialias: bool,
}

impl ScaleJitter {
    /// Jitter around this width and height.
    pub fn new(target_size: [usize; 2]) -> Self {
        let interpolation = Interpolation::default();
        Self { target_size, scale_range: [0.1, 2.0], interpolation, antialias: true }
    }
}

/// The sides of `from`, zoomed until it just fits into `frame`, and then by `zoom`.
fn fitted(from: Size, frame: Size, zoom: f64) -> [f64; 2] {
    let ([width, height], most) = (sides(from), sides(frame));
    let zoom = (most[0] / width).min(most[1] / height) * zoom;
    [width * zoom, height * zoom]
}

impl Step for ScaleJitter {
    fn output_size(&self, _: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        Extent::Exact(self.target_size).fixed_size()?;
        check_range("scale_range", self.scale_range, RATIOS).map(|()| None)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let (from, [width, height]) = (canvas.size(), self.target_size);
        let sides = fitted(from, Size { width, height }, uniform(draws, self.scale_range));
        // A side that should be whole may come out just under it.
        let to = size_of(sides.map(|side| side + 1e-6))?;
        canvas.resize(to, self.interpolation.filter(self.antialias, from, to, draws))
    }
}

/// Fits the whole image into a size with its aspect ratio kept, and fills the rest on both sides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Letterbox {
    /// The side of a square, or height and width.
    #[setters(skip)]
    pub size: Extent,
    /// One value, or one for each channel. YOLO's grey, 114, by default.
    #[setters(into)]
    pub fill: Vec<u8>,
    /// Bilinear by default.
    pub interpolation: Interpolation,
    /// Whether the filter widens as the image shrinks. On by default.
    pub antialias: bool,
}

impl Letterbox {
    /// A frame of this size.
    pub fn new(size: impl Into<Extent>) -> Self {
        let interpolation = Interpolation::default();
        Self { size: size.into(), fill: vec![114], interpolation, antialias: true }
    }
}

impl Step for Letterbox {
    fn output_size(&self, _: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_fill(&self.fill, channels).and_then(|()| self.size.fixed_size())
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let (from, frame) = (canvas.size(), self.size.size());
        let to = size_of(fitted(from, frame, 1.0).map(f64::round))?;
        canvas.resize(to, self.interpolation.filter(self.antialias, from, to, draws))?;
        let (across, down) = (frame.width - to.width, frame.height - to.height);
        let (left, top) = (across / 2, down / 2);
        canvas.pad(Border { left, top, right: across - left, bottom: down - top }, &self.fill)
    }
}
