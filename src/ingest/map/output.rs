//! What a function gives for one batch, and the columns that several such results have together.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::Field;
use serde::{Deserialize, Serialize};

use crate::error::{Error, InputRows, Result};
use crate::ingest::writer::{Origin, Rows};
use crate::schema::{Column, Kind};
use crate::source::table::{ComputedType, bad_row, stored_as};
use crate::value::arrow::batch_of;

/// A copy of the columns that a function gave for one batch.
#[doc(hidden)]
pub struct MapOutput {
    pub(crate) rows: usize,
    pub(crate) types: Vec<ComputedType>,
    pub(crate) arrays: Vec<(Field, ArrayRef)>,
}

impl MapOutput {
    /// The result for these rows of the input, which errors name. No columns stand for no rows.
    pub fn new<'a, N: AsRef<str>, R: Into<Rows<'a>>>(
        input: &Range<u64>,
        columns: impl IntoIterator<Item = (N, R)>,
    ) -> Result<Self> {
        let columns = Vec::from_iter(columns.into_iter().map(|(name, rows)| (name, rows.into())));
        let all = 0..columns.first().map_or(0, |(_, rows)| rows.len());
        Self::sliced(&columns, all).map_err(|error| in_result(input, error))
    }

    /// Some of the rows of these columns.
    pub(crate) fn sliced(
        columns: &[(impl AsRef<str>, Rows<'_>)],
        some: Range<usize>,
    ) -> Result<Self> {
        let mut output = Self { rows: some.len(), types: Vec::new(), arrays: Vec::new() };
        for (name, rows) in columns {
            let (name, (first, theirs)) = (name.as_ref(), &columns[0]);
            if rows.len() != theirs.len() {
                let expected = format!("{}, as in {:?}", theirs.len(), first.as_ref());
                return Err(Error::mismatch(format!("the rows of {name:?}"), expected, rows.len()));
            } else if let Some((&row, problem)) = rows.bad.first_key_value() {
                return Err(bad_row(name, row, problem));
            }
            let (field, array) = rows.to_arrow(name, some.clone())?;
            let mut r#type = ComputedType::of(&field, &array, rows.origin == Origin::Values)?;
            if let Origin::Input(passed) = &rows.origin {
                r#type.passed = Some(passed.clone());
            }
            output.types.push(r#type);
            output.arrays.push((field, array));
        }
        if !output.types.is_empty() {
            Column::check_all(&Vec::from_iter(output.types.iter().map(|it| it.column.clone())))
                .map_err(Error::usage)?;
        }
        Ok(output)
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> u64 {
        self.arrays.iter().map(|(_, array)| array.get_buffer_memory_size() as u64).sum()
    }

    /// Only its rows at these places.
    pub(crate) fn take(mut self, places: impl Iterator<Item = u64>) -> Result<Self> {
        let places = UInt64Array::from_iter_values(places);
        for (_, array) in &mut self.arrays {
            *array = arrow_select::take::take(array, &places, None).map_err(Error::usage)?;
        }
        Ok(Self { rows: places.len(), ..self })
    }

    /// Fails unless it can be added to these rows of a cache that has these ingested columns.
    pub(super) fn check_beside(&self, input: &Range<u64>, ingested: &[String]) -> Result<()> {
        if let Some((field, _)) = self.arrays.iter().find(|it| ingested.contains(it.0.name())) {
            return Err(Error::usage(format!(
                "{:?} is an ingested column, which cannot be replaced; give only new columns, \
                 under other names",
                field.name()
            )));
        }
        let count = input.end - input.start;
        if self.rows as u64 != count {
            let actual = format!("{}; to make other rows, use map", self.rows);
            return Err(in_result(input, Error::mismatch("its number of rows", count, actual)));
        }
        Ok(())
    }

    /// Its types, as those of the result for these rows of the input.
    pub(super) fn types(&self, input: Range<u64>) -> Types {
        Types { columns: self.types.clone(), has_rows: self.rows > 0, input }
    }
}

/// Makes a fault of a function's result say which rows that was for.
pub(super) fn in_result(rows: &Range<u64>, error: Error) -> Error {
    let result = format!("the new values for {}", InputRows(rows));
    match error {
        Error::Mismatch { what, expected, actual } => {
            Error::mismatch(format!("{result}: {what}"), expected, actual)
        }
        Error::Usage { .. } | Error::Row { .. } => Error::usage(format!("{result}: {error}")),
        other => other,
    }
}

/// Named arrays in the order and the stored types of `columns`, which are their own or wider ones.
pub(super) fn stored(columns: &[Column], arrays: &[(Field, ArrayRef)]) -> Result<RecordBatch> {
    let named = HashMap::<_, _>::from_iter(arrays.iter().map(|it| (it.0.name(), it)));
    let convert = |column: &Column| {
        let (field, array) = named[&column.name];
        stored_as(column, field, array)
    };
    batch_of(columns, columns.iter().map(convert).collect::<Result<_>>()?)
}

/// The columns of some results together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Types {
    pub(super) columns: Vec<ComputedType>,
    /// A result with no row counts only for want of any other: `np.array([])` holds floats.
    has_rows: bool,
    /// The input's rows of the batch that last changed the types.
    input: Range<u64>,
}

impl Types {
    pub(super) fn to_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|it| it.column.clone()).collect()
    }

    /// Takes in the types of other results. The error names the columns and the rows of both.
    pub(super) fn merge(&mut self, other: &Self) -> Result<()> {
        if !self.has_rows && (other.has_rows || self.columns.is_empty()) {
            self.clone_from(other);
        }
        if !other.has_rows || self.columns == other.columns {
            return Ok(());
        }
        let theirs =
            HashMap::<_, _>::from_iter(other.columns.iter().map(|it| (&it.column.name, it)));
        let both = |ours: &ComputedType| ours.merged(theirs.get(&ours.column.name)?);
        let merged = self.columns.iter().map(both).collect::<Option<Vec<_>>>();
        let Some(columns) = merged.filter(|it| it.len() == theirs.len()) else {
            let clash = self.columns.iter().find(|ours| both(ours).is_none());
            let pair = clash.and_then(|ours| Some([ours, theirs.get(&ours.column.name)?]));
            return Err(self.mismatch(other, pair.map(|pair| pair.map(|it| &it.column))));
        };
        if columns != self.columns {
            (self.columns, self.input) = (columns, other.input.clone());
        }
        Ok(())
    }

    /// `clash` is the column that both have, with types that do not go together, if there is one.
    fn mismatch(&self, other: &Self, clash: Option<[&Column; 2]>) -> Error {
        let (first, later) =
            if self.input.start <= other.input.start { (self, other) } else { (other, self) };
        let advice = match clash {
            Some([a, b]) if [a.kind, b.kind] == [Kind::Tensor; 2] && a.shape != b.shape => {
                "; pad every batch alike, or give rows of varying length as a list"
            }
            _ => "; every batch must give the same columns",
        };
        Error::mismatch(
            format!("the columns for {}", InputRows(&later.input)),
            format!("{}, as for {}", first.listed(), InputRows(&first.input)),
            format!("{}{advice}", later.listed()),
        )
    }

    fn listed(&self) -> String {
        let each = self.columns.iter().map(|it| format!("{:?}: {it}", it.column.name));
        format!("{{{}}}", Vec::from_iter(each).join(", "))
    }
}
