//! One image while a list of transforms is applied to it.
//!
//! Geometric steps are lazy. They are recorded in a fixed order: source crop, resampling, output
//! crop, border, flips. Pixels are computed only when the image is written, or when a step does not
//! fit that order. So a crop is never copied, and what it leaves out is neither decoded nor
//! resized.
//!
//! Each geometric operation is also noted as a [`Move`], which is all that a follower needs.

use std::mem::{replace, swap, take};
use std::ops::Add;

use super::PaddingMode;
use super::geometry::{Geometry, Move};
use super::warp::Warp;
use crate::decode::{
    Axis, Buffers, Color, Filter, ImageFile, Rect, Resampler, Size, Target, View, copy,
    image_buffer, in_layout,
};
use crate::memory;
use crate::schema::Layout;

/// About what a resize's weights take, for each pixel along a side of its source and its result.
const TAP_BYTES: u64 = 40;

/// Buffers that are reused from image to image.
#[derive(Default)]
pub(super) struct Scratch {
    decoded: Buffers,
    resampler: Resampler,
    /// Resampled planes, before they are interleaved.
    planes: Vec<u8>,
    interleaved: Vec<u8>,
    /// The pixels of [`Source::Rendered`].
    rendered: Vec<u8>,
    spare: Vec<u8>,
    /// What has been done to the latest image.
    pub(super) geometry: Geometry,
}

pub(super) enum Source<'a> {
    File(ImageFile<'a>, Color),
    Tensor(View<'a>),
    /// Planes in the scratch memory.
    Rendered(Size),
}

enum Resampling {
    Resize(Size, Filter),
    Warp(Warp),
}

/// Pixels of one colour around an image.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::transform) struct Border {
    pub(in crate::transform) left: usize,
    pub(in crate::transform) top: usize,
    pub(in crate::transform) right: usize,
    pub(in crate::transform) bottom: usize,
}

impl Border {
    pub(super) fn around(self, size: Size) -> Size {
        Size {
            width: self.left + size.width + self.right,
            height: self.top + size.height + self.bottom,
        }
    }
}

impl Add for Border {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let (left, right) = (self.left + more.left, self.right + more.right);
        Self { left, right, top: self.top + more.top, bottom: self.bottom + more.bottom }
    }
}

/// What is still to be done to the source.
#[derive(Default)]
struct Pending {
    /// The part of the source that is resampled, and how.
    resampling: Option<(Rect, Resampling)>,
    /// What is kept of the resampled part, or else of the source. It may be empty.
    window: Rect,
    border: Border,
    mirrored: bool,
    upside_down: bool,
}

pub(in crate::transform) struct Canvas<'a> {
    source: Source<'a>,
    channels: usize,
    pending: Pending,
    /// The colour of the border, and of the pixels that a warp maps from outside the image.
    fill: &'a [u8],
    scratch: &'a mut Scratch,
}

impl<'a> Canvas<'a> {
    pub(super) fn new(source: Source<'a>, channels: usize, scratch: &'a mut Scratch) -> Self {
        let size = match &source {
            Source::File(file, _) => file.size(),
            Source::Tensor(view) => view.size,
            Source::Rendered(size) => *size,
        };
        let pending = Pending { window: size.into(), ..Pending::default() };
        scratch.geometry.source = size;
        scratch.geometry.moves.clear();
        Self { source, channels, pending, fill: &[0], scratch }
    }

    pub(super) fn size(&self) -> Size {
        self.pending.border.around(self.pending.window.size)
    }

    pub(super) fn channels(&self) -> usize {
        self.channels
    }

    pub(super) fn geometry(&self) -> &Geometry {
        &self.scratch.geometry
    }

    fn note(&mut self, it: Move) {
        self.scratch.geometry.moves.push(it);
    }

    /// Says that the border which was just added is being filled from the image.
    pub(super) fn note_padding_mode(&mut self, mode: PaddingMode) {
        if let Some(Move::Pad(_, noted)) = self.scratch.geometry.moves.last_mut() {
            *noted = mode;
        }
    }

    pub(super) fn mirror(&mut self) {
        self.note(Move::Mirror);
        self.pending.mirrored ^= true;
    }

    pub(super) fn turn_upside_down(&mut self) {
        self.note(Move::UpsideDown);
        self.pending.upside_down ^= true;
    }

