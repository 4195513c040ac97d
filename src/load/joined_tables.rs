//! A short way to those parts of a join whose rows lie in place in a table: its own rows or windows
//! over them, or a range or a list of either.

use std::ops::Range;
use std::sync::Arc;

use super::row_map::RowMap;
use crate::error::Result;
use crate::table::{Locator, Scratch, Table, TableGroup};
use crate::value::Cells;

/// With more rows than this for each part, gathering part by part costs no more.
const MAX_ROWS_A_PART: usize = 64;

/// Where windows over consecutive rows of a table lie among the items of one of its columns.
pub(super) struct Spacing {
    /// The column's [`Table::item_locator`].
    pub(super) shards: Locator,
    pub(super) first_item: u64,
    pub(super) tokens_per_item: u64,
    pub(super) token_bytes: usize,
    /// In tokens, as `stride` is.
    pub(super) length: u64,
    pub(super) stride: u64,
}

impl Spacing {
    fn items(&self, window: u64) -> Range<u64> {
        let start = window * self.stride;
        self.first_item + start / self.tokens_per_item
            ..self.first_item + (start + self.length).div_ceil(self.tokens_per_item)
    }

    /// The window's bytes among those of its [`Self::items`].
    fn bytes(&self, window: u64) -> Range<usize> {
        let skip = (window * self.stride % self.tokens_per_item) as usize;
        skip * self.token_bytes..(skip + self.length as usize) * self.token_bytes
    }
}

/// One part of a join. Its row `i` is the table's row, or window, `map(offset + i)`.
pub(super) struct TablePart {
    pub(super) table: Arc<Table>,
    /// The table's number for each of the join's columns.
    pub(super) columns: Vec<usize>,
    /// One for each of those columns, or none if the rows are the table's own.
    pub(super) windows: Vec<Spacing>,
    pub(super) offset: u64,
    pub(super) map: Option<Arc<dyn RowMap>>,
}

/// The parts of one join whose rows are found with no cost for each part that a batch touches.
pub(super) struct JoinedTables {
    group: TableGroup,
    columns: Vec<usize>,
    has_windows: bool,
    /// For each part of the join that is in the group, its table's number there.
    members: Vec<Option<(usize, TablePart)>>,
}

/// What [`JoinedTables::gather`] found. A slot is a place among the rows that it was asked for.
pub(super) struct Found<'a> {
    pub(super) cells: Vec<Cells<'a>>,
    /// The slot of each cell.
    pub(super) slots: Vec<usize>,
    /// The slots that must still be gathered part by part. A cell that one of them has is not whole.
    pub(super) left: Vec<usize>,
}

impl JoinedTables {
    pub(super) fn is_worth_it(parts: usize, rows: usize, scratch: &Scratch) -> bool {
        rows <= parts * MAX_ROWS_A_PART && TableGroup::can_use(scratch)
    }

    /// Groups the first part that can be, and all that are like it. `None` unless that makes two.
    pub(super) fn new(parts: impl Iterator<Item = Option<TablePart>>) -> Option<Self> {
        let (mut group, mut first) = (TableGroup::default(), None);
        let members = Vec::from_iter(parts.map(|part| {
            let part = part?;
            let form = (part.columns.clone(), !part.windows.is_empty());
            if first.as_ref().is_some_and(|first| *first != form) {
                return None;
            }
            let number = group.add(&part.table, &part.columns)?;
            first = Some(form);
            Some((number, part))
        }));
        let (columns, has_windows) = first.filter(|_| members.iter().flatten().count() > 1)?;
        Some(Self { group, columns, has_windows, members })
    }

    /// Gathers the join's `rows` as far as it can. The join's parts begin at `starts`.
    pub(super) fn gather<'a>(
        &self,
        starts: &Locator,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Found<'a>> {
        let (mut stored, mut slots, mut left) =
            (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()), Vec::new());
        for (slot, &row) in rows.iter().enumerate() {
            let (part, row) = starts.find(row);
            let Some((number, TablePart { windows, offset, map, .. })) = &self.members[part] else {
                left.push(slot);
                continue;
            };
            let row = map.as_ref().map_or(offset + row, |map| map.get(offset + row));
            stored.push((*number, row, &windows[..]));
            slots.push(slot);
        }
        if !self.has_windows {
            let columns = Vec::from_iter(columns.iter().map(|&column| self.columns[column]));
            let rows = stored.iter().map(|&(number, row, _)| (number, row));
            return Ok(Found { cells: self.group.gather(&columns, rows, scratch)?, slots, left });
        }
        let mut cells = Vec::with_capacity(columns.len());
        for &column in columns {
            let runs = stored.iter().map(|&(number, row, windows)| {
                (number, &windows[column].shards, windows[column].items(row))
            });
            let mut values = self.group.items(self.columns[column], runs, scratch)?;
            for ((cell, &(_, row, windows)), &slot) in values.iter_mut().zip(&stored).zip(&slots) {
                match cell.get(windows[column].bytes(row)) {
                    Some(whole) => *cell = whole,
                    // It goes on in the next chunk.
                    None => left.push(slot),
                }
            }
            cells.push(Cells { values, ..Cells::default() });
        }
        left.sort_unstable();
        left.dedup();
        Ok(Found { cells, slots, left })
    }
}
