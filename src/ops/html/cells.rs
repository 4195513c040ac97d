//! The beginning of one row of one column, in words.

use std::fmt::{self, Write};
use std::ops::Range;

use arrow_array::temporal_conversions::{
    timestamp_ms_to_datetime, timestamp_ns_to_datetime, timestamp_us_to_datetime,
};

use super::markup::{NAME_WIDTH, aside, counted, faint, text};
use crate::ops::stats::number;
use crate::schema::{DType, Kind, SharedColumn, TimeUnit, with_number};
use crate::value::nested::Item;
use crate::value::{Number, Tensor, Value};

/// A cell is cut after this many characters.
const WIDTH: usize = 160;
const SHOWN_NUMBERS: usize = 8;
const SHOWN_FIELDS: usize = 16;
const SHOWN_BYTES: usize = 8;
const DAY_MILLISECONDS: i64 = 86_400_000;

/// The first fields of a flat row that has names for them. Each is shown in a cell of its own.
pub(super) fn fields(column: &SharedColumn) -> &[String] {
    let is_flat = column.bare.kind == Kind::Tensor && column.bare.shape.len() == 1;
    &column.fields[..if is_flat { column.fields.len().min(SHOWN_FIELDS) } else { 0 }]
}

/// How many elements of a row are enough for its cells.
pub(super) fn elements(column: &SharedColumn) -> usize {
    match column.bare.kind {
        Kind::Text => 4 * (WIDTH + 2),
        Kind::Bytes => SHOWN_BYTES,
        _ if fields(column).is_empty() => SHOWN_NUMBERS,
        _ => fields(column).len(),
    }
}

/// One slot of a preview: one cell, or one for each of its [`fields`].
pub(super) fn cells(
    column: &SharedColumn,
    value: &Value,
    slot: usize,
    items: usize,
) -> Vec<String> {
    match value {
        Value::Ragged(flat) if !fields(column).is_empty() => {
            let shown = flat.offsets[slot] as usize..flat.offsets[slot + 1] as usize;
            shown.map(|at| scalar(column, &flat.values, at)).collect()
        }
        _ => vec![cell(column, value, slot, items)],
    }
}

/// The whole row has `items` items.
fn cell(column: &SharedColumn, value: &Value, slot: usize, items: usize) -> String {
    let span = |offsets: &[i64]| offsets[slot] as usize..offsets[slot + 1] as usize;
    let size = |one, many| aside(counted(items as u64, one, many));
    match value {
        Value::Text(_) | Value::Bytes(_) if items == 0 => faint("<i>empty</i>"),
        Value::Text(rows) => {
            let start = rows.get(slot).unwrap_or_default();
            match start.chars().nth(WIDTH) {
                Some(_) => format!("{} {}", text(start, WIDTH), size("byte", "bytes")),
                None => text(start, WIDTH),
            }
        }
        Value::Bytes(rows) => {
            format!("{} {}", hex(rows.get(slot).unwrap_or_default(), items), size("byte", "bytes"))
        }
        Value::Nested(rows) => {
            let mut start = Start::default();
            // It fails when it is full.
            let _ = write_item(&mut start, rows.get(slot).unwrap_or(Item::Null));
            text(&start.0, WIDTH)
        }
        Value::Sparse(sparse) => {
            let indices = sparse.indices.buffer.cast::<u32>();
            let entry = |at: usize| format!("{}: {}", indices[at], element(&sparse.data, at));
            let mut entries = Vec::from_iter(span(&sparse.indptr).map(entry));
            entries.extend((entries.len() < items).then(|| "…".into()));
            format!("{{{}}} {}", entries.join(", "), size("value", "values"))
        }
        Value::Ragged(flat) => {
            let (shape, shown) = (&column.bare.shape, span(&flat.offsets));
            if column.bare.kind == Kind::Ragged {
                let list = list(column, &flat.values, shown, &[&[items], &shape[..]].concat());
                format!("{list} {}", size("item", "items"))
            } else if shape.is_empty() {
                scalar(column, &flat.values, shown.start)
            } else {
                list(column, &flat.values, shown, shape)
            }
        }
        Value::Tensor(_) => unreachable!("a preview has flat lists for tensors"),
    }
}

/// Integers in full, and floats to six digits.
fn element(numbers: &Tensor<'_>, at: usize) -> String {
    let (whole, float) = with_number!(numbers.dtype(), T => {
        let element = numbers.buffer.cast::<T>()[at];
        (element.to_whole(), Number::to_f64(element))
    });
    match (numbers.dtype(), whole) {
        (DType::Bool, _) => (float != 0.0).to_string(),
        (dtype, Some(whole)) if !dtype.is_float() => whole.to_string(),
        _ if float.is_nan() => "NaN".into(),
        _ => trimmed(&number(float)),
    }
}

