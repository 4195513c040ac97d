//! The columns of batches that a function computes, and the conversion of their rows.
//!
//! No survey can look ahead at such batches. So one array is always one column, whose kind follows
//! from the array's type, and the types of all the batches are merged.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field as ArrowField, Schema};
use serde::{Deserialize, Serialize};

use super::field::{Field, Holds, promote};
use super::nest::arrow::{self as nested, Declared};
use super::values::Values;
use super::{Fault, columns, convert, flatten, metadata, scan};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind, NestedType};

/// How much some rows say of their column's type, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Evidence {
    Nulls,
    EmptyLists,
    /// The type was inferred from values, so other rows may need a wider one.
    Values,
    /// The type is an array's own.
    Array,
}

/// The type of one column, as far as some batches show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ComputedType {
    pub(crate) column: Column,
    evidence: Evidence,
    /// The unit of a date, a time or a duration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unit: Option<String>,
    /// The input's column that the function passed through as this one, in every batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) passed: Option<String>,
}

impl ComputedType {
    /// `is_inferred` if the array was made of single values, whose type is only the narrowest.
    pub(crate) fn of(field: &ArrowField, array: &ArrayRef, is_inferred: bool) -> Result<Self> {
        let (mut column, mut evidence, mut unit) = (None, Evidence::Values, None);
        if !needs_nesting(field, array) {
            let (mut flat, values) = flattened(field, array)?;
            if flat.holds == Holds::Bytes && !flat.about.image {
                scan::infer(&mut flat, &values);
            }
            evidence = match (flat.holds, &flat.lengths[..]) {
                (Holds::Nothing, []) => Evidence::Nulls,
                (Holds::Nothing, [None]) => Evidence::EmptyLists,
                _ if is_inferred => Evidence::Values,
                _ => Evidence::Array,
            };
            (column, unit) = (Some(columns::default_column(&flat, None)), flat.about.unit);
        }
        let column = match column {
            Some(column) => column,
            None => {
                let r#type = Declared::of(field, array.data_type()).without(&[], field.name());
                Column::nested(field.name(), &r#type.map_err(|why| refusal(field, &why))?)
            }
        };
        Column::check_all(std::slice::from_ref(&column)).map_err(Error::usage)?;
        Ok(Self { column, evidence, unit, passed: None })
    }

    /// The type that holds the rows of both, if they are the same thing.
    pub(crate) fn merged(&self, other: &Self) -> Option<Self> {
        let (weak, strong) =
            if self.evidence <= other.evidence { (self, other) } else { (other, self) };
        let (ours, theirs) = (&self.column, &other.column);
        let column = match weak.evidence {
            Evidence::Nulls => return Some(strong.clone()),
            Evidence::EmptyLists if strong.column.kind == Kind::Ragged => {
                return Some(strong.clone());
            }
            _ if self.unit != other.unit => return None,
            _ if ours.nested.is_some() || theirs.nested.is_some() => {
                Column::nested(&ours.name, &self.as_nested()?.merged(&other.as_nested()?)?)
            }
            _ if (ours.kind, &ours.shape) != (theirs.kind, &theirs.shape) => return None,
            Evidence::Array if ours.dtype != theirs.dtype => return None,
            _ => Column {
                dtype: promote(ours.dtype, theirs.dtype)?,
                image: ours.image || theirs.image,
                layout: ours.layout.or(theirs.layout),
                fields: either(&ours.fields, &theirs.fields)?.to_vec(),
                classes: either(&ours.classes, &theirs.classes)?.to_vec(),
                ..ours.clone()
            },
        };
        // Ids that changed in any batch may no longer stand for the input's classes.
        let passed = self.passed.clone().filter(|_| self.passed == other.passed);
        let evidence = weak.evidence.max(Evidence::Values);
        Some(Self { column, evidence, unit: self.unit.clone(), passed })
    }

    /// The type that its rows would have in a nested column.
    fn as_nested(&self) -> Option<NestedType> {
        let Column { kind, dtype, shape, nested, .. } = &self.column;
        let item = match (kind, dtype) {
            (Kind::Nested, _) => return nested.as_deref().cloned(),
            _ if self.evidence == Evidence::EmptyLists => NestedType::Null,
            // A shard's Arrow type does not say what these two are.
            (_, DType::Bool | DType::BF16) => return None,
            (Kind::Ragged, _) if shape.is_empty() => NestedType::Number(*dtype),
            _ => return None,
        };
        Some(NestedType::List(item.into()))
    }
}

impl std::fmt::Display for ComputedType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.evidence {
            Evidence::Nulls => write!(f, "nulls")?,
            Evidence::EmptyLists => write!(f, "empty lists")?,
            _ => write!(f, "{}", self.column)?,
        }
        self.unit.iter().try_for_each(|unit| write!(f, " ({unit})"))?;
        self.passed.iter().try_for_each(|name| write!(f, " from {name:?}"))
    }
}

