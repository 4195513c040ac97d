//! One row's picture by itself, with its boxes.

use std::collections::BTreeMap;

use super::canvas::Canvas;
use super::overlays::{self, BOX_LABELS, Overlay};
use super::pictures;
use crate::decode::{Pixels, encode_jpeg};
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{Column, DType, Kind, SharedColumn};

/// A tensor with a shorter side is a picture only if it has a layout.
const MIN_SIDE: usize = 8;
/// Flat rows of floats are taken for pictures at this size alone, which CSV files of digits have.
const MNIST_SIDE: usize = 28;
const MAX_BOXES: usize = 200;

pub(in crate::ops) struct Thumbnail {
    /// `png` or `jpeg`.
    pub(in crate::ops) subtype: &'static str,
    pub(in crate::ops) file: Vec<u8>,
    /// Its width and height, and those of the picture that it was made from.
    pub(in crate::ops) size: [usize; 2],
    pub(in crate::ops) given: [usize; 2],
    pub(in crate::ops) has_boxes: bool,
}

/// Draws the rows of a dataset's columns of pictures.
pub(in crate::ops) struct Thumbnails<'a> {
    dataset: &'a Dataset,
    columns: Vec<Column>,
    overlays: Vec<Overlay>,
    /// A larger row of an overlay is left out.
    max_bytes: u64,
}

/// Whether a column is plainly one of pictures. Nobody has asked for them, as for a sheet, so an
/// embedding whose length is a square or a window of a series must not pass.
fn has_pictures(column: &Column) -> bool {
    let Some(([height, width, _], _)) = pictures::axes(column) else { return column.image };
    let name = column.name.to_lowercase();
    let is_named = ["image", "img", "pixel"].iter().any(|word| name.contains(word))
        && !["emb", "feat", "token", "_id"].iter().any(|word| name.contains(word));
    let is_bytes = column.dtype == DType::U8;
    let is_likely = match column.shape.len() {
        1 => is_named || (name == "data" && (is_bytes || height == MNIST_SIDE)),
        2 => is_named || is_bytes || (height == width && name == "data"),
        _ => true,
    };
    column.layout.is_some()
        || (column.kind == Kind::Tensor && height.min(width) >= MIN_SIDE && is_likely)
}

impl<'a> Thumbnails<'a> {
    /// `columns` are all those of the dataset.
    pub(in crate::ops) fn new(
        dataset: &'a Dataset,
        columns: &[&SharedColumn],
        max_bytes: u64,
    ) -> Self {
        let columns = Vec::from_iter(columns.iter().map(|column| column.bare.clone()));
        let overlays = overlays::find(&columns, &BTreeMap::new());
        Self { dataset, columns, overlays, max_bytes }
    }

    fn as_mask(&self, column: &Column) -> Option<&Overlay> {
        let is_photo = column.name.to_lowercase().contains("masked");
        self.overlays.iter().find(|it| it.is_mask && it.column.name == column.name && !is_photo)
    }

    pub(in crate::ops) fn is_drawn(&self, at: usize) -> bool {
        let column = &self.columns[at];
        let is_large = column.shape.iter().filter(|&&side| side >= MIN_SIDE).count() >= 2;
        has_pictures(column) || (is_large && self.as_mask(column).is_some())
    }

    /// A mask of ids is drawn in colours, and the first other picture has the boxes. `None` for a null.
    pub(in crate::ops) fn draw(&self, at: usize, row: u64) -> Result<Option<Thumbnail>> {
        let column = &self.columns[at];
        let batch = self.dataset.select(&[&column.name])?.take(&[row])?;
        let bad_row = |problem| Error::row(&column.name, row, problem);
        let picture = match self.as_mask(column).filter(|_| !column.dtype.is_float()) {
            Some(mask) => mask.mask(&batch, 0)?,
            None => pictures::of(&batch, column)?(0).map_err(bad_row)?,
        };
        let Some(picture) = picture else { return Ok(None) };
        let mut canvas = Canvas::new(1, 1);
        let frame = canvas.picture(0, &picture).map_err(bad_row)?;

        let is_photo = |it: &Column| has_pictures(it) && self.as_mask(it).is_none();
        let is_first = self.columns.iter().position(is_photo) == Some(at);
        let boxes = self.overlays.iter().find(|it| is_first && !it.is_mask);
        // Boxes that cannot be read are reported in their own column.
        let outlines = boxes.and_then(|it| self.outlines(it, row).ok()).unwrap_or_default();
        outlines.iter().for_each(|outline| canvas.outline(&frame, outline));

        let drawn = canvas.cut_out(&frame);
        let (subtype, file) = smaller_file(&drawn).map_err(bad_row)?;
        let (size, given) = ([drawn.width, drawn.height], [picture.width, picture.height]);
        Ok(Some(Thumbnail { subtype, file, size, given, has_boxes: boxes.is_some() }))
    }

    fn outlines(&self, boxes: &Overlay, row: u64) -> Result<Vec<overlays::Outline>> {
        let mut names = Vec::new();
        for (at, Column { name, .. }) in self.columns.iter().enumerate() {
            if *name == boxes.column.name || name == BOX_LABELS {
                if self.dataset.row_sizes(at, &[row])?[0] > self.max_bytes {
                    return Ok(Vec::new());
                }
                names.push(name);
            }
        }
        let mut outlines = boxes.outlines(&self.dataset.select(&names)?.take(&[row])?, 0)?;
        outlines.truncate(MAX_BOXES);
        Ok(outlines)
    }
}

/// A drawing or a mask comes out as a PNG, which keeps it sharp, and a photograph as a JPEG.
fn smaller_file(pixels: &Pixels) -> Result<(&'static str, Vec<u8>), String> {
    let (png, jpeg) = (super::canvas::png(pixels)?, encode_jpeg(pixels)?);
    Ok(if png.len() <= jpeg.len() { ("png", png) } else { ("jpeg", jpeg) })
}
