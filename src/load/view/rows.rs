//! A view of some of a dataset's rows, in any order.

use std::ops::Range;

use super::flatten::RowNumber;
use super::identity;
use crate::error::Result;
use crate::load::Dataset;
use crate::{memory, progress};

impl Dataset {
    /// A view of consecutive rows. Unlike [`Self::subset`], it takes constant time.
    pub fn range(&self, rows: Range<u64>) -> Result<Self> {
        self.check_rows(rows.clone().next_back().into_iter())?;
        let (start, end) = (rows.start, rows.end.max(rows.start));
        // An empty range may lie anywhere.
        let origins = self.origins.range(start.min(self.rows)..end.min(self.rows));
        Ok(self.with_rows(origins, identity("range", [self], &[start, end])?))
    }

    /// A view of these rows, in this order. They may repeat.
    pub fn subset(&self, rows: impl IntoIterator<Item = u64>) -> Result<Self> {
        // Rows are listed only once they stop being consecutive.
        let mut rows = rows.into_iter().peekable();
        let start = rows.peek().copied().unwrap_or(0);
        let mut end = start;
        while end < self.rows && rows.next_if_eq(&end).is_some() {
            end += 1;
        }
        if rows.peek().is_none() {
            return self.range(start..end);
        }
        match u32::try_from(self.rows) {
            Ok(_) => self.listed(self.collect::<u32>((start..end).chain(rows))?),
            Err(_) => self.listed(self.collect::<u64>((start..end).chain(rows))?),
        }
    }

    fn collect<T: RowNumber>(&self, rows: impl Iterator<Item = u64>) -> Result<Vec<T>> {
        let (what, remedy) = ("a subset's list of rows", "a range of rows needs no list");
        let mut listed = memory::list(rows.size_hint().0 as u64, what, remedy)?;
        for row in rows {
            if listed.len() % (1 << 16) == 0 {
                progress::check()?;
            }
            self.check_rows(std::iter::once(row))?;
            memory::push(&mut listed, T::of(row), what, remedy)?;
        }
        Ok(listed)
    }

    /// A view of these rows, which are all in range.
    pub(super) fn listed<T: RowNumber>(&self, rows: Vec<T>) -> Result<Self> {
        let identity = identity("subset", [self], &rows)?;
        Ok(self.with_rows(self.origins.listed(rows)?, identity))
    }
}