/// Without the zeros that line up a terminal's columns, as in `1.50000e-9`.
pub(super) fn trimmed(number: &str) -> String {
    match number.split_once('e') {
        Some((digits, power)) => {
            format!("{}e{power}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
        None => number.into(),
    }
}

fn class(column: &SharedColumn, id: &str) -> Option<String> {
    Some(text(column.classes.get(id.parse::<usize>().ok()?)?, NAME_WIDTH))
}

fn scalar(column: &SharedColumn, numbers: &Tensor<'_>, at: usize) -> String {
    let shown = element(numbers, at);
    class(column, &shown).map(|name| format!("{name} {}", aside(&shown))).unwrap_or(shown)
}

/// The first elements of an array of this shape, in brackets, with any classes' names.
fn list(
    column: &SharedColumn,
    numbers: &Tensor<'_>,
    shown: Range<usize>,
    shape: &[usize],
) -> String {
    if shown.is_empty() {
        return "[]".into();
    }
    let sizes = Vec::from_iter((0..shape.len()).map(|axis| shape[axis..].iter().product()));
    // How many lists begin at an element, and end before it.
    let edges = |at: usize| sizes.iter().filter(|&&size| at.is_multiple_of(size)).count();
    let name = |(at, place): (usize, usize)| {
        let value = element(numbers, place);
        let shown = class(column, &value).unwrap_or(value);
        format!("{}{shown}{}", "[".repeat(edges(at)), "]".repeat(edges(at + 1)))
    };
    let (count, mut all) = (shown.len(), Vec::from_iter(shown.enumerate().map(name)));
    if count < sizes[0] {
        all.push(format!("…{}", "]".repeat(shape.len() - edges(count))));
    }
    all.join(", ")
}

/// The first of `len` bytes.
fn hex(bytes: &[u8], len: usize) -> String {
    let shown = bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02x}"));
    Vec::from_iter(shown).join(" ") + if len > SHOWN_BYTES { "…" } else { "" }
}

/// Takes text until it has more than a cell shows.
#[derive(Default)]
struct Start(String);

impl Write for Start {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.0.extend(more.chars().take(WIDTH + 1));
        if self.0.chars().count() > WIDTH { Err(fmt::Error) } else { Ok(()) }
    }
}

fn write_all<T>(
    out: &mut Start,
    [open, close]: [char; 2],
    entries: impl Iterator<Item = T>,
    write: impl Fn(&mut Start, T) -> fmt::Result,
) -> fmt::Result {
    out.write_char(open)?;
    for (at, entry) in entries.enumerate() {
        out.write_str(if at > 0 { ", " } else { "" })?;
        write(out, entry)?;
    }
    out.write_char(close)
}

/// Unlike an item's own JSON, this has dates and times as a person reads them.
fn write_item(out: &mut Start, item: Item<'_>) -> fmt::Result {
    let moment = |count, unit| match unit {
        TimeUnit::Millisecond => timestamp_ms_to_datetime(count),
        TimeUnit::Microsecond => timestamp_us_to_datetime(count),
        TimeUnit::Nanosecond => timestamp_ns_to_datetime(count),
    };
    let time = match item {
        Item::List(items) => return write_all(out, ['[', ']'], items, write_item),
        Item::Struct(members) => {
            return write_all(out, ['{', '}'], members, |out, (name, value)| {
                write!(out, "{name}: ").and_then(|()| write_item(out, value))
            });
        }
        Item::Map(entries) => {
            return write_all(out, ['{', '}'], entries, |out, (key, value)| {
                write_item(out, key)?;
                out.write_str(": ").and_then(|()| write_item(out, value))
            });
        }
        Item::Text(text) => return write!(out, "\"{text}\""),
        Item::Bytes(bytes) => return write!(out, "<{}>", hex(bytes, bytes.len())),
        Item::Duration(count, unit) => return write!(out, "{count} {unit}"),
        Item::Date(days) => days
            .checked_mul(DAY_MILLISECONDS)
            .and_then(timestamp_ms_to_datetime)
            .map(|it| it.date().to_string()),
        Item::Time(count, unit) => moment(count, unit).map(|it| it.time().to_string()),
        Item::Timestamp(count, unit, zone) => {
            moment(count, unit).map(|it| format!("{it}{}", zone.map_or("", |_| " UTC")))
        }
        _ => None,
    };
    match time {
        Some(time) => out.write_str(&time),
        None => write!(out, "{item}"),
    }
}
