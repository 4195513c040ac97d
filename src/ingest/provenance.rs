//! Where one version of a cache came from. Reading its rows never needs this.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::map::Settings;
use super::place::Place;
use super::skipped::SkippedRow;
use super::work::Work;
use crate::any_path;
use crate::error::{Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, Index};
use crate::schema::Column;
use crate::source::{
    self, Choices, FileId, FormatId, IngestOptions, OldIngest, Rules, SourceFile, notes,
};
use crate::storage::{self, Folder, SavedIndex, Stat};

/// What an ingest was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// The paths and patterns, made absolute. Empty if the rows came from a program.
    #[serde(with = "any_path::list")]
    pub(crate) sources: Vec<PathBuf>,
    /// What stands for a program's rows. It is not among `options`, where release 1 would refuse it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    /// Those that differ from their defaults.
    pub(crate) options: Choices,
    pub(crate) files: Vec<SourceFile>,
    pub(super) label_files: Vec<SourceFile>,
    /// The files that an append leaves out because the cache has them. Keys may still name them.
    #[serde(skip)]
    pub(super) held: Vec<SourceFile>,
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
    /// The JSON of its `Work`, which only the same version of rowmap need understand. It has an
    /// entry for each file, so it stays text until it is needed.
    pub(super) work: String,
    /// Release 1 recorded none of this, `place` and `base`, and drops them when it appends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rules: Option<Rules>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) place: Option<Place>,
    /// The identity of the version that it was appended to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<Digest>,
    /// Set if a function computed its rows. Its `work` is then the receipts of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) map: Option<Derivation>,
}

/// How a function's results came to be a cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Derivation {
    pub(crate) settings: Settings,
    /// The digest that stands for the input's rows and columns.
    pub(super) input: Digest,
}

impl Derivation {
    /// What its record has in place of a source's format.
    pub(crate) const FORMAT: &str = "map";
}

/// The ingest that made a version, and each append since.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub(crate) ingests: Vec<Record>,
    /// A copy of the index's file, for `repair`.
    pub(super) index: String,
    /// Those of the compressed tars among its sources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) archives: Vec<SavedIndex>,
}

impl Provenance {
    /// The provenance of a version's identity, or `None` if it has none. Where a later append has removed its
    /// file, it is the start of a later version's, and has no copy of the index.
    pub(crate) fn read(folder: &Folder, version: Digest) -> Result<Option<Self>> {
        let load = |file| folder.load::<Self>(Sealed::Provenance, file);
        if let Some(own) = load(CacheFile::Provenance(version))? {
            return Ok(Some(own));
        }
        // A second look finds what appends have written meanwhile.
        let files = (0..2).flat_map(|_| folder.located().named_files().unwrap_or_default());
        let later = files.filter(|file| matches!(file, CacheFile::Provenance(_)));
        Ok(later.filter_map(|file| load(file).ok()?).find_map(|mut later| {
            let next = later.ingests.iter().rposition(|record| record.base == Some(version))?;
            later.ingests.truncate(next);
            (next > 0).then(|| Self { index: String::new(), ..later })
        }))
    }

    /// The version before the last append's base. Its file says nothing that this one does not, and
    /// keeping every such file would take space by the square of the appends.
    pub(super) fn superseded(&self) -> Option<Digest> {
        let [.., before, last] = &self.ingests[..] else { return None };
        before.base.filter(|&version| Some(version) != last.base)
    }

    pub(super) fn write(mut self, folder: &Folder, version: Digest, index: &Index) -> Result<()> {
        self.index = String::from_utf8_lossy(&sealed::seal(Sealed::Index, index)?).into();
        self.put(folder, version)
    }

    pub(super) fn put(&self, folder: &Folder, version: Digest) -> Result<()> {
        folder.put(CacheFile::Provenance(version), &sealed::seal(Sealed::Provenance, self)?)
    }

