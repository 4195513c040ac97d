//! Object stores and web servers, through the `object_store` crate.
//!
//! A `bucket` has a client, which `connect` makes and whose requests pass through `transport`. An open
//! `file` asks the `queue` for the ranges of its `object`, which keeps them in a `local_copy` as far as
//! the `ledger` allows, and otherwise `in_memory`. What `look_up` finds is `known` to a `job`, which
//! reads each `source` as it was then.

mod bucket;
mod connect;
mod failure;
mod file;
mod in_memory;
mod job;
mod known;
mod ledger;
mod local_copy;
mod look_up;
mod object;
mod open;
mod profile;
mod queue;
mod runtime;
mod settings;
mod source;
mod transport;
mod upload;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path as Key;
use once_cell::race::OnceBox;

use self::bucket::Bucket;
use self::connect::Store;
use self::failure::missing;
use self::file::RemoteFile;
use self::job::Job;
pub(crate) use self::job::{JobScope, will_read, will_walk};
use self::known::Found;
use self::ledger::Disk;
use self::runtime::wait;
use self::settings::Settings;
use super::backend::{
    Content, Durability, File, FileKind, Guard, NewFile, OpenMode, Room, Stat, Storage,
};
use super::options::{LocalOptions, StorageOptions, StorageScope};
use super::url::Url;
use crate::error::{At, Error, Result};
use crate::progress::Progress;

/// Readers pin nothing, so `gc` spares a version for this long after the next one.
const GRACE_PERIOD: Duration = Duration::from_secs(3 * 24 * 3600);
/// The fetched bytes that the process keeps in memory, by default and at least.
const DEFAULT_MEMORY: u64 = 512 << 20;
const LEAST_MEMORY: u64 = 64 << 20;

pub(super) struct Remote {
    bucket: &'static Bucket,
    /// Its options stay in force for as long as a dataset has this storage.
    scope: Option<StorageScope>,
    local: LocalOptions,
    disk: OnceBox<Option<Arc<Disk>>>,
}

fn key_of(path: &Path) -> io::Result<Key> {
    let invalid = |problem: String| io::Error::new(ErrorKind::InvalidInput, problem);
    let url = Url::parse(path).map_err(|error| invalid(error.to_string()))?.ok_or_else(missing)?;
    // A web address is percent-encoded, and a bucket's key is not.
    let key =
        if url.root.scheme.is_web() { Key::from_url_path(url.key) } else { Key::parse(url.key) };
    key.map_err(|_| invalid("an object's name must be UTF-8 with no control character".into()))
}

impl Remote {
    pub(super) fn new(url: &Url, local: &LocalOptions) -> Result<Self> {
        let scope = StorageScope::of(url);
        let settings = Settings::new(&url.root, scope.as_ref().map(StorageScope::options))?;
        Ok(Self { bucket: Bucket::of(settings), scope, local: local.clone(), disk: OnceBox::new() })
    }

    fn is_web(&self) -> bool {
        self.bucket.settings.root.scheme.is_web()
    }

    /// Makes requests about the object at `path`, and waits for them.
    fn call<T, F>(
        &self,
        path: &Path,
        requests: impl Fn(Store, Key) -> F + Send + Sync + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let (bucket, key) = (self.bucket, key_of(path).at(path)?);
        wait(async move { bucket.call(|store| requests(store, key.clone())).await }).at(path)
    }

    /// Removes objects, a thousand or so by each request. One that has gone is no error.
    fn remove_keys(&self, path: &Path, keys: Vec<Key>) -> Result<()> {
        self.call(path, move |store, _| {
            let keys = futures_util::stream::iter(keys.clone().into_iter().map(Ok));
            let removed = store.delete_stream(keys.boxed()).map(|removed| match removed {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                removed => removed.map(drop),
            });
            removed.try_collect::<()>()
        })
    }

    /// An object as it is now.
    fn open_current(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let shared = open::current(self.bucket, key_of(path)?, self.memory());
        let shared = shared.inspect_err(|error| {
            let job = Job::current().filter(|_| error.kind() != ErrorKind::NotFound);
            job.iter().for_each(|job| job.fail(path, error));
        })?;
        Ok(Arc::new(RemoteFile::new(shared, OpenMode::Stream)))
    }

    fn require_bucket(&self, path: &Path, doing: &str) -> Result<()> {
        let problem = format!("rowmap cannot {doing} on a web server; use s3://, gs:// or az://");
        let refusal = io::Error::new(ErrorKind::Unsupported, problem);
        if self.is_web() { Err(refusal).at(path) } else { Ok(()) }
    }

    fn memory(&self) -> u64 {
        let asked = self.local.memory.unwrap_or(DEFAULT_MEMORY);
        asked.min(crate::memory::memory_limit() / 4).max(LEAST_MEMORY)
    }

    /// `None` if nothing is to be kept on disk, or no folder was named and the usual one is of no use.
    fn disk(&self) -> Result<Option<&Arc<Disk>>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let open = || {
            let size = match variable("ROWMAP_LOCAL_SIZE").filter(|_| self.local.size.is_none()) {
                Some(size) => Some(
                    size.to_string_lossy()
                        .parse::<ByteSize>()
                        .map_err(|_| {
                            Error::usage(format!(
                                "ROWMAP_LOCAL_SIZE is {size:?}, and no size such as 50GiB"
                            ))
                        })?
                        .as_u64(),
                ),
                None => self.local.size,
            };
            match self.local.folder.clone().or_else(|| variable("ROWMAP_LOCAL").map(Into::into)) {
                _ if size == Some(0) => Ok(None),
                Some(folder) if super::is_url(&folder) => {
                    Err(Error::usage("the local copy needs a folder on this machine, not a URL"))
                }
                Some(folder) => Disk::open(&folder, size).at(&folder).map(Some),
                None => {
                    Ok(super::user_folder().and_then(|it| Disk::open(&it.join("local"), size).ok()))
                }
            }
        };
        Ok(self.disk.get_or_try_init(|| open().map(|disk| Box::new(disk.map(Arc::new))))?.as_ref())
    }
}

