//! Splitting a dataset at random into views that keep its order.

use super::apportion;
use super::rows::RowNumber;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::order::Permutation;
use crate::random::{Purpose, Stream};

/// Rows are dealt this many at a time, so that only the result grows with the dataset.
const DEAL: usize = 4096;

impl Dataset {
    /// Deals the rows at random into one view for each of `fractions`, which add up to 1, or are
    /// whole numbers of rows that add up to all.
    ///
    /// With `stratify`, each class of that column is divided in the same fractions. Each view
    /// keeps the rows in their present order, and lists them at 4 bytes a row.
    pub fn split(&self, fractions: &[f64], seed: u64, stratify: Option<&str>) -> Result<Vec<Self>> {
        let whole: f64 = fractions.iter().sum();
        let are_counts = whole == self.rows.max(1) as f64
            && fractions.iter().all(|fraction| fraction.fract() == 0.0);
        if !(are_counts || (whole - 1.0).abs() < 1e-6) || fractions.iter().any(|&it| it < 0.0) {
            return Err(Error::usage(format!(
                "a split takes fractions that add up to 1 or row counts that add up to {}, \
                 with none negative, unlike {fractions:?}",
                self.rows
            )));
        }
        let classes = stratify.map(|column| self.rows_by_class(column, true)).transpose()?;
        match u32::try_from(self.rows) {
            Ok(_) => self.deal::<u32>(fractions, seed, classes),
            Err(_) => self.deal::<u64>(fractions, seed, classes),
        }
    }

    fn deal<T: RowNumber>(
        &self,
        fractions: &[f64],
        seed: u64,
        classes: Option<Vec<Vec<u64>>>,
    ) -> Result<Vec<Self>> {
        let room = |rows: u64| {
            let mut part = Vec::<T>::new();
            part.try_reserve_exact(rows as usize + 1).map(|()| part).map_err(|_| {
                Error::usage(format!(
                    "a random split lists its rows, and {} do not fit in memory; \
                     take ranges of rows with subset instead",
                    self.rows
                ))
            })
        };
        let parts = apportion(self.rows, fractions).into_iter().map(room).collect::<Result<_>>()?;
        let mut dealer = Dealer { fractions, seed, parts };
        match classes {
            None => dealer.deal(0, self.rows, |row| row),
            Some(classes) => {
                for (class, rows) in (0..).zip(classes) {
                    dealer.deal(class, rows.len() as u64, |member| rows[member as usize]);
                }
                // A stable sort merges the classes' runs.
                dealer.parts.iter_mut().for_each(|rows| rows.sort());
            }
        }
        Ok(dealer.parts.into_iter().map(|rows| self.listed(rows)).collect())
    }
}

struct Dealer<'a, T> {
    fractions: &'a [f64],
    seed: u64,
    parts: Vec<Vec<T>>,
}

impl<T: RowNumber> Dealer<'_, T> {
    /// Deals one class, whose members are the rows that `row` gives for `0..members`.
    fn deal(&mut self, class: u64, members: u64, row: impl Fn(u64) -> u64) {
        // Each class makes up for the rounding of those before it, so that even classes of one
        // row reach every part.
        let dealt = members + self.parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let (mut ends, mut end) = (apportion(dealt, self.fractions), 0);
        for (due, part) in ends.iter_mut().zip(&self.parts) {
            end += due.saturating_sub(part.len() as u64);
            *due = end;
        }
        let shuffled = Permutation::new(members, Stream::new(Purpose::Split, &[self.seed, class]));
        for first in (0..members).step_by(DEAL) {
            let mut ranks = Vec::from_iter((first..members).take(DEAL));
            shuffled.apply(&mut ranks);
            for (member, rank) in (first..).zip(ranks) {
                self.parts[ends.partition_point(|&end| end <= rank)].push(T::of(row(member)));
            }
        }
    }
}
