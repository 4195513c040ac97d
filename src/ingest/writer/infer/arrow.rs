//! The rows of an Arrow array as the values that a program would get from it.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::Cell;
use crate::schema::Element;
use crate::source::table::{cast, plain};
use crate::value::{Buffer, Tensor};

/// Whether each row is one value, or numbers inside lists.
pub(super) fn has_plain_values(data_type: &DataType) -> bool {
    use DataType::*;
    let mut inner = &plain(data_type);
    if matches!(inner, LargeUtf8 | LargeBinary | Timestamp(..) | Duration(_) | Date32 | Date64) {
        return true;
    }
    while let LargeList(item) | FixedSizeList(item, _) = inner {
        inner = item.data_type();
    }
    inner.is_numeric() || matches!(inner, Null | Boolean)
}

/// The widest type of its kind. A date becomes a time, which has microseconds at least.
fn widest(data_type: &DataType) -> DataType {
    use DataType::*;
    let fine = |unit| if unit == TimeUnit::Nanosecond { unit } else { TimeUnit::Microsecond };
    match plain(data_type) {
        UInt64 => UInt64,
        integer if integer.is_integer() => Int64,
        number if number.is_numeric() => Float64,
        Date32 | Date64 => Timestamp(TimeUnit::Microsecond, None),
        Timestamp(unit, zone) => Timestamp(fine(unit), zone),
        Duration(unit) => Duration(fine(unit)),
        FixedSizeList(item, _) => LargeList(item),
        other => other,
    }
}

fn widen(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        // Arrow's own cast divides, which may round twice.
        decimal if decimal.is_decimal() => cast(&cast(array, &DataType::Utf8)?, &DataType::Float64),
        other => cast(array, &widest(other)),
    }
}

fn array_of<T: Element>(elements: &[T]) -> Cell {
    let bytes = Buffer::copy_of(bytemuck::cast_slice(elements));
    Tensor::new(T::DTYPE, vec![elements.len()], bytes).into()
}

/// One cell a row, for a type that [`has_plain_values`].
pub(super) fn cells(array: &ArrayRef) -> Result<Vec<Cell>, ArrowError> {
    fn all<T: Into<Cell>>(values: impl IntoIterator<Item = Option<T>>) -> Vec<Cell> {
        values.into_iter().map(Cell::from).collect()
    }
    let array = widen(array)?;
    let times = |cell: fn(Option<i64>, TimeUnit) -> Cell, unit| {
        let counts = cast(&array, &DataType::Int64)?;
        let times = counts.as_primitive::<Int64Type>().iter();
        Ok::<_, ArrowError>(all(times.map(|count| count.map(|_| cell(count, unit)))))
    };
    Ok(match array.data_type() {
        DataType::Boolean => all(array.as_boolean()),
        DataType::Int64 => all(array.as_primitive::<Int64Type>()),
        DataType::UInt64 => all(array.as_primitive::<UInt64Type>()),
        DataType::Float64 => all(array.as_primitive::<Float64Type>()),
        DataType::LargeUtf8 => all(array.as_string::<i64>()),
        DataType::LargeBinary => all(array.as_binary::<i64>()),
        &DataType::Timestamp(unit, _) => times(Cell::Timestamp, unit)?,
        &DataType::Duration(unit) => times(Cell::Duration, unit)?,
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            let (offsets, items) = (lists.value_offsets(), widen(lists.values())?);
            let list = |row: usize| {
                if lists.is_null(row) {
                    return Ok(Cell::Null);
                }
                let items = items.slice(offsets[row] as usize, lists.value_length(row) as usize);
                Ok(match (items.data_type(), items.null_count()) {
                    (DataType::Int64, 0) => array_of(items.as_primitive::<Int64Type>().values()),
                    (DataType::Float64, 0) => {
                        array_of(items.as_primitive::<Float64Type>().values())
                    }
                    _ => Cell::List(cells(&items)?),
                })
            };
            (0..lists.len()).map(list).collect::<Result<_, ArrowError>>()?
        }
        _ => vec![Cell::Null; array.len()],
    })
}
