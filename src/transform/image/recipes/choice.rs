//! Steps that hold other steps on pixels.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::decode::Size;
use crate::random::{Purpose, Stream};
use crate::transform::Transform;
use crate::transform::image::options::check_amount;
use crate::transform::image::{Canvas, Step};

fn inner(transform: &Transform) -> Result<&dyn Step, String> {
    transform.as_step().ok_or_else(|| {
        let remedy = match transform {
            Transform::Lambda(_) => "; with random=True, that can draw its own chance",
            _ => "",
        };
        let name = transform.name();
        format!("it can hold only steps that move or recolour pixels, not {name}{remedy}")
    })
}

/// [`Step::output_size`] of steps in a row, which must keep the number of channels.
fn size_after(
    transforms: &[Transform],
    size: Option<Size>,
    channels: usize,
) -> Result<Option<Size>, String> {
    transforms.iter().try_fold(size, |size, transform| {
        let (step, name) = (inner(transform)?, transform.name());
        if step.output_channels(channels) != channels {
            return Err(format!("its {name} changes the number of channels, which is {channels}"));
        }
        step.output_size(size, channels).map_err(|problem| format!("in its {name}, {problem}"))
    })
}

fn apply_all<'a>(
    transforms: &'a [Transform],
    canvas: &mut Canvas<'a>,
    draws: &mut Stream,
) -> Result<(), String> {
    transforms.iter().try_for_each(|transform| {
        inner(transform)?.apply(canvas, &mut Stream::new(Purpose::Augment, &[draws.next()]))
    })
}

/// Several transforms as one. In a column's list it stands for them, whatever they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Compose {
    /// In order.
    pub transforms: Vec<Transform>,
}

impl Compose {
    /// These transforms, in order.
    pub fn new(transforms: impl IntoIterator<Item = Transform>) -> Self {
        Self { transforms: transforms.into_iter().collect() }
    }

    /// A list in which each `Compose` is replaced by what it holds.
    pub(crate) fn flatten(transforms: &[Transform]) -> Vec<Transform> {
        let each = transforms.iter().flat_map(|transform| match transform {
            Transform::Compose(compose) => Self::flatten(&compose.transforms),
            other => vec![other.clone()],
        });
        each.collect()
    }
}

impl Step for Compose {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        size_after(&self.transforms, size, channels)
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        apply_all(&self.transforms, canvas, draws)
    }
}

/// Applies all of some steps on pixels, or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomApply {
    /// In order.
    #[setters(skip)]
    pub transforms: Vec<Transform>,
    /// The chance that they are applied. 0.5 by default.
    pub p: f64,
}

impl RandomApply {
    /// Applies these steps to half of the images.
    pub fn new(transforms: impl IntoIterator<Item = Transform>) -> Self {
        Self { transforms: transforms.into_iter().collect(), p: 0.5 }
    }
}

impl Step for RandomApply {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        check_amount("p", self.p, 1.0)?;
        size_after(&self.transforms, size, channels).map(|after| after.filter(|_| after == size))
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        if draws.unit() < self.p { apply_all(&self.transforms, canvas, draws) } else { Ok(()) }
    }
}

/// Applies one of some steps on pixels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomChoice {
    /// The steps to choose from.
    #[setters(skip)]
    pub transforms: Vec<Transform>,
    /// Each one's weight. They are equal by default.
    #[setters(into)]
    pub p: Vec<f64>,
}

impl RandomChoice {
    /// Chooses evenly among these steps.
    pub fn new(transforms: impl IntoIterator<Item = Transform>) -> Self {
        let transforms = Vec::from_iter(transforms);
        Self { p: vec![1.0; transforms.len()], transforms }
    }
}

impl Step for RandomChoice {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        let (steps, weights) = (self.transforms.len(), self.p.len());
        self.p.iter().try_for_each(|&weight| check_amount("p", weight, 1e100))?;
        if steps != weights {
            return Err(format!("p needs a weight for each step: {steps}, not {weights}"));
        } else if self.p.iter().all(|&weight| weight == 0.0) {
            return Err("it needs a step whose weight is above 0".into());
        }
        let sizes = self.transforms.chunks(1).map(|step| size_after(step, size, channels));
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        Ok(sizes[0].filter(|_| sizes.iter().all(|size| *size == sizes[0])))
    }

    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String> {
        let (drawn, mut sum) = (draws.unit() * self.p.iter().sum::<f64>(), 0.0);
        let passed = self.p[..self.p.len() - 1].iter().take_while(|&weight| {
            sum += weight;
            sum <= drawn
        });
        apply_all(&self.transforms[passed.count()..][..1], canvas, draws)
    }
}
