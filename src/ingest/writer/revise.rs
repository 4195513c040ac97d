//! Brings rows that are already spooled into line with what later rows have shown of their columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};

use super::infer::{as_json, is_within};
use super::rows::Revision;
use crate::error::{Error, Result};
use crate::schema::Column;
use crate::source::table::{self, BadRows};

#[derive(Default)]
pub(super) struct Revisions {
    changes: Vec<(String, Revision)>,
    /// The place of each column in the last rows that had a revision.
    order: HashMap<String, usize>,
}

impl Revisions {
    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Takes all the columns of some rows, in order.
    pub(super) fn add<'a>(&mut self, columns: impl Iterator<Item = (&'a str, Option<Revision>)>) {
        self.order.clear();
        for (at, (name, revision)) in columns.enumerate() {
            self.order.insert(name.into(), at);
            self.changes.extend(revision.map(|revision| (name.into(), revision)));
        }
    }

    pub(super) fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let schema = batch.schema_ref();
        let fields = schema.fields().iter().map(|field| Field::clone(field));
        let (reasons, mut columns): (Vec<_>, Vec<(Field, ArrayRef)>) = fields
            .zip(batch.columns().iter().cloned())
            .partition(|(field, _)| BadRows::is_stored_in(field));
        for (name, revision) in &self.changes {
            match (revision, columns.iter_mut().find(|(field, _)| field.name() == name)) {
                (_, None) => {
                    let nulls = Arc::new(NullArray::new(batch.num_rows()));
                    columns.push((Field::new(name, DataType::Null, true), nulls));
                }
                (Revision::Text, Some(column)) if is_plain_scalar(&column.0) => {
                    let text =
                        table::cast(&column.1, &DataType::LargeUtf8).map_err(Error::usage)?;
                    *column = (table::any_text_field(name), text);
                }
                (Revision::Nested, Some(column)) if is_plain_scalar(&column.0) => {
                    *column = as_json(&column.1)?.to_arrow(name, 0..batch.num_rows())?;
                }
                _ => {}
            }
        }
        let is_record = |field: &Field| {
            field.data_type().is_null()
                && !self.order.contains_key(field.name())
                && self.order.keys().any(|name| is_within(name, field.name()))
        };
        columns.retain(|(field, _)| !is_record(field));
        columns.sort_by_key(|(field, _)| self.order.get(field.name()).copied());
        let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().chain(reasons).unzip();
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        RecordBatch::try_new(Arc::new(schema), arrays).map_err(Error::usage)
    }
}

/// Whether each row is a number, a bool or text, and is what its Arrow type says.
fn is_plain_scalar(field: &Field) -> bool {
    let data_type = field.data_type();
    (data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::LargeUtf8))
        && field.metadata().get(Column::ARROW_KEY).is_none()
}
