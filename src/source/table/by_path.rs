//! Images that a table gives only by their paths, as Hugging Face saves local files.
//!
//! Such a row would load as black. Its file is read only if `--files` asks, since a table from
//! elsewhere may name any file.

use serde::{Deserialize, Serialize};

use super::field::{Field, Holds};
use super::values::Values;
use super::{Fault, Flow, Table};
use crate::source::fields::Purpose;
use crate::source::image::has_image_name;
use crate::source::{BATCH_BYTES, Like, OldIngest, Request, SourceFile};

/// A field of files' bytes and the field of their paths, by index into the fields that are read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FileFields {
    bytes: usize,
    paths: usize,
    /// Whether other rows have shown that it holds images.
    has_images: bool,
}

/// The files among the `read` fields. Their paths are added to those if they were dropped.
pub(super) fn find(all: &[Field], read: &mut Vec<Field>, request: &Request<'_>) -> Vec<FileFields> {
    let named = request.options.files.as_deref().map(|it| it.strip_suffix(".path").unwrap_or(it));
    let mut found = Vec::new();
    for paths in all.iter().filter(|it| it.holds == Holds::Text && it.name.ends_with(".path")) {
        let name = &paths.name[..paths.name.len() - ".path".len()];
        let is_bytes =
            |it: &Field| it.name == name && matches!(it.holds, Holds::Bytes | Holds::Nothing);
        let Some(bytes) = read.iter().position(is_bytes) else { continue };
        if named != Some(name) && request.purpose != Purpose::Keys {
            let at = read.iter().position(|it| it.name == paths.name).unwrap_or(read.len());
            read.extend((at == read.len()).then(|| paths.clone()));
            found.push(FileFields { bytes, paths: at, has_images: read[bytes].about.image });
        }
    }
    found
}

impl FileFields {
    /// The rows that have an image's path and not its bytes.
    pub(super) fn faults(self, fields: &[Field], values: &[Values]) -> impl Iterator<Item = Fault> {
        let (field, bytes, paths) = (&fields[self.bytes], &values[self.bytes], &values[self.paths]);
        (0..paths.rows).filter_map(move |row| {
            let path = paths.bytes(row).filter(|path| !path.is_empty())?;
            let is_image = || has_image_name(&String::from_utf8_lossy(path).to_lowercase());
            (bytes.bytes(row).is_none_or(<[u8]>::is_empty) && (self.has_images || is_image())).then(|| {
                let (path, name) = (String::from_utf8_lossy(path), &field.name);
                let problem = format!(
                    "it gives its image only by a path, {path:?}; to read the files that this table \
                     names, give --files {name:?}"
                );
                Fault::new(row, field, problem)
            })
        })
    }
}

/// Whether release 1 stored such an image as a null. Rows are read only of a field that has nulls.
pub(super) fn was_stored_as_null(
    table: &dyn Table,
    old: &OldIngest<'_>,
    files: &[SourceFile],
) -> bool {
    let has_nulls = |name: &str| old.columns.iter().any(|it| it.name == name && it.nullable);
    let dropped = old.choices.get("drop").and_then(|it| it.as_array()).into_iter().flatten();
    let mut names =
        dropped.filter_map(|it| it.as_str()).chain(old.columns.iter().map(|it| &*it.name));
    if !names.any(|name| name.strip_suffix(".path").is_some_and(has_nulls)) {
        return false;
    }
    let (options, like, span_bytes) = (old.options, &Like::default(), BATCH_BYTES as u64);
    let request =
        Request { files, options, like, as_labels: false, purpose: Purpose::Rows, span_bytes };
    let Ok((all, spans)) = table.describe(&request) else { return false };
    let is_file =
        |it: &&Field| has_nulls(&it.name) && matches!(it.holds, Holds::Bytes | Holds::Nothing);
    let mut read = Vec::from_iter(all.iter().filter(is_file).cloned());
    let (found, mut is_found) = (find(&all, &mut read, &request), false);
    for span in spans.iter().filter(|_| !found.is_empty()) {
        let _ = table.read(options, span, &read, &mut |chunk| {
            is_found = found.iter().any(|it| it.faults(&read, &chunk.values).next().is_some());
            Ok(if is_found { Flow::Break(()) } else { Flow::Continue(()) })
        });
        if is_found {
            break;
        }
    }
    is_found
}
