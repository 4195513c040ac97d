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
    members: Vec<(Arc<Table>, Arc<OpenShards>)>,
}

impl TableGroup {
    /// `None` unless all the tables store each of `columns` alike, and under that number.
    pub(crate) fn new(tables: Vec<Arc<Table>>, columns: &[usize]) -> Option<Arc<Self>> {
        let form = |column: &Column| (column.kind, column.item_bytes(), column.nullable);
        let first = tables.first()?.clone();
        let is_alike = |table: &Table, at: usize| {
            let (ours, theirs) = (&first.index().columns[at], &table.index().columns[at]);
            ours.kind != Kind::Nested && form(ours) == form(theirs)
        };
        let member = |table: Arc<Table>| {
            let fits = table.index().store.is_read_in_place()
                && columns.iter().all(|&at| is_alike(&table, at));
            let open = table.shards.always_open().filter(|_| fits)?;
            Some((table, open))
        };
        let members = tables.into_iter().map(member).collect::<Option<_>>()?;
        Some(Arc::new(Self { members }))
    }

    /// The verified cells of `rows`, each a table's place in the group and a row of that table.
    /// `None` if the scratch has held rows, which are found table by table.
    pub(crate) fn gather<'a>(
        self: &Arc<Self>,
        columns: &[usize],
        rows: impl ExactSizeIterator<Item = (usize, u64)>,
        scratch: &'a Scratch,
    ) -> Result<Option<Vec<Cells<'a>>>> {
        if scratch.held.is_some() {
            return Ok(None);
        }
        let members = &scratch.keep_group(self.clone()).members;
        let mut places = Vec::with_capacity(rows.len());
        for (member, row) in rows {
            let (table, open) = &members[member];
            places.push(table.shards.place(open, row)?);
        }
        // A place knows its own shard, so any of the tables can read them all.
        let cells = columns.iter().map(|&column| members[0].0.cells(column, &places, scratch));
        cells.collect::<Result<_>>().map(Some)
    }
}
