//! Columns that take the geometry which another column's image drew.

mod planes;
mod points;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

pub(super) use points::{Kept, keep};

use super::Interpolation;
use super::image::{Geometries, Sampling};
use super::rows::Rows;
use super::run::Run;
use crate::decode::Size;
use crate::error::Result;
use crate::schema::{Column, DType, Kind};
use crate::value::Pool;

/// Moves a mask, a second image, boxes or keypoints as another column's steps moved its image.
///
/// - An image file is read as one number a pixel, whatever its palette or depth: height × width
///   `i32`, or `f32` with a smooth `interpolation`. After [`Decode`](super::Decode) it is a picture.
/// - An array keeps its type. Its last two axes are height and width, unless it has a layout.
/// - Boxes and keypoints are in pixels from the image's top left corner, and come as `f32` unless
///   they are `f64`.
///
/// ```
/// use rowmap::transform::{BoxFormat, Follow, RandomResizedCrop};
///
/// let boxes = Follow::new("data").boxes(BoxFormat::Xyxy).labels(["box_labels"]);
/// let options = rowmap::LoaderOptions::new(16)
///     .transform("data", [RandomResizedCrop::new(512).into()])
///     .transform("mask", [Follow::new("data").fill(255.0).into()])
///     .transform("boxes", [boxes.into()]);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Follow {
    /// The column or view that leads.
    #[setters(skip)]
    pub column: String,
    /// The rows are boxes in this format. They are clipped, and those that vanish are dropped.
    pub boxes: Option<BoxFormat>,
    /// Columns that have an item for each box, and lose those of the boxes that are dropped.
    #[setters(skip)]
    pub labels: Vec<String>,
    /// A box also vanishes if a side ends up shorter than this. 0 by default.
    pub min_size: f64,
    /// The rows are points: x, y and perhaps a visibility. A point that has one becomes all zeros
    /// when it leaves the image.
    pub keypoints: bool,
    /// Keypoints that swap places in a mirrored image, such as the left and the right eye.
    #[setters(into)]
    pub flip_pairs: Vec<[usize; 2]>,
    /// The filter for pixels. By default each takes the value of the nearest, so no id changes.
    pub interpolation: Option<Interpolation>,
    /// This column's height and width as a multiple of the leader's. 1 by default.
    pub scale: f64,
    /// The value of padding, such as the id that a loss ignores. 0 by default.
    pub fill: f64,
}

/// What the four numbers of a box are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BoxFormat {
    /// Left, top, right and bottom.
    Xyxy,
    /// Left, top, width and height.
    Xywh,
    /// The centre's x and y, width and height.
    Cxcywh,
}

impl BoxFormat {
    /// A box's left, top, right and bottom.
    pub(crate) fn corners(self, [a, b, c, d]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [a, b, c, d],
            Self::Xywh => [a, b, a + c, b + d],
            Self::Cxcywh => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        }
    }
}

impl Follow {
    /// A mask that follows `column`.
    pub fn new(column: &str) -> Self {
        Self {
            column: column.into(),
            boxes: None,
            labels: Vec::new(),
            min_size: 0.0,
            keypoints: false,
            flip_pairs: Vec::new(),
            interpolation: None,
            scale: 1.0,
            fill: 0.0,
        }
    }

    /// Sets [`labels`](Self#structfield.labels).
    #[must_use]
    pub fn labels(self, labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { labels: labels.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn sampling(&self) -> Sampling {
        Sampling { scale: self.scale, interpolation: self.interpolation }
    }

    pub(super) fn has_pixels(&self) -> bool {
        self.boxes.is_none() && !self.keypoints
    }

    /// Whether its filter mixes the values of pixels.
    pub(super) fn is_smooth(&self) -> bool {
        use Interpolation::{Nearest, NearestExact};
        !matches!(self.interpolation, None | Some(Nearest | NearestExact))
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        let is_plain = self.interpolation.is_none() && self.scale == 1.0 && self.fill == 0.0;
        let rules = [
            (self.boxes.is_none() || !self.keypoints, "give boxes or keypoints, not both"),
            (
                self.boxes.is_some() || (self.labels.is_empty() && self.min_size == 0.0),
                "labels and min_size need boxes, such as boxes=\"xyxy\"",
            ),
            (self.keypoints || self.flip_pairs.is_empty(), "flip_pairs needs keypoints=True"),
            (self.has_pixels() || is_plain, "interpolation, scale and fill are only for pixels"),
            (self.min_size >= 0.0, "min_size must be at least 0"),
            ((1e-3..=1e3).contains(&self.scale), "scale must be from 0.001 to 1000"),
            (self.interpolation != Some(Interpolation::Random), "its filter cannot be random"),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(rule.1))
    }

    /// The column that it makes of `input`, behind a leader whose results have this size. With no
    /// size, the height and width are 0.
    pub(super) fn output(&self, input: &Column, leader: Option<Size>) -> Result<Column, String> {
        match self.has_pixels() {
            true => planes::output(self, input, leader.map(|size| self.sampling().size(size))),
            false => points::output(self, input),
        }
    }

    /// Moves the rows, which make a column like `output` if that is known. Boxes also say which
    /// items each row kept.
    pub(super) fn run(
        &self,
        rows: &Rows<'_>,
        output: Option<&Column>,
        leader: &Geometries,
        pool: &Pool,
        run: &mut Run<'_>,
    ) -> Result<(Rows<'static>, Vec<Kept>)> {
        match self.has_pixels() {
            true => Ok((planes::follow(self, rows, output, leader, pool, run)?, Vec::new())),
            false => points::follow(self, rows, output, leader, run),
        }
    }
}

/// The type that coordinates are given in.
fn coordinate_type(stored: DType) -> DType {
    if stored == DType::F64 { stored } else { DType::F32 }
}

/// The same column with another type and shape.
fn retyped(column: &Column, kind: Kind, dtype: DType, shape: &[usize]) -> Column {
    Column { kind, dtype, shape: shape.into(), image: false, ..column.clone() }
}
