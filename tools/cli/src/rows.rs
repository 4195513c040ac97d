//! Showing rows: whole as JSON, or abridged in a table.

use std::io::{self, Write};
use std::ops::Range;

use comfy_table::{Table, presets};
use rowmap::half::{bf16, f16};
use rowmap::{Column, Count, DType, Dataset, Element, Item, Kind, Tensor, Value, printable};
use serde_json::Value as Json;

use crate::output::{self, Failure, Result, Style, float};

/// A cell of the table is cut after this many characters.
const CELL_WIDTH: usize = 60;
/// This many elements, or bytes of text, overflow a cell.
const CELL_ELEMENTS: usize = 4 * (CELL_WIDTH + 2);
/// A longer table is laid out a page at a time.
const PAGE_ROWS: u64 = 10_000;
/// Whole rows are read about this many bytes at a time.
const READ_BYTES: u64 = 8 << 20;

/// Shows `n` rows, or all if there are fewer. `rows_at` says which stand at some of the positions.
pub(crate) fn show(
    dataset: &Dataset,
    n: u64,
    rows_at: impl Fn(Range<u64>) -> Vec<u64>,
    style: Style,
) -> Result {
    let (n, mut out) = (n.min(dataset.len()), io::BufWriter::new(io::stdout().lock()));
    for first in (0..n.max(1)).step_by(PAGE_ROWS as usize) {
        let rows = rows_at(first..n.min(first + PAGE_ROWS));
        match style.json {
            true => write_rows(&mut out, dataset, &rows)?,
            false => writeln!(out, "{}", table(dataset, &rows, first == 0)?.trim_fmt())?,
        }
    }
    Ok(out.flush()?)
}

/// Writes rows as lines of JSON. Read one by one, each could cost a Parquet row group.
fn write_rows(out: &mut dyn Write, dataset: &Dataset, rows: &[u64]) -> Result {
    let view = dataset.subset(rows.iter().copied())?;
    for segment in view.segments(READ_BYTES)? {
        for Range { start, end } in view.pieces(segment)? {
            let some = &rows[start as usize..end as usize];
            let values = Vec::from_iter(dataset.take(some)?.into_values());
            (0..some.len())
                .try_for_each(|slot| write_row(out, dataset.columns(), &values, slot))?;
        }
    }
    Ok(())
}

/// Bytes are in hexadecimal.
fn write_row(
    out: &mut dyn Write,
    columns: &[Column],
    values: &[(Value, Option<Vec<bool>>)],
    slot: usize,
) -> Result {
    for (at, (column, (value, nulls))) in columns.iter().zip(values).enumerate() {
        write!(out, "{}{}:", if at == 0 { '{' } else { ',' }, output::json(&column.name)?)?;
        match value {
            _ if nulls.as_ref().is_some_and(|nulls| nulls[slot]) => write!(out, "null")?,
            Value::Text(text) => write!(out, "{}", output::json(&text.get(slot))?)?,
            Value::Nested(rows) => {
                let json = format!("{:#}", rows.get(slot).unwrap_or(Item::Null));
                write!(out, "{}", output::escape_unprintable(&json))?;
            }
            Value::Bytes(blobs) => {
                write!(out, "\"")?;
                let bytes = blobs.get(slot).unwrap_or_default();
                bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
                write!(out, "\"")?;
            }
            numbers => write_numbers(out, column, numbers, slot)?,
        }
    }
    Ok(writeln!(out, "}}")?)
}

