//! Describing, listing and opening what a path leads to, in a storage or in an archive.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::index::{Archive, ArchiveKind};
use super::saved::SavedIndex;
use super::{seekable, zip};
use crate::error::{At, Error, Location, Result};
use crate::progress;
use crate::storage::backend::{FileKind, OpenMode, Stat};
use crate::storage::reader::Reader;
use crate::storage::resolve::at;
use crate::storage::url::{ancestors, is_url};
use crate::threads::PerProcess;

/// A file's members, `None` if it is no archive, or why it cannot be read as one.
type Indexed = Result<Option<Arc<Archive>>, String>;

/// The indexes that a job's cache has on record. They are loaded when a compressed tar is met.
type Saved = LazyLock<Vec<SavedIndex>, Box<dyn FnOnce() -> Vec<SavedIndex> + Send>>;

/// The archives that have been indexed. That may take a pass over all of one, so it is done once.
#[derive(Default)]
struct Known {
    archives: HashMap<PathBuf, (Stat, Indexed)>,
    /// One for each [`ArchiveScope`].
    scopes: Vec<Arc<Saved>>,
}

fn known() -> MutexGuard<'static, Known> {
    static KNOWN: PerProcess<Mutex<Known>> = PerProcess::new();
    KNOWN.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held by a job that reads sources. When the last is dropped, the memory and the descriptors that
/// archives took are freed.
pub(crate) struct ArchiveScope(Arc<Saved>);

impl ArchiveScope {
    /// A tar that is as it was when one of the `saved` indexes was made is not indexed again.
    pub(crate) fn new(saved: impl FnOnce() -> Vec<SavedIndex> + Send + 'static) -> Self {
        let saved = Arc::new(Saved::new(Box::new(saved)));
        known().scopes.push(saved.clone());
        Self(saved)
    }

    /// Adds to `saved` the index of each compressed tar that holds one of `files`, in place of any
    /// earlier one.
    pub(crate) fn save<'a>(
        &self,
        files: impl Iterator<Item = &'a Path>,
        saved: &mut Vec<SavedIndex>,
    ) {
        let mut unsaved = known().archives.clone();
        for file in files {
            if unsaved.is_empty() {
                break;
            }
            let holders = file.ancestors().skip(1).filter_map(|it| unsaved.remove(it)?.1.ok()?);
            for index in holders.filter_map(|archive| archive.saved_index()) {
                saved.retain(|earlier| earlier.path != index.path);
                saved.push(index);
            }
        }
    }
}

impl Drop for ArchiveScope {
    fn drop(&mut self) {
        let mut known = known();
        known.scopes.retain(|scope| !Arc::ptr_eq(scope, &self.0));
        if known.scopes.is_empty() {
            known.archives = HashMap::new();
            seekable::release_all();
        }
    }
}

/// The file at `path`, which `stat` describes, as an archive.
fn archive(path: &Path, stat: Stat) -> Result<Option<Arc<Archive>>> {
    let earlier = known().archives.get(path).filter(|it| it.0 == stat).map(|it| it.1.clone());
    let indexed = match earlier {
        Some(indexed) => indexed,
        None => {
            let scopes = known().scopes.clone();
            let saved =
                || scopes.iter().flat_map(|it| it.iter()).find_map(|it| it.contents_of(path, stat));
            let indexed = match Archive::read(path, stat, Reader::open(path)?, saved) {
                Ok(archive) => Ok(archive.map(Arc::new)),
                Err(Error::Source { problem, .. }) => progress::check().map(|()| Err(problem))?,
                Err(error) => return Err(error),
            };
            known().archives.insert(path.into(), (stat, indexed.clone()));
            indexed
        }
    };
    indexed.map_err(|problem| Location::file(path).error(problem))
}

/// The nearest of `path` and its parents that its storage has, if that is a file.
fn stored_file(path: &Path) -> Option<(&Path, Stat)> {
    // Each look costs requests, and no bucket or host is a file.
    let mut starts = ancestors(path).filter(|it| !is_url(it) || it.iter().nth(2).is_some());
    let stored = starts.find_map(|it| Some((it, at(it).ok()?.stat(it).ok()?)));
    stored.filter(|(_, stat)| stat.kind == FileKind::File)
}

