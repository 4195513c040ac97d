//! Shapes that come from options and headers, and so may be of any size.

use super::IngestOptions;
use crate::error::{Error, Result};

/// How many elements a shape holds, or `usize::MAX` if that is more.
pub(super) fn elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |all, &size| all.saturating_mul(size))
}

/// Refuses `--label-shape` without `--labels`, for formats whose own labels cannot be reshaped.
pub(super) fn check_label_shape(options: &IngestOptions) -> Result<()> {
    if options.label_shape.is_some() && options.labels.is_none() {
        return Err(Error::usage(
            "this source's own labels have no shape to give, so --label-shape needs --labels",
        ));
    }
    Ok(())
}
