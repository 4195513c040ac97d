//! Splitting a dataset at random into views that keep its order.

use super::apportion;
use super::classes::Omit;
use super::flatten::RowNumber;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::memory;
use crate::order::Permutation;
use crate::progress;
use crate::random::{Purpose, Stream};

/// Rows are dealt this many at a time, so that only the result grows with the dataset.
const DEAL: usize = 4096;
const REMEDY: &str = "take ranges of rows with subset instead";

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
        // A stratified split also lists each class's rows, and each row's part.
        let row_bytes = if u32::try_from(self.rows).is_ok() { 4 } else { 8 };
        let bytes = self.rows * (row_bytes + stratify.map_or(0, |_| 12));
        memory::require(bytes, format_args!("a random split of {} rows", self.rows), REMEDY)?;
        let classes =
            stratify.map(|column| self.rows_by_class(column, Omit::Nothing)).transpose()?;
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
        let sizes = apportion(self.rows, fractions).into_iter();
        let what = "a random split's lists of rows";
        let parts = sizes.map(|rows| memory::list::<T>(rows + 1, what, REMEDY));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let mut dealer = Dealer { fractions, seed, dealt: vec![0; fractions.len()] };
        match classes {
            None => dealer.deal(0, self.rows, |row, part| parts[part].push(T::of(row)))?,
            Some(classes) => {
                let mut part_of = memory::zeroed::<u32>(self.rows, what, REMEDY)?;
                for (class, rows) in (0..).zip(classes) {
                    dealer.deal(class, rows.len() as u64, |member, part| {
                        part_of[rows[member as usize] as usize] = part as u32;
                    })?;
                }
                for (first, some) in (0..).step_by(DEAL).zip(part_of.chunks(DEAL)) {
                    progress::check()?;
                    for (row, &part) in (first..).zip(some) {
                        parts[part as usize].push(T::of(row));
                    }
                }
            }
        }
        parts.into_iter().map(|rows| self.listed(rows)).collect()
    }
}

struct Dealer<'a> {
    fractions: &'a [f64],
    seed: u64,
    /// How many rows each part has had.
    dealt: Vec<u64>,
}

impl Dealer<'_> {
    /// Deals one class, by calling `give` with each of `0..members` and its part.
    fn deal(&mut self, class: u64, members: u64, mut give: impl FnMut(u64, usize)) -> Result<()> {
        // Each class makes up for the rounding of those before it, so that even classes of one
        // row reach every part.
        let total = members + self.dealt.iter().sum::<u64>();
        let (mut ends, mut end) = (apportion(total, self.fractions), 0);
        for (due, &dealt) in ends.iter_mut().zip(&self.dealt) {
            end += due.saturating_sub(dealt);
            *due = end;
        }
        let shuffled = Permutation::new(members, Stream::new(Purpose::Split, &[self.seed, class]));
        for first in (0..members).step_by(DEAL) {
            progress::check()?;
            let mut ranks = Vec::from_iter((first..members).take(DEAL));
            shuffled.apply(&mut ranks);
            for (member, rank) in (first..).zip(ranks) {
                let part = ends.partition_point(|&end| end <= rank);
                self.dealt[part] += 1;
                give(member, part);
            }
        }
        Ok(())
    }
}
