//! Collects one column's values, and decides what becomes of those that are unlike the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::LargeStringArray;

use super::cell::Cell;
use super::nested::{KEEP, NestedColumn, json_rows, spell};
use super::numbers::{NoArray, stack};
use super::typed::{Misfit, TypedColumn};
use crate::error::Result;
use crate::ingest::Rows;
use crate::ingest::writer::rows::Revision;
use crate::source::table::any_text_field;

/// How a column's values become rows. It changes only in this order.
pub(super) enum Form {
    Typed(TypedColumn),
    /// Text, numbers and bools, all as text.
    Text,
    Nested(Box<NestedColumn>),
}

/// A value that its column's present form cannot hold. Its row is bad unless that changes.
struct Outlier {
    row: usize,
    cell: Cell,
    /// Whether it is a list that is no array, or not one of the others' shape.
    is_irregular: bool,
    problem: String,
}

pub(super) struct ColumnBuilder {
    form: Form,
    /// Whether `--keep` names it, so that it takes values of any kind.
    is_kept: bool,
    /// Whether bad rows are skipped. Irregular lists then make it nested only if they are most.
    skips: bool,
    /// How many values it has had that fit, apart from empty lists, and how many irregular lists.
    regular: u64,
    irregular: u64,
    /// Whether it has given out values other than arrays, which no list can join unless it is kept.
    has_given_scalars: bool,
    /// The rows since the last [`take`](Self::take). An outlier or a bad one is a null here.
    cells: Vec<Cell>,
    outliers: Vec<Outlier>,
    bad: BTreeMap<usize, String>,
    /// What those rows mean for the earlier ones.
    revision: Option<Revision>,
}

impl ColumnBuilder {
    pub(super) fn new(form: Form, is_kept: bool, skips: bool) -> Self {
        let (regular, irregular, cells, outliers, bad, revision) = Default::default();
        let has_given_scalars = false;
        Self {
            form,
            is_kept,
            skips,
            regular,
            irregular,
            has_given_scalars,
            cells,
            outliers,
            bad,
            revision,
        }
    }

    /// Makes it null in the rows that wait, and in any that were taken before them.
    pub(super) fn begin_late(&mut self, waiting: usize, has_taken: bool) {
        (self.cells, self.revision) =
            (vec![Cell::Null; waiting], has_taken.then_some(Revision::Added));
    }

    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn has_only_nulls(&self) -> bool {
        matches!(&self.form, Form::Typed(typed) if typed.has_only_nulls())
            && self.outliers.is_empty()
    }

    /// Takes over the bad rows of a column that is removed.
    pub(super) fn take_bad_rows(&mut self, other: Self) {
        self.bad.extend(other.bad);
    }

    /// Marks the latest row as bad.
    pub(super) fn reject(&mut self, problem: String) {
        self.bad.entry(self.cells.len() - 1).or_insert(problem);
    }

    /// Takes the next row's value, and returns about how much memory that now takes.
    pub(super) fn push(&mut self, cell: Cell) -> Result<usize> {
        let row = self.cells.len();
        let (typed, cell) = match (&mut self.form, cell.into_column_value()) {
            (_, Cell::Invalid(problem)) => {
                self.bad.insert(row, problem);
                return Ok(self.hold(Cell::Null));
            }
            (Form::Typed(typed), cell) if cell != Cell::Null => (typed, cell),
            (_, cell) => return Ok(self.hold(cell)),
        };
        let array = matches!(cell, Cell::List(_)).then(|| stack(&cell)).transpose()?;
        let array = array.map(|array| array.map(Cell::from)).transpose();
        let admitted = match &array {
            Ok(array) => typed.admit(array.as_ref().unwrap_or(&cell)),
            Err(NoArray::Uneven) => Err(Misfit::Shape("its inner lists differ in length".into())),
            Err(NoArray::NotNumbers) => {
                Err(Misfit::Shape(format!("{cell} is no array of numbers")))
            }
            Err(NoArray::Inexact) => {
                Err(Misfit::Kind(format!("no one type holds the numbers in {cell}")))
            }
        };
        let (is_irregular, problem) = match admitted {
            Ok(()) => {
                let cell = array.ok().flatten().unwrap_or(cell);
                self.regular += u64::from(cell.numbers().is_none_or(|it| !it.bytes.is_empty()));
                return Ok(self.hold(cell));
            }
            // Arrays of several shapes, such as images, would be very slow as nested lists.
            Err(Misfit::Shape(problem)) if matches!(cell, Cell::Array(_)) => (false, problem),
            Err(Misfit::Shape(problem)) => (true, format!("{problem}; {KEEP}")),
            Err(Misfit::Kind(problem)) => (false, problem),
        };
        let memory = cell.memory() + problem.len();
        self.irregular += u64::from(is_irregular);
        self.outliers.push(Outlier { row, cell, is_irregular, problem });
        Ok(memory + self.hold(Cell::Null))
    }

