//! The beginnings and sizes of rows, which cost less to read than the rows.

use super::Dataset;
use crate::error::Result;
use crate::table::Scratch;
use crate::value::Cells;

impl Dataset {
    /// The first `elements` of each of these rows at most, and how many items each has in all.
    /// A nested row is given whole.
    pub(crate) fn prefixes<'a>(
        &self,
        column: usize,
        rows: &[u64],
        elements: usize,
        scratch: &'a Scratch,
    ) -> Result<(Cells<'a>, Vec<usize>)> {
        self.check_rows(rows.iter().copied())?;
        self.origins.prefixes(column, &self.columns[column], rows, elements, scratch)
    }

    /// How many bytes each of these rows has in one column. They are in range.
    #[cfg(feature = "ingest")]
    pub(crate) fn row_sizes(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        self.origins.row_sizes(column, rows)
    }
}
