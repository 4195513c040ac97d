//! The folder of local copies: how much it holds, and which files make way for new ones.
//!
//! A node's processes share it through one small file, the ledger. That holds the count of bytes,
//! and its locks, which end with their process, say who may change what. The count is raised before
//! the disk's blocks are taken, so a killed process leaves it too high at worst, and it is made anew
//! whenever it reaches the limit.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::format::Digest;
use crate::storage::budget::with_free_descriptor;
use crate::storage::os::sparse;
use crate::threads::PerProcess;

const LEDGER: &str = "rowmap.ledger";
const EXTENSION: &str = "rowmap-copy";
/// Whoever has locked this may change the count, and make or remove a file.
const TURN: Range<u64> = 0..1;
/// A process that keeps the turn for longer may have been stopped.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Whatever its limit, the folder leaves the disk this much, or a twentieth if that is less.
const SPARED_BYTES: u64 = 1 << 30;
/// Room within the limit for the ledger, and for the blocks that a file system takes for itself.
const OVERHEAD: u64 = 64 << 10;
/// The least pause between two counts. One that takes long is followed by a longer one.
const RECOUNT_PAUSE: Duration = Duration::from_secs(1);

/// A process has each ledger open once, since closing any descriptor would end all its locks.
struct Ledger {
    folder: PathBuf,
    file: File,
    /// Keeps this process's threads from the turn.
    turn: PerProcess<Mutex<()>>,
}

impl Ledger {
    fn open(folder: &Path) -> io::Result<Arc<Self>> {
        static OPEN: PerProcess<Mutex<Vec<Arc<Ledger>>>> = PerProcess::new();
        let inherit = |parents: Option<&Mutex<Vec<_>>>| {
            Mutex::new(parents.and_then(|it| Some(it.try_lock().ok()?.clone())).unwrap_or_default())
        };
        // What a bucket keeps private must not be left for the machine's other users.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let folder = folder.canonicalize()?;
        let mut open = OPEN.get_or_inherit(inherit).lock().unwrap_or_else(PoisonError::into_inner);
        let exists = |it: &Self| it.file.metadata().is_ok_and(|about| about.nlink() > 0);
        open.retain(|it| Arc::strong_count(it) > 1 && exists(it));
        if let Some(ledger) = open.iter().find(|it| it.folder == folder) {
            return Ok(ledger.clone());
        }
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let file = with_free_descriptor(|| options.open(folder.join(LEDGER)))?;
        // This fails where there are no locks.
        sparse::try_lock_range(&file, &TURN)?;
        sparse::unlock_range(&file, &TURN);
        open.push(Arc::new(Self { folder, file, turn: PerProcess::new() }));
        Ok(open[open.len() - 1].clone())
    }

    fn count(&self) -> Option<u64> {
        let mut count = [0; 8];
        self.file.read_exact_at(&mut count, 0).ok().map(|()| u64::from_le_bytes(count))
    }

    /// The disk's free bytes, less those that are spared.
    fn free(&self) -> u64 {
        let (free, all) = sparse::disk_space(&self.file).unwrap_or_default();
        free.saturating_sub(SPARED_BYTES.min(all / 20))
    }
}

/// One dataset's use of a folder.
pub(super) struct Disk {
    ledger: Arc<Ledger>,
    pub(super) limit: u64,
    /// It evicts no file that has been used since. So an epoch that does not fit keeps what it has
    /// and streams the rest, where evicting the least recently used would keep almost nothing.
    since: SystemTime,
    next_recount: PerProcess<Mutex<Option<Instant>>>,
}

/// The right to change a folder.
pub(super) struct Turn<'a> {
    disk: &'a Disk,
    _threads: MutexGuard<'a, ()>,
}

/// The right to write some pages of one copy.
pub(super) struct PageLock(Arc<Ledger>, Range<u64>);

impl Disk {
    /// The default limit is half of what the folder holds and the disk has free.
    pub(super) fn open(folder: &Path, limit: Option<u64>) -> io::Result<Self> {
        let ledger = Ledger::open(folder)?;
        let limit = limit.unwrap_or_else(|| ledger.count().unwrap_or(0).midpoint(ledger.free()));
        Ok(Self { ledger, limit, since: SystemTime::now(), next_recount: PerProcess::new() })
    }

    pub(super) fn path_of(&self, name: Digest) -> PathBuf {
        self.ledger.folder.join(format!("{name}.{EXTENSION}"))
    }

    /// The most that it can hold, which the disk may keep below its limit.
    pub(super) fn capacity(&self) -> u64 {
        self.limit.min(self.ledger.count().unwrap_or(0).saturating_add(self.ledger.free()))
    }