    /// Keeps `rect`, which must lie inside the image.
    pub(super) fn crop(&mut self, rect: Rect) {
        self.note(Move::Crop(rect));
        let Rect { left, top, size } = self.unflipped(rect);
        let Pending { window, border, .. } = &mut self.pending;
        // Splits `len` pixels from `start` along one axis. Returns how many are border before the
        // window, how many of the window's pixels are skipped, and how many are kept.
        let cut = |start: usize, len: usize, before: usize, window: usize| {
            let inside = |at: usize| at.saturating_sub(before).min(window);
            let skipped = inside(start);
            (before.saturating_sub(start).min(len), skipped, inside(start + len) - skipped)
        };
        let (before, skipped, width) = cut(left, size.width, border.left, window.size.width);
        (border.left, border.right) = (before, size.width - before - width);
        window.left += skipped;
        let (before, skipped, height) = cut(top, size.height, border.top, window.size.height);
        (border.top, border.bottom) = (before, size.height - before - height);
        window.top += skipped;
        window.size = Size { width, height };
    }

    /// Maps `rect` between flipped and unflipped coordinates.
    fn unflipped(&self, mut rect: Rect) -> Rect {
        if self.pending.mirrored {
            rect.left = self.size().width - rect.left - rect.size.width;
        }
        if self.pending.upside_down {
            rect.top = self.size().height - rect.top - rect.size.height;
        }
        rect
    }

    pub(super) fn pad(&mut self, mut more: Border, fill: &'a [u8]) -> Result<(), String> {
        if more == Border::default() {
            return Ok(());
        }
        self.note(Move::Pad(more, PaddingMode::Constant));
        let Pending { border, resampling, .. } = &self.pending;
        let filled =
            *border != Border::default() || matches!(resampling, Some((_, Resampling::Warp(_))));
        if filled && fill != self.fill {
            self.render()?;
        }
        let Pending { border, mirrored, upside_down, .. } = &mut self.pending;
        if *mirrored {
            swap(&mut more.left, &mut more.right);
        }
        if *upside_down {
            swap(&mut more.top, &mut more.bottom);
        }
        (*border, self.fill) = (*border + more, fill);
        Ok(())
    }

    pub(super) fn resize(&mut self, size: Size, filter: Filter) -> Result<(), String> {
        if size == self.size() {
            return Ok(());
        }
        self.note(Move::Resize(size, filter));
        self.resample(size, Resampling::Resize(size, filter))
    }

    pub(super) fn warp(&mut self, size: Size, warp: Warp, fill: &'a [u8]) -> Result<(), String> {
        self.note(Move::Warp(size, warp));
        self.resample(size, Resampling::Warp(warp))?;
        self.fill = fill;
        Ok(())
    }

    fn resample(&mut self, size: Size, how: Resampling) -> Result<(), String> {
        if !self.pending.only_crops() {
            self.render()?;
        }
        self.pending.resampling = Some((self.pending.window, how));
        self.pending.window = size.into();
        Ok(())
    }

