//! What `info` says of a cache's sources, from its record alone.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::compare::{Content, compare};
use super::freshness::{Stale, change_of_standing, companions};
use super::held::{Held, Match};
use super::place::Place;
use super::provenance::{Inputs, Provenance, Record};
use crate::error::{Error, Result, printable};
use crate::progress::{self, Progress};
use crate::schema::Column;
use crate::source::{self, IngestOptions, Listing, SourceFile};
use crate::storage::{self, ArchiveScope, Folder};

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

impl Provenance {
    /// Looks at the recorded paths or, if the files there are gone, at where they would be after
    /// moving with the cache.
    pub(crate) fn status(&self, cache: &Folder, columns: &[Column]) -> Result<Status> {
        cache.job(|| self.find_status(cache, columns))
    }

    fn find_status(&self, cache: &Folder, columns: &[Column]) -> Result<Status> {
        let saved = self.archives.clone();
        let _archives = ArchiveScope::new(|| saved);
        let records =
            Vec::from_iter(self.ingests.iter().filter(|it| !it.inputs.sources.is_empty()));
        // A cache that was made from itself has replaced that source.
        let is_other = |file: &&SourceFile| !file.cache().is_some_and(|it| cache.is_at(it));
        if !records.iter().flat_map(|record| &record.inputs.files).any(|file| is_other(&file)) {
            return Ok(Status::Unknown);
        }
        let here = Place::new(cache, std::iter::empty());
        let is_found = |site: &Site<'_>| {
            site.record.inputs.files.iter().any(|file| storage::exists(&site.path(&file.path)))
        };
        let sites = Vec::from_iter(records.into_iter().map(|record| {
            let moved = record.place.as_ref().map(|place| (place, &here));
            Some(Site { record, moved: None }).filter(is_found).unwrap_or(Site { record, moved })
        }));
        if !sites.iter().any(is_found) {
            return Ok(Status::SourcesGone);
        }

        // A file that was appended again counts as it was the last time.
        let all = Vec::from_iter(sites.iter().flat_map(|site| {
            site.record
                .files()
                .filter(is_other)
                .map(move |file| (site.path(&file.path), file, site.moved.is_some()))
        }));
        let latest: HashMap<&Path, _> =
            all.iter().map(|(path, file, _)| (&**path, *file)).collect();
        let (mut is_unproven, stale) = (false, |it: Stale| Ok(Status::Stale(it.reason)));
        for (path, _, has_moved) in &all {
            progress::check()?;
            let now = match SourceFile::stat(path) {
                Err(_) if latest[&**path].is_irregular => continue,
                Err(_) => return stale(Stale::new(format_args!("{} is gone", path.display()))),
                Ok(now) => now,
            };
            match compare(latest[&**path], &now) {
                Content::Same => {}
                Content::Likely | Content::Unknown if *has_moved => is_unproven = true,
                _ => return stale(Stale::of(&now, "has changed")),
            }
        }
        if is_unproven {
            return Ok(Status::SourcesGone);
        } else if let Some(reason) = self.ingests.iter().find_map(|it| it.correction(columns)) {
            return Ok(Status::Stale(reason));
        }

        let mut listed = HashSet::new();
        let mut found = Vec::new();
        for site in &sites {
            match site.list_again(cache, &mut listed) {
                Ok(files) => found.extend(files),
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => return stale(Stale::new(error)),
            }
        }
        progress::check()?;
        let has_changed = |file: &&SourceFile| {
            latest.get(&*file.path).is_some_and(|old| old.is_unlisted() != file.is_unlisted())
        };
        if self.ingests.iter().all(|record| record.rules.is_some())
            && let Some(file) = found.iter().find(has_changed)
        {
            return stale(change_of_standing(file));
        }
        found.retain(|file| !latest.contains_key(&*file.path) && is_other(&file));
        for record in &self.ingests {
            if let Some(reason) = found.iter().find_map(|file| record.overlooked_rows(file)) {
                return Ok(Status::Stale(reason));
            }
            found.retain(|file| !record.overlooked(file));
        }
        let now = Place::new(cache, found.iter());
        let held = Held::new(&self.ingests, &now);
        let is_new = |file: &&SourceFile| {
            self.ingests.len() == 1
                || !(held.find(file).is_some_and(Match::is_held)
                    || self.is_note(file, &IngestOptions::default()))
        };
        found.iter().find(is_new).map_or(Ok(Status::Fresh), |file| stale(Stale::of(file, "is new")))
    }
}

/// Where one ingest's files are looked for.
struct Site<'a> {
    record: &'a Record,
    /// Its place and the cache's present one, if they are looked for beside the cache.
    moved: Option<(&'a Place, &'a Place)>,
}

impl Site<'_> {
    fn path(&self, recorded: &Path) -> PathBuf {
        let moved = self.moved.and_then(|(then, now)| then.moved(recorded, now));
        moved.filter(|_| !storage::exists(recorded)).unwrap_or_else(|| recorded.into())
    }

    /// What its sources stand for now, but for the sources in `listed`, to which they are added.
    fn list_again(&self, cache: &Folder, listed: &mut HashSet<PathBuf>) -> Result<Vec<SourceFile>> {
        let (progress, inputs) = (Progress::default(), &self.record.inputs);
        let mut options = self.record.options().unwrap_or_default();
        let mut listing = Listing::new(cache, &progress);
        let format = options.format.as_deref().and_then(|name| name.parse().ok());
        let sources = inputs.sources.iter().map(|source| (source, format));
        let mut given = Vec::new();
        for (source, format) in sources.chain(options.labels.iter().map(|source| (source, None))) {
            let source = self.path(source);
            listing.format = format;
            if listed.insert(source.clone()) {
                // What is gone has been noticed already.
                let _ = listing.add(&source);
            }
            given.push(source);
        }
        source::sift(&mut listing.files, &given)?;
        if let Ok(format) = self.record.format.parse() {
            for path in [&mut options.root, &mut options.masks, &mut options.classes] {
                *path = path.as_ref().map(|path| self.path(path));
            }
            let at_hand =
                |file: &SourceFile| SourceFile { path: self.path(&file.path), ..file.clone() };
            let [files, label_files] = [&inputs.files, &inputs.label_files]
                .map(|files| files.iter().map(at_hand).collect());
            let inputs = Inputs { files, label_files, ..Inputs::default() };
            listing.files.extend(companions(format, None, &inputs, &options).unwrap_or_default());
        }
        Ok(listing.files)
    }
}
