//! The join of keys to files, which serves `--labels`, `--files`, `--masks`, COCO and YOLO.
//!
//! Each of those only says what its keys are. `matching` finds their files and reports the rest.

mod annotations;
mod coco;
mod detect;
mod keys;
mod matching;
mod named_files;
mod options;
mod yolo;

pub(crate) use annotations::{Annotations, hint};
pub(crate) use coco::is_coco;
pub(crate) use keys::Keys;
pub(crate) use matching::{LeftOut, Pairing};
pub(crate) use named_files::{NamedFiles, Reference};
pub(crate) use options::{applies, for_table};
pub(super) use yolo::is_yolo;
pub(crate) use yolo::{class_names, is_yolo_yaml};

use super::{FormatId, IngestOptions, Listing, OldIngest, SourceFile};
use crate::error::Result;
use crate::storage::Folder;

/// The files below a folder, or those of an archive or a pattern.
fn list(path: &std::path::Path, options: &IngestOptions) -> Result<Vec<SourceFile>> {
    // Listing passes over every cache, so it need not know which one is being made.
    let no_output = Folder::new(path)?;
    let mut listing = Listing::new(&no_output, &options.progress);
    // A tar is a folder here, and no WebDataset.
    listing.format = Some(FormatId::Images);
    listing.add(path).map(|()| listing.files)
}

/// The files that an ingest would now read because an option, a table or a layout leads to them.
pub(crate) fn referenced(
    format: FormatId,
    listed: &[SourceFile],
    label_files: &[SourceFile],
    options: &IngestOptions,
) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    if options.files.is_some() {
        let (_, tables, _) = super::choose(listed, &options.clone().format(format.name()))?;
        files.extend(NamedFiles::find(format, &tables, options)?.files().cloned());
    } else if format == FormatId::Images {
        files = Annotations::find(listed, label_files, options)?.companions();
    }
    files.extend(options.classes.as_deref().map(SourceFile::stat).transpose()?);
    Ok(files)
}

/// What release 1 got wrong about a folder of images.
pub(super) fn correction(old: &OldIngest<'_>) -> Option<&'static str> {
    let OldIngest { files, label_files, options, .. } = *old;
    if Annotations::find(files, label_files, options).ok()?.yolo.is_some() {
        return Some("left out the boxes of its YOLO folder");
    }
    let (format, tables, _) = super::choose(label_files, &IngestOptions::default()).ok()?;
    let images = Vec::from_iter(files.iter().filter(|it| FormatId::Images.reader().takes(it)));
    let options = for_table(options, FormatId::Images, format).ok()?;
    let keys = Keys::detect(format, &tables, &options, &images, images.len()).ok()?.0?;
    let found = matching::find(&keys.names, &images).ok()?.files;
    let is_in_order = found.iter().enumerate().all(|(row, it)| *it == matching::Found::File(row));
    (!is_in_order).then_some("joined its labels row for row, though their keys have another order")
}
