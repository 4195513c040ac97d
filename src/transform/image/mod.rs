//! Transforms of images: what each one is, and how a list of them runs on a batch.

mod affine;
mod batch;
mod canvas;
mod center;
mod color;
mod decode;
mod flip;
mod geometry;
mod jitter;
mod list;
mod options;
mod pad;
mod random_crop;
mod recipes;
mod resize;
mod resized_crop;
#[cfg(test)]
mod tests;
mod warp;

pub use affine::{RandomAffine, RandomWarp};
pub(super) use batch::{BatchWriter, Links, ViewWriter};
pub use center::{CenterCrop, FitCrop};
pub use decode::Decode;
pub use flip::{RandomHorizontalFlip, RandomVerticalFlip};
pub(super) use geometry::{Geometries, Geometry, Move, Sampling, moves_at_random};
pub use jitter::{ColorJitter, HlsJitter, PcaNoise, RandomGain};
pub(super) use list::{ImagePipeline, Role};
pub use options::{Extent, Interpolation, PaddingMode, Spread};
pub use pad::Pad;
pub(super) use pad::padding_sources;
pub use random_crop::RandomCrop;
pub use recipes::*;
pub use resize::Resize;
pub use resized_crop::{RandomAreaCrop, RandomResizedCrop, RandomSquareCrop};
pub(super) use warp::Warp;

use crate::decode::Size;
use crate::random::Stream;
use canvas::Canvas;

/// A transform that takes pixels to pixels. An error is a message without the column or row.
pub(super) trait Step: Send + Sync {
    /// Checks the options, and gives the size of the result if that is the same for every row.
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String>;

    /// How many channels the result has.
    fn output_channels(&self, channels: usize) -> usize {
        channels
    }

    /// Applies to one image. The order of the draws is fixed by format-spec.md.
    fn apply<'a>(&'a self, canvas: &mut Canvas<'a>, draws: &mut Stream) -> Result<(), String>;
}
