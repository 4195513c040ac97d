//! How a view renumbers its parent's rows.

use std::ops::Range;

/// Which of the parent's rows each row of a view is.
pub(super) trait RowMap: Send + Sync + 'static {
    fn get(&self, row: u64) -> u64;

    /// Replaces each row by the parent's.
    fn apply(&self, rows: &mut [u64]) {
        rows.iter_mut().for_each(|row| *row = self.get(*row));
    }

    /// The parent's rows for as many of the first of `rows` as are consecutive there.
    fn run(&self, rows: Range<u64>) -> Range<u64> {
        let start = self.get(rows.start);
        let count = rows.zip(start..).take_while(|&(row, next)| self.get(row) == next).count();
        start..start + count as u64
    }
}
