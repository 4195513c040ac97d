//! A view of some of a dataset's rows, in any order.

use std::ops::Range;

use bytemuck::Pod;

use super::identity;
use crate::error::Result;
use crate::format::Digest;
use crate::load::Dataset;
use crate::load::dataset::{Origin, Run};
use crate::table::{Advice, Scratch, Table};
use crate::value::Cells;

/// Rows that lie closer than this many bytes are advised as one range.
const ADVICE_GAP_BYTES: f64 = 32768.0;

/// Which of the parent's rows each row of a view is.
pub(super) trait RowMap: Send + Sync + 'static {
    fn get(&self, row: u64) -> u64;

    /// The parent's rows for as many of the first of `rows` as are consecutive there.
    fn run(&self, rows: Range<u64>) -> Range<u64> {
        let start = self.get(rows.start);
        let count = rows.zip(start..).take_while(|&(row, next)| self.get(row) == next).count();
        start..start + count as u64
    }
}

impl RowMap for Range<u64> {
    fn get(&self, row: u64) -> u64 {
        self.start + row
    }

    fn run(&self, rows: Range<u64>) -> Range<u64> {
        self.start + rows.start..self.start + rows.end
    }
}

/// An entry in a list of rows, which is `u32` wherever that can hold the parent's row count.
pub(super) trait RowNumber: Pod + Ord + Into<u64> + Send + Sync {
    fn of(row: u64) -> Self;
}

impl RowNumber for u32 {
    fn of(row: u64) -> Self {
        row as u32
    }
}

impl RowNumber for u64 {
    fn of(row: u64) -> Self {
        row
    }
}

impl<T: RowNumber> RowMap for Vec<T> {
    fn get(&self, row: u64) -> u64 {
        self[row as usize].into()
    }
}

struct Mapped<M> {
    parent: Dataset,
    map: M,
}

impl Dataset {
    /// A view of consecutive rows. Unlike [`Self::subset`], it takes constant time.
    pub fn range(&self, rows: Range<u64>) -> Result<Self> {
        self.check_rows(rows.clone().next_back().into_iter())?;
        let (start, end) = (rows.start, rows.end.max(rows.start));
        Ok(self.mapped(start..end, end - start, identity("range", [self], &[start, end])))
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
        let listed: Vec<u64> = (start..end).chain(rows).collect();
        self.check_rows(listed.iter().copied())?;
        Ok(match u32::try_from(self.rows) {
            Ok(_) => self.listed(listed.iter().copied().map(u32::of).collect()),
            Err(_) => self.listed(listed),
        })
    }

    /// A view of these rows, which are all in range.
    pub(super) fn listed<T: RowNumber>(&self, rows: Vec<T>) -> Self {
        let (count, identity) = (rows.len() as u64, identity("subset", [self], &rows));
        self.mapped(rows, count, identity)
    }

    pub(super) fn mapped(&self, map: impl RowMap, rows: u64, identity: Digest) -> Self {
        Self::over(Mapped { parent: self.clone(), map }, rows, self.columns.clone(), identity)
    }
}

impl<M: RowMap> Origin for Mapped<M> {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let theirs: Vec<u64> = rows.iter().map(|&row| self.map.get(row)).collect();
        self.parent.gather(columns, &theirs, scratch)
    }

    fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        self.parent.run(column, self.map.run(rows))
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let mut theirs: Vec<u64> = rows.map(|row| self.map.get(row)).collect();
        theirs.sort_unstable();
        let gap = (ADVICE_GAP_BYTES / self.row_bytes(column).max(1.0)) as u64 + 1;
        let mut near = theirs.chunk_by(|a, b| b - a <= gap);
        near.try_for_each(|near| {
            self.parent.advise(column, near[0]..near[near.len() - 1] + 1, advice)
        })
    }

    fn row_bytes(&self, column: usize) -> f64 {
        self.parent.column_bytes(column)
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.parent.tables(visit);
    }
}
