//! Asking a store what is at a path, or in a folder, with few requests.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::bucket::Revision;
use super::connect::Store;
use super::failure::missing;
use super::job::Job;
use super::known::{Entries, Found};
use super::{Key, Remote, key_of};
use crate::error::{At, Error, Result};
use crate::format::{CacheFile, Digest};
use crate::storage::backend::{FileKind, Stat};
use crate::threads;

/// One request lists this many objects. A folder's time is that of the newest of its first page.
const PAGE: usize = 1000;
/// A folder is listed after this many questions about its entries, and after each power of it.
const MISSES: usize = 8;
/// Keys that have been refused this often in a job, and never accepted, are not tried again.
const MAX_REFUSALS: usize = 32;

fn has_kind(error: &Error, kind: ErrorKind) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == kind)
}

fn is_refusal(error: &Error) -> bool {
    has_kind(error, ErrorKind::PermissionDenied)
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}

/// Whether it is a cache's index or lock, which may change or come at any time.
pub(super) fn is_mutable(path: &Path) -> bool {
    let is = |file: CacheFile| path.parent().is_some_and(|root| file.path(root) == path);
    is(CacheFile::Index) || is(CacheFile::Lock)
}

impl Found {
    pub(super) fn of(about: &ObjectMeta) -> Self {
        // Only a listing has fractions of a second.
        Self::File(Revision::of(about), about.last_modified.timestamp())
    }

    pub(super) fn stat(&self) -> io::Result<Stat> {
        let (kind, size, tag, seconds) = match self {
            Self::File(Revision { len, tag }, time) => (FileKind::File, *len, tag.as_deref(), time),
            Self::Folder(time) => (FileKind::Folder, 0, None, time),
            Self::Missing => return Err(missing()),
            Self::Refused(why) => return Err(refusal(why)),
        };
        let number = |tag: &str| (Digest::of(tag.as_bytes()).number() >> 65) as i64;
        let changed = (0, tag.filter(|&tag| tag != Revision::UNDATED).map_or(0, number));
        let (size, modified) = (size as u64, (*seconds, 0));
        Ok(Stat { kind, size, modified, changed, inode: None, created: None, crc: None })
    }
}

/// Some tools put an empty object under a folder's own name. Any other would hide the folder.
fn add_entry(entries: &mut Entries, folder: &Path, name: &str, found: Found) -> Result<()> {
    match (entries.get(name), &found) {
        (Some(Found::File(file, _)), Found::Folder(_))
        | (Some(Found::Folder(_)), Found::File(file, _))
            if file.len > 0 =>
        {
            let problem = "it is both a file and a folder; rename or remove one of them";
            Err(io::Error::other(problem)).at(&folder.join(name))
        }
        (Some(Found::Folder(_)), _) => Ok(()),
        _ => {
            entries.insert(name.into(), found);
            Ok(())
        }
    }
}

impl Remote {
    /// [`Self::call`] for a question. If it gets no answer, the caller's job fails.
    pub(super) fn ask<T, F>(
        &self,
        path: &Path,
        requests: impl Fn(Store, Key) -> F + Send + Sync + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let Some(job) = Job::current() else { return self.call(path, requests) };
        job.check()?;
        let root = &self.bucket.settings.root;
        if let Some(access) = job.known().access.get(root).filter(|it| it.witness.is_none())
            && let Some(why) = access.refusals.get(MAX_REFUSALS)
        {
            return Err(refusal(why)).at(path);
        }
        let result = self.call(path, requests);
        if let Err(Error::Io { source, .. }) = &result
            && !self.is_answer(&job, source)
        {
            job.fail(path, source);
        }
        result
    }

