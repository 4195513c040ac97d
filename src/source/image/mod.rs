//! Images: folders, lists, RecordIO and WebDataset.

pub(super) mod folder;
mod geometry;
pub(super) mod joined;
mod labels;
mod lines;
pub(super) mod lst;
pub(super) mod recordio;
mod rows;
mod storing;
mod stream;
pub(super) mod webdataset;

pub(super) use self::geometry::{Object, Objects, annotate, mask_column};
pub(super) use self::lines::each_line;
pub(super) use self::rows::join;
pub(super) use self::storing::{DECODED_WEIGHT, ImageEncoding};
use super::{Request, fields};
use crate::error::Result;
use crate::schema::{Column, DType, Kind};

const OPTIONS: &[&str] = &["decode", "resize", "exif", "shape", "layout", "keep", "drop"];

/// Whether this extension, in lower case, is an image's. Formats that cannot be decoded are
/// included, so that their files are reported and not silently skipped.
pub(super) fn is_image_extension(extension: &str) -> bool {
    [
        "jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm",
        "pbm", "pam", "avif", "heic", "heif", "jxl", "jp2",
    ]
    .contains(&extension)
}

/// Whether a file's name, in lower case, is an image's.
pub(super) fn has_image_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| is_image_extension(extension))
}

/// The fields that become columns: `data` and `label` unless they are dropped, and any of `extra`
/// that are kept, now or in the earlier cache.
fn chosen_columns(request: &Request<'_>, extra: &[&'static str]) -> Result<Vec<&'static str>> {
    if request.as_labels {
        return Ok(vec!["label"]);
    } else if request.purpose == fields::Purpose::Keys {
        return Ok(vec!["path"]);
    }
    let names = [&["data", "label"], extra].concat();
    let roles = fields::roles(&Vec::from_iter(names.iter().map(|&it| it.into())), request.options)?;
    let is_chosen = |name: &str, role: fields::Role| match name {
        "label" => !role.drop && request.options.labels.is_none(),
        "data" => !role.drop,
        _ => role.keep || (!role.drop && request.like_column(name).is_some()),
    };
    Ok(names.into_iter().zip(roles).filter(|it| is_chosen(it.0, it.1)).map(|it| it.0).collect())
}

fn text_column(name: &str) -> Column {
    Column::new(name, Kind::Text, DType::U8, &[])
}
