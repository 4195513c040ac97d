//! Makes typed columns of the values that a program gives one by one.
//!
//! A program's rows can be read only once, so each piece gets the types that its own values and the
//! earlier ones need. The pieces are then merged as the files of a typed table are.

mod arrow;
mod batch;
mod cell;
mod column;
mod nested;
mod numbers;
mod typed;

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::Field;

pub use self::cell::Cell;
use self::column::{ColumnBuilder, Form, text_rows};
use self::nested::{KEEP, NestedColumn, json_rows};
use self::typed::TypedColumn;
use super::Rows;
use crate::error::{Error, Result};
use crate::schema::{Column, Kind, NestedType};
use crate::source::{IngestOptions, OnError};

/// Records inside records become dotted names to this depth.
const MAX_RECORD_DEPTH: usize = 16;
/// Rows that bring more columns than this to the first row's have keys that are data.
const MAX_LATE_COLUMNS: usize = 1024;
/// How a row whose keys are not the first row's can be kept.
const UNLESS_SKIPPING: &str = "without --on-error skip, an absent key is a null";

/// Collects rows of [`Cell`]s, and gives them back by column, a piece at a time.
#[doc(hidden)]
#[derive(Default)]
pub struct RowBuilder {
    columns: Vec<(String, ColumnBuilder)>,
    positions: HashMap<String, usize>,
    dropped: Vec<String>,
    /// The columns that take values of any kind, and in which a record stays whole.
    kept: Vec<String>,
    /// The kinds of an earlier cache's columns that go on as nested ones, or as kept text.
    earlier: HashMap<String, Kind>,
    /// Whether bad rows are skipped. Release 1 then left out a row that lacked a key or had another.
    skips: bool,
    late_columns: usize,
    /// Whether any row has been pushed, and whether any has been taken.
    has_rows: bool,
    has_taken: bool,
    /// The rows and the memory since the last [`take`](Self::take).
    rows: usize,
    memory: usize,
}

impl RowBuilder {
    /// One with no column yet, for a cache that follows one with the `earlier` columns.
    pub(super) fn new(options: &IngestOptions, earlier: &[Column]) -> Self {
        let (dropped, skips) = (options.drop.clone(), options.on_error == OnError::Skip);
        let mut builder = Self { dropped, kept: options.keep.clone(), skips, ..Self::default() };
        for Column { name, kind, nested, .. } in earlier {
            if nested.as_deref().is_some_and(|it| !matches!(it, NestedType::List(_))) {
                builder.kept.push(name.clone());
            }
            if nested.is_some() || (*kind == Kind::Text && options.keep.contains(name)) {
                builder.earlier.insert(name.clone(), *kind);
            }
        }
        builder
    }

    /// One with the same rules, whose rows have this member alone.
    pub(super) fn for_column(&self, name: &str) -> Self {
        let (dropped, kept, earlier) =
            (self.dropped.clone(), self.kept.clone(), self.earlier.clone());
        let mut builder = Self { dropped, kept, earlier, skips: self.skips, ..Self::default() };
        builder.add_column(name);
        builder
    }

    /// About how much memory the waiting rows take.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Adds a row, which is a record's members.
    pub fn push(&mut self, row: Vec<(String, Cell)>) -> Result<()> {
        let mut flat = Vec::with_capacity(row.len());
        self.flatten(row, None, 0, &mut flat)?;
        // Rows mostly repeat their keys in order, and then nothing is looked up.
        if flat.iter().map(|it| &it.0).eq(self.columns.iter().map(|it| &it.0)) {
            for ((_, cell), (_, column)) in flat.into_iter().zip(&mut self.columns) {
                self.memory += column.push(cell)?;
            }
        } else {
            self.push_by_name(flat)?;
        }
        (self.rows, self.has_rows) = (self.rows + 1, true);
        if self.columns.is_empty() {
            Err(Error::usage("the first row has no column"))
        } else {
            Ok(())
        }
    }

