//! A list of transforms, sorted into those that move pixels and those that work on numbers.

use super::{Decode, RandomErasing, RandomGain, RandomHorizontalFlip, Sampling, Step};
use crate::decode::{Color, Size};
use crate::schema::{Column, DType, Kind, Layout};
use crate::transform::Follow;
use crate::transform::pipeline::Context;

/// What a row holds.
#[derive(Clone, Copy)]
pub(super) enum Input {
    Files { exif: bool },
    Tensor { size: Size, channels: usize, layout: Layout },
}

/// How a transform is handled in a list that is applied to images.
pub(in crate::transform) enum Role<'a> {
    Decode(&'a Decode),
    /// It comes before any step but `Decode`.
    Follow(&'a Follow),
    Pixels(Box<dyn Step>),
    Mirror(RandomHorizontalFlip),
    Layout(Layout),
    Gain(RandomGain),
    Erase(&'a RandomErasing),
    /// It treats all pixels alike, so flips and layouts may be moved in front of it.
    Numeric,
    /// It has a parameter for each element.
    PerElement,
    /// It removes the image's axes.
    Flatten,
    /// It makes no sense on images.
    Unsupported,
}

impl Role<'_> {
    pub(in crate::transform) fn needs_images(&self) -> bool {
        !matches!(self, Self::Numeric | Self::PerElement | Self::Flatten | Self::Unsupported)
    }

    pub(in crate::transform) fn is_numeric(&self) -> bool {
        matches!(self, Self::Numeric | Self::PerElement | Self::Flatten | Self::Gain(_))
    }
}

/// The steps of a list that run on `u8` pixels, before any arithmetic.
pub(in crate::transform) struct ImagePipeline {
    /// The column that is read.
    column: Column,
    pub(super) input: Input,
    /// The colour mode to decode to. `None` keeps a tensor's channels.
    pub(super) color: Option<Color>,
    /// The channels of the result.
    pub(super) channels: usize,
    pub(super) context: Context,
    /// How it takes another column's geometry, and the colour of what that adds.
    pub(super) follow: Option<(Sampling, [u8; 1])>,
    /// Each step with its index in the list, which seeds its random draws.
    pub(super) steps: Vec<(usize, Box<dyn Step>)>,
    pub(super) gain: Option<(usize, RandomGain)>,
    /// A flip that follows `Flatten` or a `Normalize` by a mean image, and so cannot be moved
    /// before it. It runs last.
    pub(super) deferred_flip: Option<(usize, RandomHorizontalFlip)>,
    /// Those that follow arithmetic. They run on its result, after any deferred flip.
    pub(in crate::transform) erasings: Vec<(usize, RandomErasing)>,
    /// The size of the result, or `None` if it depends on the row.
    size: Option<Size>,
    /// `None` keeps a grey tensor's two axes.
    pub(super) layout: Option<Layout>,
    has_numeric_step: bool,
    has_per_element_step: bool,
}

impl ImagePipeline {
    pub(in crate::transform) fn new(column: &Column, context: Context) -> Result<Self, String> {
        let tensor = |height, width, channels, layout| {
            let size = Size { width, height };
            (Input::Tensor { size, channels, layout }, (size.area() > 0).then_some(size), channels)
        };
        let (input, size, channels) = match (column.kind, column.layout, &column.shape[..]) {
            (Kind::Bytes, ..) => (Input::Files { exif: true }, None, Color::Rgb.channels()),
            (Kind::Tensor, _, [_, _] | [_, _, _]) if column.dtype != DType::U8 => {
                return Err(format!("it is {column}, and pixels are u8; ingest with --dtype u8"));
            }
            (Kind::Tensor, Some(Layout::Chw), &[c, h, w]) => tensor(h, w, c, Layout::Chw),
            (Kind::Tensor, Some(Layout::Hwc), &[h, w, c]) => tensor(h, w, c, Layout::Hwc),
            (Kind::Tensor, _, &[h, w]) => tensor(h, w, 1, Layout::Chw),
            (Kind::Tensor, _, [_, _, _]) => {
                return Err(
                    "its channel axis is unknown; ingest it with --layout chw or hwc".into()
                );
            }
            (Kind::Tensor, _, [_]) => {
                return Err(format!("it is {column}, not an image; ingest it with --shape"));
            }
            _ => return Err(format!("it is {column}, not an image")),
        };
        let files = column.kind == Kind::Bytes;
        Ok(Self {
            column: column.clone(),
            input,
            color: files.then_some(Color::Rgb),
            channels,
            context,
            follow: None,
            steps: Vec::new(),
            gain: None,
            deferred_flip: None,
            erasings: Vec::new(),
            size,
            layout: if files { Some(Layout::Hwc) } else { column.layout },
            has_numeric_step: false,
            has_per_element_step: false,
        })
    }

    pub(in crate::transform) fn add(&mut self, index: usize, role: Role<'_>) -> Result<(), String> {
        let may_follow_erasing = matches!(role, Role::Erase(_) | Role::Layout(_) | Role::Flatten);
        match role {
            _ if !(self.erasings.is_empty() || may_follow_erasing) => {
                return Err("put it before RandomErasing".into());
            }
            Role::Decode(_) if index > 0 => return Err("it must come first in the list".into()),
            Role::Decode(_) if self.channels > 4 => {
                return Err(format!("it has {} channels, and Decode takes up to 4", self.channels));
            }
            Role::Decode(&Decode { mode, apply_exif_orientation }) => {
                if let Input::Files { exif } = &mut self.input {
                    *exif = apply_exif_orientation;
                }
                (self.color, self.channels) = (Some(mode), mode.channels());
                self.layout = Some(Layout::Hwc);
            }
            Role::Follow(follow) => {
                let (sampling, fill) = (follow.sampling(), follow.fill as u8);
                if f64::from(fill) != follow.fill {
                    return Err(format!("a picture's fill must be 0 to 255, not {}", follow.fill));
                }
                self.size =
                    self.context.leader.map(|it| sampling.size(it).checked()).transpose()?;
                self.follow = Some((sampling, [fill]));
            }
            Role::Pixels(_) if self.has_numeric_step => {
                return Err("it works on pixels, so put it before scaling, Cast and Flatten".into());
            }
            Role::Pixels(step) => self.push(index, step)?,
            Role::Mirror(flip) if !self.has_per_element_step => self.push(index, Box::new(flip))?,
            Role::Mirror(flip) => {
                flip.output_size(self.size, self.channels)?;
                set_once(&mut self.deferred_flip, (index, flip))?;
            }
            Role::Layout(_) if self.has_per_element_step => {
                return Err("put it before Flatten, and before a Normalize by a mean image".into());
            }
            Role::Layout(layout) => self.layout = Some(layout),
            Role::Gain(gain) => {
                gain.check()?;
                set_once(&mut self.gain, (index, gain))?;
                self.has_numeric_step = true;
            }
            Role::Erase(step) if self.has_numeric_step => self.erasings.push((index, step.clone())),
            Role::Erase(step) => self.push(index, Box::new(step.clone()))?,
            Role::Unsupported => return Err("it holds images".into()),
            Role::Numeric => self.has_numeric_step = true,
            Role::PerElement if self.deferred_flip.is_some() => {
                return Err("put the flip after it, or before Flatten and every mean image".into());
            }
            Role::PerElement | Role::Flatten => {
                (self.has_numeric_step, self.has_per_element_step) = (true, true)
            }
        }
        Ok(())
    }

    fn push(&mut self, index: usize, step: Box<dyn Step>) -> Result<(), String> {
        self.size = step.output_size(self.size, self.channels)?;
        self.channels = step.output_channels(self.channels);
        if self.channels > 1 {
            self.layout.get_or_insert(Layout::Chw);
        }
        self.steps.push((index, step));
        Ok(())
    }

    /// Whether its results are the pixels of its canvas.
    pub(in crate::transform) fn gives_pixels(&self) -> bool {
        !self.has_numeric_step
    }

    pub(in crate::transform) fn channels(&self) -> usize {
        self.channels
    }

    /// The size of every result, if the list fixes it.
    pub(in crate::transform) fn size(&self) -> Option<Size> {
        self.size
    }

    /// The column of results that have this size, before any work on numbers. With no size, the
    /// height and width are 0, as a loader reports them.
    pub(in crate::transform) fn pixels(&self, size: Option<Size>) -> Column {
        let Size { width, height } = size.unwrap_or_default();
        let shape: &[usize] = match self.layout {
            Some(Layout::Chw) => &[self.channels, height, width],
            Some(Layout::Hwc) => &[height, width, self.channels],
            None => &[height, width],
        };
        let column = Column::tensor(&self.column.name, DType::U8, shape);
        Column { layout: self.layout, nullable: self.column.nullable, ..column }
    }
}

fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), String> {
    slot.replace(value).map_or(Ok(()), |_| Err("the list already has one there".into()))
}
