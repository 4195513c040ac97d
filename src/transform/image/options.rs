//! Arguments that several image transforms take, and the draws that they share.

use serde::{Deserialize, Serialize};

use crate::decode::{Filter, Rect, Size};
use crate::random::Stream;

/// A size in pixels. Make one from a number or from `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a size is a positive whole number, or (height, width)")]
#[non_exhaustive]
pub enum Extent {
    /// Both sides of a crop, or the shorter side for [`Resize`](super::Resize).
    Side(usize),
    /// Height and width.
    Exact([usize; 2]),
}

impl From<usize> for Extent {
    fn from(side: usize) -> Self {
        Self::Side(side)
    }
}

impl From<[usize; 2]> for Extent {
    fn from(height_and_width: [usize; 2]) -> Self {
        Self::Exact(height_and_width)
    }
}

impl Extent {
    pub(super) fn size(self) -> Size {
        match self {
            Self::Side(side) => Size { width: side, height: side },
            Self::Exact([height, width]) => Size { width, height },
        }
    }

    /// [`Step::output_size`](super::Step::output_size) for a step whose result always has this
    /// size.
    pub(super) fn fixed_size(self) -> Result<Option<Size>, String> {
        self.size().checked().map(Some)
    }
}

/// The range of a uniform draw. Make one from a number or from `[least, most]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a range is a finite number, or (least, most)")]
#[non_exhaustive]
pub enum Spread {
    /// This far to either side of the value that changes nothing.
    By(f64),
    /// The least and the most.
    Between([f64; 2]),
}

impl Default for Spread {
    fn default() -> Self {
        Self::By(0.0)
    }
}

impl From<f64> for Spread {
    fn from(by: f64) -> Self {
        Self::By(by)
    }
}

impl From<[f64; 2]> for Spread {
    fn from(range: [f64; 2]) -> Self {
        Self::Between(range)
    }
}

impl Spread {
    /// As an amount to add.
    pub(super) fn offsets(self) -> [f64; 2] {
        match self {
            Self::By(by) => [-by, by],
            Self::Between(range) => range,
        }
    }

    /// As an amount to multiply by.
    pub(super) fn factors(self) -> [f64; 2] {
        match self {
            Self::By(by) => [(1.0 - by).max(0.0), 1.0 + by],
            Self::Between(range) => range,
        }
    }
}

/// How pixels are worked out between those of the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest pixel as PyTorch and OpenCV choose it, which shifts the image a little.
    Nearest,
    /// The nearest pixel to the centre, as Pillow chooses it.
    NearestExact,
    /// A triangle.
    #[default]
    Bilinear,
    /// A cubic.
    Bicubic,
    /// The mean of the pixels whose centres are covered.
    Box,
    /// A Hamming-windowed sinc.
    Hamming,
    /// A Lanczos-windowed sinc: three lobes with antialiasing, and OpenCV's four without.
    Lanczos,
    /// The mean over the area that is covered, as OpenCV's `INTER_AREA`.
    Area,
    /// Bicubic to enlarge, area to shrink, and bilinear where the two axes disagree.
    Auto,
    /// For each image, one of nearest, bilinear, bicubic, area and Lanczos.
    Random,
}

crate::schema::named_by_serde!(Interpolation);

impl Interpolation {
    pub(super) fn filter(
        self,
        antialias: bool,
        from: Size,
        to: Size,
        draws: &mut Stream,
    ) -> Filter {
        use Interpolation::{Area, Bicubic, Bilinear, Lanczos, Nearest};
        let instead = match (self, antialias) {
            (Nearest, _) => return Filter::Nearest,
            (Self::NearestExact, _) => return Filter::NearestExact,
            (Bilinear, true) => return Filter::Bilinear,
            (Bilinear, false) => return Filter::NarrowBilinear,
            (Bicubic, true) => return Filter::Bicubic,
            (Bicubic, false) => return Filter::NarrowBicubic,
            (Lanczos, true) => return Filter::Lanczos,
            (Lanczos, false) => return Filter::NarrowLanczos,
            (Self::Box, _) => return Filter::Box,
            (Self::Hamming, _) => return Filter::Hamming,
            (Area, _) => return Filter::Area,
            (Self::Auto, _) if to.width > from.width && to.height > from.height => Bicubic,
            (Self::Auto, _) if to.width < from.width && to.height < from.height => Area,
            (Self::Auto, _) => Bilinear,
            (Self::Random, _) => [Nearest, Bilinear, Bicubic, Area, Lanczos][up_to(draws, 4)],
        };
        instead.filter(antialias, from, to, draws)
    }
}

/// What padding is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PaddingMode {
    /// The fill colour.
    #[default]
    Constant,
    /// The last pixel: `1 1 | 1 2 3`.
    Edge,
    /// A mirror on the last pixel: `3 2 | 1 2 3`.
    Reflect,
    /// A mirror beyond the last pixel: `2 1 | 1 2 3`.
    Symmetric,
}

crate::schema::named_by_serde!(PaddingMode);

/// Fails unless `range` is in order and within `bounds`.
pub(super) fn check_range(name: &str, range: [f64; 2], bounds: [f64; 2]) -> Result<(), String> {
    let ([least, most], [floor, ceiling]) = (range, bounds);
    if !(least.is_finite() && most.is_finite() && least <= most) {
        Err(format!("{name} must run upwards between finite numbers, not from {least} to {most}"))
    } else if least < floor {
        Err(format!("{name} must be at least {floor}, not {least}"))
    } else if most > ceiling {
        Err(format!("{name} must be at most {ceiling}, not {most}"))
    } else {
        Ok(())
    }
}

/// Fails unless `value` is from zero to `ceiling`.
pub(super) fn check_amount(name: &str, value: f64, ceiling: f64) -> Result<(), String> {
    check_range(name, [value; 2], [0.0, ceiling])
}

/// The bounds of an aspect ratio or a zoom, which keep sizes far from zero and from overflow.
pub(super) const RATIOS: [f64; 2] = [1e-6, 1e6];

pub(super) fn check_fill(fill: &[u8], channels: usize) -> Result<(), String> {
    match fill.len() {
        len if len == 1 || len == channels => Ok(()),
        len => Err(format!("fill needs 1 value or {channels}, not {len}")),
    }
}

pub(super) fn uniform(draws: &mut Stream, [least, most]: [f64; 2]) -> f64 {
    least + (most - least) * draws.unit()
}

/// A whole number from 0 to `most`, inclusive.
pub(super) fn up_to(draws: &mut Stream, most: usize) -> usize {
    draws.below(most as u64 + 1) as usize
}

/// Places a crop of `size` in `whole`, which must contain it: at random if there are `draws`, and
/// else in the centre, rounded down.
pub(super) fn place_crop(size: Size, whole: Size, draws: Option<&mut Stream>) -> Rect {
    let slack = [whole.height - size.height, whole.width - size.width];
    let [top, left] = match draws {
        Some(draws) => slack.map(|slack| up_to(draws, slack)),
        None => slack.map(|slack| slack / 2),
    };
    Rect { left, top, size }
}
