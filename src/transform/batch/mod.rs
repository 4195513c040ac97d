//! Steps on whole batches, which mix each row with the one before it, and its label with that one's.
//!
//! The first row is mixed with the last that is no filler. Filler is left unmixed, so it never
//! reaches a row that counts.

mod beta;

use derive_setters::Setters;
use serde::Deserialize;

use crate::error::{Error, Result, require};
use crate::memory;
use crate::random::{Purpose, Stream};
use crate::schema::{DType, Layout};
use crate::value::{Buffer, Tensor};

/// The rows, and their labels as `f32` probabilities.
pub(crate) type Mixed = [Tensor<'static>; 2];

/// Blends pairs of rows, as torchvision's `MixUp` does.
#[derive(Clone, Debug, PartialEq, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct MixUp {
    /// A row's own share is drawn from Beta(`alpha`, `alpha`), once a batch. 1 by default.
    pub alpha: f64,
    /// How many classes there are. Labels that are probabilities already do not need it.
    pub num_classes: Option<usize>,
    /// The column to mix, which holds floats: `"data"` by default.
    #[setters(into)]
    pub column: String,
    /// The column of class ids or probabilities: `"label"` by default.
    #[setters(into)]
    pub labels: String,
}

/// Pastes one rectangle of each image into the next, as torchvision's `CutMix` does.
#[derive(Clone, Debug, PartialEq, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct CutMix {
    /// The share outside the rectangle is drawn from Beta(`alpha`, `alpha`), before the image's
    /// edges clip it. 1 by default.
    pub alpha: f64,
    /// How many classes there are. Labels that are probabilities already do not need it.
    pub num_classes: Option<usize>,
    /// The column of images: `"data"` by default.
    #[setters(into)]
    pub column: String,
    /// The column of class ids or probabilities: `"label"` by default.
    #[setters(into)]
    pub labels: String,
    /// Where the channels are. By default the column says, or else they are the axis of up to 4.
    pub layout: Option<Layout>,
}

impl Default for MixUp {
    fn default() -> Self {
        Self { alpha: 1.0, num_classes: None, column: "data".into(), labels: "label".into() }
    }
}

impl Default for CutMix {
    fn default() -> Self {
        let MixUp { alpha, num_classes, column, labels } = MixUp::default();
        Self { alpha, num_classes, column, labels, layout: None }
    }
}

impl MixUp {
    /// Mixes tensors whose last `pad` rows are filler.
    #[doc(hidden)]
    pub fn mix(&self, rows: &Tensor, labels: &Tensor, pad: usize, seed: u64) -> Result<Mixed> {
        let (pairs, share, _) = draw(self.alpha, rows, pad, seed)?;
        let labels = probabilities(labels, &self.labels, self.num_classes, rows.len())?;
        if !rows.dtype().is_float() {
            return Err(Error::usage(format!(
                "MixUp needs floats, and {:?} holds {}; end its transforms with ZeroToOne, \
                 Normalize or Cast",
                self.column,
                rows.dtype()
            )));
        }
        Ok([pairs.blend(rows, share)?, pairs.blend(&labels, share)?])
    }
}

impl CutMix {
    /// Mixes tensors whose last `pad` rows are filler.
    #[doc(hidden)]
    pub fn mix(&self, images: &Tensor, labels: &Tensor, pad: usize, seed: u64) -> Result<Mixed> {
        let (pairs, share, mut stream) = draw(self.alpha, images, pad, seed)?;
        let labels = probabilities(labels, &self.labels, self.num_classes, images.len())?;
        let [height, width, channels] = self.axes(images.shape())?;
        let [across, down] = [width, height].map(|side| {
            let middle = stream.below(side as u64) as usize;
            let half = (0.5 * (1.0 - share).sqrt() * side as f64) as usize;
            middle.saturating_sub(half)..side.min(middle + half)
        });
        let pixel_bytes = channels * images.dtype().size();
        let pasted = across.start * pixel_bytes..across.end * pixel_bytes;
        let line_bytes = width * pixel_bytes;
        let mixed = pairs.map(images, |out: &mut [u8], own, other| {
            out.copy_from_slice(own);
            let lines = out.chunks_exact_mut(line_bytes).zip(other.chunks_exact(line_bytes));
            for (_, (out, other)) in lines.enumerate().filter(|it| down.contains(&(it.0 % height)))
            {
                out[pasted.clone()].copy_from_slice(&other[pasted.clone()]);
            }
        })?;
        let share = 1.0 - (across.len() * down.len()) as f64 / (width * height).max(1) as f64;
        Ok([mixed, pairs.blend(&labels, share)?])
    }

