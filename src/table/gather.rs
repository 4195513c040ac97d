//! Finding the bytes of scattered rows: the table's half of the hot path.

use std::collections::HashSet;
use std::ops::Range;

use super::chunks::{Ranges, Wanted};
use super::reader::Table;
use super::sampling;
use super::scratch::Scratch;
use super::shard::Place;
use crate::error::Result;
use crate::format::OFFSET_BYTES;
use crate::format::sidecar::Part;
use crate::schema::Kind;
use crate::value::{Cells, INDEX_BYTES};

impl Table {
    /// The verified cells of `rows`, which are all below the row count, in each of `columns`.
    pub(crate) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let shards = &self.shards;
        let shards_touched =
            || rows.iter().map(|&row| shards.rows.find(row).0).collect::<HashSet<_>>().len();
        let open = scratch.keep(shards.open(|| shards_touched() * 2 <= rows.len()));
        if scratch.held.is_none()
            && let Some(cells) = self.chunks.gather_direct(shards, open, columns, rows, scratch)
        {
            return Ok(cells);
        }
        self.open_together(open, rows.iter().map(|&row| shards.rows.find(row).0))?;
        let mut places = Vec::with_capacity(rows.len());
        for &row in rows {
            places.push(shards.place(open, row)?);
        }
        if self.is_remote && scratch.held.is_none() {
            self.ask_for_cells(columns, &places);
        }
        columns.iter().map(|&column| self.cells(column, &places, scratch)).collect()
    }

    /// Calls `read` with one row's verified values, or `None` for a null, if that needs no wait.
    pub(crate) fn with_cell<T>(
        &self,
        column: usize,
        row: u64,
        read: impl FnOnce(Option<&[u8]>) -> Option<T>,
    ) -> Option<T> {
        let (open, (number, within)) = (self.shards.peek(), self.shards.rows.find(row));
        let place = self.shards.get_if_open(&open, number)?.place(row - within, within);
        read(self.chunks.cell(place, column)?)
    }

    /// Calls `read` with what [`Self::gather`] gives, if that needs no wait and no check.
    pub(crate) fn with_direct_cells<T>(
        &self,
        columns: &[usize],
        rows: &[u64],
        read: impl FnOnce(&[Cells<'_>]) -> Option<T>,
    ) -> Option<T> {
        // The caller's next way will take the sample.
        if sampling::is_next(sampling::GATHER) {
            return None;
        }
        let (open, scratch) = (self.shards.peek(), Scratch::default());
        read(&self.chunks.gather_direct(&self.shards, &open, columns, rows, &scratch)?)
    }

    pub(super) fn cells<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Cells<'a>> {
        let about = &self.index().columns[column];
        let (size, mut cells) = (about.item_bytes(), Cells::default());
        let fetch = |part, ranges: Ranges<'_>| {
            self.chunks.fetch(Wanted { column, part, places, ranges }, scratch)
        };
        if about.kind == Kind::Tensor {
            cells.values = fetch(Part::Values, Ranges::Rows { size, count: 1 })?;
        } else if about.kind == Kind::Nested {
            cells.values = self.nested_cells(column, places, scratch)?;
        } else {
            let items = self.item_ranges(column, places, scratch)?;
            cells.values = fetch(Part::Values, Ranges::Items { items: &items, size })?;
            if about.kind == Kind::Sparse {
                cells.indices =
                    fetch(Part::Indices, Ranges::Items { items: &items, size: INDEX_BYTES })?;
            }
        }
        cells.nulls = self.nulls(column, places, scratch)?;
        Ok(cells)
    }

    /// Each row's items within its chunk, in a column that has offsets.
    pub(super) fn item_ranges<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Vec<Range<usize>>> {
        let ranges = Ranges::Rows { size: OFFSET_BYTES, count: 2 };
        let ends =
            self.chunks.fetch(Wanted { column, part: Part::Offsets, places, ranges }, scratch)?;
        let mut items = Vec::with_capacity(places.len());
        for (place, ends) in places.iter().zip(ends) {
            let [start, end] = [0, 1].map(|at| i64::from_le_bytes(ends.as_chunks().0[at]));
            items.push(place.items_between(column, start, end)?);
        }
        Ok(items)
    }

    /// Which rows are null. It is empty unless the column is nullable.
    pub(super) fn nulls<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Vec<bool>> {
        if !self.index().columns[column].nullable {
            return Ok(Vec::new());
        }
        let wanted = Wanted { column, part: Part::Validity, places, ranges: Ranges::ValidityByte };
        let is_null = |(bits, place): (&&[u8], &Place<'_>)| {
            bits.first().is_some_and(|bits| bits >> (place.row % 8) & 1 == 0)
        };
        Ok(self.chunks.fetch(wanted, scratch)?.iter().zip(places).map(is_null).collect())
    }
}
