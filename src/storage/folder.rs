//! A cache's folder in some storage, and its files by what they are.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::backend::{Anchor, Content, File, FileKind, OpenMode, Room, Stat, Storage, Trail};
#[cfg(feature = "ingest")]
use super::backend::{Durability, NewFile};
#[cfg(feature = "ingest")]
use super::fork::Maker;
use super::options::{LocalOptions, StorageOptions};
use super::resolve::keeping;
use crate::error::{Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, Digest, MAX_INDEX_BYTES};
#[cfg(feature = "ingest")]
use crate::format::{META, SHARDS, TEMPORARY};

#[derive(Clone)]
pub(crate) struct Folder {
    storage: Arc<dyn Storage>,
    root: PathBuf,
    /// With one, files are read from wherever the folder has gone. They are named by `root` still.
    anchor: Option<Arc<dyn Anchor>>,
    /// With one, it says which of the files that are named by a digest exist.
    listing: Option<Arc<HashMap<CacheFile, Stat>>>,
}

fn is_sealed(bytes: &[u8]) -> bool {
    sealed::checked(bytes).is_some()
}

impl Folder {
    /// The path is made absolute, since shards are opened long after the working folder may change.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        Self::keeping(path, &LocalOptions::default())
    }

    /// The same, with a say in where what is fetched from a URL is kept.
    pub(crate) fn keeping(path: &Path, local: &LocalOptions) -> Result<Self> {
        let storage = keeping(path, local)?;
        Ok(Self { root: storage.absolute(path)?, storage, anchor: None, listing: None })
    }

    /// See [`Storage::is_remote`].
    pub(crate) fn is_remote(&self) -> bool {
        self.storage.is_remote()
    }

    pub(crate) fn storage_options(&self) -> Option<StorageOptions> {
        self.storage.options().cloned()
    }

    /// See [`Storage::room`].
    pub(crate) fn room(&self) -> Result<Option<Room>> {
        self.storage.room()
    }

    /// The folder that its path means now, or that `trail` led to, whatever becomes of the path.
    pub(crate) fn anchored(&self, trail: Option<Trail>) -> Self {
        let anchor = self.anchor.clone().or_else(|| self.storage.anchor(&self.root, trail));
        Self { anchor, ..self.clone() }
    }

    pub(crate) fn trail(&self) -> Option<Trail> {
        self.anchor.as_ref().map(|anchor| anchor.trail())
    }

    /// The same folder under the path that it has now.
    pub(crate) fn located(&self) -> Self {
        let root = self.anchor.as_ref().map_or_else(|| self.root.clone(), |it| it.location());
        Self { storage: self.storage.clone(), root, anchor: None, listing: None }
    }

    /// The path that it was given by.
    pub(crate) fn path(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path_of(&self, file: CacheFile) -> PathBuf {
        file.path(&self.root)
    }

    /// What its listing says of a file, if it has one that would show it.
    fn in_listing(&self, file: CacheFile) -> Option<Option<Stat>> {
        let is_named = !matches!(file, CacheFile::Index | CacheFile::Lock);
        self.listing.as_ref().filter(|_| is_named).map(|listing| listing.get(&file).copied())
    }

    /// `None` if the file is not there, or cannot be reached. A caller that acts on that runs as a
    /// `job`, which then fails if a store did not answer.
    pub(crate) fn stat(&self, file: CacheFile) -> Option<Stat> {
        if let Some(listed) = self.in_listing(file) {
            return listed;
        }
        let stat = |folder: &Self| self.storage.stat_file(&folder.path_of(file)).ok();
        // A name that is a digest means the same in any folder, which saves finding this one.
        let at_root = (file != CacheFile::Index || self.anchor.is_none()).then(|| stat(self));
        at_root.flatten().or_else(|| self.anchor.as_ref().and_then(|_| stat(&self.located())))
    }

    pub(crate) fn has(&self, file: CacheFile) -> bool {
        self.stat(file).is_some()
    }

    /// Whether its path names a file instead.
    pub(crate) fn is_file(&self) -> bool {
        self.storage.stat_file(&self.root).is_ok_and(|stat| stat.kind == FileKind::File)
    }

    /// Opens a shard or a sidecar.
    pub(crate) fn open(
        &self,
        file: CacheFile,
        content: Content,
        mode: OpenMode,
    ) -> io::Result<Arc<dyn File>> {
        match self.anchor.clone() {
            Some(anchor) => anchor.open(&file.path(Path::new("")), mode),
            None => self.storage.open_content(&self.path_of(file), content, mode),
        }
    }

    /// All of a file of at most `limit` bytes, unchecked, if it is there.
    pub(crate) fn read(&self, file: CacheFile, limit: u64) -> Result<Option<Vec<u8>>> {
        if self.in_listing(file) == Some(None) {
            return Ok(None);
        }
        match self.storage.read(&self.located().path_of(file), limit) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(None),
            Err(Error::Io { source, .. }) => Err(Error::Io { path: self.path_of(file), source }),
            bytes => bytes.map(Some),
        }
    }

    /// The same, but a remote file that is not intact is read again, since it may have been
    /// damaged on its way. The caller judges what comes last.
    fn read_intact(
        &self,
        file: CacheFile,
        limit: u64,
        is_intact: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        const REFETCHES: usize = 2;
        for _ in (0..REFETCHES).filter(|_| self.is_remote()) {
            let bytes = self.read(file, limit)?;
            if bytes.as_deref().is_none_or(&is_intact) {
                return Ok(bytes);
            }
        }
        self.read(file, limit)
    }

    /// The bytes of the index's file, whatever they are, if there is one.
    pub(crate) fn index_file(&self) -> Result<Option<Vec<u8>>> {
        match self.read_intact(CacheFile::Index, MAX_INDEX_BYTES, is_sealed) {
            Err(Error::Io { path, source }) if source.kind() == ErrorKind::FileTooLarge => {
                Err(Error::corrupt(&path, "it is larger than the limit of 1 GiB"))
            }
            bytes => bytes,
        }
    }

    /// The bytes of the current index, or an error that says why there is none.
    pub(crate) fn read_index(&self) -> Result<Vec<u8>> {
        let problem = match self.index_file() {
            Ok(Some(bytes)) => return Ok(bytes),
            Err(error) if self.is_remote() => return Err(error),
            _ if self.is_file() => {
                "this is a file, and a cache is a folder; make one with `rowmap ingest`"
            }
            Err(error) => return Err(error),
            Ok(None) if self.has(CacheFile::Lock) => "its ingest has not finished; run it again",
            Ok(None) => {
                self.storage.stat(&self.root)?;
                "this is not a rowmap cache; make one with `rowmap ingest`"
            }
        };
        Err(Error::cache(&self.root, problem))
    }

    /// Reads a file of at most `limit` bytes that is named by their `digest`, and checks that.
    pub(crate) fn read_named(
        &self,
        file: CacheFile,
        digest: Digest,
        limit: u64,
    ) -> Result<Vec<u8>> {
        let problem = match self.read_intact(file, limit, |bytes| Digest::of(bytes) == digest) {
            Ok(Some(bytes)) if Digest::of(&bytes) == digest => return Ok(bytes),
            Ok(None) => "it is missing",
            Ok(Some(_)) => "it does not match its name",
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::FileTooLarge => {
                "it is too long"
            }
            Err(error) => return Err(error),
        };
        Err(Error::corrupt(&self.path_of(file), problem))
    }

    /// Reads and unseals a file that grows with the number of source files, and so has no limit.
    pub(crate) fn load<T: DeserializeOwned>(
        &self,
        kind: Sealed,
        file: CacheFile,
    ) -> Result<Option<T>> {
        let bytes = self.read_intact(file, u64::MAX, is_sealed)?;
        bytes.map(|bytes| sealed::unseal(kind, &bytes, &self.path_of(file))).transpose()
    }
}