    /// The height, the width, and how many elements lie together in each pixel.
    fn axes(&self, shape: &[usize]) -> Result<[usize; 3]> {
        match (&shape[1..], self.layout) {
            (&[height, width], _)
            | (&[.., height, width], Some(Layout::Chw))
            | (&[..=4, height, width @ (5..)], None) => Ok([height, width, 1]),
            (&[.., height, width, channels], Some(Layout::Hwc))
            | (&[height @ (5..), width, channels @ ..=4], None) => Ok([height, width, channels]),
            ([_, _, _, ..], _) => Err(Error::usage(format!(
                "CutMix cannot tell where the channels of {:?} are in {shape:?}; give it \
                 layout=\"chw\" or \"hwc\"",
                self.column
            ))),
            _ => Err(Error::usage(format!(
                "CutMix needs images, and {:?} has the shape {shape:?}",
                self.column
            ))),
        }
    }
}

/// A batch's pairs, the share that each row keeps of itself, and the stream of further draws.
fn draw(alpha: f64, rows: &Tensor, pad: usize, seed: u64) -> Result<(Pairs, f64, Stream)> {
    require((1e-9..=1e9).contains(&alpha), "alpha must be above 0, from 1e-9 to 1e9")?;
    require(!rows.shape().is_empty(), "only a column with an axis of rows can be mixed")?;
    let mut stream = Stream::new(Purpose::Batch, &[seed]);
    let share = beta::beta(alpha, &mut stream);
    Ok((Pairs { real: rows.len().saturating_sub(pad) }, share, stream))
}

/// The labels as one row of probabilities each.
fn probabilities(
    labels: &Tensor,
    name: &str,
    classes: Option<usize>,
    rows: usize,
) -> Result<Tensor<'static>> {
    let classes = match (labels.shape(), classes) {
        (&[count], Some(classes)) if count == rows => classes,
        (&[count], None) if count == rows => {
            return Err(Error::usage(format!("{name:?} holds class ids, so give num_classes")));
        }
        (&[count, width], _) if count == rows && classes.is_none_or(|it| it == width) => {
            return labels.cast(DType::F32);
        }
        (shape, _) => {
            let width = classes.map_or("classes".into(), |it| it.to_string());
            let expected = format!("[{rows}] or [{rows}, {width}]");
            let what = format!("the shape of {name:?}");
            return Err(Error::mismatch(what, expected, format!("{shape:?}")));
        }
    };
    let bytes = rows.saturating_mul(classes).saturating_mul(size_of::<f32>());
    memory::require(bytes as u64, "the mixed labels", "lower num_classes")?;
    let mut buffer = Buffer::zeroed(bytes)?;
    let one_hot = buffer.cast_mut::<f32>();
    for (row, &id) in labels.cast(DType::F64)?.as_slice::<f64>()?.iter().enumerate() {
        if !(0.0..classes as f64).contains(&id) || id.fract() != 0.0 {
            let expected = format!("class ids below num_classes, which is {classes}");
            return Err(Error::mismatch(format!("column {name:?}"), expected, id));
        }
        one_hot[row * classes + id as usize] = 1.0;
    }
    Ok(Tensor::new(DType::F32, vec![rows, classes], buffer))
}

/// Which row each is mixed with.
struct Pairs {
    /// The rows before the filler.
    real: usize,
}

impl Pairs {
    /// A new tensor, each of whose real rows `mix` writes from that row and its partner.
    fn map<T: bytemuck::Pod>(
        &self,
        tensor: &Tensor,
        mix: impl Fn(&mut [T], &[T], &[T]),
    ) -> Result<Tensor<'static>> {
        let (all, mut buffer) = (tensor.buffer.cast::<T>(), Buffer::zeroed(tensor.buffer.len())?);
        let width = (all.len() / tensor.len().max(1)).max(1);
        let row = |at: usize| &all[at * width..][..width];
        for (at, out) in buffer.cast_mut::<T>().chunks_exact_mut(width).enumerate() {
            match at < self.real {
                true => mix(out, row(at), row((at + self.real - 1) % self.real)),
                false => out.copy_from_slice(row(at)),
            }
        }
        Ok(Tensor::new(tensor.dtype(), tensor.shape().to_vec(), buffer))
    }

    /// Each row of floats keeps `share` of itself, and takes the rest from its partner.
    fn blend(&self, tensor: &Tensor, share: f64) -> Result<Tensor<'static>> {
        fn weigh<T>(ours: T, theirs: T) -> impl Fn(&mut [T], &[T], &[T])
        where
            T: Copy + std::ops::Add<Output = T> + std::ops::Mul<Output = T>,
        {
            move |out, own, other| {
                for ((out, &own), &other) in out.iter_mut().zip(own).zip(other) {
                    *out = other * theirs + own * ours;
                }
            }
        }
        match tensor.dtype() {
            DType::F64 => self.map(tensor, weigh(share, 1.0 - share)),
            DType::F32 => self.map(tensor, weigh(share as f32, (1.0 - share) as f32)),
            narrow => self.blend(&tensor.cast(DType::F32)?, share)?.cast(narrow),
        }
    }
}
