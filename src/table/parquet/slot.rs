//! One column of one row group, which one thread decodes for all that want it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::decode::Decoded;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Slot {
    decoded: OnceCell<Decoded>,
    claimed: AtomicBool,
}

impl Slot {
    /// Whether the caller is the first to offer to fill it.
    pub(super) fn claim(&self) -> bool {
        !self.claimed.swap(true, Relaxed)
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.claimed.load(Relaxed)
    }

    pub(super) fn is_filled(&self) -> bool {
        self.decoded.get().is_some()
    }

    /// Its buffers, after decoding them or waiting for the thread that does.
    pub(super) fn fill(&self, decode: impl FnOnce() -> Result<Decoded>) -> Result<&Decoded> {
        self.decoded.get_or_try_init(|| {
            self.claim();
            decode()
        })
    }
}
