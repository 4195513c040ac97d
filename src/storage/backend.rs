//! What a place must do to hold caches and sources. Each kind must pass `conformance.rs`.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::options::StorageOptions;
use crate::error::Result;
use crate::format::Digest;
#[cfg(feature = "ingest")]
use crate::progress::Progress;

/// A file system, or anything else that keeps named bytes.
///
/// A missing path is an [`Error::Io`](crate::Error::Io) of the kind `NotFound`. Writers put whole
/// files under their final names and never change them; only the index is replaced, by `swap`.
pub(crate) trait Storage: Send + Sync {
    /// A form of `path` that means the same whatever the working folder.
    fn absolute(&self, path: &Path) -> Result<PathBuf>;

    /// Describes a file or folder, following links.
    fn stat(&self, path: &Path) -> Result<Stat>;

    /// The same for what can only be a file, which may save looking for a folder.
    fn stat_file(&self, path: &Path) -> Result<Stat> {
        self.stat(path)
    }

    /// All of a file. One of more than `limit` bytes is an error of the kind `FileTooLarge`.
    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>>;

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn File>>;

    /// Opens a file whose bytes never change, so that a copy of them can be kept and used again.
    fn open_content(&self, path: &Path, _: Content, mode: OpenMode) -> io::Result<Arc<dyn File>> {
        self.open(path, mode)
    }

    /// Whether its files are far away: each read is slow, and may give wrong bytes only once.
    fn is_remote(&self) -> bool {
        false
    }

    /// Those that were in scope when it was made.
    fn options(&self) -> Option<&StorageOptions> {
        None
    }

    /// How much of its files can be kept on this machine, if they are remote.
    fn room(&self) -> Result<Option<Room>> {
        Ok(None)
    }

    /// Takes hold of a folder, or of the one that `trail` led to. `None` if there is no such
    /// folder, or nothing in this storage moves.
    fn anchor(&self, _folder: &Path, _trail: Option<Trail>) -> Option<Arc<dyn Anchor>> {
        None
    }

    /// A folder's own entries, in any order. Links are not followed, and are of the kind `Other`.
    #[cfg(feature = "ingest")]
    fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, FileKind)>>;

    /// Those of them whose names begin with `prefix`, with no work spent on the others.
    #[cfg(feature = "ingest")]
    fn list_prefixed(&self, folder: &Path, prefix: &str) -> Result<Vec<(PathBuf, FileKind)>> {
        let mut entries = self.list(folder)?;
        entries.retain(|(path, _)| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(prefix.as_bytes()))
        });
        Ok(entries)
    }

    /// Every file at any depth below a folder, in any order.
    #[cfg(feature = "ingest")]
    fn list_files(&self, folder: &Path) -> Result<Vec<(PathBuf, Stat)>> {
        let mut files = Vec::new();
        for (path, kind) in self.list(folder)? {
            match kind {
                FileKind::File => files.push((path.clone(), self.stat(&path)?)),
                FileKind::Folder => files.extend(self.list_files(&path)?),
                FileKind::Other => {}
            }
        }
        Ok(files)
    }

    /// Makes sure that a folder and its parents exist, if this storage has folders.
    #[cfg(feature = "ingest")]
    fn create_folder(&self, folder: &Path) -> Result<()>;

    /// Begins a file. Until it is published, it is at most a temporary file in `staging`.
    #[cfg(feature = "ingest")]
    fn create(&self, staging: &Path, durability: Durability) -> Result<Box<dyn NewFile>>;

    /// Writes a durable file that appears whole or not at all, in place of any at `path`.
    #[cfg(feature = "ingest")]
    fn put(&self, staging: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
        use crate::error::At;
        let mut file = self.create(staging, Durability::Durable)?;
        file.write_all(bytes).at(path)?;
        file.publish(path)
    }

    /// Like [`Self::put`], if `path` still holds `expected`, and says whether it did. `None`
    /// expects no file, or one too large to be an index. The new file outlasts a crash once this returns.
    #[cfg(feature = "ingest")]
    fn swap(
        &self,
        staging: &Path,
        path: &Path,
        expected: Option<&[u8]>,
        bytes: &[u8],
    ) -> Result<bool>;

    /// Moves a file, in place of any at `to`.
    #[cfg(feature = "ingest")]
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Removes a file, or a folder with all that it holds.
    #[cfg(feature = "ingest")]
    fn remove(&self, path: &Path) -> Result<()>;

    /// Removes those of these files that are there.
    #[cfg(feature = "ingest")]
    fn remove_files(&self, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| match self.remove(path) {
            Err(crate::Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
                Ok(())
            }
            removed => removed,
        })
    }

    /// Makes the changes to a folder's entries outlast a crash, and says whether this storage can.
    #[cfg(feature = "ingest")]
    fn sync(&self, folder: &Path) -> Result<bool>;

    /// Creates a file if need be, and locks it. While another holds the lock, the job is in the
    /// stage `waiting`. A storage that has no locks returns at once, and relies on [`Self::swap`].
    #[cfg(feature = "ingest")]
    fn lock(
        &self,
        path: &Path,
        waiting: &'static str,
        progress: &Progress,
    ) -> Result<Box<dyn Guard>>;

    /// How long after it was written a file that no index names may still be a running writer's or
    /// reader's. It is zero where the lock excludes other writers, and open files outlive their names.
    #[cfg(feature = "ingest")]
    fn grace_period(&self) -> std::time::Duration;
}

