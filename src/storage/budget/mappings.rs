//! How many files may be mapped. The others are read with `pread`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory;
use crate::storage::os;

/// Linux allows a process 65,530 mappings by default.
static LEFT: AtomicUsize = AtomicUsize::new(40_000);

/// The right to one mapping, returned when it is dropped.
pub(crate) struct MapPermit(());

impl MapPermit {
    /// `None` if there are too many mappings, or one of `len` bytes would crowd out the heap.
    pub(crate) fn take(len: u64) -> Option<Self> {
        // Some schedulers limit a job's address space, and mapped files count against that.
        let limit = memory::address_space_limit();
        if limit.is_some_and(|limit| os::address_space_used().saturating_add(len) > limit / 4 * 3) {
            return None;
        }
        LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| Self(()))
    }
}

impl Drop for MapPermit {
    fn drop(&mut self) {
        LEFT.fetch_add(1, Relaxed);
    }
}
