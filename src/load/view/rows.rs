//! A view of some of a dataset's rows, in any order.

use std::ops::Range;

use super::identity;
use crate::error::Result;
use crate::load::Dataset;
use crate::load::dataset::{Origin, Run};
use crate::store::{Advice, Scratch, Store};
use crate::value::Cells;

/// Rows that lie closer than this many bytes are advised as one range.
const ADVICE_GAP_BYTES: f64 = 32768.0;

/// Which of the parent's rows each row of a view is.
pub(super) trait RowMap: Send + Sync + 'static {
    fn get(&self, row: u64) -> u64;
}

impl RowMap for Range<u64> {
    fn get(&self, row: u64) -> u64 {
        self.start + row
    }
}

impl<T: Copy + Into<u64> + Send + Sync + 'static> RowMap for Vec<T> {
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
        Ok(self.mapped(start..end, end - start, "range", &[start, end]))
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
        let count = listed.len() as u64;
        Ok(match listed.iter().map(|&row| u32::try_from(row)).collect::<Result<Vec<_>, _>>() {
            Ok(narrow) => self.mapped(narrow, count, "subset", &listed),
            Err(_) => self.mapped(listed.clone(), count, "subset", &listed),
        })
    }

    pub(super) fn mapped(
        &self,
        map: impl RowMap,
        rows: u64,
        kind: &str,
        parameters: &[u64],
    ) -> Self {
        Self::over(
            Mapped { parent: self.clone(), map },
            rows,
            self.columns.clone(),
            identity(kind, [self], parameters),
        )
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
        let start = self.map.get(rows.start);
        let count = rows.zip(start..).take_while(|&(row, next)| self.map.get(row) == next).count();
        self.parent.run(column, start..start + count as u64)
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice) -> Result<()> {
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

    fn stores(&self, visit: &mut dyn FnMut(&Store)) {
        self.parent.stores(visit);
    }
}