#[cfg(feature = "ingest")]
impl Folder {
    pub(crate) fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// Runs work on this cache in a [`JobScope`](super::JobScope) of its own.
    pub(crate) fn job<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        super::JobScope::new(&self.root).run(work)
    }

    /// The same folder, for a caller that will look for many files. A bucket is listed once, if it
    /// may be, so the result knows no file that comes later.
    pub(crate) fn listed(&self) -> Result<Self> {
        let files = match self.is_remote().then(|| self.stored_files()) {
            Some(Err(Error::Io { source, .. }))
                if matches!(
                    source.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::Unsupported
                ) =>
            {
                None
            }
            files => files.transpose()?,
        };
        let named = |(path, stat): (PathBuf, _)| Some((CacheFile::parse(&self.root, &path)?, stat));
        let listing = files.map(|files| Arc::new(files.into_iter().filter_map(named).collect()));
        Ok(Self { listing, ..self.clone() })
    }

    /// Every file in its subfolders.
    pub(crate) fn stored_files(&self) -> Result<Vec<(PathBuf, Stat)>> {
        let files = |folder: PathBuf| none_if_missing(self.storage.list_files(&folder));
        Ok([files(self.shards())?, files(self.meta())?].concat())
    }

    /// Does a job on its files for each item: side by side, if that means waiting for a store.
    pub(crate) fn each<T: Sync, R: Send>(
        &self,
        items: &[T],
        job: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        match self.is_remote() {
            true => crate::threads::overlap_map(items, job),
            false => items.iter().map(job).collect(),
        }
    }

    pub(crate) fn shards(&self) -> PathBuf {
        self.root.join(SHARDS)
    }

    pub(crate) fn meta(&self) -> PathBuf {
        self.root.join(META)
    }

    /// Whether it holds a cache, finished or not. The lock is a cache's first file.
    pub(crate) fn is_cache(&self) -> bool {
        self.has(CacheFile::Lock) || self.has(CacheFile::Index)
    }

    /// The cache that keeps `path` for itself: as its index, lock or lease, or in one of its subfolders.
    /// Links are not followed, and `path` need not exist.
    pub(crate) fn owner_of(path: &Path) -> Option<Self> {
        path.ancestors().find_map(|entry| {
            let root = entry.parent()?;
            let is_reserved = entry.ends_with(SHARDS)
                || entry.ends_with(META)
                || entry == CacheFile::Index.path(root)
                || [entry, &entry.with_extension("")].contains(&&*CacheFile::Lock.path(root));
            is_reserved.then(|| Self::new(root).ok().filter(Self::is_cache))?
        })
    }

    /// Whether `path` is one of its temporary files or folders.
    pub(crate) fn is_temporary(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        path.parent() == Some(&self.meta()) && name.starts_with(TEMPORARY.as_bytes())
    }

    /// Whether `path` leads to this same folder, through any link or mount.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let inode = |path: &Path| (!super::is_url(path)).then(|| super::stat(path).ok()?.inode)?;
        path == self.root || inode(path).is_some_and(|theirs| inode(&self.root) == Some(theirs))
    }

    /// The entries of one of its folders; none if that does not exist.
    pub(crate) fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        none_if_missing(self.storage.list(folder))
    }

    /// Its regular files that are named by a digest, as rowmap names them.
    pub(crate) fn named_files(&self) -> Result<Vec<CacheFile>> {
        let mut entries = [self.list(&self.shards())?, self.list(&self.meta())?].concat();
        entries.retain(|&(_, kind)| kind == FileKind::File);
        Ok(entries.iter().filter_map(|(path, _)| CacheFile::parse(&self.root, path)).collect())
    }

    /// The temporary files and folders that no writer needs, unless one holds the lock now.
    pub(crate) fn temporaries(&self) -> Result<Vec<(PathBuf, FileKind)>> {
        let mut entries = none_if_missing(self.storage.list_prefixed(&self.meta(), TEMPORARY))?;
        entries.retain(|(path, _)| !self.is_recent(path));
        Ok(entries)
    }

    /// Whether a file or folder is within its storage's grace period, and so must not be removed.
    pub(crate) fn is_recent(&self, path: &Path) -> bool {
        let grace = self.storage.grace_period();
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(grace);
        !grace.is_zero()
            && self.storage.stat(path).map_or(true, |it| it.modified.0 >= since.as_secs() as i64)
    }

    pub(crate) fn create_subfolders(&self) -> Result<()> {
        [self.shards(), self.meta()].iter().try_for_each(|it| self.storage.create_folder(it))
    }

    /// Begins a file whose name is not yet known.
    pub(crate) fn create(&self, durability: Durability) -> Result<Box<dyn NewFile>> {
        self.storage.create(&self.meta(), durability)
    }

    pub(crate) fn put(&self, file: CacheFile, bytes: &[u8]) -> Result<()> {
        self.storage.put(&self.meta(), &self.path_of(file), bytes)
    }

    pub(crate) fn remove(&self, file: CacheFile) -> Result<()> {
        self.storage.remove(&self.path_of(file))
    }

    /// Removes those of these files that it can. What stays is clutter, which `gc` removes.
    pub(crate) fn tidy(&self, files: impl Iterator<Item = CacheFile>) {
        let paths = Vec::from_iter(files.map(|file| self.path_of(file)));
        match self.is_remote() {
            true => drop(self.storage.remove_files(&paths)),
            false => paths.iter().for_each(|path| drop(self.storage.remove(path))),
        }
    }

    /// A temporary folder for this process alone. That of a remote cache is on this machine.
    pub(crate) fn scratch_folder(&self) -> Result<TemporaryFolder> {
        use crate::error::At;
        if !self.is_remote() {
            return self.temporary_folder();
        }
        let mut builder = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let made = builder.prefix(TEMPORARY).permissions(private).tempdir();
        let root = made.at(&std::env::temp_dir())?.keep();
        Ok(TemporaryFolder(Self::new(&root)?, Maker::current()))
    }

    /// A new folder inside this one, which is removed when it is dropped, or by the next writer.
    pub(crate) fn temporary_folder(&self) -> Result<TemporaryFolder> {
        let root = self.meta().join(format!("{TEMPORARY}{:016x}", crate::random::unique()));
        self.storage.create_folder(&root)?;
        Ok(TemporaryFolder(
            Self { storage: self.storage.clone(), root, anchor: None, listing: None },
            Maker::current(),
        ))
    }
}

#[cfg(feature = "ingest")]
fn none_if_missing<T>(entries: Result<Vec<T>>) -> Result<Vec<T>> {
    match entries {
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries,
    }
}

#[cfg(feature = "ingest")]
pub(crate) struct TemporaryFolder(Folder, Maker);

#[cfg(feature = "ingest")]
impl std::ops::Deref for TemporaryFolder {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

#[cfg(feature = "ingest")]
impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        if self.1.is_current() {
            let _ = self.storage.remove(&self.root);
        }
    }
}
