//! Resources that are counted one by one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Linux allows a process 65,530 mappings by default. Files past this many use `pread`.
pub(crate) static MAPPINGS: Quota = Quota(AtomicUsize::new(40_000));
/// The usual limit is 1,024 descriptors. Files past this many are opened for each read.
pub(crate) static DESCRIPTORS: Quota = Quota(AtomicUsize::new(128));

/// How many are left.
pub(crate) struct Quota(AtomicUsize);

/// One unit of a quota, returned when it is dropped.
pub(crate) struct Permit(&'static Quota);

impl Quota {
    pub(crate) fn take(&'static self) -> Option<Permit> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| Permit(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Relaxed);
    }
}
