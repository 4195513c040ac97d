//! Some rows of a dataset, column by column.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use ndarray::ArrayViewD;

use crate::error::{Error, Result};
use crate::schema::{Column, Element, Schema};
use crate::value::{Tensor, Value};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Indices {
    Range(Range<u64>),
    List(Vec<u64>),
    /// Each row's number in its own source of a mixture.
    Mixed {
        rows: Vec<u64>,
        sources: Vec<u32>,
    },
}

/// Some rows of a dataset. A batch belongs to its holder: no later batch changes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(super) columns: Arc<Schema>,
    /// Each column's rows, and which of them are null if the column is nullable.
    pub(super) values: Vec<(Value, Vec<bool>)>,
    pub(super) indices: Indices,
    pub(super) pad: usize,
}

impl Batch {
    /// The number of rows, filler included.
    pub fn len(&self) -> usize {
        self.values[0].0.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many of the last rows are filler, which a metric should leave out.
    pub fn pad(&self) -> usize {
        self.pad
    }

    /// Each row's number in the dataset that it came from.
    pub fn indices(&self) -> Cow<'_, [u64]> {
        match &self.indices {
            Indices::Range(rows) => rows.clone().collect(),
            Indices::List(rows) | Indices::Mixed { rows, .. } => rows.into(),
        }
    }

    /// In a batch of a [`Mixture`](crate::Mixture), the number of each row's source.
    pub fn source(&self) -> Option<&[u32]> {
        match &self.indices {
            Indices::Mixed { sources, .. } => Some(sources),
            _ => None,
        }
    }

    /// The columns, as they are after any transforms.
    pub fn columns(&self) -> &[Column] {
        self.columns.whole()
    }

    /// The columns' names, with no copy of their classes.
    #[doc(hidden)]
    pub fn column_names(&self) -> &[String] {
        self.columns.names()
    }

    /// One column's rows.
    pub fn get(&self, column: &str) -> Result<&Value> {
        Ok(&self.values[self.columns.position(column)?].0)
    }

    /// One column's rows, for changing them.
    pub fn get_mut(&mut self, column: &str) -> Result<&mut Value> {
        Ok(&mut self.values[self.columns.position(column)?].0)
    }

    /// The rows of a tensor column.
    pub fn tensor(&self, column: &str) -> Result<&Tensor<'static>> {
        let at = self.columns.position(column)?;
        match &self.values[at].0 {
            Value::Tensor(tensor) => Ok(tensor),
            _ => Err(Error::mismatch(format!("column {column:?}"), "a tensor", &self.columns[at])),
        }
    }

    /// An `ndarray` view of a tensor column whose element type is `T`.
    pub fn view<T: Element>(&self, column: &str) -> Result<ArrayViewD<'_, T>> {
        self.tensor(column)?.view()
    }

    /// True for each row that is null, if the column is nullable. A null row is zero or empty.
    pub fn nulls(&self, column: &str) -> Result<Option<&[bool]>> {
        let at = self.columns.position(column)?;
        Ok(self.columns[at].nullable.then_some(&self.values[at].1))
    }

    /// A column less its names of classes and fields, with its rows and nulls.
    #[cfg(feature = "ingest")]
    pub(crate) fn described(&self, column: &str) -> Result<(&Column, &Value, Option<&[bool]>)> {
        let at = self.columns.position(column)?;
        Ok((&self.columns[at], &self.values[at].0, self.nulls(column)?))
    }

    /// Each column's rows and nulls, in the order of [`Self::columns`].
    pub fn into_values(self) -> impl Iterator<Item = (Value, Option<Vec<bool>>)> {
        let Self { columns, values, .. } = self;
        values
            .into_iter()
            .enumerate()
            .map(move |(at, (value, nulls))| (value, columns[at].nullable.then_some(nulls)))
    }

    /// The rows as a record batch of the types that shards store, with no copy.
    #[cfg(feature = "arrow")]
    pub fn into_arrow(self) -> Result<arrow_array::RecordBatch> {
        use crate::value::arrow::{Parts, record_batch};
        let columns = self.columns.clone();
        record_batch(
            columns.whole(),
            self.into_values().map(|(value, nulls)| Parts::from_value(value, nulls.as_deref())),
        )
    }
}
