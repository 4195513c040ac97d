//! Reads the field metadata of rowmap and of Arrow's tensor extension.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field as ArrowField, Fields, Schema, TimeUnit};
use serde::Deserialize;
use serde_json::Value as Json;

use super::field::{Field, FieldMetadata, Holds};
use super::values::{Lengths, Level, Values};
use crate::schema::{Column, DType, Kind, NestedType};
use crate::source::shape::elements;

/// What rowmap writes under [`Column::ARROW_KEY`].
#[derive(Deserialize)]
struct RowmapMetadata {
    kind: Kind,
    dtype: DType,
    shape: Vec<usize>,
    nested: Option<NestedType>,
    #[serde(flatten)]
    about: FieldMetadata,
}

impl RowmapMetadata {
    fn of(field: &ArrowField) -> Option<Self> {
        serde_json::from_str(field.metadata().get(Column::ARROW_KEY)?).ok()
    }
}

/// The type of the nested column that rowmap wrote this field for, if it did.
pub(super) fn nested_type(field: &ArrowField) -> Option<NestedType> {
    RowmapMetadata::of(field)?.nested
}

/// Whether a field's Arrow type says what its values are, with no help from rowmap's metadata.
pub(super) fn is_as_arrow_says(field: &ArrowField) -> bool {
    RowmapMetadata::of(field).is_none_or(|own| {
        own.kind != Kind::Sparse
            && own.shape.len() <= 1
            && ![DType::Bool, DType::BF16].contains(&own.dtype)
    })
}

/// The parameters of `arrow.fixed_shape_tensor`.
#[derive(Deserialize)]
struct FixedShape {
    shape: Vec<usize>,
    permutation: Option<Vec<usize>>,
}

/// The width of the sparse column, if these are the entries of one.
pub(super) fn sparse_width(member: &ArrowField, entries: &ArrayRef) -> Option<usize> {
    let DataType::Struct(members) = entries.data_type() else { return None };
    let own = RowmapMetadata::of(member).filter(|own| own.kind == Kind::Sparse)?;
    match (&members[..], &own.shape[..]) {
        ([index, _], &[width]) if *index.data_type() == DataType::Int32 => Some(width),
        _ => None,
    }
}

/// Whether a struct is the way that Hugging Face datasets keep an image or a sound.
pub(super) fn is_file(members: &Fields) -> bool {
    members.len() == 2 && members.find("bytes").is_some() && members.find("path").is_some()
}

/// The unit of a date, a time or a duration.
pub(super) fn unit(data_type: &DataType) -> Option<String> {
    let name = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "seconds",
        TimeUnit::Millisecond => "milliseconds",
        TimeUnit::Microsecond => "microseconds",
        TimeUnit::Nanosecond => "nanoseconds",
    };
    Some(match data_type {
        DataType::Date32 => "days since 1970".into(),
        DataType::Date64 => "milliseconds since 1970".into(),
        DataType::Timestamp(unit, None) => format!("{} since 1970", name(unit)),
        DataType::Timestamp(unit, Some(_)) => format!("{} since 1970 UTC", name(unit)),
        DataType::Time32(unit) | DataType::Time64(unit) => format!("{} since midnight", name(unit)),
        DataType::Duration(unit) => name(unit).into(),
        _ => return None,
    })
}

/// Gives the innermost lists this shape, if they have its number of elements.
fn reshape(levels: &mut Vec<Level>, shape: &[usize]) -> bool {
    let fits =
        |level: &mut Level| matches!(level.lengths, Lengths::Fixed(it) if it == elements(shape));
    let Some(flat) = levels.pop_if(|level| shape.len() > 1 && fits(level)) else { return false };
    levels.push(Level { nulls: flat.nulls, ..Level::fixed(shape[0]) });
    levels.extend(shape[1..].iter().copied().map(Level::fixed));
    true
}

/// Sets a field's shape, and applies its metadata. Metadata that does not fit the type, as after
/// another tool has changed the column, is ignored.
pub(super) fn apply(
    member: &ArrowField,
    field: &mut Field,
    values: &mut Values,
) -> Result<(), String> {
    if let Some(own) = RowmapMetadata::of(member) {
        let is_stored = |dtype: DType| dtype.arrow_type() == own.dtype.arrow_type();
        match &mut field.holds {
            Holds::Numbers(dtype) | Holds::Sparse(dtype, _) if is_stored(*dtype) => {
                (*dtype, values.dtype) = (own.dtype, own.dtype);
                let reshaped = reshape(&mut values.levels, &own.shape);
                field.about =
                    FieldMetadata { layout: own.about.layout.filter(|_| reshaped), ..own.about };
            }
            Holds::Bytes => field.about.image = own.about.image,
            _ => {}
        }
    } else if member.extension_type_name() == Some("arrow.fixed_shape_tensor") {
        let parameters = member.extension_type_metadata().unwrap_or_default();
        if let Ok(FixedShape { shape, permutation }) = serde_json::from_str(parameters) {
            if permutation.is_some_and(|axes| !axes.is_sorted()) {
                return Err("it is a tensor with permuted axes; save it in row-major order".into());
            }
            reshape(&mut values.levels, &shape);
        }
    }
    if matches!(field.holds, Holds::Nothing | Holds::Numbers(_)) {
        let length = |level: &Level| match level.lengths {
            Lengths::Fixed(length) => Some(length),
            Lengths::Offsets(_) => None,
        };
        field.lengths = values.levels.iter().map(length).collect();
    }
    Ok(())
}

/// The JSON that a tool put in the schema's metadata, or null.
pub(super) fn schema_metadata(tool: &str, schema: &Schema) -> Json {
    let about = schema.metadata().get(tool);
    about.and_then(|about| serde_json::from_str(about).ok()).unwrap_or_default()
}
