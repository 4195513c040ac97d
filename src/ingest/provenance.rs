//! Where one version of a cache came from. Reading its rows never needs this.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::part::{Receipt, Shared, Task};
use super::skipped::SkippedRow;
use crate::any_path;
use crate::error::{Error, Result, printable};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, Index};
use crate::progress::Progress;
use crate::source::{self, Choices, IngestOptions, Recipe, SourceFile, Span};
use crate::storage::{self, Folder};

/// Whether a cache's sources are still as they were when it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", content = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// They are.
    Fresh,
    /// They have changed, as the text says.
    Stale(String),
    /// None of them is there any more, or this is another machine.
    SourcesGone,
    /// The rows came from a program, or the record of their sources is lost.
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fresh => write!(f, "fresh"),
            Self::Stale(reason) => write!(f, "stale: {}", printable(reason)),
            Self::SourcesGone => write!(f, "sources gone"),
            Self::Unknown => write!(f, "no source files are on record"),
        }
    }
}

/// What an ingest was given. Two that are equal give the same rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// The paths and patterns, made absolute. Empty if the rows came from a program.
    #[serde(with = "any_path::list")]
    pub(crate) sources: Vec<PathBuf>,
    /// Those that differ from their defaults.
    pub(crate) options: Choices,
    pub(crate) files: Vec<SourceFile>,
    pub(super) label_files: Vec<SourceFile>,
    /// The digest of what `--like` supplied.
    pub(super) like: Option<Digest>,
}

/// One ingest or append.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The version of rowmap that did it.
    pub(crate) rowmap: String,
    pub(crate) inputs: Inputs,
    /// Other files that it read.
    pub(super) companions: Vec<SourceFile>,
    pub(crate) format: String,
    pub(crate) choices: Choices,
    pub(crate) warnings: Vec<String>,
    pub(crate) rows: u64,
    pub(crate) skipped: u64,
    pub(crate) skipped_rows: Vec<SkippedRow>,
    /// The JSON of its [`Work`], which only the same version of rowmap need understand. It has an
    /// entry for each file, so it stays text until it is needed.
    pub(super) work: String,
}

/// How an ingest's shards were made, from which any of them can be made again.
#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    pub(super) shared: Arc<Shared>,
    /// How the joined labels are read.
    pub(super) labels: Option<(Recipe, Vec<Span>)>,
    pub(super) parts: Vec<(Task, Receipt)>,
}

/// The ingest that made a version, and each append since.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub(crate) ingests: Vec<Record>,
    /// A copy of the index's file, for `repair`.
    pub(super) index: String,
}

impl Provenance {
    /// A version's provenance, or `None` if it has none.
    pub(crate) fn read(folder: &Folder, version: Digest) -> Result<Option<Self>> {
        folder.load(Sealed::Provenance, CacheFile::Provenance(version))
    }

    pub(super) fn write(mut self, folder: &Folder, version: Digest, index: &Index) -> Result<()> {
        self.index = String::from_utf8_lossy(&sealed::seal(Sealed::Index, index)?).into();
        folder.put(CacheFile::Provenance(version), &sealed::seal(Sealed::Provenance, &self)?)
    }

    /// Whether an ingest read the local file at this path, by whatever name.
    pub(crate) fn has_read(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let mut files = self.ingests.iter().flat_map(Record::files);
        files.any(|file| file.path.canonicalize().is_ok_and(|source| source == path))
    }

    pub(crate) fn status(&self) -> Status {
        let from_files =
            Vec::from_iter(self.ingests.iter().filter(|record| !record.inputs.sources.is_empty()));
        let mut files = from_files.iter().flat_map(|record| &record.inputs.files);
        if from_files.is_empty() {
            return Status::Unknown;
        } else if files.all(|file| !storage::exists(&file.path)) {
            return Status::SourcesGone;
        }
        // A file that was appended again counts as it was the last time.
        let latest: HashMap<_, _> =
            from_files.iter().flat_map(|it| it.files()).map(|file| (&file.path, file)).collect();
        let changed = from_files.iter().flat_map(|record| record.files()).find_map(|file| {
            let what = match latest[&file.path].is_unchanged() {
                Ok(true) => return None,
                Ok(false) => "has changed",
                Err(_) => "is gone",
            };
            Some(format!("{} {what}", file.path.display()))
        });
        let added = || {
            let listed =
                from_files.iter().flat_map(|record| record.list_again().unwrap_or_default());
            let new = listed.into_iter().find(|file| !latest.contains_key(&file.path))?;
            Some(format!("{} is new", new.path.display()))
        };
        changed.or_else(added).map_or(Status::Fresh, Status::Stale)
    }
}

impl Record {
    /// `None` if its rows came from a program, or another version of rowmap wrote a different form.
    pub(super) fn work(&self) -> Option<Work> {
        serde_json::from_str(&self.work).ok()
    }

    pub(super) fn options(&self) -> Result<IngestOptions> {
        IngestOptions::deserialize(&self.inputs.options).map_err(Error::usage)
    }

    fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.inputs.files.iter().chain(&self.inputs.label_files).chain(&self.companions)
    }

    fn list_again(&self) -> Result<Vec<SourceFile>> {
        let sources =
            Vec::from_iter(self.inputs.sources.iter().cloned().chain(self.options()?.labels));
        source::list(&sources, &Progress::default())
    }
}
