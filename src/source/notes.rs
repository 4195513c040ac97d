//! Tells notes, scripts and writers' markers from data, by their names.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::SourceFile;

/// What a listed file is among the others. [`sift`](super::sift) decides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Standing {
    #[default]
    Data,
    /// It was named or matched beside data, and is read only if it would be in a folder.
    Side,
    /// A note, a marker, or a tool's own file.
    Note,
    /// It has rows, but the tool that keeps its folder does not count it.
    Unlisted,
}

impl Standing {
    pub(super) fn is_data(&self) -> bool {
        *self == Self::Data
    }
}

/// Extensions of documents, which are no table and no array.
const PROSE: &[&str] =
    &["md", "rst", "html", "pdf", "docx", "bib", "cff", "names", "md5", "sha256"];
/// Nor are scripts and settings. In a corpus of code, `license.py` is one file like any other.
const CODE: &[&str] = &["yaml", "yml", "toml", "py", "ipynb", "sh", "lock"];
/// Stems that make a note of a text file.
#[rustfmt::skip]
const NOTES: &[&str] = &[
    "license", "licence", "copying", "citation", "changelog", "contributing", "datasheet", "md5sum",
    "md5sums", "sha1sums", "sha256sum", "sha256sums", "checksums",
];
/// Words that make a note of a text file, unless the data has its extension.
#[rustfmt::skip]
const NOTE_WORDS: &[&str] = &[
    "license", "licence", "note", "notes", "notice", "about", "info", "description", "authors",
    "terms", "requirements", "version", "acknowledgements",
];
/// What Hugging Face, Kaggle, Frictionless and Git keep beside data.
#[rustfmt::skip]
const DESCRIPTORS: &[&str] = &[
    "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "dummy_data.zip",
    "dataset-metadata.json", "datapackage.json", "croissant.json", ".gitattributes", ".gitignore",
];
const MARKERS: &[&str] = &["_success", "_metadata", "_common_metadata"];

/// The stem and the last extension of a name. The extension may be empty.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or((name, ""))
}

fn has_word(stem: &str, words: &[&str]) -> bool {
    stem.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
}

/// What Hadoop, Spark, Databricks and EMR write beside a job's output.
fn is_marker(name: &str) -> bool {
    MARKERS.contains(&name)
        || ["_started_", "_committed_"].iter().any(|start| name.starts_with(start))
        || [".crc", "$folder$", "._copying_"].iter().any(|end| name.ends_with(end))
}

/// The orders of samples that Megatron-LM and GPT-NeoX save beside a corpus when they train on it.
fn is_index_map(name: &str) -> bool {
    name.ends_with(".npy") && (name.contains("_indexmap_") || name.contains("-gptdataset-"))
}

/// Whether a file of this name, if it is found in a folder, holds no rows even when it is alone.
pub(crate) fn is_clutter(file: &SourceFile) -> bool {
    let name = file.name();
    let stem = name.split('.').next().unwrap_or(&name);
    ["readme", "license", "licence"].contains(&stem)
        || MARKERS.contains(&stem)
        || ["thumbs.db", "desktop.ini", "lost+found"].contains(&&name[..])
        || is_marker(&name)
}

/// Whether a file of this name is a note wherever there is other data.
fn is_note(name: &str) -> bool {
    let (stem, extension) = split_name(name);
    let is_text = ["", "txt"].contains(&extension) || PROSE.contains(&extension);
    (is_text && (NOTES.contains(&stem) || has_word(stem, &["readme"])))
        || ["thumbs.db", "desktop.ini", ".ds_store"].contains(&name)
        || DESCRIPTORS.contains(&name)
        || is_index_map(name)
        || is_marker(name)
}

pub(super) fn is_document(name: &str) -> bool {
    let (_, extension) = split_name(name);
    PROSE.contains(&extension) || CODE.contains(&extension)
}

pub(super) fn is_figure(name: &str) -> bool {
    ["png", "jpg", "jpeg", "gif", "svg"].contains(&split_name(name).1)
}

/// Whether a file of this name is data only where it is asked for as text.
pub(super) fn is_never_data(name: &str) -> bool {
    is_note(name) || is_document(name)
}

/// Whether files of this name are notes as often as they are data.
pub(crate) fn may_be_note(name: &str) -> bool {
    is_never_data(name) || ["txt", "json"].contains(&split_name(name).1)
}

impl SourceFile {
    /// Whether it is read whatever it holds.
    pub(super) fn is_named(&self) -> bool {
        self.depth == 0 && self.standing == Standing::Data
    }

    /// Whether no format reads it.
    pub(crate) fn holds_no_rows(&self) -> bool {
        matches!(self.standing, Standing::Note | Standing::Unlisted)
            || (self.depth > 0 && is_clutter(self))
    }
}

/// Marks the notes and side files that lie beside data. `is_spelt_out` says that a file was given by
/// its own path, which may be a shell's doing, but is less often so.
pub(super) fn mark(files: &mut [SourceFile], is_spelt_out: impl Fn(&SourceFile) -> bool) {
    let (mut suspects, mut extensions) = (Vec::new(), HashSet::new());
    let (mut has_other, mut has_sure_data) = (false, false);
    for file in files.iter_mut().filter(|file| !file.holds_no_rows()) {
        let name = file.name();
        let (stem, extension) = split_name(&name);
        let is_likely =
            ["", "txt"].contains(&extension) && has_word(stem, NOTE_WORDS) && !is_spelt_out(file);
        let is_sure = is_note(&name);
        has_other |= !is_sure;
        has_sure_data |= !is_likely && !may_be_note(&name);
        if !(is_sure || is_likely || is_document(&name) || extensions.contains(extension)) {
            extensions.insert(extension.to_owned());
        }
        if is_sure || is_likely || (file.depth == 0 && may_be_note(&name)) {
            suspects.push((file, name, is_sure, is_likely));
        }
    }
    let has_data = !extensions.is_empty();
    for (file, name, is_sure, is_likely) in suspects {
        let is_apart = has_data && !extensions.contains(split_name(&name).1);
        let is_side =
            if is_document(&name) { has_data } else { has_sure_data && !is_spelt_out(file) };
        if (is_sure && has_other) || (is_likely && is_apart) {
            file.standing = Standing::Note;
        } else if file.depth == 0 && is_side {
            file.standing = Standing::Side;
        }
    }
}