    /// Whether a file was found in a folder, and holds rows in neither the format of the last
    /// ingest nor any other. Prose and pictures are recognised as other formats, and are not rows.
    pub(super) fn is_note(&self, file: &SourceFile, options: &IngestOptions) -> bool {
        let Some(last) = self.ingests.last() else { return false };
        let Ok(reader) = last.format.parse().map(FormatId::reader) else { return false };
        let fell_back = || !last.inputs.files.iter().any(|file| reader.takes(file));
        let has_other_rows = || {
            let chosen = source::choose(std::slice::from_ref(file), options);
            !notes::may_be_note(&file.name())
                && chosen.is_ok_and(|(format, ..)| {
                    format != FormatId::Images && format.reader().takes(file)
                })
        };
        !(reader.takes(file) || (reader.falls_back_on(file) && fell_back()) || has_other_rows())
    }

    /// Whether an ingest read this file, by whatever name, or the one that it is a copy of.
    pub(crate) fn has_read(&self, target: &Stat, cache: &Folder) -> bool {
        let (here, id) = (Place::new(cache, std::iter::empty()), FileId::of(target));
        let is_target = |path: &PathBuf| {
            let stat = || storage::stat(storage::outer_file(path));
            target.inode.is_some()
                && !storage::is_url(path)
                && stat().is_ok_and(|it| it.inode == target.inode)
        };
        self.ingests.iter().any(|record| {
            record.files().any(|file| {
                let moved = || record.place.as_ref()?.moved(&file.path, &here);
                (id.is_some() && file.id == id)
                    || is_target(&file.path)
                    || moved().iter().any(is_target)
            })
        })
    }
}

impl Record {
    pub(super) fn options(&self) -> Result<IngestOptions> {
        IngestOptions::deserialize(&self.inputs.options).map_err(Error::usage)
    }

    /// Why it is stale, if release 1 made it and got it wrong. Its cache has these `columns`.
    pub(super) fn correction(&self, columns: &[Column]) -> Option<String> {
        let format: FormatId = self.format.parse().ok().filter(|_| self.rules.is_none())?;
        let Inputs { files, label_files, .. } = &self.inputs;
        let (options, choices) = (&self.options().ok()?, &self.choices);
        let old = &OldIngest { files, label_files, options, choices, columns };
        let read = || {
            let spans = Work::parts(self).into_iter().flat_map(|(task, _)| task.spans);
            spans.filter(|span| span.rows != Some(0)).map(|span| span.file.path).collect()
        };
        let fault =
            source::impostors::correction(format, old).or_else(|| format.reader().correction(old));
        let fault = fault.or_else(|| {
            let choices = choices.get("labels")?.as_object()?;
            let format = source::choose(label_files, &IngestOptions::default()).ok()?.0;
            let old = OldIngest { files: label_files, label_files: &[], choices, ..*old };
            (format == FormatId::LibSvm).then(|| format.reader().correction(&old))?
        });
        let fault =
            fault.map(String::from).or_else(|| old.wrong_files(format, &self.inputs.sources, read));
        let fault = fault.or_else(|| old.wrong_label_files());
        fault.map(|fault| format!("release 1 made it, and {fault}"))
    }

    /// Whether release 1 made it, and did not find this file since a final `**` matched only folders.
    pub(super) fn overlooked(&self, file: &SourceFile) -> bool {
        let is_double_star = |source: &PathBuf| {
            let is_fixed = |start: &&Path| !start.to_string_lossy().contains(['*', '?', '[', '{']);
            source.ends_with("**")
                && source.ancestors().find(is_fixed).is_some_and(|it| file.path.starts_with(it))
        };
        self.rules.is_none()
            && file.depth == 0
            && file.cache().is_none()
            && !self.inputs.sources.contains(&file.path)
            && self.inputs.sources.iter().any(is_double_star)
            && self.inputs.files.iter().all(|own| own.path != file.path)
    }

    /// Why it is stale, if it has [`overlooked`](Self::overlooked) a file with rows.
    pub(super) fn overlooked_rows(&self, file: &SourceFile) -> Option<String> {
        let format: FormatId = self.format.parse().ok()?;
        (self.overlooked(file) && format.reader().takes(file)).then(|| {
            format!("release 1 made it, and its final ** left out {}", file.path.display())
        })
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.inputs.files.iter().chain(&self.inputs.label_files).chain(&self.companions)
    }
}
