//! Object stores and web servers, through the `object_store` crate.
//!
//! A `bucket` has a client, which `connect` makes and whose requests pass through `transport`. An open
//! `file` asks the `queue` for the ranges of its `object`, which keeps them in a `local_copy` as far as
//! the `ledger` allows, and otherwise `in_memory`.

mod bucket;
mod connect;
mod failure;
mod file;
mod in_memory;
mod ledger;
mod local_copy;
mod object;
mod open;
mod profile;
mod queue;
mod runtime;
mod settings;
mod transport;
mod upload;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use once_cell::race::OnceBox;

use self::bucket::{Bucket, Revision};
use self::connect::Store;
use self::failure::missing;
use self::file::RemoteFile;
use self::ledger::Disk;
use self::runtime::wait;
use self::settings::Settings;
use super::backend::{
    Content, Durability, File, FileKind, Guard, NewFile, OpenMode, Room, Stat, Storage,
};
use super::options::{LocalOptions, StorageOptions, StorageScope};
use super::url::Url;
use crate::error::{At, Error, Result};
use crate::format::{CacheFile, Digest};
use crate::progress::Progress;

/// Readers pin nothing, so `gc` spares a version for this long after the next one.
const GRACE_PERIOD: Duration = Duration::from_secs(3 * 24 * 3600);
/// The fetched bytes that the process keeps in memory, by default and at least.
const DEFAULT_MEMORY: u64 = 512 << 20;
const LEAST_MEMORY: u64 = 64 << 20;
/// A folder's time is that of the newest of its first files, which one request lists.
const LISTED_FILES: usize = 1000;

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

fn file_stat(about: &ObjectMeta) -> Stat {
    let tag = Digest::of(Revision::of(about).tag.unwrap_or_default().as_bytes()).number();
    Stat {
        kind: FileKind::File,
        size: about.size,
        // Only a listing has fractions of a second.
        modified: (about.last_modified.timestamp(), 0),
        changed: (0, (tag >> 65) as i64),
        inode: None,
        created: None,
        crc: None,
    }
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

    /// `None` if there is no such object.
    fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        if key_of(path).at(path)?.as_ref().is_empty() {
            return Ok(None);
        }
        match self.call(path, |store, key| async move { store.head(&key).await }) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The first `most` of the objects at any depth in a folder.
    fn objects_in(&self, folder: &Path, most: usize) -> Result<Vec<ObjectMeta>> {
        self.call(folder, move |store, key| store.list(Some(&key)).take(most).try_collect())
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
        let folder = |newest| Stat { kind: FileKind::Folder, size: 0, ..file_stat(newest) };
        if self.is_web() {
            // A web server lists nothing, so its only folders are caches. It may have a page for one.
            let index =
                (path.extension().is_none()).then(|| self.head(&CacheFile::Index.path(path)));
            return match index {
                Some(Ok(Some(index))) => Ok(folder(&index)),
                _ => self.head(path)?.as_ref().map(file_stat).ok_or_else(missing).at(path),
            };
        }
        if let Some(object) = self.head(path)? {
            return Ok(file_stat(&object));
        }
        let inside = self.objects_in(path, LISTED_FILES)?;
        inside.iter().max_by_key(|it| it.last_modified).map(folder).ok_or_else(missing).at(path)
    }

    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.call(path, move |store, key| async move {
            let reply = store.get(&key).await?;
            let fits = reply.meta.size <= limit && crate::memory::has_room(reply.meta.size);
            if fits { reply.bytes().await.map(Some) } else { Ok(None) }
        })?;
        bytes.map(Vec::from).ok_or(ErrorKind::FileTooLarge.into()).at(path)
    }

    fn open(&self, path: &Path, _: OpenMode) -> io::Result<Arc<dyn File>> {
        let shared = open::current(self.bucket, key_of(path)?, self.memory())?;
        Ok(Arc::new(RemoteFile::new(shared, OpenMode::Stream)))
    }

    /// A stream is of what the store holds now, and leaves the local copy alone.
    fn open_content(
        &self,
        path: &Path,
        content: Content,
        mode: OpenMode,
    ) -> io::Result<Arc<dyn File>> {
        if mode == OpenMode::Stream {
            return self.open(path, mode);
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
        let (disk, free_disk) = self.disk()?.map_or((0, 0), |disk| (disk.limit, disk.free()));
        Ok(Some(Room { disk, free_disk, memory: self.memory() }))
    }

    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        self.require_bucket(folder, "list files")?;
        let list = |store: Store, key| async move { store.list_with_delimiter(Some(&key)).await };
        let (found, own) = (self.call(folder, list)?, key_of(folder).at(folder)?);
        if found.objects.is_empty() && found.common_prefixes.is_empty() {
            return Err(missing()).at(folder);
        }
        // Some tools put an empty object under a folder's own name.
        let files = found.objects.into_iter().map(|it| (it.location, FileKind::File));
        let folders = found.common_prefixes.into_iter().map(|key| (key, FileKind::Folder));
        let entries = files.filter(|(key, _)| *key != own).chain(folders);
        Ok(entries.filter_map(|(key, kind)| Some((folder.join(key.filename()?), kind))).collect())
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
        let objects = match self.head(path)? {
            Some(object) => vec![object],
            None => self.objects_in(path, usize::MAX)?,
        };
        objects.first().ok_or_else(missing).at(path)?;
        self.call(path, move |store, _| {
            let keys = Vec::from_iter(objects.iter().map(|object| Ok(object.location.clone())));
            let removed = store.delete_stream(futures_util::stream::iter(keys).boxed());
            removed.map_ok(drop).try_collect::<()>()
        })
    }

    fn sync(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn lock(&self, path: &Path, _: &'static str, _: &Progress) -> Result<Box<dyn Guard>> {
        if self.head(path)?.is_none() {
            self.put(path, path, &[])?;
        }
        Ok(Box::new(()))
    }

    fn grace_period(&self) -> Duration {
        GRACE_PERIOD
    }
}
