//! Aligned chunks: Arrow's buffers as they are, read in place.

mod cell;
mod cold;
mod direct;
mod fetch;

use std::ops::Range;

use self::cold::Streaks;
use super::advice::Advice;
use super::chunks::{Buffers, Chunks, MemoryUse, Wanted, scaled};
use super::options::{Access, OpenOptions};
use super::scratch::Scratch;
use super::shard::Place;
use super::shards::{OpenShards, Shards};
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::format::{Index, OFFSET_BYTES};
use crate::schema::Kind;
use crate::value::{Cells, INDEX_BYTES};

pub(super) struct Aligned {
    streaks: Streaks,
    max_held: u64,
}

impl Aligned {
    pub(super) fn new(index: &Index, options: &OpenOptions) -> Self {
        let max_held = if options.access == Access::Mmap { options.cache_size } else { 0 };
        Self { streaks: Streaks::new(index.columns.len()), max_held }
    }
}

impl Chunks for Aligned {
    fn fetch<'a>(&self, wanted: Wanted<'_, 'a>, scratch: &'a Scratch) -> Result<Vec<&'a [u8]>> {
        match &scratch.held {
            Some(held) => fetch::held(held, &self.streaks, wanted, scratch),
            None => fetch::stored(&self.streaks, wanted, scratch),
        }
    }

    fn gather_direct<'a>(
        &self,
        shards: &Shards,
        open: &'a OpenShards,
        columns: &[usize],
        rows: &[u64],
        scratch: &Scratch,
    ) -> Option<Vec<Cells<'a>>> {
        direct::gather(&self.streaks, shards, open, columns, rows, scratch)
    }

    fn cell<'a>(&self, place: Place<'a>, column: usize) -> Option<Option<&'a [u8]>> {
        cell::read(&self.streaks, place, column)
    }

    fn buffers<'a>(&self, place: Place<'a>, column: usize, _: bool) -> Result<Buffers<'a>> {
        Ok(Box::new(move |part, range| place.share(column, part, range)))
    }

    fn advise_rows(
        &self,
        place: Place<'_>,
        column: usize,
        rows: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        if place.shard.index.columns[column].kind == Kind::Nested {
            return place.advise_nested(column, rows, advice);
        }
        let offsets = || scaled(&(rows.start..rows.end + 1), OFFSET_BYTES);
        place.advise(column, Part::Offsets, offsets(), advice.for_offsets())?;
        let items = self.items_before(place, column, rows.start)?
            ..self.items_before(place, column, rows.end)?;
        place.advise(column, Part::Validity, rows.start / 8..rows.end.div_ceil(8), advice)?;
        place.advise(column, Part::Offsets, offsets(), advice)?;
        self.advise_items(place, column, items.clone(), advice)?;
        place.advise(column, Part::Indices, scaled(&items, INDEX_BYTES), advice)
    }

    fn advise_items(
        &self,
        place: Place<'_>,
        column: usize,
        items: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        let size = place.shard.index.columns[column].item_bytes();
        place.advise(column, Part::Values, scaled(&items, size), advice)
    }

    fn is_warm(&self, place: Place<'_>, column: usize) -> bool {
        let (values, rows) =
            (&place.extents(column).parts[Part::Values as usize], place.chunk_rows());
        let mean_row_bytes = values.len() / (rows.end - rows.start) as usize;
        let at = values.start + mean_row_bytes * place.row as usize;
        values.is_empty() || place.shard.bytes.file.is_resident(at) == Some(true)
    }

    fn memory_use(&self) -> MemoryUse {
        MemoryUse { max_held: self.max_held, ..MemoryUse::default() }
    }
}
