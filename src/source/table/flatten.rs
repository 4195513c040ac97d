//! Flattens Arrow arrays of any type into fields and their values.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt8Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field as ArrowField, FieldRef, SchemaRef};

use super::field::{Field, Holds};
use super::nest::arrow::Declared;
use super::nest::{self, Root};
use super::values::{Lengths, Level, Values};
use super::{BadRows, class_labels, metadata, pandas};
use crate::schema::DType;

#[rustfmt::skip]
const NUMBERS: [DType; 11] = {
    use DType::*;
    [U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64]
};

/// The type with the same values, but no dictionary, view, run-end encoding or 32-bit offset.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    let inner = |field: &FieldRef| {
        Arc::new(ArrowField::clone(field).with_data_type(plain(field.data_type())))
    };
    match data_type {
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        Utf8 | Utf8View => LargeUtf8,
        Binary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            LargeList(inner(item))
        }
        FixedSizeList(item, length) => FixedSizeList(inner(item), *length),
        Struct(members) => Struct(members.iter().map(inner).collect()),
        other => other.clone(),
    }
}

/// Casts, and fails where Arrow would by default make a null.
pub(crate) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The fields of a table with this schema.
pub(crate) fn describe(schema: &SchemaRef) -> Result<Vec<Field>, ArrowError> {
    let empty = RecordBatch::new_empty(schema.clone());
    let mut fields = Vec::from_iter(flatten(&empty, &|_| true, &[])?.into_iter().map(|it| it.0));
    class_labels::name_classes(schema, &mut fields);
    class_labels::name_nested_classes(schema, &mut fields);
    pandas::mark_indexes(schema, &mut fields);
    super::spooled::mark(schema, &mut fields);
    Ok(fields)
}

/// The values of the `wanted` fields.
pub(super) fn values(batch: &RecordBatch, wanted: &[Field]) -> Result<Vec<Values>, ArrowError> {
    let (nested, flat): (Vec<_>, Vec<_>) = wanted.iter().partition(|it| it.holds == Holds::Nested);
    let names: HashSet<_> = flat.iter().map(|field| &field.name[..]).collect();
    let mut found: HashMap<_, _> = flatten(batch, &|name| names.contains(name), &nested)?
        .into_iter()
        .map(|(field, values)| (field.name, values))
        .collect();
    let mut take = |field: &Field| {
        let missing = || ArrowError::SchemaError(format!("{:?} is not there", field.name));
        found.remove(&field.name).flatten().ok_or_else(missing)
    };
    wanted.iter().map(&mut take).collect()
}

/// The top-level fields of `schema` that may hold a `wanted` one, and any [`BadRows`].
pub(super) fn roots(schema: &SchemaRef, wanted: &[Field]) -> Vec<usize> {
    let starts = wanted.iter().flat_map(|Field { name, .. }| {
        name.match_indices('.').map(|(at, _)| &name[..at]).chain([&name[..]])
    });
    let starts: HashSet<_> = starts.collect();
    let is_needed =
        |field: &ArrowField| starts.contains(&field.name()[..]) || BadRows::is_stored_in(field);
    (0..schema.fields().len()).filter(|&at| is_needed(schema.field(at))).collect()
}

type Leaf = (Field, Option<Values>);

/// The innermost fields whose names are `wanted`, and the `nested` ones.
pub(super) fn flatten(
    batch: &RecordBatch,
    wanted: &dyn Fn(&str) -> bool,
    nested: &[&Field],
) -> Result<Vec<Leaf>, ArrowError> {
    let (names, roots, leaves) = Default::default();
    let mut walk = Walk { rows: batch.num_rows(), wanted, nested, names, roots, leaves };
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if !BadRows::is_stored_in(field) {
            walk.member(field, array, &Position::default(), None)?;
        }
    }
    Ok(walk.leaves)
}

/// The path from a row to an array inside it.
#[derive(Clone, Default)]
struct Position {
    path: Vec<Option<String>>,
    levels: Vec<Level>,
    root: Option<Root>,
}