impl Storage for Remote {
    fn absolute(&self, path: &Path) -> Result<PathBuf> {
        Ok(Url::parse(path)?.map_or_else(|| path.into(), |url| url.to_string().into()))
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        self.look_up(&self.absolute(path)?, Self::describe)?.stat().at(path)
    }

    fn stat_file(&self, path: &Path) -> Result<Stat> {
        self.look_up(&self.absolute(path)?, Self::head)?.stat().at(path)
    }

    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.ask(path, move |store, key| async move {
            let reply = store.get(&key).await?;
            let fits = reply.meta.size <= limit && crate::memory::has_room(reply.meta.size);
            if fits { reply.bytes().await.map(Some) } else { Ok(None) }
        })?;
        self.note_readable(path);
        bytes.map(Vec::from).ok_or(ErrorKind::FileTooLarge.into()).at(path)
    }

    fn open(&self, path: &Path, _: OpenMode) -> io::Result<Arc<dyn File>> {
        let plain = |error| match error {
            Error::Io { source, .. } => source,
            other => io::Error::other(other),
        };
        let path = &self.absolute(path).map_err(plain)?;
        let Some(job) = Job::remembering(path).filter(|_| !look_up::is_mutable(path)) else {
            return self.open_current(path);
        };
        match self.look_up(path, Self::head).map_err(plain)? {
            Found::File(revision, _) => self.open_source(&job, path, revision),
            other => other.stat().and(Err(missing())),
        }
    }

    /// A stream is of what the store holds now, and leaves the local copy alone.
    fn open_content(
        &self,
        path: &Path,
        content: Content,
        mode: OpenMode,
    ) -> io::Result<Arc<dyn File>> {
        if mode == OpenMode::Stream {
            return self.open_current(path);
        }
        let disk = self.disk().map_err(io::Error::other)?;
        let shared = open::content(self.bucket, key_of(path)?, content, disk, self.memory())?;
        Ok(Arc::new(RemoteFile::new(shared, mode)))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn options(&self) -> Option<&StorageOptions> {
        self.scope.as_ref().map(StorageScope::options)
    }

    fn room(&self) -> Result<Option<Room>> {
        let (disk, free_disk) = self.disk()?.map_or((0, 0), |disk| (disk.capacity(), disk.free()));
        Ok(Some(Room { disk, free_disk, memory: self.memory() }))
    }

    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        let entries = self.entries(&self.absolute(folder)?)?;
        if entries.is_empty() {
            return Err(missing()).at(folder);
        }
        let entry = |(name, found): (String, Found)| match found {
            Found::File(..) => (folder.join(name), FileKind::File),
            _ => (folder.join(name), FileKind::Folder),
        };
        Ok(entries.into_iter().map(entry).collect())
    }

    fn list_files(&self, folder: &Path) -> Result<Vec<(PathBuf, Stat)>> {
        self.files_in(folder)
    }

    fn create_folder(&self, folder: &Path) -> Result<()> {
        self.require_bucket(folder, "write")
    }

    fn create(&self, staging: &Path, _: Durability) -> Result<Box<dyn NewFile>> {
        self.require_bucket(staging, "write")?;
        Ok(Box::new(upload::Upload::new(self.bucket)?))
    }

    fn swap(&self, _: &Path, path: &Path, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        self.require_bucket(path, "write")?;
        let (bucket, key) = (self.bucket, key_of(path).at(path)?);
        let (expected, bytes) = (expected.map(Vec::from), Bytes::copy_from_slice(bytes));
        wait(async move { upload::swap(bucket, &key, expected, bytes).await }).at(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.require_bucket(from, "write")?;
        let to = key_of(to).at(to)?;
        self.call(from, move |store, from| {
            let to = to.clone();
            async move { store.rename(&from, &to).await }
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.require_bucket(path, "write")?;
        // Tidying up may fail, and that is no failure of the caller's job.
        let keys = JobScope::new(path).run(|| match self.head(path)? {
            Found::Missing => {
                Ok(self.objects_in(path, usize::MAX)?.into_iter().map(|it| it.location).collect())
            }
            _ => Ok(vec![key_of(path).at(path)?]),
        })?;
        keys.first().ok_or_else(missing).at(path)?;
        self.remove_keys(path, keys)
    }

    fn remove_files(&self, paths: &[PathBuf]) -> Result<()> {
        let Some(first) = paths.first() else { return Ok(()) };
        self.require_bucket(first, "write")?;
        self.remove_keys(first, paths.iter().map(|it| key_of(it).at(it)).collect::<Result<_>>()?)
    }

    fn sync(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    /// It excludes nobody. The file's time tells `gc` when the last writer began.
    fn lock(&self, path: &Path, _: &'static str, _: &Progress) -> Result<Box<dyn Guard>> {
        self.put(path, path, &[])?;
        Ok(Box::new(()))
    }

    fn grace_period(&self) -> Duration {
        GRACE_PERIOD
    }
}