/// The list that is not empty, unless both are and they differ.
fn either<'a, T: PartialEq>(ours: &'a [T], theirs: &'a [T]) -> Option<&'a [T]> {
    match (ours, theirs) {
        (only, []) | ([], only) => Some(only),
        _ => (ours == theirs).then_some(ours),
    }
}

/// Whether it holds anything but text, bytes, or numbers in lists of which only the outermost varies.
fn needs_nesting(field: &ArrowField, array: &ArrayRef) -> bool {
    if field.metadata().get(Column::ARROW_KEY).is_some() {
        return metadata::nested_type(field).is_some();
    }
    let outer = flatten::plain(array.data_type());
    let mut inner = match &outer {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => item.data_type(),
        other => return other.is_nested(),
    };
    while let DataType::FixedSizeList(item, _) = inner {
        inner = item.data_type();
    }
    let items = array.as_list_opt::<i64>().map(|lists| lists.values());
    let items = items.or_else(|| array.as_list_opt::<i32>().map(|lists| lists.values()));
    inner.is_nested()
        || matches!(inner, DataType::LargeUtf8 | DataType::LargeBinary)
        || items.is_some_and(|items| items.logical_null_count() > 0)
}

fn flattened(field: &ArrowField, array: &ArrayRef) -> Result<(Field, Values)> {
    let batch = RecordBatch::try_new(Schema::new(vec![field.clone()]).into(), vec![array.clone()]);
    let leaves = batch.and_then(|batch| flatten::flatten(&batch, &|_| true, &[]));
    match leaves.map_err(|problem| refusal(field, &problem.to_string()))?.pop() {
        Some((flat, Some(values))) => Ok((flat, values)),
        other => Err(refusal(field, &other.and_then(|it| it.0.refusal).unwrap_or_default())),
    }
}

/// The array in the stored type of `column`, which is its own or a wider one.
pub(crate) fn stored_as(column: &Column, field: &ArrowField, array: &ArrayRef) -> Result<ArrayRef> {
    let (flat, values) = match column.kind {
        Kind::Nested => {
            let values = nested::values(&Declared::of(field, array.data_type()), &[], array, None);
            (Field::default(), values.map_err(|problem| refusal(field, &problem.to_string()))?)
        }
        _ => flattened(field, array)?,
    };
    let too_large = |row| Fault::new(row, &flat, "its decimal does not fit i64");
    let mut faults = Vec::from_iter(values.oversized_rows().map(too_large));
    let parts = convert::computed(&flat, &values, column, &mut faults)?;
    match faults.first() {
        Some(Fault { row, problem, .. }) => Err(bad_row(field.name(), *row, problem)),
        None => parts.into_array(column),
    }
}

/// The error for one row of a function's result.
pub(crate) fn bad_row(column: &str, row: usize, problem: &str) -> Error {
    Error::row(format_args!("{column:?}"), row as u64, without_flags(problem))
}

fn refusal(field: &ArrowField, why: &str) -> Error {
    Error::usage(format!("{:?}: {}", field.name(), without_flags(why)))
}

/// A problem less any advice on ingest's flags, which a function's caller does not have.
fn without_flags(problem: &str) -> &str {
    problem.rsplit_once("; ").filter(|it| it.1.contains(" --")).map_or(problem, |it| it.0)
}
