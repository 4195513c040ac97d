//! Which options a join adds to those of the source's format, and which of them its table gets.

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::source::{FormatId, IngestOptions};

/// Options that name a table's fields.
const FIELDS: [&str; 5] = ["on", "label", "keep", "drop", "categorical"];
/// Text flags that reach the labels even if the source takes them too.
const SHARED: [&str; 5] = ["encoding", "na", "header", "index_base", "sort_indices"];
/// The columns of a folder of images, which `--keep` and `--drop` may name.
const IMAGE_COLUMNS: [&str; 3] = ["data", "label", "path"];

fn takes(format: FormatId, option: &str) -> bool {
    format.reader().options().contains(&option)
}

/// Whether a format has named fields, any of which may hold keys.
pub(super) fn is_table(format: FormatId) -> bool {
    takes(format, "categorical")
}

/// Whether an option says how text is written: a text format takes it, and a binary table does not.
fn is_text_flag(option: &str) -> bool {
    SHARED.contains(&option) || (takes(FormatId::Csv, option) && !takes(FormatId::Arrow, option))
}

/// Whether an ingest of this format has a use for an option, by itself or in a join.
pub(crate) fn applies(option: &str, format: FormatId, options: &IngestOptions) -> bool {
    match option {
        _ if IngestOptions::GENERAL.contains(&option) || takes(format, option) => true,
        "on" | "masks" => format == FormatId::Images,
        "files" => is_table(format),
        "root" | "decode" | "resize" | "exif" => options.files.is_some(),
        "encoding" if options.classes.is_some() => true,
        _ => options.labels.is_some() && (FIELDS.contains(&option) || is_text_flag(option)),
    }
}

/// The options for the `table` that `--labels` joins to a `source`: those that the source has no
/// use for. `--label` always names one of the table's fields.
pub(crate) fn for_table(
    options: &IngestOptions,
    source: FormatId,
    table: FormatId,
) -> Result<IngestOptions> {
    let mut given = options.given();
    given.retain(|name, _| {
        is_text_flag(name) && (SHARED.contains(&&name[..]) || !takes(source, name))
    });
    let fields = |option: &str, names: &[String]| {
        let is_own = |name: &str| match source {
            FormatId::Images => takes(source, option) && IMAGE_COLUMNS.contains(&name),
            _ => takes(source, option),
        };
        Vec::from_iter(names.iter().filter(|name| !is_own(name)).cloned())
    };
    let theirs = IngestOptions {
        on: options.on.clone(),
        label: options.label.clone(),
        keep: fields("keep", &options.keep),
        drop: fields("drop", &options.drop),
        categorical: fields("categorical", &options.categorical),
        ..IngestOptions::deserialize(given).map_err(Error::usage)?
    };
    let is_used = |name: &str| match name {
        "on" => is_table(table) || matches!(table, FormatId::Cache | FormatId::Lst),
        "encoding" if options.classes.is_some() => true,
        _ => takes(table, name) || (SHARED.contains(&name) && takes(source, name)),
    };
    if let Some(name) = theirs.given().keys().find(|name| !is_used(name)) {
        return Err(Error::usage(format!(
            "{} does not apply to the source, which is read as {}, or to its labels, which are \
             read as {}",
            IngestOptions::flag(name),
            source.name(),
            table.name()
        )));
    }
    let (on_error, progress) = (options.on_error, options.progress.clone());
    let (label_shape, classes) = (options.label_shape.clone(), options.classes.clone());
    Ok(IngestOptions { on_error, progress, label_shape, classes, ..theirs })
}

impl IngestOptions {
    /// Whether any option names a field.
    pub(crate) fn names_fields(&self) -> bool {
        self.given().keys().any(|name| FIELDS.contains(&&name[..]))
    }

    /// Without what [`for_table`] took to name the `table`'s fields.
    pub(crate) fn without_fields_of(&self, table: &Self) -> Self {
        let rest = |ours: &[String], theirs: &[String]| {
            Vec::from_iter(ours.iter().filter(|name| !theirs.contains(name)).cloned())
        };
        Self {
            on: None,
            label: None,
            keep: rest(&self.keep, &table.keep),
            drop: rest(&self.drop, &table.drop),
            categorical: rest(&self.categorical, &table.categorical),
            ..self.clone()
        }
    }
}
