//! Where a list of steps moved one image's pixels, so that other columns can do the same.

use super::canvas::{Border, Canvas, Scratch, Source};
use super::pad::pad;
use super::warp::Warp;
use super::{Interpolation, PaddingMode, Step};
use crate::decode::{Filter, Rect, Size, View};
use crate::random::{Purpose, Stream};
use crate::schema::Layout;

/// One operation of a [`Canvas`]. Every geometric step is made of these.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transform) enum Move {
    Crop(Rect),
    Pad(Border, PaddingMode),
    Resize(Size, Filter),
    Warp(Size, Warp),
    Mirror,
    UpsideDown,
}

impl Move {
    /// The size of the result, for an image of this size.
    pub(in crate::transform) fn size(&self, from: Size) -> Size {
        match *self {
            Self::Crop(Rect { size, .. }) | Self::Resize(size, _) | Self::Warp(size, _) => size,
            Self::Pad(border, _) => border.around(from),
            Self::Mirror | Self::UpsideDown => from,
        }
    }
}

/// All the moves of one image.
#[derive(Clone, Default)]
pub(in crate::transform) struct Geometry {
    /// The size before the first move.
    pub(in crate::transform) source: Size,
    /// Whether a file's EXIF orientation was ignored.
    pub(in crate::transform) ignores_exif: bool,
    pub(in crate::transform) moves: Vec<Move>,
}

/// Each row's geometry. A null or bad row has none.
pub(in crate::transform) type Geometries = [Option<Geometry>];

/// How a follower's pixels differ from its leader's.
#[derive(Clone, Copy)]
pub(in crate::transform) struct Sampling {
    pub(in crate::transform) scale: f64,
    /// `None` takes the nearest pixel.
    pub(in crate::transform) interpolation: Option<Interpolation>,
}

impl Sampling {
    fn length(self, len: usize) -> usize {
        (len as f64 * self.scale).round() as usize
    }

    /// The follower's size where the leader has this one.
    pub(in crate::transform) fn size(self, Size { width, height }: Size) -> Size {
        Size { width: self.length(width).max(1), height: self.length(height).max(1) }
    }

    fn filter(self, leader: Filter, antialias: bool, from: Size, to: Size) -> Filter {
        match self.interpolation {
            // `Follow` refuses the one interpolation that draws.
            Some(own) => own.filter(antialias, from, to, &mut Stream::new(Purpose::Augment, &[])),
            // This one shifts the leader by up to a pixel, and so must shift the follower.
            None if leader == Filter::Nearest => leader,
            None => Filter::NearestExact,
        }
    }
}

impl Geometry {
    /// The size after the last move.
    pub(in crate::transform) fn size(&self) -> Size {
        self.moves.iter().fold(self.source, |size, it| it.size(size))
    }

    /// Fails unless a function that came after these moves left the image's size as it was.
    pub(in crate::transform) fn expect_size(&self, found: Size) -> Result<(), String> {
        match self.size() {
            size if size == found => Ok(()),
            size => Err(format!(
                "its Lambda made an image {size} into one {found}, which other columns cannot \
                 follow; move pixels with built-in steps, or move all the columns in the loader's \
                 apply"
            )),
        }
    }

    /// Adds the moves of later steps on the same image.
    pub(super) fn extend(&mut self, later: &Self) -> Result<(), String> {
        self.expect_size(later.source)?;
        self.moves.extend(&later.moves);
        Ok(())
    }

    /// The moves of a follower whose own size is `own`.
    pub(in crate::transform) fn moves_for(
        &self,
        own: Size,
        sampling: Sampling,
    ) -> Result<Vec<Move>, String> {
        let expected = sampling.size(self.source);
        if own != expected {
            let remedy = match own == expected.transposed() {
                true => {
                    "if it ignores the image's EXIF tag, give Decode(apply_exif_orientation=False)"
                }
                false => "give Follow their ratio as its scale",
            };
            return Err(format!(
                "it is {own}, but the image that it follows is {}, so it should be {expected}; \
                 {remedy}",
                self.source
            ));
        }
        let mut leader = self.source;
        let scaled = self.moves.iter().map(|it| {
            let from = sampling.size(leader);
            leader = it.size(leader);
            let to = sampling.size(leader).checked()?;
            // Where the smaller of the two sizes lies in the larger.
            let corner = |left, top| {
                let (across, down) =
                    (from.width.abs_diff(to.width), from.height.abs_diff(to.height));
                (sampling.length(left).min(across), sampling.length(top).min(down))
            };
            Ok(match *it {
                Move::Crop(rect) => {
                    let (left, top) = corner(rect.left, rect.top);
                    Move::Crop(Rect { left, top, size: to })
                }
                Move::Pad(border, mode) => {
                    let (left, top) = corner(border.left, border.top);
                    let (right, bottom) =
                        (to.width - from.width - left, to.height - from.height - top);
                    Move::Pad(Border { left, top, right, bottom }, mode)
                }
                Move::Resize(_, filter) => {
                    Move::Resize(to, sampling.filter(filter, true, from, to))
                }
                Move::Warp(_, warp) => {
                    let filter = sampling.filter(Filter::Nearest, false, from, to);
                    Move::Warp(to, warp.scaled(sampling.scale, filter))
                }
                flip => flip,
            })
        });
        scaled.collect()
    }

    /// Moves a follower's pixels as the leader's were.
    pub(super) fn replay<'a>(
        &self,
        canvas: &mut Canvas<'a>,
        sampling: Sampling,
        fill: &'a [u8],
    ) -> Result<(), String> {
        for it in self.moves_for(canvas.size(), sampling)? {
            match it {
                Move::Crop(rect) => canvas.crop(rect),
                Move::Pad(border, mode) => pad(canvas, border, fill, mode)?,
                Move::Resize(size, filter) => canvas.resize(size, filter)?,
                Move::Warp(size, warp) => canvas.warp(size, warp, fill)?,
                Move::Mirror => canvas.mirror(),
                Move::UpsideDown => canvas.turn_upside_down(),
            }
        }
        Ok(())
    }
}

/// Whether a step's geometry depends on its draws, as some trials on a small image show.
pub(in crate::transform) fn moves_at_random(step: &dyn Step) -> bool {
    const TRIALS: u64 = 64;
    const SIZE: Size = Size { width: 16, height: 12 };
    if step.output_size(None, 3).is_err() {
        return false;
    }
    let (pixels, mut scratch) = ([0; SIZE.width * SIZE.height * 3], Scratch::default());
    let mut trial = |number| {
        let source = Source::Tensor(View::new(&pixels, SIZE, 3, Layout::Chw));
        let mut canvas = Canvas::new(source, 3, &mut scratch);
        let applied = step.apply(&mut canvas, &mut Stream::new(Purpose::Augment, &[number]));
        applied.ok().map(|()| canvas.geometry().moves.clone())
    };
    // Only a random crop finds an image too small.
    let first = trial(0);
    first.is_none() || (1..TRIALS).any(|number| trial(number) != first)
}
