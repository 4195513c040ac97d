//! Ordered dictionaries, such as pandas' ordered categoricals, whose order class ids do not follow.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Schema};

use crate::schema::Column;

/// The number of a field of `schema`, if it is an ordered dictionary.
pub(super) fn position(schema: &Schema, name: &str) -> Option<usize> {
    let (at, field) = schema.column_with_name(name)?;
    field.dict_is_ordered()?.then_some(at)
}

/// The values in the dictionary of a batch's only column.
pub(super) fn values(batch: &RecordBatch) -> Option<Vec<String>> {
    let values = batch.column(0).as_any_dictionary_opt()?.values();
    let values = arrow_cast::cast(values as &dyn Array, &DataType::LargeUtf8).ok()?;
    Some(values.as_string::<i64>().iter().flatten().map(Into::into).collect())
}

/// A warning if a column's ids are not the places of their classes in the field's `order`.
pub(super) fn warning(field: &str, order: &[String], column: &Column) -> Option<String> {
    let found = HashSet::<_>::from_iter(&column.classes);
    let is_kept = order.iter().filter(|name| found.contains(name)).eq(&column.classes);
    (!is_kept).then(|| {
        format!(
            "{field:?} is an ordered dictionary, which begins {:?}, but its ids follow the names' byte \
             order; to keep its order, list the names in a file and give it to --classes",
            &order[..order.len().min(3)]
        )
    })
}
