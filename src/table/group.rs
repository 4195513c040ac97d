//! Gathering from many tables at once, as if they were the shards of one.
//!
//! A gather has a fixed cost, and overlaps the cache misses of its rows. Both are lost on a table
//! that has only a row or two of a batch.

use std::sync::Arc;

use super::reader::Table;
use super::scratch::Scratch;
use super::shards::OpenShards;
use crate::error::Result;
use crate::schema::{Column, Kind};
use crate::value::Cells;

/// Tables that are read in place, and have some columns in common.
pub(crate) struct TableGroup {
    tables: Vec<Arc<Table>>,
    open: Arc<Vec<Arc<OpenShards>>>,
}

impl TableGroup {
    /// `None` unless all the tables store each of `columns` alike, and under that number.
    pub(crate) fn new(tables: Vec<Arc<Table>>, columns: &[usize]) -> Option<Self> {
        let form = |column: &Column| (column.kind, column.item_bytes(), column.nullable);
        let first = tables.first()?;
        let is_alike = |table: &Table, at: usize| {
            let (ours, theirs) = (&first.index().columns[at], &table.index().columns[at]);
            ours.kind != Kind::Nested && form(ours) == form(theirs)
        };
        let open = |table: &Arc<Table>| {
            let fits = table.index().store.is_read_in_place()
                && columns.iter().all(|&at| is_alike(table, at));
            table.shards.always_open().filter(|_| fits)
        };
        let open = Arc::new(tables.iter().map(open).collect::<Option<_>>()?);
        Some(Self { tables, open })
    }

    /// The verified cells of `rows`, each a table's place in the group and a row of that table.
    /// `None` if the scratch has held rows, which are found table by table.
    pub(crate) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: impl ExactSizeIterator<Item = (usize, u64)>,
        scratch: &'a Scratch,
    ) -> Result<Option<Vec<Cells<'a>>>> {
        if scratch.held.is_some() {
            return Ok(None);
        }
        let open = scratch.keep_all(self.open.clone());
        let mut places = Vec::with_capacity(rows.len());
        for (member, row) in rows {
            places.push(self.tables[member].shards.place(&open[member], row)?);
        }
        // A place knows its own shard, so any of the tables can read them all.
        let cells = columns.iter().map(|&column| self.tables[0].cells(column, &places, scratch));
        cells.collect::<Result<_>>().map(Some)
    }
}
