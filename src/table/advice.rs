//! What a reader that knows its future asks of a table.

use super::held::Holder;
use crate::storage::Urgency;

/// What to do with some rows. It changes how fast they are read, and never what they hold.
#[derive(Clone, Copy)]
pub(crate) enum Advice<'a> {
    /// Bring them to this machine if they are remote, and wait for them if they are needed now.
    Fetch(Urgency),
    /// Read them from storage, since they will be used soon.
    Prefetch,
    /// Read and verify the whole huge pages around them. All of the table will be used, and fits
    /// in memory.
    Populate,
    /// Copy them into this holder, past the page cache, since they will be used once. What it does
    /// not take is prefetched.
    Hold(&'a Holder),
    /// Verify or decode them now. They have been prefetched.
    VerifyAhead,
    /// Drop their decoded form unless the whole table's fits, and keep their stored bytes.
    DropDecoded,
    /// The same, and let their stored bytes leave memory too.
    Evict,
}

impl Advice<'_> {
    /// The advice for offsets that must be read in order to take this one. Unless they are asked
    /// for, a page fault reads far around them.
    pub(super) fn for_offsets(self) -> Self {
        match self {
            Self::Populate | Self::Fetch(_) => self,
            _ => Self::Prefetch,
        }
    }
}
