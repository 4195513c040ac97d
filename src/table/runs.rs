//! Reading consecutive rows, or consecutive items, in place.

use std::ops::Range;

use super::advice::Advice;
use super::chunks::{Ranges, Wanted, scaled};
use super::locator::Locator;
use super::reader::Table;
use super::scratch::Scratch;
use super::shard::Place;
use super::shards::OpenShards;
use crate::error::Result;
use crate::format::OFFSET_BYTES;
use crate::format::sidecar::Part;
use crate::progress;
use crate::schema::Kind;
use crate::value::{INDEX_BYTES, Packed, Pool};

impl Table {
    fn with_place<T>(&self, row: u64, read: impl FnOnce(Place<'_>) -> Result<T>) -> Result<T> {
        read(self.shards.place(&self.shards.open(|| true), row)?)
    }

    /// The end of the chunk that holds `row`. Rows up to there can be borrowed together.
    pub(crate) fn chunk_end(&self, row: u64) -> Result<u64> {
        self.open_following(row);
        self.with_place(row, |place| Ok(place.chunk_rows().end))
    }

    /// Fails if no shard can be opened. One that can has the shapes that the index claims.
    pub(crate) fn confirm_shapes(&self) -> Result<()> {
        let (mut opened, mut start) = (Ok(()), 0);
        for shard in self.index().shards.iter().filter(|shard| shard.rows > 0) {
            (opened, start) = (self.with_place(start, |_| Ok(())), start + shard.rows);
            if opened.is_ok() {
                break;
            }
        }
        opened
    }

    /// The rows, which lie in one chunk, with no copy of their values unless those are nested; and
    /// which of them are null.
    pub(crate) fn borrow(&self, column: usize, rows: Range<u64>) -> Result<(Packed, Vec<bool>)> {
        let about = &self.index().columns[column];
        if self.is_remote && rows.end - rows.start > 1 {
            let open = self.shards.open(|| true);
            self.scan_ahead(self.shards.place(&open, rows.start)?, rows.end, column, &Part::ALL);
        }
        if about.kind == Kind::Nested {
            let scratch = Scratch::default();
            let cells = self.gather(&[column], &Vec::from_iter(rows), &scratch)?.remove(0);
            return Ok((cells.pack(about, &Pool::default())?, cells.nulls));
        }
        self.with_place(rows.start, |place| {
            let share = self.chunks.buffers(place, column, rows != place.chunk_rows())?;
            let rows = place.row as usize..place.row as usize + (rows.end - rows.start) as usize;
            let (mut items, mut offsets) = (rows.clone(), Vec::new());
            if about.kind != Kind::Tensor {
                let stored =
                    share(Part::Offsets, scaled(&(rows.start..rows.end + 1), OFFSET_BYTES))?;
                let stored = stored.cast::<i64>();
                for ends in stored.windows(2) {
                    place.items_between(column, ends[0], ends[1])?;
                }
                items = stored[0] as usize..stored[rows.len()] as usize;
                offsets = stored.iter().map(|offset| offset - stored[0]).collect();
            }
            let values = share(Part::Values, scaled(&items, about.item_bytes()))?;
            let sparse = about.kind == Kind::Sparse;
            let indices =
                sparse.then(|| share(Part::Indices, scaled(&items, INDEX_BYTES))).transpose()?;
            let mut nulls = vec![false; if about.nullable { rows.len() } else { 0 }];
            if place.has_nulls(column) {
                let bits = share(Part::Validity, rows.start / 8..rows.end.div_ceil(8))?;
                nulls = rows
                    .clone()
                    .map(|row| bits[row / 8 - rows.start / 8] >> (row % 8) & 1 == 0)
                    .collect();
            }
            Ok((Packed { rows: rows.len(), offsets, values, indices }, nulls))
        })
    }

    /// Adds the lengths of the first of `rows`, as far as one chunk goes, in a column that has
    /// offsets.
    pub(crate) fn push_lengths(
        &self,
        column: usize,
        rows: Range<u64>,
        lengths: &mut Vec<u64>,
    ) -> Result<()> {
        self.with_place(rows.start, |place| {
            let rows = rows.start..rows.end.min(place.chunk_rows().end);
            let share = self.chunks.buffers(place, column, rows != place.chunk_rows())?;
            let is_decoded = !self.index().store.is_read_in_place();
            let parts = if is_decoded { &Part::ALL[..] } else { &[Part::Offsets] };
            self.scan_ahead(place, rows.end, column, parts);
            let first = place.row as usize;
            let entries = first..first + (rows.end - rows.start) as usize + 1;
            for ends in share(Part::Offsets, scaled(&entries, OFFSET_BYTES))?.cast().windows(2) {
                lengths.push(place.items_between(column, ends[0], ends[1])?.len() as u64);
            }
            Ok(())
        })
    }

    /// Whether this row of a column, or one near it, is known to need no I/O and no decoding.
    pub(crate) fn is_warm(&self, column: usize, row: u64) -> Result<bool> {
        self.with_place(row, |place| Ok(self.chunks.is_warm(place, column)))
    }

    /// Takes advice on these rows of a column.
    pub(crate) fn advise(
        &self,
        column: usize,
        mut rows: Range<u64>,
        advice: Advice<'_>,
    ) -> Result<()> {
        while !rows.is_empty() {
            progress::check()?;
            rows.start = self.with_place(rows.start, |place| {
                let (first, end) = (place.row as usize, rows.end.min(place.chunk_rows().end));
                let in_chunk = first..first + (end - rows.start) as usize;
                self.chunks.advise_rows(place, column, in_chunk, advice).map(|()| end)
            })?;
        }
        Ok(())
    }

    /// Which of a column's items each shard holds, from the index alone.
    pub(crate) fn item_locator(&self, column: usize) -> Locator {
        Locator::new(self.index().shards.iter().map(|shard| shard.items[column]))
    }

    /// How many of a column's items come before `row`, which may be the end.
    pub(crate) fn items_before(&self, column: usize, shards: &Locator, row: u64) -> Result<u64> {
        if row == 0 || row == self.index().rows {
            return Ok(if row == 0 { 0 } else { shards.total() });
        }
        self.with_place(row, |place| {
            let earlier = &place.shard.head.chunks[..place.chunk as usize];
            let before = earlier.iter().map(|chunk| chunk.columns[column].items).sum::<u64>();
            let in_chunk = self.chunks.items_before(place, column, place.row as usize)? as u64;
            Ok(shards.range(self.shards.rows.find(row).0).start + before + in_chunk)
        })
    }

    /// The chunk that holds the first of these items, and as many of them as it holds.
    pub(super) fn first_chunk<'a>(
        &self,
        open: &'a OpenShards,
        column: usize,
        shards: &Locator,
        items: &Range<u64>,
    ) -> Result<(Place<'a>, Range<usize>)> {
        let (number, mut first) = shards.find(items.start);
        let mut place = Place {
            shard: self.shards.get(open, number)?,
            base: self.shards.rows.range(number).start,
            chunk: 0,
            row: 0,
        };
        while first >= place.extents(column).items {
            first -= place.extents(column).items;
            place.chunk += 1;
        }
        Ok((
            place,
            first as usize
                ..place.extents(column).items.min(first + items.end - items.start) as usize,
        ))
    }

