//! Drawing rows with replacement.

use crate::error::{Error, Result};
use crate::random::Stream;

/// The running totals of one weight a row.
pub(crate) struct Weights {
    totals: Vec<f64>,
    /// The last row with any weight, which takes a draw that rounds up to the whole sum.
    last: usize,
    /// Tells these weights from any others.
    pub(crate) digest: blake3::Hash,
}

impl Weights {
    pub(crate) fn new(weights: impl IntoIterator<Item = f64>) -> Result<Self> {
        let (mut totals, mut total, mut last) = (Vec::new(), 0.0, 0);
        for (row, weight) in weights.into_iter().enumerate() {
            if !(weight >= 0.0 && weight.is_finite()) {
                let problem =
                    format!("weights must be finite and not negative; row {row} has {weight}");
                return Err(Error::usage(problem));
            }
            if weight > 0.0 {
                last = row;
            }
            total += weight;
            totals.push(total);
        }
        if !(total > 0.0 && f64::is_finite(total)) {
            return Err(Error::usage(format!(
                "weights must have a positive, finite sum, not {total}"
            )));
        }
        Ok(Self { digest: blake3::hash(bytemuck::cast_slice(&totals)), totals, last })
    }

    pub(crate) fn draw(&self, mut stream: Stream) -> u64 {
        let target = stream.unit() * self.totals[self.last];
        self.totals[..self.last].partition_point(|&total| total <= target) as u64
    }
}
