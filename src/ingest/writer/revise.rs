//! Brings rows that are already spooled into line with what later rows have shown of their columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};

use super::infer::{as_json, as_text, is_within};
use super::rows::{Revision, SHADOW_KEY};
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
            if matches!(revision, Some(Revision::Nested)) {
                self.changes.retain(|it| it.0 != name || !matches!(it.1, Revision::Text));
            }
            self.changes.extend(revision.map(|revision| (name.into(), revision)));
        }
    }

    /// The rows as they are to be ingested, with no shadow.
    pub(super) fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let schema = batch.schema_ref();
        let fields = schema.fields().iter().map(|field| Field::clone(field));
        let (shadows, own): (Vec<_>, Vec<(Field, ArrayRef)>) =
            fields.zip(batch.columns().iter().cloned()).partition(|it| is_shadow(&it.0));
        let (reasons, mut columns): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|it| BadRows::is_stored_in(&it.0));
        for (name, revision) in &self.changes {
            let shadow = shadows.iter().find(|it| it.0.name() == name);
            match (revision, columns.iter_mut().find(|it| it.0.name() == name), shadow) {
                (_, None, _) => {
                    let nulls = Arc::new(NullArray::new(batch.num_rows()));
                    columns.push((Field::new(name, DataType::Null, true), nulls));
                }
                (Revision::Text, Some(column), Some((_, json)))
                    if column.1.data_type().is_numeric() =>
                {
                    let text = table::cast(json, &DataType::LargeUtf8).map_err(Error::usage)?;
                    *column = (table::any_text_field(name), text);
                }
                (Revision::Text, Some(column), _) if is_plain_scalar(&column.0) => {
                    *column = as_text(&column.1)?.to_arrow(name, 0..batch.num_rows())?;
                }
                (Revision::Nested, Some(column), Some((field, json))) => {
                    let mut metadata = field.metadata().clone();
                    metadata.remove(SHADOW_KEY);
                    *column = (field.clone().with_metadata(metadata), json.clone());
                }
                (Revision::Nested, Some(column), None) if is_plain_scalar(&column.0) => {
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

pub(super) fn is_shadow(field: &Field) -> bool {
    field.metadata().get(SHADOW_KEY).is_some()
}

/// Whether each row is a number, a bool or text, and is what its Arrow type says.
fn is_plain_scalar(field: &Field) -> bool {
    let data_type = field.data_type();
    (data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::LargeUtf8))
        && field.metadata().get(Column::ARROW_KEY).is_none()
}
