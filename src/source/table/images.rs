//! `--decode` and `--resize` for the columns of a table that hold image files.

use rayon::prelude::*;

use super::field::{Field, Holds};
use super::values::Values;
use super::{ColumnSource, Fault};
use crate::error::{Error, Result};
use crate::schema::{Column, Kind};
use crate::source::image::{ImageEncoding, join};
use crate::source::{IngestOptions, Like, Request};
use crate::value::arrow::Parts;

/// Sets how each column of images, other than a label, is stored, from the options or an earlier
/// cache. True if `--shape` and `--layout` were applied to them, because the table has no array.
pub(super) fn plan(
    columns: &mut [(Column, ColumnSource)],
    fields: &[&Field],
    request: &Request<'_>,
) -> Result<bool> {
    let is_array =
        |it: &Column| it.name != "label" && (it.kind == Kind::Ragged || !it.shape.is_empty());
    // With `--files`, the options for images are about that field, even if no row has its bytes.
    let files = request.options.files.as_deref().map(|it| it.strip_suffix(".path").unwrap_or(it));
    let has_array = files.is_none() && columns.iter().any(|(column, _)| is_array(column));
    let mut options = request.options.clone();
    if has_array || request.as_labels {
        (options.shape, options.layout) = (None, None);
    }
    let mut found = false;
    for (column, source) in columns.iter_mut().filter(|(column, _)| column.name != "label") {
        let &mut ColumnSource::Field(at) = source else { continue };
        if !fields[at].about.image && !column.image && files != Some(&column.name) {
            continue;
        }
        let like = request
            .like_column(&column.name)
            .map(|it| Column { name: "data".into(), ..it.clone() });
        let like = &Like {
            columns: like.into_iter().collect(),
            choices: request.like.choices.clone(),
            rules: request.like.rules,
        };
        let (storing, stored) =
            ImageEncoding::new(&Request { options: &options, like, ..*request })?;
        if storing.decodes() && fields[at].holds != Holds::Text {
            (*column, *source) =
                (Column { name: column.name.clone(), ..stored }, ColumnSource::Images(at, storing));
        }
        found = true;
    }
    let IngestOptions { decode, resize, exif, .. } = options;
    if !found && (decode || resize.is_some() || exif.is_some()) {
        return Err(Error::usage(
            "--decode, --resize and --exif need a field of image files, and there is none",
        ));
    }
    Ok(found && !has_array)
}

/// Converts a field of image files to their stored form.
pub(super) fn column(
    field: &Field,
    values: &Values,
    (column, storing): (&Column, ImageEncoding),
    faults: &mut Vec<Fault>,
) -> Parts {
    let store = |row| {
        crate::progress::check().map_err(|stop| stop.to_string())?;
        values.bytes(row).map(|file| storing.store(file.into())).transpose()
    };
    let stored: Vec<_> = (0..values.rows).into_par_iter().map(store).collect();
    let cells = stored.into_iter().enumerate().map(|(row, stored)| {
        stored.map_err(|problem| faults.push(Fault::new(row, field, problem))).unwrap_or_default()
    });
    join(column, cells.collect())
}
