//! Puts numbers of several types into one array, of the type that NumPy would choose.

use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, LargeListArray, NullArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};

use super::cell::{Cell, Numbers};
use crate::error::{Error, Result};
use crate::ingest::Rows;
use crate::schema::{Column, DType, Element};
use crate::source::table::{cast, promote};
use crate::value::arrow::Parts;
use crate::value::{Buffer, Ragged, Rounding, Tensor, convert};

/// A list of lists is an array only to this depth.
const MAX_AXES: usize = 64;
/// An f64 holds every integer below this.
pub(super) const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// The type for numbers that are written together. A table's files get the widest type of a kind
/// where they differ in kind; these get the narrowest that holds both.
pub(super) fn common_type(a: DType, b: DType) -> DType {
    use DType::*;
    if a == b {
        return a;
    }
    let widened = |dtype, other: DType| match dtype {
        Bool => other,
        U8 | I8 if other == BF16 => F32,
        U8 | I8 if other.is_float() => F16,
        U16 | I16 if other.is_float() => F32,
        U8 if matches!(other, I8 | I16 | I32 | I64) => I16,
        U16 if matches!(other, I8 | I16 | I32 | I64) => I32,
        U64 if matches!(other, I8 | I16 | I32 | I64) => F64,
        _ => dtype,
    };
    promote(widened(a, b), widened(b, a)).unwrap_or(a)
}

/// Why a list is not an array.
pub(super) enum NoArray {
    Uneven,
    NotNumbers,
    /// The common type would change an integer.
    Inexact,
}

/// Visits the numbers and arrays of a list in order, provided that it has this shape.
fn visit<'a>(
    cell: &'a Cell,
    shape: &[usize],
    take: &mut impl FnMut(Numbers<'a>),
) -> Result<(), NoArray> {
    match (cell, cell.numbers()) {
        (_, Some(numbers)) if numbers.shape.iter().eq(shape) => take(numbers),
        (Cell::List(items), _) if shape.first() == Some(&items.len()) => {
            items.iter().try_for_each(|item| visit(item, &shape[1..], take))?;
        }
        (Cell::List(_), _) | (_, Some(_)) => return Err(NoArray::Uneven),
        _ => return Err(NoArray::NotNumbers),
    }
    Ok(())
}

/// Lists of this shape as one array, if `element` takes all that they hold. Most are such, and
/// need no type to be chosen for each number.
fn stack_as<T: Element>(
    list: &Cell,
    shape: &[usize],
    element: impl Fn(&Cell) -> Option<T> + Copy,
) -> Option<Tensor<'static>> {
    fn gather<T>(
        list: &Cell,
        shape: &[usize],
        element: impl Fn(&Cell) -> Option<T> + Copy,
        to: &mut Vec<T>,
    ) -> Option<()> {
        match (list, shape) {
            (Cell::List(items), &[length]) if items.len() == length => {
                to.reserve(length);
                items.iter().try_for_each(|item| element(item).map(|it| to.push(it)))
            }
            (Cell::List(items), [length, inner @ ..]) if items.len() == *length => {
                items.iter().try_for_each(|item| gather(item, inner, element, to))
            }
            _ => None,
        }
    }
    let mut elements = Vec::new();
    gather(list, shape, element, &mut elements).filter(|()| !elements.is_empty())?;
    Some(Tensor::new(T::DTYPE, shape.into(), Buffer::copy_of(bytemuck::cast_slice(&elements))))
}