    /// For each run of items, as many of its first items as lie in one chunk.
    pub(crate) fn items<'a>(
        &self,
        column: usize,
        shards: &Locator,
        runs: &[Range<u64>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let open = scratch.keep(self.shards.open(|| false));
        self.open_together(open, runs.iter().map(|items| shards.find(items.start).0))?;
        let found = runs.iter().map(|items| self.first_chunk(open, column, shards, items));
        let (places, items): (Vec<_>, Vec<_>) = found.collect::<Result<_>>()?;
        let size = self.index().columns[column].item_bytes();
        let ranges = Ranges::Items { items: &items, size };
        self.chunks.fetch(Wanted { column, part: Part::Values, places: &places, ranges }, scratch)
    }

    /// Calls `visit` with each of these items of a ragged column that is the first of its row, in
    /// rising order.
    pub(crate) fn row_starts(
        &self,
        column: usize,
        shards: &Locator,
        mut items: Range<u64>,
        mut visit: impl FnMut(u64),
    ) -> Result<()> {
        /// Offsets are read this many at a time.
        const STEP: usize = 64;
        let open = self.shards.open(|| false);
        while !items.is_empty() {
            let (place, in_chunk) = self.first_chunk(&open, column, shards, &items)?;
            let (rows, share) =
                (place.chunk_rows().count(), self.chunks.buffers(place, column, true)?);
            let offsets = |rows: Range<usize>| share(Part::Offsets, scaled(&rows, OFFSET_BYTES));
            let wanted = in_chunk.start as i64..in_chunk.end as i64;
            // A binary search, after which no row before `low` begins among the items.
            let (mut low, mut high) = (0, rows);
            while high - low > STEP {
                let middle = low.midpoint(high);
                let is_before = offsets(middle..middle + 1)?.cast::<i64>()[0] < wanted.start;
                *if is_before { &mut low } else { &mut high } = middle;
            }
            for first in (low..rows).step_by(STEP) {
                let some = offsets(first..rows.min(first + STEP))?;
                let some = some.cast::<i64>();
                for start in some.iter().filter(|start| wanted.contains(start)) {
                    visit(items.start + (start - wanted.start) as u64);
                }
                if some[some.len() - 1] >= wanted.end {
                    break;
                }
            }
            items.start += in_chunk.len() as u64;
        }
        Ok(())
    }

    /// Takes advice on these items of a column.
    pub(crate) fn advise_items(
        &self,
        column: usize,
        shards: &Locator,
        mut items: Range<u64>,
        advice: Advice<'_>,
    ) -> Result<()> {
        let open = self.shards.open(|| true);
        while !items.is_empty() {
            let (place, in_chunk) = self.first_chunk(&open, column, shards, &items)?;
            items.start += in_chunk.len() as u64;
            self.chunks.advise_items(place, column, in_chunk, advice)?;
        }
        Ok(())
    }
}