/// What an index knows of a file that it names.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "remote"), expect(dead_code))]
pub(crate) struct Content {
    pub(crate) digest: Digest,
    pub(crate) len: Option<u64>,
}

/// The bytes in which a remote storage's files can be kept.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// In the local copy: in all, and beyond what it holds.
    pub(crate) disk: u64,
    pub(crate) free_disk: u64,
    pub(crate) memory: u64,
}

/// The one other path that a storage may use for the lock whose file is at `path`.
#[cfg(feature = "ingest")]
pub(crate) fn lease_of(path: &Path) -> PathBuf {
    let mut lease = path.as_os_str().to_owned();
    lease.push(".lease");
    lease.into()
}

/// The guard of a storage that has no locks.
#[cfg(feature = "ingest")]
impl Guard for () {}

/// Holds a lock until it is dropped.
#[cfg(feature = "ingest")]
pub(crate) trait Guard: Send + Sync {
    /// If the lock can be taken from its holder: a folder that is gone before another has it. So a
    /// rename into or out of that folder succeeds only under the lock.
    fn fence(&self) -> Option<&Path> {
        None
    }

    /// What the lock lacks here, in words that follow "the file system".
    fn weakness(&self) -> Option<String> {
        None
    }

    /// One warning for that, and for a storage that cannot sync.
    fn warning(&self, can_sync: bool) -> Option<String> {
        let unsynced = "cannot sync a folder, so a crash soon after a change may undo or damage \
                        that change; run `rowmap verify` after one";
        let all =
            Vec::from_iter(self.weakness().into_iter().chain((!can_sync).then(|| unsynced.into())));
        (!all.is_empty()).then(|| format!("the cache's file system {}", all.join("; it also ")))
    }
}

/// A folder that is followed when it is moved, and is not mistaken for another at its old path.
pub(crate) trait Anchor: Send + Sync {
    /// Where it is now. If it is lost, this is where it was.
    fn location(&self) -> PathBuf;

    fn trail(&self) -> Trail;

    /// Opens a file in it that is named by its content. If the folder is lost, an error of the
    /// kind `NotFound` says so.
    fn open(self: Arc<Self>, name: &Path, mode: OpenMode) -> io::Result<Arc<dyn File>>;
}

/// A folder's inode, and its time of birth in nanoseconds or 0. Machines that share it agree on these.
pub(crate) type FolderId = (u64, u64);

