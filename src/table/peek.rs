//! Learning about rows without reading all of their values.

use std::ops::Range;

use super::chunks::{Ranges, Wanted, scaled};
use super::reader::Table;
use super::scratch::Scratch;
use super::shard::Place;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::schema::Kind;
use crate::value::{Cells, INDEX_BYTES};

impl Table {
    fn places<'a>(&self, rows: &[u64], scratch: &'a Scratch) -> Result<Vec<Place<'a>>> {
        let open = scratch.keep(self.shards.open(|| rows.is_sorted()));
        self.open_together(open, rows.iter().map(|&row| self.shards.rows.find(row).0))?;
        rows.iter().map(|&row| self.shards.place(open, row)).collect()
    }

    /// Each row's place, and its items within its chunk.
    fn locate<'a>(
        &self,
        column: usize,
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<(Vec<Place<'a>>, Vec<Range<usize>>)> {
        let places = self.places(rows, scratch)?;
        let items = match self.index().columns[column].kind {
            Kind::Tensor => places.iter().map(|it| it.row as usize..it.row as usize + 1).collect(),
            _ => self.item_ranges(column, &places, scratch)?,
        };
        Ok((places, items))
    }

    /// How many bytes of values, and of indices, each of these rows has.
    pub(crate) fn row_sizes(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        let about = &self.index().columns[column];
        if about.kind == Kind::Nested {
            let scratch = &Scratch::default();
            return self.nested_sizes(column, &self.places(rows, scratch)?, scratch);
        }
        let size = about.item_bytes() + if about.kind == Kind::Sparse { INDEX_BYTES } else { 0 };
        let (_, items) = self.locate(column, rows, &Scratch::default())?;
        Ok(items.iter().map(|items| (items.len() * size) as u64).collect())
    }

    /// For each row, the `wanted` bytes of its values, as far as it has them. It is not nested.
    pub(crate) fn slices<'a>(
        &self,
        column: usize,
        rows: &[u64],
        wanted: &[Range<usize>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let (places, mut items) = self.locate(column, rows, scratch)?;
        let size = self.index().columns[column].item_bytes();
        for (items, wanted) in items.iter_mut().zip(wanted) {
            let Range { start, end } = scaled(items, size);
            *items = end.min(start + wanted.start)..end.min(start + wanted.end);
        }
        let ranges = Ranges::Items { items: &items, size: 1 };
        self.chunks.fetch(Wanted { column, part: Part::Values, places: &places, ranges }, scratch)
    }

    /// The first `elements` of each row at most, and how many items each has in all. A nested
    /// row is given whole.
    pub(crate) fn prefixes<'a>(
        &self,
        column: usize,
        rows: &[u64],
        elements: usize,
        scratch: &'a Scratch,
    ) -> Result<(Cells<'a>, Vec<usize>)> {
        let about = &self.index().columns[column];
        if about.kind == Kind::Nested {
            let cells = self.gather(&[column], rows, scratch)?.remove(0);
            let lengths = cells.values.iter().map(|cell| cell.len()).collect();
            return Ok((cells, lengths));
        }
        let (places, items) = self.locate(column, rows, scratch)?;
        let width = about.item_elements();
        let first = Vec::from_iter(items.iter().map(|items| {
            items.start * width..(items.end * width).min(items.start * width + elements)
        }));
        let fetch = |part, size| {
            let ranges = Ranges::Items { items: &first, size };
            self.chunks.fetch(Wanted { column, part, places: &places, ranges }, scratch)
        };
        let is_sparse = about.kind == Kind::Sparse;
        let cells = Cells {
            values: fetch(Part::Values, about.dtype.size())?,
            indices: if is_sparse { fetch(Part::Indices, INDEX_BYTES)? } else { Vec::new() },
            nulls: self.nulls(column, &places, scratch)?,
        };
        Ok((cells, items.iter().map(Range::len).collect()))
    }
}
