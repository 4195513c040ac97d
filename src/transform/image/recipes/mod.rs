//! The steps of current training recipes, with torchvision's names, arguments and distributions.

mod auto;
mod choice;
mod erasing;
mod filters;
mod geometry;
mod policies;
mod tone;

pub use auto::{AutoAugment, RandAugment, TrivialAugmentWide};
pub use choice::{Compose, RandomApply, RandomChoice};
pub use erasing::RandomErasing;
pub use filters::{GaussianBlur, RandomAdjustSharpness};
pub use geometry::{Letterbox, RandomRotation, ScaleJitter};
pub use policies::AutoAugmentPolicy;
pub use tone::{
    Grayscale, RandomAutocontrast, RandomEqualize, RandomGrayscale, RandomInvert, RandomPosterize,
    RandomSolarize,
};
