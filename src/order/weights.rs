//! Weighted sampling of rows, with replacement.

use crate::error::{Error, Result};
use crate::memory;
use crate::random::Stream;
use crate::value::spans;

/// A draw searches about this many totals, which lie in one cache line.
const ROWS_PER_BUCKET: usize = 8;

/// The cumulative sums of the rows' weights.
pub(crate) struct Weights {
    /// The sums before the last row with any weight. That row takes every draw beyond them.
    totals: Vec<f64>,
    sum: f64,
    /// A guide table: the rows that the draws 0, 1/n, 2/n, … 1 give. Any other draw's row lies
    /// between two of them.
    guide: Vec<usize>,
    /// Identifies these weights.
    pub(crate) digest: blake3::Hash,
}

impl Weights {
    /// The weights become their own running totals.
    pub(crate) fn new(mut totals: Vec<f64>) -> Result<Self> {
        let (mut total, mut last, mut hasher) = (0.0, 0, blake3::Hasher::new());
        for span in spans(totals.len(), size_of::<f64>()) {
            let span = span?;
            for row in span.clone() {
                let weight = totals[row];
                if !(weight >= 0.0 && weight.is_finite()) {
                    let problem =
                        format!("weights must be finite and not negative; row {row} has {weight}");
                    return Err(Error::usage(problem));
                }
                if weight > 0.0 {
                    last = row;
                }
                total += weight;
                totals[row] = total;
            }
            hasher.update(bytemuck::cast_slice(&totals[span]));
        }
        if !(total > 0.0 && f64::is_finite(total)) {
            return Err(Error::usage(format!(
                "weights must have a positive, finite sum, not {total}"
            )));
        }
        totals.truncate(last);
        // With a power of two, a draw's bucket is found with no rounding.
        let (buckets, mut row) = ((last / ROWS_PER_BUCKET).next_power_of_two(), 0);
        let mut row_at = |bucket: usize| {
            let target = bucket as f64 / buckets as f64 * total;
            row += totals[row..].iter().take_while(|&&total| total <= target).count();
            row
        };
        let mut guide = memory::list(buckets as u64 + 1, "the rows' weights", "take a subset")?;
        for span in spans(buckets + 1, ROWS_PER_BUCKET * size_of::<f64>()) {
            guide.extend(span?.map(&mut row_at));
        }
        Ok(Self { guide, totals, sum: total, digest: hasher.finalize() })
    }

    pub(crate) fn draw(&self, mut stream: Stream) -> u64 {
        let unit = stream.unit();
        let bucket = (unit * (self.guide.len() - 1) as f64) as usize;
        let (first, last, target) = (self.guide[bucket], self.guide[bucket + 1], unit * self.sum);
        (first + self.totals[first..last].partition_point(|&total| total <= target)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Purpose;

    #[test]
    fn the_guide_gives_the_rows_of_a_search_over_all_totals() -> Result<()> {
        let mut random = Stream::new(Purpose::Weighted, &[]);
        for rows in (1..40).chain([1000]) {
            // Runs of zeros, and weights too small to change the total.
            let weight = |_| [0.0, 0.0, 1e-30, 1.0, 1.0, 300.0][random.below(6) as usize];
            let mut each = Vec::from_iter((0..rows).map(weight));
            each[rows / 2] = 1.0;
            let weights = Weights::new(each.clone())?;
            for draw in 0..2000 {
                let stream = Stream::new(Purpose::Weighted, &[rows as u64, draw]);
                let target = stream.clone().unit() * each.iter().sum::<f64>();
                let row = weights.totals.partition_point(|&total| total <= target);
                assert_eq!(weights.draw(stream), row as u64);
                assert!(each[row] > 0.0);
            }
        }
        Ok(())
    }
}
