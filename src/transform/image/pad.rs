//! Padding.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::canvas::Border;
use super::options::check_fill;
use super::{Canvas, PaddingMode, Step};
use crate::decode::{MAX_PIXELS, Size};
use crate::random::Stream;

/// Adds a border.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Pad {
    /// Pixels on `[every side]`, `[left and right, top and bottom]` or `[left, top, right, bottom]`.
    #[setters(skip)]
    pub padding: Vec<usize>,
    /// The colour of constant padding: one value, or one for each channel. 0 by default.
    #[setters(into)]
    pub fill: Vec<u8>,
    /// Constant by default.
    pub padding_mode: PaddingMode,
}

impl Pad {
    /// A black border.
    pub fn new(padding: impl Into<Vec<usize>>) -> Self {
        Self { padding: padding.into(), fill: vec![0], padding_mode: PaddingMode::Constant }
    }
}

impl Step for Pad {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_fill(&self.fill, channels)?;
        border(&self.padding).map(|border| size.map(|size| border.around(size)))
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, _: &mut Stream) -> Result<(), String> {
        pad(canvas, border(&self.padding)?, &self.fill, self.padding_mode)
    }
}

pub(super) fn border(padding: &[usize]) -> Result<Border, String> {
    match *padding {
        _ if padding.iter().any(|&side| side > MAX_PIXELS) => {
            Err(format!("padding must be at most {MAX_PIXELS}"))
        }
        [all] => Ok(Border { left: all, top: all, right: all, bottom: all }),
        [left, top] => Ok(Border { left, top, right: left, bottom: top }),
        [left, top, right, bottom] => Ok(Border { left, top, right, bottom }),
        _ => Err(format!("padding needs 1, 2 or 4 values, not {}", padding.len())),
    }
}

pub(super) fn pad<'a>(
    canvas: &mut Canvas<'a>,
    border: Border,
    fill: &'a [u8],
    mode: PaddingMode,
) -> Result<(), String> {
    let inside = canvas.size();
    canvas.pad(border, fill)?;
    if mode == PaddingMode::Constant || border == Border::default() {
        return Ok(());
    }
    canvas.note_padding_mode(mode);
    let Size { width, height } = canvas.size();
    let rows = border.top..border.top + inside.height;
    for plane in canvas.planes()?.chunks_exact_mut(width * height) {
        for (to, from) in padding_sources(mode, border.left, inside.width, width) {
            rows.clone().for_each(|y| plane[y * width + to] = plane[y * width + from]);
        }
        for (to, from) in padding_sources(mode, border.top, inside.height, height) {
            plane.copy_within(from * width..(from + 1) * width, to * width);
        }
    }
    Ok(())
}

/// Pairs the index of each padding pixel with that of the pixel it copies, in a line of `total`
/// pixels where the image is `start..start + len`.
pub(in crate::transform) fn padding_sources(
    mode: PaddingMode,
    start: usize,
    len: usize,
    total: usize,
) -> impl Iterator<Item = (usize, usize)> {
    // How far inside the edge the source is, for the pixel `out` beyond it. The reflection repeats
    // if the padding is wider than the image.
    let inwards = move |out: usize| {
        let (at, period, twice) = match mode {
            PaddingMode::Reflect if len > 1 => (out, 2 * len - 2, 0),
            PaddingMode::Symmetric => (out - 1, 2 * len, 1),
            _ => return 0,
        };
        (at % period).min(period - twice - at % period)
    };
    let last = start + len - 1;
    let before = (1..=start).map(move |out| (start - out, start + inwards(out)));
    before.chain((1..total - last).map(move |out| (last + out, last - inwards(out))))
}
