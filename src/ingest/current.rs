//! The version that an ingest finds in a cache, and what that leaves to do.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::part;
use super::provenance::{Inputs, Provenance};
use crate::error::{Error, Result};
use crate::format::CacheFile;
use crate::source::{Choices, Like, SourceFile};
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::Version;

/// The version that a cache has now.
pub(super) struct Current {
    pub(super) version: Version,
    /// Empty if it is lost.
    pub(super) provenance: Provenance,
}

impl Current {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        let version = Version::current(folder, &OpenOptions::default())?;
        let provenance = Provenance::read(folder, version.digest)?.unwrap_or_default();
        Ok(Self { version, provenance })
    }

    /// The version that an ingest starts from. One whose index or provenance is damaged can be
    /// replaced, but not added to.
    pub(super) fn before(folder: &Folder, append: bool) -> Result<Option<Self>> {
        match folder.has(CacheFile::Index).then(|| Self::read(folder)).transpose() {
            Err(Error::Corrupt(_)) if !append => Ok(None),
            current => current,
        }
    }

    pub(super) fn like(&self) -> Like {
        let choices = self.provenance.ingests.first().map(|record| record.choices.clone());
        Like { columns: self.version.index.columns.clone(), choices: choices.unwrap_or_default() }
    }

    /// Whether ingesting `inputs` would give this very version.
    pub(super) fn is_made_of(&self, inputs: &Inputs) -> bool {
        let [record] = &self.provenance.ingests[..] else { return false };
        let (ours, index) = (&record.inputs, &self.version.index);
        (&ours.files, &ours.label_files, &ours.options, ours.like)
            == (&inputs.files, &inputs.label_files, &inputs.options, inputs.like)
            // If earlier records were lost, the only one left may be of an append.
            && record.rows == index.rows
            && record.companions.iter().all(|file| file.is_unchanged().unwrap_or(false))
            && part::are_present(&self.version.folder, index.store, &index.shards)
    }

    /// A warning if rows were appended to this version that an ingest of `inputs` would lack.
    pub(super) fn lost_appends(&self, inputs: &Inputs) -> Option<String> {
        let named = HashSet::<&PathBuf>::from_iter(inputs.files.iter().map(|file| &file.path));
        let lacking = self.provenance.ingests.iter().skip(1).filter(|record| {
            let files = &record.inputs.files;
            files.is_empty() || files.iter().any(|file| !named.contains(&file.path))
        });
        let rows: u64 = lacking.map(|record| record.rows).sum();
        (rows > 0).then(|| {
            format!(
                "rows that were appended ({rows}) are no longer in the cache, since an ingest \
                 without --append replaces it; to use a cache as it stands, open it"
            )
        })
    }

    /// Takes the files that this version holds out of an append, and says what it took.
    pub(super) fn skip_known_files(&self, inputs: &mut Inputs) -> Vec<String> {
        let records = self.provenance.ingests.iter();
        let held: HashMap<_, _> =
            records.flat_map(|it| &it.inputs.files).map(|file| (&file.path, file)).collect();
        let is_held = |file: &SourceFile| {
            held.get(&file.path)
                .is_some_and(|it| (it.size, it.modified) == (file.size, file.modified))
        };
        let (mut warnings, all) = (Vec::new(), inputs.files.len());
        // Joined labels cover all the files, so these go together or not at all.
        if inputs.label_files.is_empty() || inputs.files.iter().all(is_held) {
            inputs.files.retain(|file| !is_held(file));
        }
        if self.provenance.ingests.is_empty() {
            let warning = "the cache has no record of its sources, so what it already holds is not \
                           known, and choices such as the index base are made anew";
            warnings.push(warning.into());
        }
        if inputs.files.len() < all {
            warnings.push(format!(
                "the cache already holds {} of the {all} files, so those were not added again",
                all - inputs.files.len()
            ));
        }
        if let Some(file) = inputs.files.iter().find(|file| held.contains_key(&file.path)) {
            warnings.push(format!(
                "{} was ingested before, so all its rows were added again beside its earlier ones; \
                 to replace them, ingest every source without --append",
                file.path.display()
            ));
        }
        warnings
    }
}

/// The choices that the caches with these indexes all made. A copy keeps them for `--like`.
pub(super) fn inherited_choices(indexes: &[SourceFile]) -> Choices {
    let choices = |index: &SourceFile| {
        Some(Current::read(&Folder::new(index.path.parent()?).ok()?).ok()?.like().choices)
    };
    let common = |mut common: Choices, other: Choices| {
        common.retain(|name, value| other.get(name) == Some(value));
        common
    };
    let each = indexes.iter().map(|index| choices(index).unwrap_or_default());
    each.reduce(common).unwrap_or_default()
}
