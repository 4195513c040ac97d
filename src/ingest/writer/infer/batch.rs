//! One batch of a function's values as rows, whose kind does not depend on their lengths.

use super::cell::Cell;
use super::column::{ColumnBuilder, Form};
use super::nested::NestedColumn;
use super::typed::TypedColumn;
use crate::error::Result;
use crate::ingest::Rows;

impl Rows<'_> {
    /// One value a row, of a type that is inferred from them.
    ///
    /// Lists of numbers, and arrays, are ragged rows even if all have one length. Any other list,
    /// and a record, is a nested row.
    pub fn cells(rows: impl IntoIterator<Item = impl Into<Cell>>) -> Result<Self> {
        let cells = Vec::from_iter(rows.into_iter().map(Into::into));
        let is_number = |cell: &Cell| cell.numbers().is_some_and(|it| it.shape.is_empty());
        let is_deep =
            |cell: &Cell| matches!(cell, Cell::List(items) if !items.iter().all(is_number));
        let has_records = cells.iter().any(|cell| matches!(cell, Cell::Record(_)));
        let form = match has_records || cells.iter().any(is_deep) {
            true => Form::Nested(NestedColumn::new(has_records).into()),
            false => Form::Typed(TypedColumn::ragged()),
        };
        let mut column = ColumnBuilder::new(form, false, false);
        cells.into_iter().try_for_each(|cell| column.push(cell).map(drop))?;
        Ok(column.take()?.0.inferred())
    }
}
