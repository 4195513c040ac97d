//! Splitting a dataset at random into views that keep its order.

use super::apportion;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::order::Permutation;
use crate::random::{Purpose, Stream};

impl Dataset {
    /// Deals the rows at random into one view for each of `fractions`, which add up to 1.
    ///
    /// With `stratify`, each class of that column is divided in the same fractions. Each view
    /// keeps the rows in their present order, and lists them at 4 bytes a row.
    pub fn split(&self, fractions: &[f64], seed: u64, stratify: Option<&str>) -> Result<Vec<Self>> {
        let whole: f64 = fractions.iter().sum();
        if !((whole - 1.0).abs() < 1e-6 && fractions.iter().all(|&fraction| fraction >= 0.0)) {
            return Err(Error::usage(format!(
                "a split's fractions must not be negative and must add up to 1, unlike {fractions:?}"
            )));
        }
        let classes = match stratify {
            Some(column) => self.rows_by_class(column)?,
            None => vec![(0..self.rows).collect()],
        };
        let mut parts = vec![Vec::new(); fractions.len()];
        let mut dealt = 0;
        for (class, rows) in classes.iter().enumerate() {
            // Each class makes up for the rounding of those before it, so that even classes of
            // one row reach every part.
            dealt += rows.len() as u64;
            let owed = apportion(dealt, fractions)
                .into_iter()
                .zip(&parts)
                .map(|(due, part)| due.saturating_sub(part.len() as u64));
            let ends: Vec<u64> =
                owed.scan(0, |end, owed| Some(*end + owed).inspect(|sum| *end = *sum)).collect();
            let mut ranks: Vec<u64> = (0..rows.len() as u64).collect();
            Permutation::new(rows.len() as u64, Stream::new(Purpose::Split, &[seed, class as u64]))
                .apply(&mut ranks);
            for (&row, rank) in rows.iter().zip(ranks) {
                parts[ends.partition_point(|&end| end <= rank)].push(row);
            }
        }
        parts.iter_mut().for_each(|rows| rows.sort_unstable());
        parts.into_iter().map(|rows| self.subset(rows)).collect()
    }
}