fn table(dataset: &Dataset, rows: &[u64], with_header: bool) -> Result<Table> {
    let mut lines = Vec::from_iter(rows.iter().map(|row| vec![row.to_string()]));
    for (at, column) in dataset.columns().iter().enumerate() {
        let (value, lengths) = dataset.preview(at, rows, CELL_ELEMENTS)?;
        for (slot, (line, length)) in lines.iter_mut().zip(lengths).enumerate() {
            let text = match (&value, length) {
                (_, None) => "null".into(),
                (Value::Text(text), _) => printable(text.get(slot).unwrap_or_default()),
                (Value::Bytes(_), Some(length)) => format!("<{}>", Count(length, "byte")),
                (Value::Nested(rows), _) => {
                    printable(rows.get(slot).unwrap_or(Item::Null).to_string())
                }
                _ => numbers_as_text(column, &value, slot)?,
            };
            line.push(match text.char_indices().nth(CELL_WIDTH) {
                Some((end, _)) => format!("{}…", &text[..end]),
                None => text,
            });
        }
    }
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(lines);
    if with_header {
        let names = dataset.columns().iter().map(|column| printable(&column.name));
        table.set_header(["row".into()].into_iter().chain(names));
    }
    Ok(table)
}

fn numbers_as_text(column: &Column, value: &Value, slot: usize) -> Result<String> {
    let mut json = Vec::new();
    write_numbers(&mut json, column, value, slot)?;
    let text = String::from_utf8_lossy(&json).trim_matches('"').replace(',', ", ");
    Ok(match text.parse().ok().and_then(|id: usize| column.classes.get(id)) {
        Some(class) => format!("{text} ({})", printable(class)),
        None => text,
    })
}

/// Writes one row of a tensor, ragged or sparse column as JSON, or as much as a preview holds.
fn write_numbers(out: &mut dyn Write, column: &Column, value: &Value, slot: usize) -> Result {
    let span = |offsets: &[i64]| offsets[slot] as usize..offsets[slot + 1] as usize;
    let items = match value {
        Value::Tensor(tensor) => tensor.rows(slot..slot + 1),
        Value::Ragged(ragged) => ragged.values.rows(span(&ragged.offsets)),
        Value::Sparse(sparse) => {
            for (key, part) in [("{\"indices\":[", &sparse.indices), ("],\"data\":[", &sparse.data)]
            {
                write!(out, "{key}")?;
                write_items(out, &part.rows(span(&sparse.indptr)), &[])?;
            }
            return Ok(write!(out, "]}}")?);
        }
        _ => return Err(Failure::Data(format!("cannot show the column {:?}", column.name))),
    };
    let (open, close) = if column.kind == Kind::Ragged { ("[", "]") } else { ("", "") };
    write!(out, "{open}")?;
    write_items(out, &items, &column.shape)?;
    Ok(write!(out, "{close}")?)
}

/// Writes a tensor's elements as items of this shape, with commas between.
fn write_items(out: &mut dyn Write, tensor: &Tensor<'_>, shape: &[usize]) -> Result {
    // Through its shortest text, so that 0.1 does not show as 0.10000000149.
    let short = |x: f32| float(x.to_string().parse().unwrap_or(x.into()));
    macro_rules! by_dtype {
        ($($dtype:ident => $type:ty, $json:expr;)*) => {
            match tensor.dtype() {
                $(DType::$dtype => write_nested::<$type>(out, tensor.as_slice()?, shape, $json),)*
                other => Err(Failure::Data(format!("cannot show elements of {other}"))),
            }
        };
    }
    by_dtype! {
        Bool => bool, Json::from;
        U8 => u8, Json::from;
        I8 => i8, Json::from;
        U16 => u16, Json::from;
        I16 => i16, Json::from;
        U32 => u32, Json::from;
        I32 => i32, Json::from;
        U64 => u64, Json::from;
        I64 => i64, Json::from;
        F16 => f16, |x| short(x.into());
        BF16 => bf16, |x| short(x.into());
        F32 => f32, short;
        F64 => f64, float;
    }
}

fn write_nested<T: Element>(
    out: &mut dyn Write,
    elements: &[T],
    shape: &[usize],
    json: impl Fn(T) -> Json + Copy,
) -> Result {
    for (at, item) in elements.chunks(shape.iter().product()).enumerate() {
        if at > 0 {
            out.write_all(b",")?;
        }
        match shape.split_first() {
            None => write!(out, "{}", json(item[0]))?,
            Some((_, inner)) => {
                out.write_all(b"[")?;
                write_nested(out, item, inner, json)?;
                out.write_all(b"]")?;
            }
        }
    }
    Ok(())
}
