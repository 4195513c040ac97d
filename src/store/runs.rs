//! Reading consecutive rows, or consecutive items, in place.

use std::ops::Range;

use super::Locator;
#[cfg(feature = "parquet")]
use super::StoreKind;
use super::advice::Advice;
use super::gather::{Scratch, scaled};
use super::reader::{OpenShards, Store};
use super::shard::Place;
use super::sidecar::{OFFSET_BYTES, Part};
use crate::error::Result;
use crate::schema::Kind;
use crate::value::{Buffer, INDEX_BYTES, Packed};

/// Gives checked bytes from the buffers of one chunk of one column.
type Buffers<'a> = Box<dyn Fn(Part, Range<usize>) -> Result<Buffer<'static>> + 'a>;

impl Store {
    /// A row group that is read `whole` is being scanned, so it is not kept.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    fn buffers<'a>(&self, place: Place<'a>, column: usize, whole: bool) -> Result<Buffers<'a>> {
        Ok(match self.index.store {
            #[cfg(feature = "parquet")]
            StoreKind::Parquet => Box::new(self.decoded(&place, column, !whole)?),
            _ => Box::new(move |part, range| place.share(column, part, range)),
        })
    }

    fn with_place<T>(&self, row: u64, read: impl FnOnce(Place<'_>) -> Result<T>) -> Result<T> {
        read(self.place(&self.open_shards(|| true), row)?)
    }

    /// The end of the chunk that holds `row`. Rows up to there can be borrowed together.
    pub(crate) fn chunk_end(&self, row: u64) -> Result<u64> {
        self.with_place(row, |place| Ok(place.chunk_rows().end))
    }

    /// The rows, which lie in one chunk, with no copy of their values; and which of them are null.
    pub(crate) fn borrow(&self, column: usize, rows: Range<u64>) -> Result<(Packed, Vec<bool>)> {
        let about = &self.index.columns[column];
        self.with_place(rows.start, |place| {
            let share = self.buffers(place, column, rows == place.chunk_rows())?;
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

    /// The items of the chunk that come before its row `row`, which may be its end.
    fn items_in_chunk(&self, place: &Place<'_>, column: usize, row: usize) -> Result<usize> {
        if self.index.columns[column].kind == Kind::Tensor {
            return Ok(row);
        }
        let share = self.buffers(*place, column, false)?;
        let offset = share(Part::Offsets, scaled(&(row..row + 1), OFFSET_BYTES))?.cast::<i64>()[0];
        Ok(place.items_between(column, 0, offset)?.end)
    }

    /// Says what is about to happen to these rows of a column.
    pub(crate) fn advise(
        &self,
        column: usize,
        mut rows: Range<u64>,
        advice: Advice<'_>,
    ) -> Result<()> {
        let size = self.index.columns[column].item_bytes();
        while !rows.is_empty() {
            rows.start = self.with_place(rows.start, |place| {
                let end = rows.end.min(place.chunk_rows().end);
                let (first, last) =
                    (place.row as usize, place.row as usize + (end - rows.start) as usize);
                #[cfg(feature = "parquet")]
                if self.index.store == StoreKind::Parquet {
                    return self.advise_group(&place, column, advice).map(|()| end);
                }
                let offsets = || scaled(&(first..last + 1), OFFSET_BYTES);
                // Reading the offsets unasked would read around them too.
                let early =
                    if matches!(advice, Advice::Populate) { advice } else { Advice::Prefetch };
                place.advise(column, Part::Offsets, offsets(), early);
                let items = self.items_in_chunk(&place, column, first)?
                    ..self.items_in_chunk(&place, column, last)?;
                place.advise(column, Part::Validity, first / 8..last.div_ceil(8), advice);
                place.advise(column, Part::Offsets, offsets(), advice);
                place.advise(column, Part::Values, scaled(&items, size), advice);
                place.advise(column, Part::Indices, scaled(&items, INDEX_BYTES), advice);
                Ok(end)
            })?;
        }
        Ok(())
    }

    /// Each shard's stretch of a column's items, from the index alone.
    pub(crate) fn item_locator(&self, column: usize) -> Locator {
        Locator::new(self.index.shards.iter().map(|shard| shard.items[column]))
    }

    /// How many of a column's items come before `row`, which may be the end.
    pub(crate) fn items_before(&self, column: usize, shards: &Locator, row: u64) -> Result<u64> {
        if row == 0 || row == self.index.rows {
            return Ok(if row == 0 { 0 } else { shards.total() });
        }
        self.with_place(row, |place| {
            let earlier = &place.shard.head.chunks[..place.chunk as usize];
            let before = earlier.iter().map(|chunk| chunk.columns[column].items).sum::<u64>();
            let in_chunk = self.items_in_chunk(&place, column, place.row as usize)? as u64;
            Ok(shards.range(self.shards.find(row).0).start + before + in_chunk)
        })
    }

    /// The chunk that holds the first of these items, and as many of them as it holds.
    fn first_chunk<'a>(
        &self,
        open: &'a OpenShards,
        column: usize,
        shards: &Locator,
        items: &Range<u64>,
    ) -> Result<(Place<'a>, Range<usize>)> {
        let (number, mut first) = shards.find(items.start);
        let mut place = Place {
            shard: self.shard(open, number)?,
            base: self.shard_rows(number).start,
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
        let open = scratch.keep(self.open_shards(|| false));
        let found = runs.iter().map(|items| self.first_chunk(open, column, shards, items));
        let (places, items): (Vec<_>, Vec<_>) = found.collect::<Result<_>>()?;
        let size = self.index.columns[column].item_bytes();
        self.fetch(column, Part::Values, &places, scratch, |slot, _| scaled(&items[slot], size))
    }

    /// Says what is about to happen to these items of a column.
    pub(crate) fn advise_items(
        &self,
        column: usize,
        shards: &Locator,
        mut items: Range<u64>,
        advice: Advice<'_>,
    ) -> Result<()> {
        let (open, size) = (self.open_shards(|| true), self.index.columns[column].item_bytes());
        while !items.is_empty() {
            let (place, held) = self.first_chunk(&open, column, shards, &items)?;
            match self.index.store {
                #[cfg(feature = "parquet")]
                StoreKind::Parquet => self.advise_group(&place, column, advice)?,
                _ => place.advise(column, Part::Values, scaled(&held, size), advice),
            }
            items.start += held.len() as u64;
        }
        Ok(())
    }
}
