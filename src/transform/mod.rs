//! Transforms, which run inside the gather: each value is read once and written once.

mod arithmetic;
mod numbers;
mod one_hot;
mod pipeline;

use serde::{Deserialize, Serialize};

pub(crate) use pipeline::Pipeline;

pub use crate::decode::Color;
use crate::schema::DType;

/// One step in a column's list of transforms.
///
/// Arithmetic gives `f64` for an `f64` column and `f32` for any other, bit for bit as NumPy
/// computes the same expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub enum Transform {
    /// `x / 255`.
    ZeroToOne,
    /// `x / 127.5 - 1`, which takes 0 to −1 and 255 to 1.
    NegOneToOne,
    /// `(x - mean) / std`.
    Normalize {
        /// One number for all elements, or one for each channel or field.
        mean: Vec<f64>,
        /// Like `mean`. Zero counts as one, so a constant field becomes 0 instead of NaN.
        std: Vec<f64>,
    },
    /// Converts to another element type. Floats round; a value that an integer type cannot hold
    /// is an error.
    Cast(DType),
    /// Replaces NaN by this number.
    FillNaN(f64),
    /// Gives each row one axis.
    Flatten,
    /// Turns each class id into this many `f32` values: a one among zeros.
    OneHot(usize),
    /// Turns sparse rows into a tensor.
    ToDense,
}
