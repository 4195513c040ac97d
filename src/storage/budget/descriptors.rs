//! Descriptors that are kept only to save work, and are given up when the process runs short.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::storage::os;

/// Files that are read with `pread`. The others are opened for each read.
pub(crate) static FILES: Pool<128> = Pool::new(8);
/// The folders of open datasets.
pub(crate) static FOLDERS: Pool<256> = Pool::new(16);

/// An open that finds no free descriptor tries this often, for about two seconds in all.
const RETRIES: u32 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(2);

/// At most `N` descriptors. It takes no lock, and so is safe across `fork`.
pub(crate) struct Pool<const N: usize> {
    slots: [Slot; N],
    /// It may have one in this many of the process's descriptors.
    one_in: usize,
}

struct Slot {
    is_taken: AtomicBool,
    file: ArcSwapOption<File>,
}

/// A descriptor that its pool may close at any time.
pub(crate) struct Kept(&'static Slot);

impl<const N: usize> Pool<N> {
    const fn new(one_in: usize) -> Self {
        let slots = [const {
            Slot { is_taken: AtomicBool::new(false), file: ArcSwapOption::const_empty() }
        }; N];
        Self { slots, one_in }
    }

    /// Keeps the file open, if the pool has room and the process has descriptors to spare.
    pub(crate) fn keep(&'static self, file: File) -> Option<Kept> {
        let limit = os::descriptor_limit();
        // The system gives out the lowest free number, so at least this many are in use.
        if file.as_raw_fd() as usize >= limit / 4 * 3 {
            return None;
        }
        let is_won =
            |slot: &&Slot| !slot.is_taken.load(SeqCst) && !slot.is_taken.swap(true, SeqCst);
        let slot = self.slots.iter().take(limit / self.one_in).find(is_won)?;
        slot.file.store(Some(Arc::new(file)));
        Some(Kept(slot))
    }

    /// Says whether there was any to close.
    fn close_all(&self) -> bool {
        let open = self.slots.iter().filter(|slot| slot.file.load().is_some());
        open.filter_map(|slot| slot.file.swap(None)).count() > 0
    }
}

impl Kept {
    /// `None` once it has been closed.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&File) -> T) -> Option<T> {
        self.0.file.load().as_deref().map(action)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.0.file.store(None);
        self.0.is_taken.store(false, SeqCst);
    }
}

/// Calls `open`. While no descriptor is free, it closes kept ones, and then waits a little for
/// other threads to close theirs.
pub(crate) fn with_free_descriptor<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..RETRIES {
        match open() {
            Err(error) if os::is_out_of_descriptors(&error) => {}
            result => return result,
        }
        if !FILES.close_all() && !FOLDERS.close_all() {
            std::thread::sleep(RETRY_PAUSE);
        }
    }
    open()
}

/// How many of `wanted` jobs can run at once, if each needs `each` descriptors. It is at least 1.
#[cfg(feature = "ingest")]
pub(crate) fn jobs_within_descriptors(wanted: usize, each: usize) -> usize {
    let open = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    wanted.min(os::descriptor_limit().saturating_sub(open) / each).max(1)
}
