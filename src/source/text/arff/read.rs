//! Reading ARFF rows into columns.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::row::{Cursor, Row};
use crate::error::Result;
use crate::schema::{Column, DType, Kind, with_number};
use crate::source::text::builder::{Builder, fit};
use crate::source::text::number::{Notation, Parsed};
use crate::source::text::records::Text;
use crate::source::text::spans::{self, STEP_BYTES};
use crate::source::text::{NOT_UTF8, preview, truncated_name};
use crate::source::{BATCH_BYTES, Recipe, Sink, Span, classes};
use crate::value::Number;

pub(super) static NUMBERS: Notation = Notation::new(b'.', false);
const FIX_OR_SKIP: &str = "mend it, or leave such rows out with --on-error skip";

/// What reading any span needs. The columns are `data`, if anything is packed, and then `own`.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    /// How many attributes are declared.
    pub(super) width: usize,
    /// The attributes that are packed, in rising order.
    pub(super) packed: Vec<usize>,
    pub(super) own: Vec<OwnColumn>,
}

/// An attribute that has a column to itself.
#[derive(Serialize, Deserialize)]
pub(super) struct OwnColumn {
    pub(super) attribute: usize,
    pub(super) name: String,
    pub(super) has_classes: bool,
    /// Its value in a row that leaves it out.
    pub(super) omitted: String,
}

pub(super) fn read(recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
    let (Settings { width, packed, own }, columns) = (recipe.settings()?, &recipe.columns);
    let first_own = columns.len() - own.len();
    let ids = Vec::from_iter(columns[first_own..].iter().map(classes::ids));
    let mut slots = vec![None; width + 1];
    packed.iter().enumerate().for_each(|(slot, &at)| slots[at] = Some(slot));
    // A sparse row of three bytes fills every column.
    let dense = columns.iter().filter(|column| column.kind == Kind::Tensor);
    let row_bytes = dense.map(Column::item_bytes).sum::<usize>() + columns.len() * size_of::<i64>();
    let step_bytes = STEP_BYTES.min((3 * BATCH_BYTES / row_bytes) as u64);
    let text = Text::open(&span.file, &recipe.options)?;
    spans::read(text, recipe, span, step_bytes, sink, |record, _, builders| {
        let (line, at) = (Cursor::new(record.bytes()), || span.file.at().line(record.line));
        if line.is_empty() {
            return Ok(false);
        }
        let row = Row::parse(line, width)
            .map_err(|problem| at().error(format!("{problem}; {FIX_OR_SKIP}")))?;
        let error =
            |name: &str, problem| at().field(truncated_name(name.as_bytes())).error(problem);
        let (data, others) = builders.split_at_mut(first_own);
        if let [to] = data {
            with_number!(to.dtype, T => pack::<T>(&row, &slots, &columns[0], to)).map_err(
                |(slot, value)| {
                    let name = &columns[0].fields[slot];
                    error(name, misfit(value, to.dtype, Some(name)))
                },
            )?;
        }
        for (((own, column), ids), to) in
            own.iter().zip(&columns[first_own..]).zip(&ids).zip(others)
        {
            add(own, column, ids, row.get(own.attribute, &own.omitted), to)
                .map_err(|problem| error(&own.name, problem))?;
        }
        Ok(true)
    })
}

fn number(value: Option<&[u8]>) -> Parsed {
    value.map_or(Parsed::Missing, |value| NUMBERS.read(value))
}

/// Adds a row's numeric attributes to `data`. The error is the slot that does not fit, and its value.
fn pack<'a, T: Number>(
    row: &'a Row<'_>,
    slots: &[Option<usize>],
    data: &Column,
    to: &mut Builder,
) -> Result<(), (usize, Option<&'a [u8]>)> {
    let elements = row.values.iter().filter_map(|(at, value)| {
        let (slot, value) = (slots[*at]?, value.as_deref());
        Some(
            fit::<T>(number(value), data.dtype).map(|element| (slot, element)).ok_or((slot, value)),
        )
    });
    if data.kind == Kind::Tensor {
        let to = to.grow::<T>(data.item_elements());
        return { elements }.try_for_each(|it| it.map(|(slot, element)| to[slot] = element));
    }
    for element in elements {
        let (slot, element) = element?;
        if element.to_f64() != 0.0 {
            let (indices, values) = to.grow_sparse::<T>(1);
            (indices[0], values[0]) = (slot as i32, element);
        }
    }
    Ok(())
}

fn add(
    own: &OwnColumn,
    column: &Column,
    ids: &HashMap<&str, i64>,
    value: Option<&[u8]>,
    to: &mut Builder,
) -> Result<(), String> {
    if column.kind == Kind::Tensor && !own.has_classes {
        return to.push(number(value)).ok_or_else(|| misfit(value, column.dtype, None));
    }
    match value.map(str::from_utf8).transpose().map_err(|_| NOT_UTF8)? {
        None => to.push_null(),
        Some(class) if own.has_classes => {
            to.grow(1)[0] = *ids.get(class).ok_or_else(|| {
                format!(
                    "{} is not among the values that its @attribute line declares; {FIX_OR_SKIP}",
                    preview(class.as_bytes())
                )
            })?;
        }
        Some(text) => to.push_text(text),
    }
    Ok(())
}

/// Why a value is no element of `dtype`. `packed` is its attribute's name, if that goes to `data`.
fn misfit(value: Option<&[u8]>, dtype: DType, packed: Option<&str>) -> String {
    let shown = preview(value.unwrap_or_default());
    match (number(value), packed) {
        (Parsed::NotNumber, _) => format!("{shown} is not a number; {FIX_OR_SKIP}"),
        (Parsed::Missing, _) => format!(
            "the value is missing, and {dtype} has no NaN; give a float --dtype, or --on-error skip"
        ),
        (parsed, Some(name)) => {
            let wider = if parsed.fit::<f64>().is_some() { "--dtype f64, or " } else { "" };
            format!(
                "{shown} does not fit {dtype}; give {wider}--keep {} for a column of its own",
                preview(name.as_bytes())
            )
        }
        (_, None) => format!("{shown} does not fit {dtype}; {FIX_OR_SKIP}"),
    }
}