struct Walk<'a> {
    rows: usize,
    wanted: &'a dyn Fn(&str) -> bool,
    nested: &'a [&'a Field],
    names: HashSet<String>,
    roots: HashSet<String>,
    leaves: Vec<Leaf>,
}

/// Whether a field that lies in no list could become a nested column.
fn is_root(field: &ArrowField) -> bool {
    let could_be = match plain(field.data_type()) {
        DataType::LargeList(_)
        | DataType::FixedSizeList(..)
        | DataType::Map(..)
        | DataType::Null => true,
        _ => metadata::nested_type(field).is_some(),
    };
    could_be && metadata::is_as_arrow_says(field)
}

impl Walk<'_> {
    fn member(
        &mut self,
        field: &ArrowField,
        array: &ArrayRef,
        within: &Position,
        nulls: Option<&NullBuffer>,
    ) -> Result<(), ArrowError> {
        let mut position = within.clone();
        position.path.push(Some(field.name().clone()));
        if !position.levels.is_empty() || !is_root(field) {
            return self.visit(field, array, position, nulls);
        }
        let mut whole = Field::at(position.path.clone());
        whole.make_name_unique(&mut self.roots);
        let declared = Arc::new(Declared::of(field, array.data_type()));
        let mut array = array.clone();
        if let Some(&wanted) = self.nested.iter().find(|it| it.name == whole.name) {
            let values = nest::arrow::values(&declared, &wanted.dropped, &array, nulls)?;
            self.leaves.push((wanted.clone(), Some(values)));
            // Its members still take their names, which a later field may then not have.
            array = array.slice(0, 0);
        }
        let is_needed = metadata::nested_type(field).is_some_and(|own| own == declared.r#type);
        let (name, depth) = (whole.name, position.path.len());
        position.root = Some(Root { name, depth, r#type: Some(declared), is_needed, mixed: None });
        self.visit(field, &array, position, nulls.filter(|_| !array.is_empty()))
    }

    /// `member` is the nearest named field, and `nulls` are those of the structs since the last list.
    fn visit(
        &mut self,
        member: &ArrowField,
        array: &ArrayRef,
        mut position: Position,
        nulls: Option<&NullBuffer>,
    ) -> Result<(), ArrowError> {
        let array = match array.data_type() {
            // These are made plain one member at a time, so that a dropped one costs nothing.
            DataType::Struct(_) | DataType::FixedSizeList(..) | DataType::LargeList(_) => array,
            DataType::List(item) => &cast(array, &DataType::LargeList(item.clone()))?,
            other => &cast(array, &plain(other))?,
        };
        let nulls = NullBuffer::union(nulls, array.logical_nulls().as_ref());
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let (lengths, items) = match array.data_type() {
            DataType::Struct(members) if metadata::sparse_width(member, array).is_none() => {
                for (field, child) in members.iter().zip(array.as_struct().columns()) {
                    // Hugging Face keeps a file as `bytes` and `path`, and the file is the field.
                    if metadata::is_file(members) && field.name() == "bytes" {
                        self.visit(field, child, position.clone(), nulls.as_ref())?;
                    } else {
                        self.member(field, child, &position, nulls.as_ref())?;
                    }
                }
                return Ok(());
            }
            DataType::FixedSizeList(_, length) => {
                (Lengths::Fixed(*length as usize), array.as_fixed_size_list().values())
            }
            DataType::LargeList(_) => {
                let lists = array.as_list::<i64>();
                (Lengths::Offsets(lists.offsets().inner().clone()), lists.values())
            }
            _ => return self.leaf(member, array, position, nulls),
        };
        position.path.push(None);
        position.levels.push(Level { lengths, nulls });
        self.visit(member, items, position, None)
    }

    fn leaf(
        &mut self,
        member: &ArrowField,
        array: &ArrayRef,
        Position { path, levels, root }: Position,
        nulls: Option<NullBuffer>,
    ) -> Result<(), ArrowError> {
        let mut field = Field { root, ..Field::at(path) };
        field.make_name_unique(&mut self.names);
        if !(self.wanted)(&field.name) {
            return Ok(());
        }
        let mut values = Values::new(self.rows, levels, DType::U8, Buffer::default());
        values.missing = nulls;
        let filled = fill(&mut field, &mut values, member, array)?;
        self.leaves.push(
            match filled.and_then(|()| metadata::apply(member, &mut field, &mut values)) {
                Ok(()) => (field, Some(values)),
                Err(why) => (field.refused(why), None),
            },
        );
        Ok(())
    }
}

pub(super) fn number_type(data_type: &DataType) -> Option<DType> {
    NUMBERS.into_iter().find(|dtype| dtype.arrow_type() == *data_type)
}

/// The type and the bytes of an array of numbers.
fn numbers(array: &dyn Array) -> Option<(DType, Buffer)> {
    Some((number_type(array.data_type())?, array.to_data().buffers()[0].clone()))
}

/// For a field that only a nested column can hold.
fn nest_or_refuse(field: &mut Field) -> Result<(), String> {
    field.require_nesting();
    field.needs_nesting().then_some(()).ok_or("its type and its metadata disagree".into())
}

/// Fills a field's type and its values from `array`. The inner error is why no column can hold it.
fn fill(
    field: &mut Field,
    values: &mut Values,
    member: &ArrowField,
    array: &ArrayRef,
) -> Result<Result<(), String>, ArrowError> {
    use DataType::*;
    let unsupported =
        || Ok(Err(format!("it is of type {}, which no column holds", array.data_type())));
    field.about.unit = metadata::unit(array.data_type());
    (values.dtype, values.elements) = match array.data_type() {
        Null => {
            values.elements = vec![0u8; array.len()].into();
            return Ok(Ok(()));
        }
        LargeUtf8 | LargeBinary => {
            field.holds = if array.data_type() == &LargeUtf8 { Holds::Text } else { Holds::Bytes };
            if !values.levels.is_empty() {
                return Ok(nest_or_refuse(field));
            }
            let bytes = cast(array, &LargeBinary)?;
            let bytes = bytes.as_binary::<i64>();
            let lengths = Lengths::Offsets(bytes.offsets().inner().clone());
            values.levels.push(Level { lengths, nulls: values.missing.take() });
            values.elements = bytes.values().clone();
            return Ok(Ok(()));
        }
        Map(..) => return Ok(nest_or_refuse(field)),
        Struct(_) => {
            let (entries, width) = (array.as_struct(), metadata::sparse_width(member, array));
            let stored = match entries.column(1).data_type() {
                Boolean => &cast(entries.column(1), &UInt8)?,
                _ => entries.column(1),
            };
            let (Some((dtype, elements)), Some(width), [_]) =
                (numbers(stored), width, &values.levels[..])
            else {
                return unsupported();
            };
            values.indices = Some(entries.column(0).as_primitive::<Int32Type>().values().clone());
            values.missing = NullBuffer::union(values.missing.as_ref(), stored.nulls());
            (field.holds, values.dtype, values.elements) =
                (Holds::Sparse(dtype, width), dtype, elements);
            return Ok(Ok(()));
        }
        Boolean => {
            (DType::Bool, cast(array, &UInt8)?.as_primitive::<UInt8Type>().values().inner().clone())
        }
        Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0) => {
            let whole = arrow_cast::cast(array, &Int64)?;
            let is_there = |at: usize| values.missing.as_ref().is_none_or(|it| it.is_valid(at));
            values.oversized =
                (0..whole.len()).filter(|&at| whole.is_null(at) && is_there(at)).collect();
            values.missing = NullBuffer::union(values.missing.as_ref(), whole.nulls());
            (DType::I64, whole.as_primitive::<Int64Type>().values().inner().clone())
        }
        other => {
            let stored = match other {
                Date32 | Time32(_) => &Int32,
                Date64 | Time64(_) | Timestamp(..) | Duration(_) => &Int64,
                Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => &Float64,
                _ => other,
            };
            let Some(numbers) = numbers(&cast(array, stored)?) else { return unsupported() };
            numbers
        }
    };
    field.holds = Holds::Numbers(values.dtype);
    Ok(Ok(()))
}
