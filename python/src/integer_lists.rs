//! A tokenizer's lists of integers as one array, at two calls into Python for each integer.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow_array::{Int64Array, LargeListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyList;

/// `None` unless it is a list of lists of integers that fit i64, and has at least one integer.
pub(crate) fn integer_lists(rows: &Bound<'_, PyAny>) -> Option<LargeListArray> {
    let rows = rows.cast_exact::<PyList>().ok()?.iter().map(|row| row.cast_into_exact().ok());
    let rows: Vec<Bound<'_, PyList>> = rows.collect::<Option<_>>()?;
    let mut integers = Vec::new();
    integers.try_reserve_exact(rows.iter().map(PyListMethods::len).sum()).ok()?;
    for row in &rows {
        for at in 0..row.len() as isize {
            let mut overflow = 0;
            // SAFETY: the GIL is held and no Python code runs, so the list keeps its length and the
            // item that it lends. An exact int converts with no error but the overflow.
            let integer = unsafe {
                let item = ffi::PyList_GetItem(row.as_ptr(), at);
                (ffi::PyLong_CheckExact(item) != 0)
                    .then(|| ffi::PyLong_AsLongLongAndOverflow(item, &raw mut overflow))
            };
            integers.push(integer.filter(|_| overflow == 0)?);
        }
    }
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(PyListMethods::len));
    let item = Arc::new(Field::new_list_field(DataType::Int64, false));
    (!integers.is_empty())
        .then(|| LargeListArray::new(item, offsets, Arc::new(Int64Array::from(integers)), None))
}
