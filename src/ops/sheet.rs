//! A contact sheet: sampled images side by side, each above its label.

mod canvas;
mod pictures;

use std::path::Path;

use derive_setters::Setters;
use serde::Deserialize;

use self::canvas::Canvas;
use crate::error::{At, Error, Result};
use crate::load::{Batch, Dataset};
use crate::progress;
use crate::schema::DType;
use crate::value::{Tensor, Value};

const MAX_ROWS: u64 = 1024;
/// More numbers than this would not fit under a picture.
const SHOWN_NUMBERS: usize = 10;

/// The options of [`Dataset::contact_sheet`].
#[derive(Clone, Debug, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct SheetOptions {
    /// How many rows to draw: 10 by default, and at most 1024.
    pub n: u64,
    /// The seed of [`Dataset::sample`], which picks the rows.
    pub seed: u64,
    /// The column to draw. By default the first that looks like images.
    #[setters(into)]
    pub column: Option<String>,
}

impl Default for SheetOptions {
    fn default() -> Self {
        Self { n: 10, seed: 0, column: None }
    }
}

impl Dataset {
    /// Draws some rows' images with their labels and row numbers, and writes that as a PNG file.
    ///
    /// Images are image files, tensors of two or three axes, or flat rows whose length is a square.
    /// The file replaces any that had its name, unless that is one of the cache's sources
    /// or a part of any cache.
    pub fn contact_sheet(&self, png: impl AsRef<Path>, options: &SheetOptions) -> Result<()> {
        let rows = options.n.min(self.len());
        if !(1..=MAX_ROWS).contains(&rows) {
            return Err(Error::usage(format!("a sheet shows 1 to {MAX_ROWS} rows, not {rows}")));
        }
        self.check_output(png.as_ref())?;
        let column = pictures::column(self, options.column.as_deref())?;
        let batch = self.sample(rows, options.seed)?;
        let mut canvas = Canvas::new(batch.len());
        let (picture, indices) = (pictures::of(&batch, column)?, batch.indices());
        for (slot, &row) in indices.iter().enumerate() {
            progress::check()?;
            let drawn =
                picture(slot).and_then(|it| it.map_or(Ok(()), |it| canvas.picture(slot, &it)));
            drawn.map_err(|problem| Error::row(&column.name, row, problem))?;
            canvas.caption(slot, &label(&batch, slot)?, &format!("row {row}"));
        }
        std::fs::write(&png, canvas.into_png()?).at(png.as_ref())
    }
}

/// A row's label as text, which is empty if there is none.
fn label(batch: &Batch, slot: usize) -> Result<String> {
    let Some(column) = batch.columns().iter().find(|column| column.name == "label") else {
        return Ok(String::new());
    };
    let format_numbers = |numbers: Tensor<'_>| {
        let name = |&number: &f64| {
            let class = column.classes.get(number as usize).filter(|_| number >= 0.0);
            let shown = if column.dtype.is_float() {
                (number as f32).to_string()
            } else {
                number.to_string()
            };
            class.cloned().unwrap_or(shown)
        };
        let numbers = numbers.cast(DType::F64)?;
        Ok(Vec::from_iter(numbers.as_slice()?.iter().take(SHOWN_NUMBERS).map(name)).join(" "))
    };
    match batch.get("label")? {
        _ if batch.nulls("label")?.is_some_and(|nulls| nulls[slot]) => Ok("null".into()),
        Value::Tensor(tensor) => format_numbers(tensor.rows(slot..slot + 1)),
        Value::Ragged(ragged) => {
            let items = ragged.offsets[slot] as usize..ragged.offsets[slot + 1] as usize;
            match items.len() {
                _ if column.shape.is_empty() => format_numbers(ragged.values.rows(items)),
                1 => Ok("1 object".into()),
                count => Ok(format!("{count} objects")),
            }
        }
        Value::Text(text) => Ok(text.get(slot).unwrap_or_default().into()),
        Value::Nested(rows) => Ok(rows.get(slot).map(|row| row.to_string()).unwrap_or_default()),
        _ => Ok(String::new()),
    }
}
