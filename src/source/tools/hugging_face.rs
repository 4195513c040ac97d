//! The folders of Hugging Face's `save_to_disk`, of its cache of datasets, and of the Hub's cache.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;

use serde::Deserialize;

use super::manifest::{Manifest, Tool, inside, own_file, read_json};
use super::{Given, unlist};
use crate::error::Result;
use crate::source::{SourceFile, Standing};
use crate::storage;

pub(super) const SAVED: Tool = Tool {
    unlisted: "not in its dataset's state.json",
    // A `map` that was interrupted leaves its rows in a temporary file.
    covers: |name| name.ends_with(".arrow") || (name.starts_with("tmp") && !name.contains('.')),
    is_subfolder: None,
    read: read_state,
};

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    data: Vec<Entry>,
    /// Version 1 of `datasets` saved a selection as all the rows, and a file of their numbers.
    #[serde(rename = "_indices_data_files", alias = "_indices_files")]
    indices: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    filename: String,
}

fn read_state(folder: &Path, _: &[SourceFile]) -> Result<Option<Manifest>> {
    let Some(file) = own_file(&folder.join("state.json")) else { return Ok(None) };
    let refuse = |problem: &str| file.at().error(problem);
    let Some(State { data, indices }) = read_json(&file)? else {
        // The name is common, so it is Hugging Face's only beside its other file.
        let warning = own_file(&folder.join("dataset_info.json")).map(|_| {
            format!(
                "{} does not list a saved dataset's files, so every file beside it is read; if it \
                 is damaged, copy or save the folder again",
                file.path.display()
            )
        });
        return Ok(Some(Manifest { warning, ..Manifest::default() }));
    };
    if indices.is_some_and(|indices| !indices.is_empty()) {
        return Err(refuse(
            "an early version of Hugging Face's datasets saved it with a selection of its rows; \
             load it with that version, and save it again after flatten_indices()",
        ));
    }
    let files = data.iter().map(|entry| inside(folder, &entry.filename)).collect::<Option<_>>();
    let outside = || refuse("it names a file outside its folder; save the dataset again");
    let files = Some(files.ok_or_else(outside)?);
    Ok(Some(Manifest { source: file.path, files, is_ordered: true, ..Manifest::default() }))
}

/// Marks the results of `map`, `filter` and `shuffle` where they lie beside the rows that they were
/// made from. The folders of `load_dataset` have them too, and have no state.json.
pub(super) fn mark_cache_files(files: &mut [SourceFile], given: &Given<'_>) -> Option<String> {
    let is_result = |file: &SourceFile| {
        let name = file.name();
        let fingerprint = name.strip_prefix("cache-").and_then(|rest| rest.get(..16));
        fingerprint.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let is_arrow = |&at: &usize| {
        files[at].path.extension() == Some("arrow".as_ref()) && !files[at].holds_no_rows()
    };
    let (mut results, others): (Vec<_>, Vec<_>) =
        (0..files.len()).filter(is_arrow).partition(|&at| is_result(&files[at]));
    let folders = HashSet::<_>::from_iter(others.iter().map(|&at| files[at].path.parent()));
    results.retain(|&at| {
        let path = &files[at].path;
        let [info, state] = ["dataset_info.json", "state.json"].map(|it| path.with_file_name(it));
        folders.contains(&path.parent())
            && (!given.has(path) || given.has(&info))
            && own_file(&info).is_some()
            && own_file(&state).is_none()
    });
    unlist(files, &results, "results that Hugging Face's datasets has cached")
}

/// In a repository of the Hub's cache, `snapshots/REVISION/` has links to the files in `blobs/`.
/// Where both were listed, this leaves the links, which have the files' names.
pub(super) fn mark_hub_cache(files: &mut [SourceFile]) -> Vec<String> {
    let is_named = |path: &Path, name: &str| path.file_name() == Some(OsStr::new(name));
    let blobs = files.iter().filter_map(|file| file.path.parent());
    let repositories = blobs.filter(|folder| is_named(folder, "blobs")).filter_map(Path::parent);
    let mut repositories = Vec::from_iter(repositories.map(Path::to_owned));
    repositories.dedup();
    let mut warnings = Vec::new();
    for repository in repositories {
        let [blobs, snapshots] = ["blobs", "snapshots"].map(|name| repository.join(name));
        let real_blobs = storage::real_path(&blobs);
        let links = Vec::from_iter(files.iter().map(|file| &file.path).filter(|path| {
            path.starts_with(&snapshots) && storage::real_path(path).starts_with(&real_blobs)
        }));
        let revision =
            |path: &Path| Some(path.strip_prefix(&snapshots).ok()?.iter().next()?.to_owned());
        let Some(first) = links.first() else { continue };
        if let Some(other) = links.iter().find(|path| revision(path) != revision(first)) {
            warnings.push(format!(
                "{} and {} are from two revisions of one repository; give one folder of {}",
                first.display(),
                other.display(),
                snapshots.display()
            ));
        }
        let places =
            Vec::from_iter((0..files.len()).filter(|&at| files[at].path.starts_with(&blobs)));
        warnings.extend(unlist(files, &places, "reached again by the links in snapshots/"));
        let is_own = |path: &Path| path.starts_with(&repository) && !path.starts_with(&snapshots);
        for file in files.iter_mut().filter(|it| it.standing == Standing::Data && is_own(&it.path))
        {
            file.standing = Standing::Note;
        }
    }
    warnings
}