    fn hold(&mut self, cell: Cell) -> usize {
        let memory = cell.memory();
        self.cells.push(cell);
        memory
    }

    /// The form that the waiting rows call for, if that is another.
    fn next_form(&self) -> Result<Option<Form>> {
        let mut nested = NestedColumn::new(self.is_kept);
        let typed = match &self.form {
            Form::Typed(typed) if !self.outliers.is_empty() => typed,
            Form::Text if self.cells.iter().any(Cell::is_container) => {
                return Ok(Some(Form::Nested(nested.into())));
            }
            _ => return Ok(None),
        };
        let outliers = || self.outliers.iter();
        let is_nested = if self.is_kept && typed.fits_json() {
            if !typed.has_arrays() && !outliers().any(|it| it.cell.is_container()) {
                return Ok(outliers().any(|it| it.cell.fits_json()).then_some(Form::Text));
            }
            true
        } else {
            let first = outliers().find(|it| it.is_irregular).filter(|_| !self.has_given_scalars);
            first.is_some_and(|first| match self.skips {
                true => self.irregular > self.regular,
                false => {
                    typed.has_arrays() || self.cells[..first.row].iter().all(|it| *it == Cell::Null)
                }
            })
        };
        // Its type must also hold the arrays that have gone before.
        nested.rows(&mut [typed.example()?], &mut BTreeMap::new())?;
        Ok(is_nested.then(|| Form::Nested(nested.into())))
    }

    /// Whether the rows of these values lose which kind each was, which a later form would show.
    fn needs_shadow(&self, cells: &[Cell]) -> bool {
        let mut dtypes = cells.iter().filter_map(|cell| Some(cell.numbers()?.dtype));
        match &self.form {
            Form::Text => dtypes.next().is_some(),
            Form::Typed(typed) if self.is_kept && !typed.has_arrays() => {
                dtypes.next().is_some_and(|first| dtypes.any(|it| it != first))
            }
            _ => false,
        }
    }

    /// The rows that were pushed since the last call, and their shadow if they need one.
    pub(super) fn take(&mut self) -> Result<(Rows<'static>, Option<Rows<'static>>)> {
        let (next, mut cells) = (self.next_form()?, std::mem::take(&mut self.cells));
        let mut bad = std::mem::take(&mut self.bad);
        for Outlier { row, cell, problem, .. } in self.outliers.drain(..) {
            match next {
                Some(_) => cells[row] = cell,
                None => _ = bad.insert(row, problem),
            }
        }
        if let Some(next) = next {
            let revision =
                if matches!(next, Form::Text) { Revision::Text } else { Revision::Nested };
            self.revision = self.revision.or(self.is_kept.then_some(revision));
            self.form = next;
        }
        let mut rows = match &mut self.form {
            Form::Typed(typed) => {
                self.has_given_scalars = !typed.has_arrays() && !typed.has_only_nulls();
                typed.rows(&cells, &mut bad)?
            }
            Form::Nested(nested) => nested.rows(&mut cells, &mut bad)?,
            Form::Text => text_rows(&mut cells, &mut bad),
        };
        rows.revision = self.revision.take();
        let nulls = Vec::from_iter(cells.iter().map(|cell| *cell == Cell::Null));
        let shadow = self.needs_shadow(&cells).then(|| json_rows(&cells).into_shadow());
        Ok((rows.with_nulls(&nulls).with_bad_rows(bad), shadow))
    }
}

/// The values as text. Any that cannot be is added to `bad`, and becomes a null.
pub(super) fn text_rows(cells: &mut [Cell], bad: &mut BTreeMap<usize, String>) -> Rows<'static> {
    for (row, cell) in cells.iter_mut().enumerate().filter(|it| !it.1.fits_json()) {
        bad.insert(row, format!("{cell} cannot be kept as text"));
        *cell = Cell::Null;
    }
    let texts = LargeStringArray::from_iter(cells.iter().map(|cell| match cell {
        Cell::Null => None,
        Cell::Text(text) => Some(Cow::from(text)),
        other => Some(spell(other).into()),
    }));
    Rows::arrow(&any_text_field(""), Arc::new(texts))
}