    /// Adds a row that has one member.
    pub fn push_value(&mut self, name: &str, cell: Cell) -> Result<()> {
        match &mut self.columns[..] {
            [(only, column)] if only == name && !matches!(cell, Cell::Record(_)) => {
                self.memory += column.push(cell)?;
                (self.rows, self.has_rows) = (self.rows + 1, true);
                Ok(())
            }
            _ => self.push(vec![(name.into(), cell)]),
        }
    }

    /// Adds a record's values to `flat` by their dotted names.
    fn flatten(
        &self,
        members: Vec<(String, Cell)>,
        parent: Option<&str>,
        depth: usize,
        flat: &mut Vec<(String, Cell)>,
    ) -> Result<()> {
        for (key, cell) in members {
            let name = if let Some(parent) = parent { format!("{parent}.{key}") } else { key };
            match cell {
                _ if self.dropped.contains(&name) => flat.push((name, Cell::Null)),
                cell if self.kept.contains(&name) => flat.push((name, cell)),
                Cell::Record(_) if depth == MAX_RECORD_DEPTH => {
                    return Err(Error::usage(format!(
                        "dicts are nested more than {MAX_RECORD_DEPTH} deep, at {name:?}"
                    )));
                }
                Cell::Record(inner) => self.flatten(inner, Some(&name), depth + 1, flat)?,
                cell => flat.push((name, cell)),
            }
        }
        Ok(())
    }

    fn push_by_name(&mut self, flat: Vec<(String, Cell)>) -> Result<()> {
        // The names of records that are null as a whole, and why the row is bad.
        let (mut null_records, mut problem) = (Vec::new(), None);
        let null_names = self.columns.iter().filter(|(_, column)| column.has_only_nulls());
        let null_names = Vec::from_iter(null_names.map(|(name, _)| name.clone()));
        let mut records = Vec::new();
        for (name, cell) in flat {
            let is_record = || self.columns.iter().any(|it| is_within(&it.0, &name));
            let at = match self.positions.get(&name) {
                Some(&at) if self.columns[at].1.len() > self.rows => {
                    return Err(Error::usage(format!("two columns are named {name:?}")));
                }
                Some(&at) => at,
                None if self.has_rows && cell == Cell::Null && is_record() => {
                    null_records.push(name);
                    continue;
                }
                None => {
                    let record = null_names.iter().find(|it| is_within(&name, it));
                    if let Some(why) = record.is_none().then(|| self.objection(&name)).flatten() {
                        problem.get_or_insert(why);
                        continue;
                    }
                    records.extend(record.filter(|it| !records.contains(it)));
                    self.late_columns += usize::from(self.has_rows);
                    if self.late_columns > MAX_LATE_COLUMNS {
                        return Err(too_many_keys(&name));
                    }
                    self.add_column(&name)
                }
            };
            self.memory += self.columns[at].1.push(cell)?;
        }
        self.remove_columns(&records);
        for (name, column) in &mut self.columns {
            if column.len() == self.rows {
                self.memory += column.push(Cell::Null)?;
                let is_given = self.dropped.contains(name)
                    || null_records.iter().any(|it| is_within(name, it));
                if self.skips && !is_given && problem.is_none() {
                    column.reject(format!("the row lacks it; {UNLESS_SKIPPING}"));
                }
            }
        }
        problem.into_iter().zip(self.columns.first_mut()).for_each(|(why, (_, it))| it.reject(why));
        Ok(())
    }

    /// Why a row cannot bring a column of this name.
    fn objection(&self, name: &str) -> Option<String> {
        if !self.has_rows || self.dropped.iter().any(|it| it == name) {
            return None;
        }
        let names = self.columns.iter().map(|it| &it.0[..]);
        let outer = names.clone().find(|it| is_within(name, it));
        match outer.or(names.clone().any(|it| is_within(it, name)).then_some(name)) {
            Some(mixed) => {
                Some(format!("'{mixed}' is a dict in some rows and not in others; {KEEP}"))
            }
            None if self.skips => Some(format!(
                "the row also has '{name}', which the first row lacks; {UNLESS_SKIPPING}"
            )),
            None => None,
        }
    }

