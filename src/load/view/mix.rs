//! A view that interleaves datasets in given proportions.

use std::sync::Arc;

use super::{apportion, concat, identity};
use crate::error::{Error, Result};
use crate::format::MAX_ROWS;
use crate::load::Dataset;
use crate::load::origins::RowMap;

/// Only a mix so long that `f64` blurs its counts needs more than two.
const MAX_LENGTHS_TRIED: usize = 1 << 16;

/// Spreads each dataset's share evenly over the rows that earlier datasets left.
struct Interleave {
    /// Each dataset's number of rows, and how many of the mix's rows it fills.
    shares: Vec<(u64, u64)>,
    rows: u64,
}

fn scale(value: u64, times: u64, over: u64) -> u64 {
    (u128::from(value) * u128::from(times) / u128::from(over)) as u64
}

impl RowMap for Interleave {
    fn get(&self, mut row: u64) -> u64 {
        let (mut left, mut base) = (self.rows, 0);
        for &(rows, share) in &self.shares {
            let before = scale(row, share, left);
            if scale(row + 1, share, left) > before {
                // The last, partial lap is spread out too, since rows are often sorted by class.
                let spare = share % rows;
                return base
                    + before
                        .checked_sub(share - spare)
                        .map_or_else(|| before % rows, |late| scale(late, rows, spare));
            }
            (row, left, base) = (row - before, left - share, base + rows);
        }
        unreachable!("the shares add up to the row count")
    }
}

/// A view in which each dataset fills its proportion of the rows, evenly interleaved.
///
/// By default it is just long enough to hold every row of every dataset, so the smaller ones
/// repeat. With fewer `rows` than that, a dataset gives evenly spaced rows.
pub fn mix(datasets: &[Dataset], proportions: &[f64], rows: Option<u64>) -> Result<Dataset> {
    let all = concat(datasets)?;
    let whole: f64 = proportions.iter().sum();
    if proportions.len() != datasets.len()
        || !whole.is_finite()
        || proportions.iter().any(|&share| share <= 0.0)
    {
        return Err(Error::usage("mix needs one positive proportion for each dataset"));
    }
    if datasets.iter().any(Dataset::is_empty) {
        return Err(Error::usage("mix cannot draw from an empty dataset"));
    }
    let enough = datasets
        .iter()
        .zip(proportions)
        .map(|(dataset, share)| (dataset.rows as f64 * whole / share - 1e-6).ceil() as u64);
    // Rounding can leave a dataset one row short at first.
    let holds_all = |&rows: &u64| {
        apportion(rows, proportions).iter().zip(datasets).all(|(&share, it)| share >= it.rows)
    };
    let rows = rows.or_else(|| (enough.max()?..=MAX_ROWS).take(MAX_LENGTHS_TRIED).find(holds_all));
    let rows = rows.filter(|&rows| rows <= MAX_ROWS);
    let rows = rows.ok_or_else(|| Error::usage("a mix holds at most 2^53 rows"))?;
    let counts = apportion(rows, proportions);
    let shares = datasets.iter().map(Dataset::len).zip(counts.iter().copied()).collect();
    let origins = all.origins.mapped(0, Some(Arc::new(Interleave { shares, rows })), rows);
    Ok(all.with_rows(origins, identity("mix", [&all], &counts)?))
}