/// The file of a storage that holds the bytes at `path`: the outermost archive, or itself.
pub(crate) fn outer_file(path: &Path) -> &Path {
    stored_file(path).map_or(path, |(file, _)| file)
}

/// The innermost archive on the way to `path`, and the name that the rest of it has there.
fn find(path: &Path) -> Result<Option<(Arc<Archive>, Vec<u8>)>> {
    let Some((file, stat)) = path.parent().and_then(stored_file) else { return Ok(None) };
    let Some(mut within) = archive(file, stat)? else { return Ok(None) };
    let mut name = Vec::new();
    for part in path.components().skip(file.components().count()) {
        if let Some(stat) = within.stat_of_file(&name) {
            let Some(inner) = archive(&within.path_of(&name), stat)? else { return Ok(None) };
            (within, name) = (inner, Vec::new());
        }
        match part {
            Component::ParentDir if name.is_empty() => return Ok(None),
            Component::ParentDir => name.truncate(memchr::memrchr(b'/', &name).unwrap_or(0)),
            part => name = within.child(&name, part.as_os_str().as_encoded_bytes()),
        }
    }
    Ok(Some((within, name)))
}

/// What the storage found, or else what `of_member` makes of the place in an archive.
fn or_member<T>(
    path: &Path,
    stored: Result<T>,
    of_member: impl FnOnce(&Archive, &[u8]) -> Result<Option<T>>,
) -> Result<T> {
    // Keys that may not list a bucket are refused what it lacks.
    let is_missing = matches!(&stored, Err(Error::Io { source, .. })
        if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            || (source.kind() == ErrorKind::PermissionDenied && is_url(path)));
    let Some((archive, name)) = is_missing.then(|| find(path)).transpose()?.flatten() else {
        return stored;
    };
    let missing = || io::Error::new(ErrorKind::NotFound, "the archive has no such file or folder");
    of_member(&archive, &name)?.ok_or_else(missing).at(path)
}

/// Describes a file or folder, following links.
pub(crate) fn stat(path: &Path) -> Result<Stat> {
    or_member(path, at(path)?.stat(path), Archive::stat)
}

pub(crate) fn exists(path: &Path) -> bool {
    stat(path).is_ok()
}

/// A folder's entries, in the byte order of their names. Those of an archive are the entries of the
/// folder that it stands for.
pub(crate) fn list_by_name(folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
    let mut entries = match as_archive(folder)? {
        Some(archive) => archive.list_top(folder),
        None => or_member(folder, at(folder)?.list(folder), |archive, name| {
            Ok(archive.has_folder(name).then(|| archive.list(name, folder)))
        })?,
    };
    entries.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    Ok(entries)
}

fn as_archive(path: &Path) -> Result<Option<Arc<Archive>>> {
    let stat = stat(path).ok().filter(|stat| stat.kind == FileKind::File);
    stat.map_or(Ok(None), |stat| archive(path, stat))
}

/// What kind of archive the file at `path` begins like, if any.
pub(crate) fn archive_kind(path: &Path) -> Option<ArchiveKind> {
    stat(path).ok().filter(|stat| stat.kind == FileKind::File)?;
    ArchiveKind::of(&Reader::open(path).ok()?).ok()?
}

/// Whether the file at `path` begins like a zip. Unlike [`archive_kind`], it decompresses nothing.
pub(crate) fn is_zip(path: &Path) -> bool {
    let mut head = [0; 4];
    Reader::open(path).is_ok_and(|mut file| file.read_exact(&mut head).is_ok())
        && zip::begins(&head)
}

/// A warning if the archive at `path` has several members of one name.
pub(crate) fn archive_warning(path: &Path) -> Option<String> {
    as_archive(path).ok()??.warning()
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let stored = at(path)?.open(path, OpenMode::Stream).at(path).map(Self::new);
        or_member(path, stored, |archive, name| archive.open(name, Self::open(&archive.path)?))
    }
}