    /// Adds a column that is null in the rows so far, and returns its position.
    fn add_column(&mut self, name: &str) -> usize {
        let is_kept = self.kept.iter().any(|it| it == name);
        let form = match self.earlier.get(name) {
            Some(Kind::Nested) => Form::Nested(NestedColumn::new(is_kept).into()),
            Some(_) => Form::Text,
            None => Form::Typed(TypedColumn::default()),
        };
        let mut column = ColumnBuilder::new(form, is_kept, self.skips);
        column.begin_late(self.rows, self.has_taken);
        self.memory += self.rows * size_of::<Cell>();
        self.positions.insert(name.into(), self.columns.len());
        self.columns.push((name.into(), column));
        self.columns.len() - 1
    }

    /// Removes the columns of nulls that have turned out to be records, unless this row has them too.
    fn remove_columns(&mut self, records: &[&String]) {
        let is_gone = |(name, column): &mut (String, ColumnBuilder)| {
            records.contains(&&*name) && column.len() == self.rows
        };
        let gone = Vec::from_iter(self.columns.extract_if(.., is_gone));
        if !gone.is_empty() {
            gone.into_iter().for_each(|(_, column)| self.columns[0].1.take_bad_rows(column));
            self.positions = self.columns.iter().map(|it| it.0.clone()).zip(0..).collect();
        }
    }

    /// The rows that were added since the last call, with any shadows that they need.
    pub fn take(&mut self) -> Result<Vec<(String, Rows<'static>)>> {
        (self.rows, self.memory, self.has_taken) = (0, 0, true);
        let mut taken = Vec::new();
        for (name, column) in &mut self.columns {
            let (rows, shadow) = column.take()?;
            taken.extend([rows].into_iter().chain(shadow).map(|rows| (name.clone(), rows)));
        }
        Ok(taken)
    }

    /// Gives an Arrow array the type that its values would have one by one: i64 for any integer,
    /// f64 for any float, and a tensor for lists of one length. Nested values keep their own.
    pub fn retype(
        &mut self,
        field: &Field,
        array: ArrayRef,
    ) -> Result<Vec<(String, Rows<'static>)>> {
        let name = field.name();
        if !arrow::has_plain_values(array.data_type()) {
            return Ok(vec![(name.clone(), Rows::arrow(field, array))]);
        }
        for cell in arrow::cells(&array).map_err(|it| Error::usage(format!("{name:?}: {it}")))? {
            self.columns[0].1.push(cell)?;
        }
        self.take()
    }
}

/// Whether a dotted name is that of a member of the record `parent`.
pub(super) fn is_within(name: &str, parent: &str) -> bool {
    name.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
}

/// An array of scalars as the rows of a nested column that takes any of JSON's values.
pub(super) fn as_json(array: &ArrayRef) -> Result<Rows<'static>> {
    Ok(json_rows(&arrow::cells(array).map_err(Error::usage)?))
}

/// An array of scalars as the rows of a text column that takes numbers and bools.
pub(super) fn as_text(array: &ArrayRef) -> Result<Rows<'static>> {
    Ok(text_rows(&mut arrow::cells(array).map_err(Error::usage)?, &mut Default::default()))
}

fn too_many_keys(last: &str) -> Error {
    let way_out = match last.rsplit_once('.') {
        Some((record, _)) => {
            format!("take {record:?} whole with --keep, or leave it out with --drop")
        }
        None => "give such keys and their values as lists".into(),
    };
    Error::usage(format!(
        "the rows have over {MAX_LATE_COLUMNS} keys that the first lacks, such as {last:?}; {way_out}"
    ))
}
