//! Gathering from many tables at once, as if they were the shards of one.
//!
//! A gather has a fixed cost, and overlaps the cache misses of its rows. Both are lost on a table
//! that has only a row or two of a batch.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::{Ranges, Wanted};
use super::locator::Locator;
use super::reader::Table;
use super::scratch::Scratch;
use super::shards::OpenShards;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::schema::{Column, Kind};
use crate::value::Cells;

/// Tables that are read in place, and have some columns in common.
///
/// A place knows its own shard, which verifies its own bytes, so the first table reads for all.
#[derive(Default)]
pub(crate) struct TableGroup {
    tables: Vec<Arc<Table>>,
    open: Arc<Vec<Arc<OpenShards>>>,
}

impl TableGroup {
    /// Adds a table and gives its number in the group, if it stores each of `columns` as the first
    /// table does.
    pub(crate) fn add(&mut self, table: &Arc<Table>, columns: &[usize]) -> Option<usize> {
        let form = |column: &Column| (column.kind, column.item_bytes(), column.nullable);
        let (first, index) = (self.tables.first().unwrap_or(table).index(), table.index());
        let is_alike = |&at: &usize| {
            let (ours, theirs) = (&first.columns[at], &index.columns[at]);
            ours.kind != Kind::Nested && form(ours) == form(theirs)
        };
        let fits = index.store.is_read_in_place() && columns.iter().all(is_alike);
        let open = table.shards.always_open().filter(|_| fits)?;
        Arc::make_mut(&mut self.open).push(open);
        self.tables.push(table.clone());
        Some(self.tables.len() - 1)
    }

    /// Whether a group may gather into this scratch. Held rows are found table by table.
    pub(crate) fn can_use(scratch: &Scratch) -> bool {
        scratch.held.is_none()
    }

    /// The verified cells of `rows`, each a table's number and a row of that table.
    pub(crate) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: impl ExactSizeIterator<Item = (usize, u64)>,
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let open = scratch.keep_all(self.open.clone());
        let mut places = Vec::with_capacity(rows.len());
        for (number, row) in rows {
            places.push(self.tables[number].shards.place(&open[number], row)?);
        }
        columns.iter().map(|&column| self.tables[0].cells(column, &places, scratch)).collect()
    }

    /// As [`Table::items`]. Each run comes with its table's number and [`Table::item_locator`].
    pub(crate) fn items<'a, 'l>(
        &self,
        column: usize,
        runs: impl ExactSizeIterator<Item = (usize, &'l Locator, Range<u64>)>,
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let open = scratch.keep_all(self.open.clone());
        let (mut places, mut items) =
            (Vec::with_capacity(runs.len()), Vec::with_capacity(runs.len()));
        for (number, shards, run) in runs {
            let found = self.tables[number].first_chunk(&open[number], column, shards, &run)?;
            places.push(found.0);
            items.push(found.1);
        }
        let first = &self.tables[0];
        let size = first.index().columns[column].item_bytes();
        let ranges = Ranges::Items { items: &items, size };
        first.chunks.fetch(Wanted { column, part: Part::Values, places: &places, ranges }, scratch)
    }
}
