//! Reading rows in order in bounded memory, however much their sizes differ.
//!
//! [`Dataset::segments`] cuts by the mean size of a row, and reads none. A segment that is borrowed
//! lies within a chunk, but one that is copied could be of any size.

use std::ops::Range;
use std::sync::Arc;

use super::Dataset;
use super::origins::Run;
use crate::error::Result;
use crate::schema::Kind;

/// A piece copies no more of lists, text and bytes than this, unless it is one row.
const MAX_COPIED_BYTES: u64 = 16 << 20;

impl Dataset {
    /// Hands over all the rows in order, about `max_bytes` at a time.
    pub(crate) fn scan(
        &self,
        max_bytes: u64,
        mut take: impl FnMut(super::Batch) -> Result<()>,
    ) -> Result<()> {
        /// Finding a row to copy takes up to 100 bytes, however small the row is.
        const MAX_ROWS: u64 = 1 << 18;
        let mut end = 0;
        while end < self.rows {
            let start = end;
            end = self.segment_end(start, max_bytes)?;
            for first in (start..end).step_by(MAX_ROWS as usize) {
                for rows in self.pieces(first..end.min(first + MAX_ROWS))? {
                    take(self.slice(rows)?)?;
                }
            }
        }
        Ok(())
    }

    /// Cuts one of [`Self::segments`] further if [`Self::slice`] would copy too much of it.
    #[doc(hidden)]
    pub fn pieces(&self, rows: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.check_rows(rows.clone().next_back().into_iter())?;
        let mut sizes = Vec::new();
        for (column, about) in self.columns.iter().enumerate() {
            if about.kind != Kind::Tensor && self.run_in_one_chunk(column, &rows)?.is_none() {
                sizes.resize(rows.clone().count(), 0);
                self.add_sizes(column, rows.clone(), &mut sizes)?;
            }
        }
        let (mut pieces, mut start, mut bytes) = (Vec::new(), rows.start, 0);
        for (row, size) in rows.clone().zip(sizes) {
            if bytes + size > MAX_COPIED_BYTES && row > start {
                pieces.push(start..row);
                (start, bytes) = (row, 0);
            }
            bytes += size;
        }
        pieces.push(start..rows.end);
        Ok(pieces)
    }

    /// Adds the size of each of `rows` in one column to its entry in `sizes`.
    fn add_sizes(&self, column: usize, rows: Range<u64>, sizes: &mut [u64]) -> Result<()> {
        let (mut runs, mut row) = (Vec::new(), rows.start);
        while row < rows.end
            && let Some(run) = self.run(column, row..rows.end)
        {
            let slot = (row - rows.start) as usize;
            row += run.rows.end - run.rows.start;
            runs.push((run, slot));
        }
        let source = |(run, _): &(Run<'_>, usize)| (Arc::as_ptr(run.table), run.column);
        runs.sort_by_key(source);
        for runs in runs.chunk_by(|a, b| source(a) == source(b)) {
            let each = runs.iter().flat_map(|(run, slot)| run.rows.clone().zip(*slot..));
            let (theirs, slots): (Vec<u64>, Vec<usize>) = each.unzip();
            let Run { table, column, .. } = runs[0].0;
            for (slot, size) in slots.into_iter().zip(table.row_sizes(column, &theirs)?) {
                sizes[slot] += size;
            }
        }
        Ok(())
    }
}
