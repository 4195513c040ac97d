//! What Spark, Hive and Hadoop leave in a job's output.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use serde::Deserialize;

use super::manifest::{read_json, read_whole};
use super::{Given, unlist};
use crate::error::Result;
use crate::source::{SourceFile, Standing, notes};

/// Whether a folder of this name holds a writer's unfinished files or its bookkeeping. Spark skips
/// every name that begins with `_`, but other tools' classes and files may begin so.
fn is_own_folder(path: &Path) -> bool {
    #[rustfmt::skip]
    const NAMES: &[&str] = &[
        "_temporary", "_spark_metadata", "_impala_insert_staging", "__magic", "__pycache__",
        "_delta_log", "_delta_index", "_change_data", "_symlink_format_manifest",
    ];
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    NAMES.contains(&name)
        || ["_tmp.", "_task_tmp.", "__magic_job-"].iter().any(|it| name.starts_with(it))
}

/// Marks all that lies in such folders. One that was given is read if there is nothing else.
pub(super) fn mark_own_folders(files: &mut [SourceFile], given: &Given<'_>) {
    let mut in_given = Vec::new();
    for (at, file) in files.iter_mut().enumerate() {
        let mut found = file.path.ancestors().skip(1).take_while(|folder| !given.has(folder));
        if file.depth > 0 && given.has(file.given_folder()) && is_own_folder(file.given_folder()) {
            in_given.push(at);
        } else if found.any(is_own_folder) {
            file.standing = Standing::Note;
        }
    }
    if in_given.len() < files.len() {
        in_given.into_iter().for_each(|at| files[at].standing = Standing::Note);
    }
}

/// A `_committed_` marker of Databricks.
#[derive(Deserialize)]
struct Commit {
    removed: Vec<String>,
}

/// A line of the log that Structured Streaming keeps in `_spark_metadata`.
#[derive(Deserialize)]
struct SinkEntry {
    path: String,
}

/// Marks the part files that the markers and logs among `files` do not count: those that an
/// overwrite removed, and those of a job or a batch that never finished.
pub(super) fn mark_uncommitted(files: &mut [SourceFile]) -> Result<Option<String>> {
    fn name(path: &Path) -> &str {
        path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
    let (mut removed, mut jobs) = (HashSet::new(), HashMap::new());
    let mut sinks = HashMap::<&Path, HashSet<String>>::new();
    for file in files.iter().filter(|file| !file.is_irregular) {
        let Some(folder) = file.path.parent() else { continue };
        if let Some(job) = name(&file.path).strip_prefix("_started_") {
            jobs.entry((folder, job)).or_insert(false);
        } else if let Some(job) = name(&file.path).strip_prefix("_committed_") {
            jobs.insert((folder, job), true);
            let names = read_json(file)?.map_or(Vec::new(), |commit: Commit| commit.removed);
            removed.extend(names.iter().map(|name| folder.join(name)));
        } else if let Some(sink) = folder.parent().filter(|_| name(folder) == "_spark_metadata") {
            let log = read_whole(file)?;
            let lines = log.split(|&byte| byte == b'\n');
            let entries = lines.filter_map(|line| serde_json::from_slice::<SinkEntry>(line).ok());
            // Its paths are those of the cluster, but a part's name is unique.
            let names = entries.map(|entry| name(entry.path.as_ref()).to_owned());
            sinks.entry(sink).or_default().extend(names);
        }
    }
    if jobs.is_empty() && sinks.is_empty() {
        return Ok(None);
    }
    // A log that names none of the files is not theirs.
    sinks.retain(|_, names| files.iter().any(|file| names.contains(name(&file.path))));
    let is_uncommitted = |&at: &usize| {
        let (path, name) = (&files[at].path, name(&files[at].path));
        let job = name.split_once("-tid-").and_then(|(_, rest)| rest.split('-').next());
        let sink = path.ancestors().find_map(|folder| sinks.get(folder));
        name.starts_with("part-")
            && !files[at].holds_no_rows()
            && (removed.contains(path)
                || path.parent().zip(job).is_some_and(|job| jobs.get(&job) == Some(&false))
                || sink.is_some_and(|names| !names.contains(name)))
    };
    let places = Vec::from_iter((0..files.len()).filter(is_uncommitted));
    Ok(unlist(files, &places, "not committed by Spark, or overwritten since"))
}

/// A warning if a finished job's folder has data under a name that Spark's own reader skips.
pub(super) fn skipped_name_warning(files: &[SourceFile]) -> Option<String> {
    let markers = files.iter().filter(|file| file.path.ends_with("_SUCCESS"));
    let outputs = HashSet::<_>::from_iter(markers.filter_map(|file| file.path.parent()));
    if outputs.is_empty() {
        return None;
    }
    let is_skipped = |path: &Path| {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        name.starts_with('_')
            && !name.contains('=')
            && path.ancestors().skip(1).any(|folder| outputs.contains(folder))
    };
    let mut data =
        files.iter().filter(|it| !it.holds_no_rows() && !notes::is_never_data(&it.name()));
    let file = data.find(|file| file.path.ancestors().any(is_skipped))?;
    Some(format!(
        "Spark skips names that begin with _, and so {}, but rowmap does not; if it holds no rows \
         of the table, move it out of the folder",
        file.path.display()
    ))
}
