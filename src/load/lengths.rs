//! The lengths of rows, from their offsets alone.

use std::ops::Range;

use super::Dataset;
use super::origins::Run;
use crate::error::{Count, Error, Result};
use crate::schema::Kind;
use crate::{memory, progress};

/// Scattered rows are looked up this many at a time.
const STEP: usize = 1 << 16;
/// Runs shorter than this are cheaper to look up together than to read one by one.
const MIN_RUN: u64 = 256;
const REMEDY: &str = "work on a subset at a time";

impl Dataset {
    /// Each row's number of items in a ragged column, or of bytes in a text or bytes column. A
    /// null row has none.
    ///
    /// An aligned store reads only the offsets. A Parquet store decodes the column.
    pub fn lengths(&self, column: &str) -> Result<Vec<u64>> {
        self.lengths_in(self.column_with_lengths(column)?, 0..self.rows)
    }

    /// The position of the column of this name, if its rows have lengths.
    pub(crate) fn column_with_lengths(&self, name: &str) -> Result<usize> {
        let at = self.columns.position(name)?;
        match self.columns[at].kind {
            Kind::Ragged | Kind::Text | Kind::Bytes => Ok(at),
            _ => Err(Error::usage(format!(
                "only ragged, text and bytes columns have lengths, and {name:?} is {}",
                self.columns[at]
            ))),
        }
    }

    /// The lengths of these rows, which are in range, in a [`Self::column_with_lengths`].
    pub(crate) fn lengths_of(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        let mut lengths = room_for(rows.len() as u64)?;
        let item_bytes = self.columns[column].item_bytes() as u64;
        for some in rows.chunks(STEP) {
            let sizes = self.origins.row_sizes(column, some)?;
            lengths.extend(sizes.into_iter().map(|bytes| bytes / item_bytes));
        }
        Ok(lengths)
    }

    /// As [`Self::lengths_of`], and faster where the rows are stored together.
    pub(crate) fn lengths_in(&self, column: usize, mut rows: Range<u64>) -> Result<Vec<u64>> {
        let mut lengths = room_for(rows.end.saturating_sub(rows.start))?;
        while !rows.is_empty() {
            progress::check()?;
            let before = lengths.len();
            match self.run(column, rows.clone()) {
                Some(Run { table, column, rows }) if rows.end - rows.start >= MIN_RUN => {
                    table.push_lengths(column, rows, &mut lengths)?;
                }
                _ => lengths
                    .extend(self.lengths_of(column, &Vec::from_iter(rows.clone().take(STEP)))?),
            }
            rows.start += (lengths.len() - before) as u64;
        }
        Ok(lengths)
    }
}

fn room_for(rows: u64) -> Result<Vec<u64>> {
    memory::list(rows, format_args!("the lengths of {}", Count(rows, "row")), REMEDY)
}
