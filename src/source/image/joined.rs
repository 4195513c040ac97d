//! The rows that a join makes of single files: images with boxes or a mask, and the files of `--files`.

use serde_json::json;

use super::folder::{Images, as_bad_row, read_image, span_of};
use super::geometry::{Geometry, Objects, box_cell};
use super::rows::{MAX_ROW_BYTES, Row};
use super::storing::ImageEncoding;
use crate::error::Result;
use crate::schema::{Column, DType, Kind};
use crate::source::fields::Purpose;
use crate::source::{Format, IngestOptions, Like, Recipe, Request, SourceFile, Span, Survey};

/// The row of an image that has `objects` or a mask. `cell` gives the columns of any image.
pub(super) fn annotated_row(
    recipe: &Recipe,
    span: &Span,
    objects: &Objects,
    cell: impl Fn(&Column) -> Result<Vec<u8>, String>,
) -> Result<Row> {
    let read = |file| read_image(file, true).map_err(|error| as_bad_row(file, error));
    let (file, mut image) = (&span.file, read(&span.file)?);
    let geometry = Geometry::of(&image, recipe.settings()?).map_err(|it| file.at().error(it))?;
    let boxes = geometry.boxes(objects).map_err(|problem| file.at().error(problem))?;
    let mut mask = Vec::new();
    if let Some((file, column)) = span.paired.as_deref().zip(recipe.columns.last()) {
        mask = geometry.mask(read(file)?, column).map_err(|problem| file.at().error(problem))?;
    }
    Row::new(file.at(), &recipe.columns, |column| match (&column.name[..], column.kind) {
        ("data", _) => geometry.untagged(std::mem::take(&mut image)),
        ("mask", _) => Ok(std::mem::take(&mut mask)),
        ("image_id", Kind::Text) => Ok(objects.image_id.clone().into()),
        ("image_id", _) => Ok(objects.image_id.parse().unwrap_or(0i64).to_le_bytes().into()),
        (_, Kind::Ragged) => Ok(box_cell(column, &boxes)),
        _ => cell(column),
    })
}

/// The row of a file that `--files` names and that is no image.
pub(super) fn opaque_row(file: &SourceFile) -> Result<Row> {
    if file.size > MAX_ROW_BYTES {
        return Err(file.at().error("it is over 1 GiB, the limit for a file that is one row"));
    }
    let bytes = file.bytes().map_err(|error| as_bad_row(file, error))?;
    Ok(Row { at: file.at(), cells: vec![Some(bytes)] })
}

/// A survey of the files that `--files` puts in a table's `column`, each with whether its row has
/// one. They become `data`, as images if most are.
pub(crate) fn survey_named_files(
    files: &[(&SourceFile, bool)],
    column: &Column,
    options: &IngestOptions,
    like: &Like,
) -> Result<Survey> {
    const SAMPLED_FILES: usize = 16;
    let earlier = like.columns.iter().find(|earlier| earlier.name == column.name);
    let columns = Vec::from_iter(earlier.map(|it| Column { name: "data".into(), ..it.clone() }));
    let like = &Like { columns, choices: like.choices.clone(), rules: like.rules };
    let request = Request {
        files: &[],
        options,
        like,
        as_labels: false,
        purpose: Purpose::Rows,
        span_bytes: 0,
    };
    let (storing, mut data) = ImageEncoding::new(&request)?;
    let sample = Vec::from_iter(files.iter().filter(|it| it.1).take(SAMPLED_FILES));
    let images = sample.iter().filter(|it| Images.wants(it.0)).count();
    let are_images = column.image || (images > 0 && images * 2 >= sample.len());
    if !storing.decodes() && !earlier.map_or(are_images, |earlier| earlier.image) {
        data = Column::new("data", Kind::Bytes, DType::U8, &[]);
    }
    let span = |&(file, is_named): &(&SourceFile, bool)| match is_named {
        true => Span { detail: json!(0), ..span_of(file, storing) },
        false => Span { bytes: file.size / files.len() as u64 + 1, ..span_of(file, storing) },
    };
    Ok(Survey { columns: vec![data], spans: files.iter().map(span).collect(), ..storing.survey() })
}
