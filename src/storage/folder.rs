//! A cache's folder in some storage, and its files by what they are.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

#[cfg(feature = "ingest")]
use super::backend::{Durability, NewFile};
use super::backend::{File, FileKind, OpenMode, Stat, Storage};
use super::resolve::at;
use crate::error::{Error, Result};
use crate::format::sealed::{self, Sealed};
use crate::format::{CacheFile, MAX_INDEX_BYTES};
#[cfg(feature = "ingest")]
use crate::format::{Digest, META, SHARDS, TEMPORARY};

#[derive(Clone)]
pub(crate) struct Folder {
    storage: Arc<dyn Storage>,
    root: PathBuf,
}

impl Folder {
    /// The path is made absolute, since shards are opened long after the working folder may change.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let storage = at(path)?;
        Ok(Self { root: storage.absolute(path)?, storage })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path_of(&self, file: CacheFile) -> PathBuf {
        file.path(&self.root)
    }

    /// `None` if the file is not there, or cannot be reached.
    pub(crate) fn stat(&self, file: CacheFile) -> Option<Stat> {
        self.storage.stat(&self.path_of(file)).ok()
    }

    pub(crate) fn has(&self, file: CacheFile) -> bool {
        self.stat(file).is_some()
    }

    /// Whether its path names a file instead.
    pub(crate) fn is_file(&self) -> bool {
        self.storage.stat(&self.root).is_ok_and(|stat| stat.kind == FileKind::File)
    }

    pub(crate) fn open(&self, file: CacheFile, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        self.storage.open(&self.path_of(file), mode)
    }

    fn read(&self, file: CacheFile, limit: u64) -> Result<Option<Vec<u8>>> {
        match self.storage.read(&self.path_of(file), limit) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some),
        }
    }

    /// The bytes of the index's file, whatever they are, if there is one.
    pub(crate) fn index_file(&self) -> Result<Option<Vec<u8>>> {
        match self.read(CacheFile::Index, MAX_INDEX_BYTES) {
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

    /// Reads and unseals a file that grows with the number of source files, and so has no limit.
    pub(crate) fn load<T: DeserializeOwned>(
        &self,
        kind: Sealed,
        file: CacheFile,
    ) -> Result<Option<T>> {
        let bytes = self.read(file, u64::MAX)?;
        bytes.map(|bytes| sealed::unseal(kind, &bytes, &self.path_of(file))).transpose()
    }
}

#[cfg(feature = "ingest")]
impl Folder {
    pub(crate) fn storage(&self) -> &dyn Storage {
        &*self.storage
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

    /// The entries of one of its folders; none if that does not exist.
    pub(crate) fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>> {
        match self.storage.list(folder) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries,
        }
    }

    /// Its regular files that are named by a digest, as rowmap names them.
    pub(crate) fn named_files(&self) -> Result<Vec<CacheFile>> {
        let mut entries = [self.list(&self.shards())?, self.list(&self.meta())?].concat();
        entries.retain(|&(_, kind)| kind == FileKind::File);
        Ok(entries.iter().filter_map(|(path, _)| CacheFile::parse(&self.root, path)).collect())
    }

    /// The temporary files and folders that no writer needs, unless one holds the lock now.
    pub(crate) fn temporaries(&self) -> Result<Vec<(PathBuf, FileKind)>> {
        let mut entries = self.list(&self.meta())?;
        entries.retain(|(path, _)| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()) && !self.is_recent(path)
        });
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

    /// Makes the names in its two subfolders outlast a crash.
    pub(crate) fn sync_subfolders(&self) -> Result<()> {
        [self.shards(), self.meta()].iter().try_for_each(|it| self.storage.sync(it))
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

    /// A new folder inside this one, which is removed when it is dropped, or by the next writer.
    pub(crate) fn temporary_folder(&self) -> Result<TemporaryFolder> {
        use std::hash::{BuildHasher, RandomState};
        let seed = RandomState::new().hash_one(std::process::id());
        let name = Digest::of(&seed.to_le_bytes()).to_string();
        let root = self.meta().join(format!("{TEMPORARY}{name:.12}"));
        self.storage.create_folder(&root)?;
        Ok(TemporaryFolder(Self { storage: self.storage.clone(), root }))
    }
}

#[cfg(feature = "ingest")]
pub(crate) struct TemporaryFolder(Folder);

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
        let _ = self.storage.remove(&self.root);
    }
}
