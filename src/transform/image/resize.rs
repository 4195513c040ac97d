//! Resizing a whole image.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::{Canvas, Extent, Interpolation, Step};
use crate::decode::Size;
use crate::random::Stream;

/// Resizes to a height and width, or to a shorter side with the aspect ratio kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Resize {
    /// The shorter side, in which case the longer one is rounded down, or height and width.
    #[setters(skip)]
    pub size: Extent,
    /// Bilinear by default.
    pub interpolation: Interpolation,
    /// The most that the longer side may be, when `size` is the shorter side.
    pub max_size: Option<usize>,
    /// Whether the filter widens as the image shrinks. On by default.
    pub antialias: bool,
}

impl Resize {
    /// A bilinear, antialiased resize.
    pub fn new(size: impl Into<Extent>) -> Self {
        let interpolation = Interpolation::default();
        Self { size: size.into(), interpolation, max_size: None, antialias: true }
    }

    fn size_for(&self, from: Size) -> Size {
        let Extent::Side(side) = self.size else { return self.size.size() };
        let to = from.with_shorter_side(side);
        let longer = to.width.max(to.height);
        let Some(most) = self.max_size.filter(|&most| longer > most) else { return to };
        let upright = Size { width: (most * side / longer).max(1), height: most };
        if from.width > from.height { upright.transposed() } else { upright }
    }
}

impl Step for Resize {
    fn output_size(&self, size: Option<Size>, _: usize) -> Result<Option<Size>, String> {
        let fixed = self.size.fixed_size()?;
        match (self.size, self.max_size) {
            (Extent::Exact(_), None) => Ok(fixed),
            (Extent::Exact(_), Some(_)) => Err("max_size needs size to be one number".into()),
            (Extent::Side(side), Some(most)) if most <= side => {
                Err(format!("max_size must be above size, which is {side}"))
            }
            _ => Ok(size.map(|size| self.size_for(size))),
        }
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let (from, to) = (canvas.size(), self.size_for(canvas.size()));
        canvas.resize(to, self.interpolation.filter(self.antialias, from, to, draws))
    }
}
