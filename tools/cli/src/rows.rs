//! Showing rows: whole as JSON, or abridged in a table.

use comfy_table::{Table, presets};
use rowmap::{Batch, Column, DType, Tensor, Value, printable};
use serde_json::{Value as Json, json};

use crate::output::{self, Failure, Result, Style, float};

/// A cell of the table is cut after this many characters.
const CELL_WIDTH: usize = 60;

pub(crate) fn show(batch: &Batch, style: Style) -> Result {
    let mut table = Table::new();
    let names = batch.columns().iter().map(|column| printable(&column.name));
    table.load_preset(presets::NOTHING).set_header(["row".into()].into_iter().chain(names));
    for (slot, row) in batch.indices().iter().enumerate() {
        let cells = batch
            .columns()
            .iter()
            .map(|column| Ok((column, cell(batch, column, slot, style.json)?)));
        let cells = cells.collect::<Result<Vec<_>>>()?.into_iter();
        if style.json {
            output::print_json(&Json::from_iter(
                cells.map(|(column, cell)| (&column.name[..], cell)),
            ))?;
        } else {
            table.add_row(
                [row.to_string()]
                    .into_iter()
                    .chain(cells.map(|(column, cell)| abridged(column, &cell))),
            );
        }
    }
    if style.json { Ok(()) } else { output::print(table.trim_fmt()) }
}

/// One value. Bytes are in hexadecimal if `whole`, and otherwise only counted.
fn cell(batch: &Batch, column: &Column, slot: usize, whole: bool) -> Result<Json> {
    if batch.nulls(&column.name)?.is_some_and(|nulls| nulls[slot]) {
        return Ok(Json::Null);
    }
    let span = |offsets: &[i64]| offsets[slot] as usize..offsets[slot + 1] as usize;
    Ok(match batch.get(&column.name)? {
        Value::Tensor(tensor) => nested(&tensor.rows(slot..slot + 1))?[0].take(),
        Value::Ragged(ragged) => nested(&ragged.values.rows(span(&ragged.offsets)))?,
        Value::Sparse(sparse) => {
            let [indices, data] = [&sparse.indices, &sparse.data]
                .map(|part| nested(&part.rows(span(&sparse.indptr))));
            json!({ "indices": indices?, "data": data? })
        }
        Value::Text(text) => text.get(slot).into(),
        Value::Bytes(blobs) => match blobs.get(slot).unwrap_or_default() {
            bytes if whole => {
                String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into()
            }
            bytes => format!("<{} bytes>", bytes.len()).into(),
        },
        _ => return Err(Failure::Data(format!("cannot show the column {:?}", column.name))),
    })
}

/// Lists of lists.
fn nested(tensor: &Tensor<'_>) -> Result<Json> {
    fn all<T: rowmap::Element>(tensor: &Tensor<'_>, json: impl Fn(T) -> Json) -> Result<Vec<Json>> {
        Ok(tensor.cast(T::DTYPE)?.as_slice()?.iter().copied().map(json).collect())
    }
    let mut items = match tensor.dtype() {
        DType::Bool => all::<bool>(tensor, Json::from)?,
        DType::U64 => all::<u64>(tensor, Json::from)?,
        DType::F64 => all(tensor, float)?,
        // Through its shortest text, so that 0.1 does not show as 0.10000000149.
        dtype if dtype.is_float() => {
            all(tensor, |x: f32| float(x.to_string().parse().unwrap_or(x.into())))?
        }
        _ => all::<i64>(tensor, Json::from)?,
    };
    for &size in tensor.shape()[1..].iter().rev() {
        items = items.chunks(size).map(|chunk| chunk.to_vec().into()).collect();
    }
    Ok(items.into())
}

fn abridged(column: &Column, cell: &Json) -> String {
    let class = cell.as_u64().and_then(|id| column.classes.get(id as usize));
    let text = match (cell, class) {
        (Json::String(text), _) => printable(text),
        (_, Some(class)) => format!("{cell} ({})", printable(class)),
        _ => cell.to_string().replace(',', ", "),
    };
    match text.char_indices().nth(CELL_WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