/// What another process needs to find a folder again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trail {
    /// It has no links.
    #[serde(with = "crate::any_path")]
    pub(super) path: PathBuf,
    /// Of the folder, and then of each of its parents.
    pub(super) ids: Vec<FolderId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Folder,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) kind: FileKind,
    pub(crate) size: u64,
    /// In seconds and nanoseconds since 1970. A storage without folders gives a folder that of its
    /// newest file.
    pub(crate) modified: (i64, i64),
    /// Differs after any write, even one that restores `modified`. Locally it is the inode's ctime.
    /// An object has a hash of its ETag for nanoseconds, or 0 if its server tells of no change.
    pub(crate) changed: (i64, i64),
    /// Its device and its number there. They tell files apart now, and may be another's later.
    pub(crate) inode: Option<(u64, u64)>,
    /// When its inode was made, where that is kept.
    pub(crate) created: Option<(i64, i64)>,
    /// The CRC-32 of its bytes, which a zip keeps for each member.
    pub(crate) crc: Option<u32>,
}

/// How an open file will be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenMode {
    /// Anywhere and for a long time, through a mapping if it can have one.
    Mapped,
    /// Anywhere and for a long time, by copies.
    Unmapped,
    /// Mostly in order, and it is closed soon.
    Stream,
}

/// How soon remote bytes are needed. The most urgent is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Now,
    Soon,
    /// Not at all, if the job that asked for them is cancelled first.
    Later,
}

/// What a file is told of some of its bytes. It may take no notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hint {
    /// Start to read them, and do not wait.
    ReadAsync,
    /// The same, but it may wait in order to read whole huge pages, which are faster to use.
    ReadHugePages,
    /// Start to bring them to this machine, if they are remote.
    Fetch(Urgency),
    /// They need not stay in memory.
    Evict,
}

/// A file that is open for reading.
pub(crate) trait File: Send + Sync {
    fn len(&self) -> u64;

    /// The whole file as memory, aligned for any element. Callers keep this, so that a warm read
    /// makes no call through the trait. In a remote file it is *lazy*: a range holds the file's
    /// bytes only once [`Self::fetch`] has said so.
    fn mapping(&self) -> Option<Bytes>;

    /// Waits for remote bytes, and says whether they are in the local copy. If so they stay as they
    /// are; if not, only [`Self::read_at`] gives them, and each read may give others.
    fn fetch(&self, _: Range<usize>) -> io::Result<bool> {
        Ok(true)
    }

    /// Reads remote bytes afresh, past any copy, and keeps nothing.
    fn refetch(&self, _: Range<usize>) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Corrects any copy of remote bytes. Others may be reading it, so they must be verified.
    fn correct(&self, _offset: usize, _verified: &[u8]) {}

    /// Gives up the copy of a remote file, so that opening it again fetches it again.
    fn discard(&self) {}

    /// Copies bytes, and says how many: 0 at the file's end, and perhaps fewer than there is room for.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;

    /// The same, past any cache. It may refuse what is not aligned to
    /// [`DIRECT_ALIGNMENT`](super::DIRECT_ALIGNMENT), in memory or in the file.
    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Whether this byte can be read without waiting, if that can be told.
    fn is_resident(&self, at: usize) -> Option<bool>;

    /// `range` lies inside the file, and is not empty.
    fn hint(&self, range: Range<usize>, hint: Hint);

    /// Fills `bytes`, or fails with the kind `UnexpectedEof`.
    fn read_exact_at(&self, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.read_at(bytes, offset) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(len) => (bytes, offset) = (&mut bytes[len..], offset + len as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Whether a new file's bytes must outlast a crash.
#[cfg(feature = "ingest")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Durable,
    Scratch,
}

/// A file that is being written. It is removed if it is dropped before it is published.
#[cfg(feature = "ingest")]
pub(crate) trait NewFile: io::Write + Send + Sync {
    /// Reads back bytes that were written.
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;

    /// Gives it its name, in place of any file that had it.
    fn publish(self: Box<Self>, path: &Path) -> Result<()>;
}
