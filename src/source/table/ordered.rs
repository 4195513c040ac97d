//! Ordered dictionaries, such as pandas' ordered categoricals, whose order class ids do not follow.

use std::collections::HashSet;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field, Schema};

use crate::schema::Column;

/// Where a program's spool, which has no dictionaries, notes the order of one.
const ARROW_KEY: &str = "rowmap.order";

/// `field` with a note of its order, if `array` is an ordered dictionary.
pub(crate) fn with_order(field: &Field, array: &dyn Array) -> Field {
    let order = field.dict_is_ordered().filter(|&it| it).and_then(|_| values(array));
    let Some(order) = order else { return field.clone() };
    let note = serde_json::json!(order).to_string();
    field.clone().with_metadata(field.metadata().clone().with(ARROW_KEY, note))
}

/// The order that [`with_order`] noted.
pub(super) fn noted(schema: &Schema, name: &str) -> Option<Vec<String>> {
    serde_json::from_str(schema.column_with_name(name)?.1.metadata().get(ARROW_KEY)?).ok()
}

/// The number of a field of `schema`, if it is an ordered dictionary.
pub(super) fn position(schema: &Schema, name: &str) -> Option<usize> {
    let (at, field) = schema.column_with_name(name)?;
    field.dict_is_ordered()?.then_some(at)
}

/// The values in an array's dictionary.
pub(super) fn values(array: &dyn Array) -> Option<Vec<String>> {
    let values = array.as_any_dictionary_opt()?.values();
    let values = arrow_cast::cast(values, &DataType::LargeUtf8).ok()?;
    Some(values.as_string::<i64>().iter().flatten().map(Into::into).collect())
}

/// A warning if a column's ids are not the places of their classes in the field's `order`.
pub(super) fn warning(field: &str, order: &[String], column: &Column) -> Option<String> {
    let found = HashSet::<_>::from_iter(&column.classes);
    let is_kept = order.iter().filter(|name| found.contains(name)).eq(&column.classes);
    (!is_kept && !order.is_empty()).then(|| {
        format!(
            "{field:?} is an ordered dictionary, which begins {:?}, but its ids follow the names' byte \
             order; to keep its order, list the names in a file and give it to --classes",
            &order[..order.len().min(3)]
        )
    })
}
