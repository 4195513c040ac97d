//! Finding a folder again, after its path has come to mean another or none.
//!
//! A descriptor follows a folder anywhere on its file system, but few are kept. A [`Trail`] needs
//! none and can go to another process, but follows only renames that keep a folder in its parent.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use arc_swap::ArcSwap;

use super::file::{Address, LocalFile};
use crate::storage::backend::{Anchor, File, FolderId, OpenMode, Trail};
use crate::storage::budget::{FOLDERS, Kept};
use crate::storage::os::{self, Caching};

pub(super) struct LocalAnchor {
    /// The path by which it was opened.
    given: PathBuf,
    /// Where it was last seen.
    trail: ArcSwap<Trail>,
    descriptor: Option<Kept>,
}

fn id_at(path: &Path) -> Option<FolderId> {
    path.metadata().ok().filter(fs::Metadata::is_dir).map(|about| os::folder_id(&about))
}

fn trail_to(folder: &Path) -> Option<Trail> {
    let path = folder.canonicalize().ok()?;
    Some(Trail { ids: path.ancestors().map(id_at).collect::<Option<_>>()?, path })
}

/// Goes down a trail from the root, and looks for each folder that was renamed among its siblings.
///
/// Only a parent that is the trail's own is searched. Another machine's `/mnt` may hold dead mounts.
fn search(trail: &Trail) -> PathBuf {
    let (mut path, mut is_on_trail) = (PathBuf::new(), false);
    for (name, &id) in trail.path.components().zip(trail.ids.iter().rev()) {
        let is_it = |path: &PathBuf| id_at(path) == Some(id);
        let renamed = || {
            let entries = is_on_trail.then(|| fs::read_dir(&path))?.ok()?.flatten();
            let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.map(|it| it.path()).find(is_it)
        };
        let found = Some(path.join(name)).filter(is_it).or_else(renamed);
        is_on_trail = found.is_some();
        path = found.unwrap_or_else(|| path.join(name));
    }
    path
}

fn is_missing(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
}

impl LocalAnchor {
    pub(super) fn new(given: &Path, trail: Option<Trail>) -> Option<Self> {
        let trail = ArcSwap::from_pointee(trail.or_else(|| trail_to(given))?);
        let mut anchor = Self { given: given.into(), trail, descriptor: None };
        anchor.descriptor = anchor.find().and_then(|it| FOLDERS.keep(fs::File::open(it).ok()?));
        Some(anchor)
    }

    /// Where the folder is now, unless it is lost.
    fn find(&self) -> Option<PathBuf> {
        let trail = self.trail.load();
        let is_it = |path: &PathBuf| id_at(path).is_some_and(|id| Some(&id) == trail.ids.first());
        if is_it(&trail.path) {
            return Some(trail.path.clone());
        }
        let followed = self.descriptor.as_ref().and_then(|kept| kept.with(os::path_of)?);
        let found = followed.filter(is_it).or_else(|| Some(search(&trail)).filter(is_it));
        let found = found.or_else(|| Some(self.given.clone()).filter(is_it))?;
        if let Some(now) = trail_to(&found).filter(|now| now.ids.first() == trail.ids.first()) {
            self.trail.store(Arc::new(now));
        }
        Some(found)
    }

    /// Opens a file that is named by its content, so that any folder which has the name will do.
    pub(super) fn open_file(&self, name: &Path, caching: Caching) -> io::Result<fs::File> {
        let within = |folder: &fs::File| os::open_in(folder, name, caching).ok();
        if let Some(file) = self.descriptor.as_ref().and_then(|kept| kept.with(within)?) {
            return Ok(file);
        }
        let open_in = |folder: &Path| os::open(&folder.join(name), caching);
        let error = match open_in(&self.trail.load().path) {
            Ok(file) => return Ok(file),
            Err(error) if os::is_out_of_descriptors(&error) => return Err(error),
            Err(error) => error,
        };
        match open_in(&self.given) {
            Err(error) if !os::is_out_of_descriptors(&error) => {}
            result => return result,
        }
        match self.find() {
            Some(folder) => open_in(&folder),
            None if is_missing(&error) => {
                let problem = "its cache was moved, replaced or removed after the dataset was \
                               opened; put it back, or open it again";
                Err(io::Error::new(io::ErrorKind::NotFound, problem))
            }
            None => Err(error),
        }
    }
}

impl Anchor for LocalAnchor {
    fn location(&self) -> PathBuf {
        let last = || Some(self.trail.load().path.clone()).filter(|path| path.is_dir());
        self.find().or_else(last).unwrap_or_else(|| self.given.clone())
    }

    fn trail(&self) -> Trail {
        self.find();
        Trail::clone(&self.trail.load())
    }

    fn open(self: Arc<Self>, name: &Path, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(LocalFile::open(Address { anchor: Some(self), path: name.into() }, mode)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_trails_own_folders_are_searched() {
        let parent = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|it| parent.path().canonicalize().unwrap().join(it));
        fs::create_dir(&old).unwrap();
        let mut trail = trail_to(&old).unwrap();
        fs::rename(&old, &new).unwrap();
        assert_eq!(search(&trail), new);
        trail.ids[1].0 += 1;
        assert_eq!(search(&trail), old);
    }
}
