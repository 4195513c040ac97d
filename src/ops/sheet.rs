//! A contact sheet: sampled images side by side, each above its label and under its mask and boxes.

mod canvas;
mod overlays;
mod pictures;
mod thumbnails;

use std::collections::BTreeMap;
use std::path::Path;

use derive_setters::Setters;
use serde::Deserialize;

use self::canvas::Canvas;
pub(super) use self::thumbnails::{Thumbnail, Thumbnails};
use crate::error::{At, Error, Result};
use crate::load::{Batch, Dataset, LoaderOptions};
use crate::progress;
use crate::schema::{Column, DType};
use crate::transform::Transform;
use crate::value::{Tensor, Value};

const MAX_ROWS: u64 = 1024;
/// The most images that are drawn of one row.
const MAX_IMAGES: usize = 16;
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
    /// A loader's transforms, which draw as in [`Loader::take`](crate::Loader::take) under `seed`.
    /// The sheet then shows what they give, and by default every column of images.
    #[setters(skip)]
    pub transforms: BTreeMap<String, Vec<Transform>>,
}

impl Default for SheetOptions {
    fn default() -> Self {
        Self { n: 10, seed: 0, column: None, transforms: BTreeMap::new() }
    }
}

impl SheetOptions {
    /// Sets one column's transforms.
    #[must_use]
    pub fn transform(
        mut self,
        column: &str,
        transforms: impl IntoIterator<Item = Transform>,
    ) -> Self {
        self.transforms.insert(column.into(), transforms.into_iter().collect());
        self
    }
}

impl Dataset {
    /// Draws some rows' images with their labels and row numbers, and writes that as a PNG file.
    ///
    /// Images are image files, tensors of two or three axes, or flat rows whose length is a square.
    /// Columns whose names have `mask` or `box` in them are drawn over the image.
    /// The file replaces any that had its name, unless that is one of the cache's sources
    /// or a part of any cache.
    pub fn contact_sheet(&self, png: impl AsRef<Path>, options: &SheetOptions) -> Result<()> {
        let rows = options.n.min(self.len());
        if !(1..=MAX_ROWS).contains(&rows) {
            return Err(Error::usage(format!("a sheet shows 1 to {MAX_ROWS} rows, not {rows}")));
        }
        self.check_output(png.as_ref())?;
        let SheetOptions { seed, column, transforms, .. } = options;
        let batch = if transforms.is_empty() {
            self.sample(rows, *seed)?
        } else {
            let mut options = LoaderOptions::default().seed(*seed).threads(1);
            options.transforms.clone_from(transforms);
            self.loader(&options)?.take(&self.sampled_rows(0..rows, *seed), 0)?
        };
        let columns = columns_of(&batch)?;
        let overlays = overlays::find(&columns, transforms);
        let is_overlay = |it: &Column| overlays.iter().any(|over| over.column.name == it.name);
        let mut images = pictures::columns(&columns, column.as_deref(), is_overlay)?;
        images.truncate(if transforms.is_empty() { 1 } else { MAX_IMAGES });

        let (mut canvas, indices) = (Canvas::new(batch.len(), images.len()), batch.indices());
        for (index, image) in images.iter().enumerate() {
            let picture = pictures::of(&batch, image)?;
            for (slot, &row) in indices.iter().enumerate() {
                progress::check()?;
                let tile = slot * images.len() + index;
                let name =
                    if images.len() > 1 { format!(", {}", image.name) } else { String::new() };
                canvas.caption(tile, &label(&batch, slot)?, &format!("row {row}{name}"));
                let bad_row = |problem| Error::row(&image.name, row, problem);
                let Some(picture) = picture(slot).map_err(bad_row)? else { continue };
                let frame = canvas.picture(tile, &picture).map_err(bad_row)?;
                for overlay in overlays.iter().filter(|it| it.covers(&images, index)) {
                    if overlay.is_mask {
                        overlay.mask(&batch, slot)?.iter().for_each(|it| canvas.tint(&frame, it));
                    } else {
                        overlay
                            .outlines(&batch, slot)?
                            .iter()
                            .for_each(|it| canvas.outline(&frame, it));
                    }
                }
            }
        }
        std::fs::write(&png, canvas.into_png()?).at(png.as_ref())
    }
}

/// The batch's columns, with the shapes that only its rows decide.
fn columns_of(batch: &Batch) -> Result<Vec<Column>> {
    let mut columns = batch.columns().to_vec();
    for column in &mut columns {
        if let Value::Tensor(tensor) = batch.get(&column.name)? {
            column.shape = tensor.shape()[1..].to_vec();
        }
    }
    Ok(columns)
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