    /// The image as it now stands, to be read. It may consume the source.
    pub(super) fn view(&mut self) -> Result<View<'_>, String> {
        if !self.pending.only_crops() {
            self.render()?;
        }
        let (window, Scratch { decoded, rendered, .. }) = (self.pending.window, &mut *self.scratch);
        Ok(match &mut self.source {
            Source::File(file, color) => file.read(window, *color, decoded)?,
            Source::Tensor(view) => view.crop(window),
            Source::Rendered(size) => {
                View::new(rendered, *size, self.channels, Layout::Chw).crop(window)
            }
        })
    }

    /// The image as it now stands, one channel after another, to be changed in place.
    pub(super) fn planes(&mut self) -> Result<&mut [u8], String> {
        let whole =
            matches!(self.source, Source::Rendered(size) if self.pending.window == size.into());
        if !(whole && self.pending.only_crops()) {
            self.render()?;
        }
        let len = self.size().area() * self.channels;
        Ok(&mut self.scratch.rendered[..len])
    }

    /// Gives the image this many channels, each equal to its first.
    pub(super) fn repeat_first_plane(&mut self, channels: usize) -> Result<(), String> {
        let (size, mut planes) = (self.size(), take(&mut self.scratch.spare));
        let first = &self.planes()?[..size.area()];
        let copies = image_buffer(&mut planes, size, channels)?.chunks_exact_mut(first.len());
        copies.for_each(|copy| copy.copy_from_slice(first));
        self.scratch.spare = replace(&mut self.scratch.rendered, planes);
        self.channels = channels;
        Ok(())
    }

    /// Applies the pending steps, and makes the result the new source. It costs one pass over the
    /// image.
    fn render(&mut self) -> Result<(), String> {
        let (size, mut planes) = (self.size(), take(&mut self.scratch.spare));
        self.write(image_buffer(&mut planes, size, self.channels)?, Layout::Chw)?;
        self.scratch.spare = replace(&mut self.scratch.rendered, planes);
        self.source = Source::Rendered(size);
        self.pending = Pending { window: size.into(), ..Pending::default() };
        Ok(())
    }

    /// Writes the image into `to`, which has room for exactly that. It may consume the source.
    pub(super) fn write(&mut self, to: &mut [u8], layout: Layout) -> Result<(), String> {
        let (size, channels) = (self.size(), self.channels);
        let Pending { window, border, mirrored, upside_down, .. } = self.pending;
        if border != Border::default() {
            fill_image(to, self.fill, layout);
        }
        let inside = self.unflipped(Rect { left: border.left, top: border.top, size: window.size });
        let Scratch { decoded, resampler, planes, interleaved, rendered, .. } = &mut *self.scratch;
        let needed = match &self.pending.resampling {
            // A damaged file is a bad row even when the crop shows none of it.
            _ if window.size.area() == 0 => Size { width: 1, height: 1 }.into(),
            None => window,
            Some((part, Resampling::Warp(_))) => *part,
            &Some((part, Resampling::Resize(to, filter))) => {
                let sides = [part.size, window.size].map(|size| size.width + size.height);
                if !memory::has_room((sides[0] + sides[1]) as u64 * TAP_BYTES) {
                    return Err(format!("there is no memory to resize an image to {to}"));
                }
                let axis =
                    |from, to, start, len| Axis { filter, from, to, window: start..start + len };
                let needed = resampler.prepare(
                    &axis(part.size.width, to.width, window.left, window.size.width),
                    &axis(part.size.height, to.height, window.top, window.size.height),
                );
                Rect { left: part.left + needed.left, top: part.top + needed.top, ..needed }
            }
        };
        let from = match &mut self.source {
            Source::File(file, color) => file.read(needed, *color, decoded)?,
            Source::Tensor(view) => view.crop(needed),
            Source::Rendered(size) => {
                View::new(rendered, *size, channels, Layout::Chw).crop(needed)
            }
        };
        if window.size.area() == 0 {
            return Ok(());
        }
        let mut to = Target::new(to, size, channels, layout).crop(inside);
        (to.mirrored, to.upside_down) = (mirrored, upside_down);
        match &self.pending.resampling {
            None => copy(from, to),
            Some((_, Resampling::Resize(..))) if layout == Layout::Chw => {
                resampler.run(from, to)?
            }
            Some((_, how)) => {
                let planes = image_buffer(planes, window.size, channels)?;
                match how {
                    Resampling::Warp(warp) => {
                        warp.run(
                            in_layout(from, Layout::Hwc, interleaved)?,
                            window,
                            self.fill,
                            planes,
                        );
                    }
                    Resampling::Resize(..) => {
                        resampler
                            .run(from, Target::new(planes, window.size, channels, Layout::Chw))?;
                    }
                }
                copy(View::new(planes, window.size, channels, Layout::Chw), to);
            }
        }
        Ok(())
    }
}

impl Pending {
    fn only_crops(&self) -> bool {
        let flipped = self.mirrored || self.upside_down;
        self.resampling.is_none() && self.border == Border::default() && !flipped
    }
}

/// Fills a whole image with a colour of one value, or one for each channel.
fn fill_image(image: &mut [u8], colour: &[u8], layout: Layout) {
    if layout == Layout::Chw || colour.len() == 1 {
        let planes = image.chunks_exact_mut(image.len() / colour.len());
        planes.zip(colour).for_each(|(plane, &value)| plane.fill(value));
    } else {
        image.chunks_exact_mut(colour.len()).for_each(|pixel| pixel.copy_from_slice(colour));
    }
}
