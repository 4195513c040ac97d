//! Crops of a random size, resized to a fixed one.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::options::{RATIOS, check_range, place_crop, uniform, up_to};
use super::{Canvas, Extent, FitCrop, Interpolation, Step};
use crate::decode::{Rect, Size};
use crate::random::Stream;

/// How many shapes are drawn in search of one that fits.
const TRIES: usize = 10;

macro_rules! crop_by_area {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            /// The result's size: the side of a square, or height and width.
            #[setters(skip)]
            pub size: Extent,
            /// The least and most of the image's area to keep. 0.08 to 1 by default.
            pub scale: [f64; 2],
            /// The least and most width ÷ height. 3/4 to 4/3 by default.
            pub ratio: [f64; 2],
            /// Bilinear by default.
            pub interpolation: Interpolation,
            /// Whether the filter widens as the image shrinks. On by default.
            pub antialias: bool,
        }

        impl $name {
            /// The crop of the usual ImageNet recipe, resized to `size`.
            pub fn new(size: impl Into<Extent>) -> Self {
                let (scale, ratio) = ([0.08, 1.0], [3.0 / 4.0, 4.0 / 3.0]);
                let interpolation = Interpolation::default();
                Self { size: size.into(), scale, ratio, interpolation, antialias: true }
            }
        }

        impl Step for $name {
            fn output_size(&self, _: Option<Size>, _: usize) -> Result<Option<Size>, String> {
                check_range("scale", self.scale, [0.0, f64::MAX])?;
                check_range("ratio", self.ratio, RATIOS)?;
                self.size.fixed_size()
            }

            fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
                let whole = canvas.size();
                let fits = |size: &Size| {
                    (1..=whole.width).contains(&size.width)
                        && (1..=whole.height).contains(&size.height)
                };
                let rect = match (0..TRIES).map(|_| self.random_size(whole, draws)).find(fits) {
                    Some(size) => place_crop(size, whole, Some(draws)),
                    None => return self.fall_back(canvas, draws),
                };
                crop_and_resize(canvas, rect, self.size, self.interpolation, self.antialias, draws)
            }
        }
    };
}

crop_by_area! {
    /// Crops a random area and aspect ratio and resizes it, as torchvision does.
    ///
    /// The ratio's logarithm is uniform. If ten tries do not fit, it takes the largest central crop
    /// whose ratio is in range.
    RandomResizedCrop
}

crop_by_area! {
    /// Crops a random area and aspect ratio and resizes it, as MXNet's `random_resized_crop` does.
    ///
    /// The ratio is uniform, and inverted half of the time. If ten tries do not fit, it is a central
    /// [`FitCrop`].
    RandomAreaCrop
}

fn size_from_area(area: f64, ratio: f64) -> Size {
    let [width, height] = [area * ratio, area / ratio].map(|square| square.sqrt().round() as usize);
    Size { width, height }
}

fn crop_and_resize(
    canvas: &mut Canvas<'_>,
    rect: Rect,
    size: Extent,
    interpolation: Interpolation,
    antialias: bool,
    draws: &mut Stream,
) -> Result<(), String> {
    canvas.crop(rect);
    canvas.resize(size.size(), interpolation.filter(antialias, rect.size, size.size(), draws))
}

impl RandomResizedCrop {
    fn random_size(&self, whole: Size, draws: &mut Stream) -> Size {
        let area = whole.area() as f64 * uniform(draws, self.scale);
        size_from_area(area, uniform(draws, self.ratio.map(f64::ln)).exp())
    }

    fn fall_back(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let (whole, [narrowest, widest]) = (canvas.size(), self.ratio);
        let at_most = |side: usize, most: f64| side.min(most.round_ties_even() as usize).max(1);
        let width = at_most(whole.width, whole.height as f64 * widest);
        let height = at_most(whole.height, whole.width as f64 / narrowest);
        let rect = place_crop(Size { width, height }, whole, None);
        crop_and_resize(canvas, rect, self.size, self.interpolation, self.antialias, draws)
    }
}

impl RandomAreaCrop {
    fn random_size(&self, whole: Size, draws: &mut Stream) -> Size {
        let area = whole.area() as f64 * uniform(draws, self.scale);
        let size = size_from_area(area, uniform(draws, self.ratio));
        if draws.unit() < 0.5 { size.transposed() } else { size }
    }

    fn fall_back(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let crop = FitCrop::new(self.size).interpolation(self.interpolation);
        crop.antialias(self.antialias).crop(canvas, draws)
    }
}

/// Crops a square with a random side and resizes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomSquareCrop {
    /// The result's size: the side of a square, or height and width.
    #[setters(skip)]
    pub size: Extent,
    /// The least and most side, in pixels. An image that cannot hold the most is a bad row.
    #[setters(skip)]
    pub side: [usize; 2],
    /// Whether to crop anywhere, and not in the middle, rounded down. On by default.
    pub anywhere: bool,
    /// Bilinear by default.
    pub interpolation: Interpolation,
    /// Whether the filter widens as the image shrinks. On by default.
    pub antialias: bool,
}

impl RandomSquareCrop {
    /// A square whose side is in the range `side`, resized to `size`.
    pub fn new(size: impl Into<Extent>, side: [usize; 2]) -> Self {
        let interpolation = Interpolation::default();
        Self { size: size.into(), side, anywhere: true, interpolation, antialias: true }
    }

    fn check_fits(&self, image: Size) -> Result<(), String> {
        match self.side[1] {
            most if most <= image.width.min(image.height) => Ok(()),
            most => Err(format!(
                "the image is {image}, too small for a square crop of {most}; put Resize first"
            )),
        }
    }
}

impl Step for RandomSquareCrop {
    fn output_size(&self, size: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        check_range("side", self.side.map(|side| side as f64), [1.0, f64::MAX])?;
        size.map_or(Ok(()), |size| self.check_fits(size))?;
        self.size.fixed_size()
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        self.check_fits(canvas.size())?;
        let side = self.side[0] + up_to(draws, self.side[1] - self.side[0]);
        let rect =
            place_crop(Extent::Side(side).size(), canvas.size(), self.anywhere.then_some(draws));
        crop_and_resize(canvas, rect, self.size, self.interpolation, self.antialias, draws)
    }
}
