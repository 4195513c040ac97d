//! Reading rows in order in bounded memory, however much their sizes differ.
//!
//! [`Dataset::segments`] cuts by the mean size of a row, and reads none. A segment that is borrowed
//! lies within a chunk, but one that is copied could be of any size.

use std::ops::Range;

use super::Dataset;
use crate::error::Result;
use crate::schema::Kind;

/// A piece copies no more of lists, text and bytes than this, unless it is one row.
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// Finding a row to copy takes up to 100 bytes, however small the row is.
const MAX_ROWS: u64 = 1 << 18;

/// A place in the ranges that [`Dataset::scan`] reads, for a caller that pulls them one by one.
#[derive(Clone)]
pub(crate) struct Scan {
    max_bytes: u64,
    /// What is left of the current segment after `pieces`.
    segment: Range<u64>,
    pieces: std::vec::IntoIter<Range<u64>>,
}

impl Scan {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, segment: 0..0, pieces: Default::default() }
    }

    /// The next rows of `dataset`, which is the same in every call.
    pub(crate) fn next(&mut self, dataset: &Dataset) -> Result<Option<Range<u64>>> {
        let Self { max_bytes, segment, pieces } = self;
        if pieces.len() == 0 && segment.start < dataset.rows {
            if segment.start == segment.end {
                segment.end = dataset.segment_end(segment.start, *max_bytes)?;
            }
            let end = segment.end.min(segment.start + MAX_ROWS);
            *pieces = dataset.pieces(segment.start..end)?.into_iter();
            segment.start = end;
        }
        Ok(pieces.next())
    }
}

impl Dataset {
    /// Hands over all the rows in order, about `max_bytes` at a time.
    pub(crate) fn scan(
        &self,
        max_bytes: u64,
        mut take: impl FnMut(super::Batch) -> Result<()>,
    ) -> Result<()> {
        let mut scan = Scan::new(max_bytes);
        while let Some(rows) = scan.next(self)? {
            take(self.slice(rows)?)?;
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
                let theirs = self.origins.row_sizes(column, &Vec::from_iter(rows.clone()))?;
                sizes.iter_mut().zip(theirs).for_each(|(size, theirs)| *size += theirs);
            }
        }
        if sizes.is_empty() {
            return Ok(vec![rows]);
        }
        let at = |slot: usize| rows.start + slot as u64;
        Ok(cut(&sizes, MAX_COPIED_BYTES).into_iter().map(|it| at(it.start)..at(it.end)).collect())
    }
}

/// Cuts a list of sizes into runs that add up to at most `max_bytes`, or have one entry.
pub(super) fn cut(sizes: &[u64], max_bytes: u64) -> Vec<Range<usize>> {
    let (mut pieces, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (slot, size) in sizes.iter().enumerate() {
        if bytes + size > max_bytes && slot > start {
            pieces.push(start..slot);
            (start, bytes) = (slot, 0);
        }
        bytes += size;
    }
    pieces.push(start..sizes.len());
    pieces
}