    /// How many more bytes it can take without evicting.
    pub(super) fn free(&self) -> u64 {
        self.limit.saturating_sub(self.ledger.count().unwrap_or(0)).min(self.ledger.free())
    }

    pub(super) fn turn(&self) -> io::Result<Turn<'_>> {
        let start = Instant::now();
        let threads = self.ledger.turn.get_or_init(Mutex::default);
        let _threads = threads.lock().unwrap_or_else(PoisonError::into_inner);
        while !sparse::try_lock_range(&self.ledger.file, &TURN)? {
            if start.elapsed() > LONGEST_WAIT {
                return Err(ErrorKind::TimedOut.into());
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(Turn { disk: self, _threads })
    }

    /// `None` if another process has any of these pages. The caller keeps its own threads apart.
    pub(super) fn lock_pages(
        &self,
        name: Digest,
        pages: &Range<usize>,
    ) -> io::Result<Option<PageLock>> {
        // Two files that agree in these 30 bits only wait for each other.
        let first = ((name.number() as u64 >> 34) + 1) << 32;
        let range = first + pages.start as u64..first + pages.end as u64;
        let is_locked = sparse::try_lock_range(&self.ledger.file, &range)?;
        Ok(is_locked.then(|| PageLock(self.ledger.clone(), range)))
    }
}

impl Turn<'_> {
    /// Takes the disk's blocks for some ranges of a file, or fails with the kind `StorageFull`.
    pub(super) fn reserve(&self, file: &File, ranges: &[Range<usize>]) -> io::Result<()> {
        let Disk { ledger, limit, .. } = self.disk;
        let bytes = ranges.iter().map(|range| range.len() as u64).sum::<u64>();
        let room = bytes + OVERHEAD;
        let fits = |count: &u64| count.saturating_add(room) <= *limit && bytes <= ledger.free();
        let count = ledger.count().filter(fits).or_else(|| self.make_room(room).filter(fits));
        let count = count.ok_or(ErrorKind::StorageFull)?;
        self.record(count + bytes)?;
        let before = file.metadata()?.blocks();
        ranges.iter().try_for_each(|range| sparse::allocate(file, range))?;
        // The file system takes whole blocks, and some for itself.
        let taken = file.metadata()?.blocks().saturating_sub(before) * 512;
        if taken > bytes { self.record(count + taken) } else { Ok(()) }
    }

    fn record(&self, count: u64) -> io::Result<()> {
        self.disk.ledger.file.write_all_at(&count.to_le_bytes(), 0)
    }

    /// Counts the files, and evicts until these bytes and some more fit, if it can. Returns the
    /// count, unless it is too soon for another.
    fn make_room(&self, bytes: u64) -> Option<u64> {
        let (Disk { ledger, limit, since, next_recount }, start) = (self.disk, Instant::now());
        let mut next_recount = next_recount.get_or_init(Mutex::default).lock().ok()?;
        if next_recount.is_some_and(|time| start < time) {
            return None;
        }
        let entries = with_free_descriptor(|| fs::read_dir(&ledger.folder)).ok()?;
        let mut files = Vec::from_iter(entries.flatten().filter_map(|entry| {
            let path =
                Some(entry.path()).filter(|it| it.extension() == Some(EXTENSION.as_ref()))?;
            let about = entry.metadata().ok()?;
            Some((about.modified().ok()?, about.blocks() * 512, path))
        }));
        files.sort_unstable();
        let (mut count, mut free) = (files.iter().map(|file| file.1).sum::<u64>(), ledger.free());
        let wanted = bytes + (count + free).min(*limit) / 16;
        for (_, size, path) in files.iter().take_while(|(used, ..)| used < since) {
            if count.saturating_add(wanted) <= *limit && wanted <= free {
                break;
            }
            // Every map of a copy holds a shared lock.
            let unused = File::open(path).ok().filter(|file| file.try_lock().is_ok());
            if unused.is_some() && fs::remove_file(path).is_ok() {
                (count, free) = (count - size, free + size);
            }
        }
        let is_full = count.saturating_add(wanted) > *limit || wanted > free;
        *next_recount = is_full.then(|| Instant::now() + RECOUNT_PAUSE.max(start.elapsed() * 50));
        self.record(count).ok().map(|()| count)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        sparse::unlock_range(&self.disk.ledger.file, &TURN);
    }
}

impl Drop for PageLock {
    fn drop(&mut self) {
        sparse::unlock_range(&self.0.file, &self.1);
    }
}