    /// Whether an error says something of the path, and not of the network or the keys.
    fn is_answer(&self, job: &Job, error: &io::Error) -> bool {
        let why = error.to_string();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::InvalidInput => true,
            // Keys that may not list are refused a missing object. Expired ones are refused any.
            ErrorKind::PermissionDenied => {
                let mut known = job.known();
                let access = known.access.entry(self.bucket.settings.root.clone()).or_default();
                let Some(witness) = access.witness.clone() else {
                    access.refusals.push(why);
                    return true;
                };
                drop(known);
                let again = self.call(&witness, |store, key| async move { store.head(&key).await });
                again.err().is_none_or(|error| has_kind(&error, ErrorKind::NotFound))
            }
            // A web server may answer anything for a folder, as with a page of no stated length.
            _ if self.is_web() => {
                why.contains("Content-Length")
                    || (why.contains("answered 40") && !why.contains("408"))
            }
            _ => false,
        }
    }

    pub(super) fn note_readable(&self, path: &Path) {
        if let Some(job) = Job::current() {
            let mut known = job.known();
            let access = known.access.entry(self.bucket.settings.root.clone()).or_default();
            access.witness.get_or_insert_with(|| path.into());
        }
    }

    /// The object at a path, if there is one.
    pub(super) fn head(&self, path: &Path) -> Result<Found> {
        if key_of(path).at(path)?.as_ref().is_empty() {
            return Ok(Found::Missing);
        }
        match self.ask(path, |store, key| async move { store.head(&key).await }) {
            Err(error) if has_kind(&error, ErrorKind::NotFound) => Ok(Found::Missing),
            found => found.map(|it| Found::of(&it)).inspect(|_| self.note_readable(path)),
        }
    }

    /// The first `most` of the objects at any depth in a folder.
    pub(super) fn objects_in(&self, folder: &Path, most: usize) -> Result<Vec<ObjectMeta>> {
        self.ask(folder, move |store, key| store.list(Some(&key)).take(most).try_collect())
    }

    /// Where nothing can be listed, the only folders are caches.
    fn cache_at(&self, path: &Path) -> Option<Found> {
        let Ok(Found::File(_, time)) = self.head(&CacheFile::Index.path(path)) else { return None };
        Some(Found::Folder(time))
    }

    /// The object or the folder that is at a path now.
    pub(super) fn describe(&self, path: &Path) -> Result<Found> {
        if self.is_web() {
            // The server may have a page for a cache's folder, which is then no data.
            let is_file_name = path.extension().is_some_and(|it| it != "rowmap");
            return match is_file_name.then(|| self.head(path)) {
                Some(Ok(file @ Found::File(..))) => Ok(file),
                head => self.cache_at(path).map(Ok).or(head).unwrap_or_else(|| self.head(path)),
            };
        }
        let head = match self.head(path) {
            Ok(Found::Missing) => Ok(Found::Missing),
            Err(error) if is_refusal(&error) => Err(error),
            found => return found,
        };
        match self.objects_in(path, PAGE) {
            Ok(inside) => {
                let newest = inside.iter().map(|it| it.last_modified.timestamp()).max();
                newest.map_or(head, |time| Ok(Found::Folder(time)))
            }
            Err(error) if is_refusal(&error) => self.cache_at(path).ok_or(error),
            Err(error) => Err(error),
        }
    }

    /// What is at an absolute path, as a job first found it. Where none remembers, `ask` says.
    pub(super) fn look_up(
        &self,
        path: &Path,
        ask: fn(&Self, &Path) -> Result<Found>,
    ) -> Result<Found> {
        let Some(job) = Job::remembering(path) else { return ask(self, path) };
        let mut found = job.known().find(path);
        if found.is_none() && !self.is_web() {
            self.list_if_worthwhile(&job, path)?;
            found = job.known().find(path);
        }
        let found = match found {
            Some(Found::File(..)) | None if is_mutable(path) => return ask(self, path),
            Some(found) => return Ok(found),
            None => match self.describe(path) {
                Err(Error::Io { source, .. }) if source.kind() == ErrorKind::PermissionDenied => {
                    Found::Refused(source.to_string())
                }
                found => found?,
            },
        };
        Ok(job.known().remember(path, found))
    }

    /// Lists the folder of a path if it is being walked, or as far as takes fewer requests than its
    /// entries have had.
    fn list_if_worthwhile(&self, job: &Job, path: &Path) -> Result<()> {
        let Some(folder) = path.parent().filter(|it| key_of(it).is_ok()) else { return Ok(()) };
        let is_walked = job.known().is_listed_folder(folder);
        if is_mutable(path) && !is_walked {
            return Ok(());
        }
        let misses = job.known().count_miss(folder);
        let listed = match misses {
            1 if is_walked => self.entries(folder).map(drop),
            MISSES.. if misses == MISSES.pow(misses.ilog(MISSES)) => {
                self.list_tree(job, folder, misses / 2 * PAGE)
            }
            _ => Ok(()),
        };
        listed.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })
    }

    /// Lists everything below an absolute path, if that is a folder which has not been listed.
    pub(super) fn list_ahead(&self, job: &Job, folder: &Path) -> Result<()> {
        let found = self.look_up(folder, Self::describe)?;
        if !matches!(found, Found::Folder(_)) || job.known().listed.contains_key(folder) {
            return Ok(());
        }
        self.list_tree(job, folder, usize::MAX)
    }

    /// Gives a job the entries of a folder and of all below it, unless there are `most` or more.
    fn list_tree(&self, job: &Job, top: &Path, most: usize) -> Result<()> {
        let (objects, own) = (self.objects_in(top, most)?, key_of(top).at(top)?);
        if objects.len() == most {
            return Ok(());
        }
        let mut all = HashMap::from([(top.to_owned(), Entries::new())]);
        for object in &objects {
            let mut parts = object.location.prefix_match(&own).into_iter().flatten().peekable();
            let mut folder = top.to_owned();
            while let Some(name) = parts.next() {
                let found = parts.peek().map_or_else(|| Found::of(object), |_| Found::Folder(0));
                add_entry(all.entry(folder.clone()).or_default(), &folder, name.as_ref(), found)?;
                folder.push(name.as_ref());
            }
        }
        // The marker of an empty folder is listed as an empty file, and cannot be opened as one.
        let paths = all.iter().flat_map(|(folder, entries)| {
            let is_empty = |found: &Found| matches!(found, Found::File(file, _) if file.len == 0);
            let names = entries.iter().filter(move |it| is_empty(it.1) && !it.0.contains('.'));
            names.map(|(name, _)| folder.join(name))
        });
        let empty = Vec::from_iter(paths);
        for (path, found) in empty.iter().zip(threads::overlap_map(&empty, |it| self.head(it))?) {
            if let (Found::Missing, Some(entries)) =
                (found, path.parent().and_then(|it| all.get_mut(it)))
            {
                entries.remove(&*path.file_name().unwrap_or_default().to_string_lossy());
            }
        }
        let mut known = job.known();
        for (folder, entries) in all {
            known.listed.entry(folder).or_insert(entries);
        }
        Ok(())
    }

    /// The entries of the folder at an absolute path.
    pub(super) fn entries(&self, folder: &Path) -> Result<Entries> {
        let job = Job::remembering(folder);
        if let Some(known) = job.as_ref().map(|job| job.known()) {
            if let Some(entries) = known.listed.get(folder) {
                return Ok(entries.clone());
            } else if matches!(known.find(folder), Some(Found::Missing)) {
                return Ok(Entries::new());
            }
        }
        self.require_bucket(folder, "list files")?;
        let list = |store: Store, key| async move { store.list_with_delimiter(Some(&key)).await };
        let (found, own) = (self.ask(folder, list)?, key_of(folder).at(folder)?);
        let files = found.objects.iter().map(|it| (&it.location, Found::of(it)));
        let folders = found.common_prefixes.iter().map(|key| (key, Found::Folder(0)));
        let mut entries = Entries::new();
        for (key, found) in files.chain(folders).filter(|(key, _)| **key != own) {
            add_entry(&mut entries, folder, key.filename().unwrap_or(""), found)?;
        }
        let Some(job) = job else { return Ok(entries) };
        let standing = job.known().listed.entry(folder.into()).or_insert(entries).clone();
        Ok(standing)
    }

    /// Every file below a folder, as it is now.
    pub(super) fn files_in(&self, folder: &Path) -> Result<Vec<(PathBuf, Stat)>> {
        self.require_bucket(folder, "list files")?;
        let own = key_of(folder).at(folder)?;
        let file = |object: &ObjectMeta| {
            let mut path = folder.to_owned();
            object.location.prefix_match(&own)?.for_each(|name| path.push(name.as_ref()));
            Some((path, Found::of(object).stat().ok()?))
        };
        Ok(self.objects_in(folder, usize::MAX)?.iter().filter_map(file).collect())
    }
}
