//! The options of `Normalize`.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

/// `(x - mean) / std`.
///
/// ```
/// use rowmap::transform::Normalize;
///
/// let by_channel = Normalize::new([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
/// let by_image = Normalize::new(vec![0.5; 3 * 32 * 32], [1.0]).mean_shape([3, 32, 32]);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[setters(into)]
#[non_exhaustive]
pub struct Normalize {
    /// One number for all elements, or one for each channel or field, or for each element in the
    /// order that rows have at this step.
    #[setters(skip)]
    pub mean: Vec<f64>,
    /// Like `mean`. Zero counts as one, so a constant field becomes 0 instead of NaN.
    #[setters(skip)]
    pub std: Vec<f64>,
    /// The shape of the array that `mean` came from. With it, a mean image that is laid out
    /// otherwise than the rows is an error.
    #[serde(default)]
    pub mean_shape: Vec<usize>,
    /// The same for `std`.
    #[serde(default)]
    pub std_shape: Vec<usize>,
}

impl Normalize {
    /// Subtracts `mean` and divides by `std`.
    pub fn new(mean: impl Into<Vec<f64>>, std: impl Into<Vec<f64>>) -> Self {
        Self { mean: mean.into(), std: std.into(), mean_shape: Vec::new(), std_shape: Vec::new() }
    }
}
