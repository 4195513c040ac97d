//! A storage in the process's memory, for tests. It logs every read.
//!
//! Like an object store it has no folders, only paths. Those under `memory://` are mapped whole.
//! Those under `remote://` act like a store that is far away: there are no locks, and a file is
//! mapped as a sparse local copy that holds zeros until it is fetched.

mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) use self::file::Event;
use self::file::{Object, OpenObject};
use super::backend::{Durability, File, FileKind, Guard, NewFile, OpenMode, Stat, Storage};
use crate::error::{At, Result};
use crate::progress::Progress;

const GRACE_PERIOD: Duration = Duration::from_secs(3600);

type Objects = BTreeMap<PathBuf, Arc<Object>>;

fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: Mutex<Objects> = Mutex::new(BTreeMap::new());
    OBJECTS.lock().unwrap()
}

fn missing<T>(path: &Path) -> Result<T> {
    Err(ErrorKind::NotFound.into()).at(path)
}

fn object(path: &Path) -> Result<Arc<Object>> {
    objects().get(path).cloned().map_or_else(|| missing(path), Ok)
}

/// The objects at and below a path.
fn below(path: &Path) -> Vec<(PathBuf, Arc<Object>)> {
    let all = objects();
    let found = all.range(path.to_owned()..).take_while(|(it, _)| it.starts_with(path));
    found.map(|(path, object)| (path.clone(), object.clone())).collect()
}

/// What has been asked of the files at and below `path` since the last call.
pub(crate) fn take_events(path: &Path) -> Vec<Event> {
    below(path).iter().flat_map(|(_, object)| object.take_events()).collect()
}

/// Makes the next fetch from this file deliver a wrong byte.
pub(crate) fn garble_next_fetch(path: &Path) {
    object(path).unwrap().garble_next_fetch();
}

/// Makes every read of this file past its first bytes fail, as a network's may.
pub(crate) fn time_out(path: &Path) {
    object(path).unwrap().times_out.store(true, Relaxed);
}

/// Makes this file say that none of it is in the page cache.
pub(crate) fn make_cold(path: &Path) {
    object(path).unwrap().is_cold.store(true, Relaxed);
}

/// Makes the files at and below `path` older than the grace period.
pub(crate) fn age(path: &Path) {
    for (_, object) in below(path) {
        object.modified.fetch_sub(GRACE_PERIOD.as_secs() as i64, Relaxed);
    }
}

pub(super) struct InMemory {
    is_remote: bool,
}

impl InMemory {
    pub(super) fn at(path: &Path) -> Option<Self> {
        let is_remote = path.starts_with("remote://");
        (is_remote || path.starts_with("memory://")).then_some(Self { is_remote })
    }
}

impl Storage for InMemory {
    fn absolute(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.into())
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        match below(path).iter().max_by_key(|(_, object)| object.stat().modified) {
            Some((first, object)) if first == path => Ok(object.stat()),
            Some((_, object)) => Ok(Stat { kind: FileKind::Folder, ..object.stat() }),
            None => missing(path),
        }
    }

    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let object = object(path)?;
        if object.stat().size > limit {
            return Err(ErrorKind::FileTooLarge.into()).at(path);
        }
        Ok(object.read_whole())
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        let object = object(path).map_err(|_| ErrorKind::NotFound)?;
        Ok(Arc::new(OpenObject::new(object, mode == OpenMode::Mapped, self.is_remote)?))
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }

    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        self.stat(folder)?;
        let child = |(path, _): &(PathBuf, _)| {
            path.ancestors().find(|it| it.parent() == Some(folder)).map(Path::to_owned)
        };
        let children = BTreeSet::from_iter(below(folder).iter().filter_map(child));
        children.into_iter().map(|path| self.stat(&path).map(|stat| (path, stat.kind))).collect()
    }

    fn create_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn create(&self, _: &Path, _: Durability) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Vec::new()))
    }

    fn swap(&self, _: &Path, path: &Path, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let mut all = objects();
        let is_unchanged = all.get(path).map(|object| object.read_whole()).as_deref() == expected;
        if is_unchanged {
            all.insert(path.into(), Object::new(bytes));
        }
        Ok(is_unchanged)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let mut all = objects();
        let object = all.remove(from).map_or_else(|| missing(from), Ok)?;
        all.insert(to.into(), object);
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.stat(path)?;
        objects().retain(|it, _| !it.starts_with(path));
        Ok(())
    }

    fn sync(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn lock(
        &self,
        path: &Path,
        waiting: &'static str,
        progress: &Progress,
    ) -> Result<Box<dyn Guard>> {
        objects().entry(path.into()).or_insert_with(|| Object::new(&[]));
        if self.is_remote {
            return Ok(Box::new(()));
        }
        while !LOCKED.lock().unwrap().insert(path.into()) {
            progress.begin(waiting, 0);
            progress.advance(0)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Box::new(Locked(path.into())))
    }

    fn grace_period(&self) -> Duration {
        if self.is_remote { GRACE_PERIOD } else { Duration::ZERO }
    }
}

static LOCKED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

struct Locked(PathBuf);

impl Guard for Locked {}

impl Drop for Locked {
    fn drop(&mut self) {
        LOCKED.lock().unwrap().remove(&self.0);
    }
}

impl NewFile for Vec<u8> {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), bytes)
    }

    fn publish(self: Box<Self>, path: &Path) -> Result<()> {
        objects().insert(path.into(), Object::new(&self));
        Ok(())
    }
}
