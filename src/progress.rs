//! Watching and cancelling a long job from another thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Result};

/// A handle on a running job. Clones share their state: give one to the job and poll another.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<State>);

#[derive(Debug, Default)]
struct State {
    stage: Mutex<&'static str>,
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// What the job is doing, such as `"writing"`; empty before it starts.
    pub fn stage(&self) -> &'static str {
        *self.0.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How much of the stage is done, from 0 to 1, if its size is known.
    pub fn fraction(&self) -> Option<f64> {
        let total = self.0.total.load(Relaxed);
        (total > 0).then(|| (self.0.done.load(Relaxed) as f64 / total as f64).min(1.0))
    }

    /// Makes the job stop soon with [`Error::Interrupted`].
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Starts a stage of `total` units of any kind, or of unknown size if that is 0.
    pub(crate) fn begin(&self, stage: &'static str, total: u64) {
        *self.0.stage.lock().unwrap_or_else(PoisonError::into_inner) = stage;
        self.0.done.store(0, Relaxed);
        self.0.total.store(total, Relaxed);
    }

    /// Counts finished units, and fails if the job was cancelled.
    pub(crate) fn advance(&self, units: u64) -> Result<()> {
        self.0.done.fetch_add(units, Relaxed);
        if self.0.cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}
