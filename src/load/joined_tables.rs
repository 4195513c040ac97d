//! A short way through a join whose parts are tables, or ranges or lists of their rows.

use std::sync::Arc;

use super::row_map::RowMap;
use crate::error::Result;
use crate::table::{Locator, Scratch, Table, TableGroup};
use crate::value::Cells;

/// With more rows than this for each part, gathering part by part costs no more.
const MAX_ROWS_A_PART: usize = 64;

/// One part of a join. Its row `i` is the table's row `map(offset + i)`.
pub(super) struct TablePart {
    pub(super) table: Arc<Table>,
    /// The table's number for each of the join's columns.
    pub(super) columns: Vec<usize>,
    pub(super) offset: u64,
    pub(super) map: Option<Arc<dyn RowMap>>,
}

/// The parts of one join, whose rows are found with no cost for each part that a batch touches.
pub(super) struct JoinedTables {
    group: TableGroup,
    columns: Vec<usize>,
    maps: Vec<(u64, Option<Arc<dyn RowMap>>)>,
}

impl JoinedTables {
    pub(super) fn is_worth_it(parts: usize, rows: usize) -> bool {
        rows <= parts * MAX_ROWS_A_PART
    }

    /// `None` unless the tables can be read as one.
    pub(super) fn new(parts: Vec<TablePart>) -> Option<Self> {
        let columns = parts.first()?.columns.clone();
        if parts.iter().any(|part| part.columns != columns) {
            return None;
        }
        let (tables, maps) = parts.into_iter().map(|it| (it.table, (it.offset, it.map))).unzip();
        Some(Self { group: TableGroup::new(tables, &columns)?, columns, maps })
    }

    /// The cells of the join's `rows`, whose parts begin at `starts`; or `None` if they must be
    /// gathered part by part.
    pub(super) fn gather<'a>(
        &self,
        starts: &Locator,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Option<Vec<Cells<'a>>>> {
        let stored = rows.iter().map(|&row| {
            let (part, row) = starts.find(row);
            let (offset, map) = &self.maps[part];
            (part, map.as_ref().map_or(offset + row, |map| map.get(offset + row)))
        });
        let columns = Vec::from_iter(columns.iter().map(|&column| self.columns[column]));
        self.group.gather(&columns, stored, scratch)
    }
}