/// A list as one array. The outer error is a failed allocation.
pub(super) fn stack(list: &Cell) -> Result<Result<Tensor<'static>, NoArray>> {
    let (mut shape, mut first) = (Vec::new(), Some(list));
    while let Some(Cell::List(items)) = first.filter(|_| shape.len() < MAX_AXES) {
        shape.push(items.len());
        first = items.first();
    }
    shape.extend(first.and_then(Cell::numbers).map_or(&[][..], |it| it.shape));
    if shape.iter().skip(1).any(|&size| size == 0) {
        return Ok(Err(NoArray::Uneven));
    }
    let integer = |cell: &Cell| if let Cell::Int(number) = *cell { Some(number) } else { None };
    let float = |cell: &Cell| match *cell {
        Cell::Float(number) => Some(number),
        Cell::Int(number) if number.unsigned_abs() < MAX_EXACT_INTEGER => Some(number as f64),
        _ => None,
    };
    if let Some(array) = stack_as(list, &shape, integer).or_else(|| stack_as(list, &shape, float)) {
        return Ok(Ok(array));
    }
    let mut dtype = None;
    let mut widen = |Numbers { dtype: next, .. }| match dtype {
        Some(so_far) if so_far == next => {}
        so_far => dtype = Some(so_far.map_or(next, |it| common_type(it, next))),
    };
    if let Err(why) = visit(list, &shape, &mut widen) {
        return Ok(Err(why));
    }
    let (mut joined, mut is_exact) = (Joined::new(dtype.unwrap_or(DType::F64), &shape)?, true);
    let visited = visit(list, &shape, &mut |numbers| is_exact &= joined.push(numbers).is_ok());
    Ok(visited.and(if is_exact { Ok(joined.finish()) } else { Err(NoArray::Inexact) }))
}

/// An array that is filled from its start. What is passed over stays zero.
pub(super) struct Joined {
    tensor: Tensor<'static>,
    /// In bytes.
    filled: usize,
}

impl Joined {
    pub(super) fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = shape.iter().fold(dtype.size(), |all, &size| all.saturating_mul(size));
        Ok(Self { tensor: Tensor::new(dtype, shape.into(), Buffer::zeroed(bytes)?), filled: 0 })
    }

    pub(super) fn skip(&mut self, elements: usize) {
        self.filled += elements * self.tensor.dtype().size();
    }

    /// Adds numbers. They take their room even if one does not fit the type, as the error says.
    pub(super) fn push(&mut self, Numbers { dtype, bytes, .. }: Numbers<'_>) -> Result<(), String> {
        let (start, to) = (self.filled, self.tensor.dtype());
        self.skip(bytes.len() / dtype.size());
        let target = &mut self.tensor.as_bytes_mut()[start..self.filled];
        convert(dtype, bytes, to, target, Rounding::FloatsOnly).map_err(|it| it.to_string())
    }

    pub(super) fn finish(self) -> Tensor<'static> {
        self.tensor
    }
}

pub(super) fn null_rows(count: usize) -> Rows<'static> {
    Rows::from(Arc::new(NullArray::new(count)) as ArrayRef)
}

/// A tensor's rows, or ragged ones. Where Arrow's plain lists can hold them they are those, since
/// only such rows can become part of a nested column if later ones call for that.
pub(super) fn array_rows(
    values: Tensor<'static>,
    offsets: Option<Vec<i64>>,
) -> Result<Rows<'static>> {
    let (dtype, axes) = (values.dtype(), values.shape()[1..].to_vec());
    let column = Column::tensor("x", dtype, &axes);
    if dtype == DType::BF16 || Column::check_all(&[column]).is_err() {
        return Ok(match offsets {
            Some(offsets) => Ragged { values, offsets }.into(),
            None => values.into(),
        });
    }
    let scalar = Column::tensor("", dtype, &[]);
    let mut array = Parts::tensor(&scalar, values.buffer.into()).into_array(&scalar)?;
    if dtype == DType::Bool {
        array = cast(&array, &DataType::Boolean).map_err(Error::usage)?;
    }
    let item = |array: &ArrayRef| Arc::new(Field::new_list_field(array.data_type().clone(), true));
    for &size in axes.iter().rev() {
        array = Arc::new(FixedSizeListArray::new(item(&array), size as i32, array, None));
    }
    if let Some(offsets) = offsets {
        array = Arc::new(LargeListArray::new(
            item(&array),
            OffsetBuffer::new(offsets.into()),
            array,
            None,
        ));
    }
    Ok(array.into())
}
