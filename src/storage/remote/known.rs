//! What a job has learnt of its sources. The first answer about a path stands for the whole job.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::Revision;
use super::source::SourceObject;
use crate::storage::url::Root;

/// What is at a path. Times are in seconds since 1970.
#[derive(Clone)]
pub(super) enum Found {
    File(Revision, i64),
    Folder(i64),
    Missing,
    /// The keys may not ask, for this reason.
    Refused(String),
}

/// A folder's entries, by name.
pub(super) type Entries = BTreeMap<String, Found>;

/// How far a bucket's keys have been accepted.
#[derive(Default)]
pub(super) struct Access {
    /// An object that they could read.
    pub(super) witness: Option<PathBuf>,
    /// Why each request was refused while there was none.
    pub(super) refusals: Vec<String>,
}

#[derive(Default)]
pub(super) struct Known {
    asked: HashMap<PathBuf, Found>,
    pub(super) listed: HashMap<PathBuf, Entries>,
    /// How many of each folder's entries had to be asked about.
    misses: HashMap<PathBuf, usize>,
    pub(super) access: HashMap<Root, Access>,
    open: HashMap<PathBuf, Arc<SourceObject>>,
    oldest_first: VecDeque<PathBuf>,
    /// The file that will be opened after each, in the same bucket.
    next: HashMap<PathBuf, PathBuf>,
}

impl Known {
    pub(super) fn find(&self, path: &Path) -> Option<Found> {
        if let Some(found) = self.asked.get(path) {
            return Some(found.clone());
        }
        for step in path.ancestors() {
            let parent = step.parent()?;
            if let Some(entries) = self.listed.get(parent) {
                return match entries.get(step.file_name()?.to_str()?) {
                    Some(found) if step == path => Some(found.clone()),
                    Some(Found::Folder(_)) => None,
                    _ => Some(Found::Missing),
                };
            }
            // The path leads into an archive. An object with no extension may be a folder's page.
            if matches!(self.asked.get(parent), Some(Found::File(..)))
                && parent.extension().is_some()
            {
                return Some(Found::Missing);
            }
        }
        None
    }

    /// Returns the answer that stands, which another thread may have had first.
    pub(super) fn remember(&mut self, path: &Path, found: Found) -> Found {
        self.find(path).unwrap_or_else(|| self.asked.entry(path.into()).or_insert(found).clone())
    }

    /// Counts a question about an entry of this folder, and returns how many there have been.
    pub(super) fn count_miss(&mut self, folder: &Path) -> usize {
        let misses = self.misses.entry(folder.into()).or_default();
        *misses += 1;
        *misses
    }

    /// Whether the listing of its parent has shown this folder.
    pub(super) fn is_listed_folder(&self, path: &Path) -> bool {
        let found = || self.listed.get(path.parent()?)?.get(path.file_name()?.to_str()?);
        matches!(found(), Some(Found::Folder(_)))
    }

    /// The object that is open at a path, or else a new one. At `most` so many stay open.
    pub(super) fn open(
        &mut self,
        path: &Path,
        most: usize,
        new: impl FnOnce() -> SourceObject,
    ) -> Arc<SourceObject> {
        if let Some(object) = self.open.get(path) {
            return object.clone();
        }
        if self.open.len() >= most
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.open.remove(&oldest);
        }
        self.oldest_first.push_back(path.into());
        self.open.entry(path.into()).or_insert(Arc::new(new())).clone()
    }

    pub(super) fn set_order<'a>(&mut self, mut paths: impl Iterator<Item = &'a Path>) {
        let Some(mut last) = paths.next() else { return };
        for path in paths {
            if path != last && path.iter().take(2).eq(last.iter().take(2)) {
                self.next.insert(last.into(), path.into());
            }
            last = path;
        }
    }

    /// Takes a file out of the order, and returns at `most` so many of those that follow it.
    pub(super) fn take_following(&mut self, path: &Path, most: usize) -> Vec<PathBuf> {
        let first = self.next.remove(path);
        std::iter::successors(first, |path| self.next.get(path).cloned()).take(most).collect()
    }
}
