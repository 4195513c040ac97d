//! The rows of a column that Parquet stores as lists: tensors with a shape, ragged and sparse rows.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use crate::schema::LIST_ITEM;

pub(super) struct Lists<'a> {
    pub(super) rows: usize,
    pub(super) nulls: Option<&'a NullBuffer>,
    /// Where each row's items start, unless each has one.
    offsets: Option<&'a [i64]>,
    /// The elements in an item.
    pub(super) width: usize,
    /// The elements; for a sparse column, the indices and then the values.
    pub(super) leaves: &'a [ArrayRef],
}

impl<'a> Lists<'a> {
    /// `None` for any other column. A nested one may have nulls inside its rows, and so is none.
    pub(super) fn of(array: &'a ArrayRef) -> Option<Self> {
        if matches!(array.data_type(), DataType::LargeList(item) if item.name() == LIST_ITEM) {
            return None;
        }
        let (offsets, items) = match array.as_list_opt::<i64>() {
            Some(lists) => (Some(lists.value_offsets()), lists.values()),
            None => (None, array),
        };
        let (width, leaves) = match (items.as_fixed_size_list_opt(), items.as_struct_opt()) {
            (Some(items), _) => {
                (items.value_length() as usize, std::slice::from_ref(items.values()))
            }
            (_, Some(entries)) => (1, entries.columns()),
            _ => offsets.map(|_| (1, std::slice::from_ref(items)))?,
        };
        Some(Self { rows: array.len(), nulls: array.nulls(), offsets, width, leaves })
    }

    /// How many elements each leaf has, or 0 if every row is null.
    pub(super) fn len(&self) -> usize {
        let is_blank = self.nulls.is_some_and(|nulls| nulls.null_count() == self.rows);
        if is_blank { 0 } else { self.elements(0..self.rows).len() }
    }

    /// Where these rows lie in each leaf. A null row of a tensor has elements there too.
    pub(super) fn elements(&self, rows: Range<usize>) -> Range<usize> {
        let start = |row| self.offsets.map_or(row, |offsets| offsets[row] as usize) * self.width;
        start(rows.start)..start(rows.end)
    }
}
