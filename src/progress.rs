//! Watching and cancelling a long job.
//!
//! Each thread knows what can cancel the job that it is working for. So any loop can call
//! [`check`], and needs no handle for that.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Polling Python takes its lock, and so can take 5 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// The handles of the scopes that this thread is working in.
    static SCOPES: RefCell<Vec<Progress>> = const { RefCell::new(Vec::new()) };
    static POLL: Cell<Poll> = const { Cell::new(Poll::Never) };
}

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

    /// Runs `job`, in which cancelling this handle also stops the calls that take no handle,
    /// such as [`Dataset::split`](crate::Dataset::split).
    pub fn scope<T>(&self, job: impl FnOnce() -> T) -> T {
        SCOPES.with_borrow_mut(|scopes| scopes.push(self.clone()));
        let _leave = OnDrop(|| _ = SCOPES.with_borrow_mut(Vec::pop));
        job()
    }

    /// [`Self::scope`] for a job in which a cancellation may surface as some other error.
    #[cfg(feature = "ingest")]
    pub(crate) fn run<T>(&self, job: impl FnOnce() -> Result<T>) -> Result<T> {
        self.scope(|| job().or_else(|error| check().and(Err(error))))
    }

    /// Whether the two are handles on one job.
    #[cfg(feature = "remote")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Relaxed)
    }

    /// Starts a stage of `total` units of any kind, or of unknown size if that is 0.
    pub(crate) fn begin(&self, stage: &'static str, total: u64) {
        *self.0.stage.lock().unwrap_or_else(PoisonError::into_inner) = stage;
        self.0.done.store(0, Relaxed);
        self.0.total.store(total, Relaxed);
    }

    /// Counts finished units, and fails if the job was cancelled.
    #[doc(hidden)]
    pub fn advance(&self, units: u64) -> Result<()> {
        self.0.done.fetch_add(units, Relaxed);
        if self.is_cancelled() { Err(Error::Interrupted) } else { check() }
    }
}

/// The handles of the scopes that this thread is in, for [`set_scopes`] on another.
pub(crate) fn scopes() -> Vec<Progress> {
    SCOPES.with_borrow(Clone::clone)
}

pub(crate) fn set_scopes(scopes: &[Progress]) {
    SCOPES.set(scopes.into());
}

/// How a caller that has no second thread is asked whether to stop.
#[derive(Clone, Copy)]
enum Poll {
    Never,
    /// The clock starts at the first [`check`].
    Due(fn() -> bool, Option<Instant>),
    Stopped,
}

/// Runs `job`, whose long calls ask `should_stop` ten times a second, on this thread. If it says
/// so, they fail with [`Error::Interrupted`]. A short call never asks.
pub fn with_polling<T>(should_stop: fn() -> bool, job: impl FnOnce() -> T) -> T {
    let outer = POLL.replace(Poll::Due(should_stop, None));
    let _restore = OnDrop(move || POLL.set(outer));
    job()
}

/// Fails if the job that this thread is working for was cancelled.
///
/// It may read the clock, so call it once for some thousands of rows. It may run the caller's
/// signal handlers, so hold no lock that they could need.
pub(crate) fn check() -> Result<()> {
    if is_cancelled() || poll() { Err(Error::Interrupted) } else { Ok(()) }
}

/// Whether this thread's job was cancelled through a handle. That lasts, unlike a poll's answer.
pub(crate) fn is_cancelled() -> bool {
    SCOPES.with_borrow(|scopes| scopes.iter().any(Progress::is_cancelled))
}

/// [`check`] for a reader or a writer. [`Progress::run`] turns the error back.
#[cfg(feature = "ingest")]
pub(crate) fn check_io() -> std::io::Result<()> {
    check().map_err(std::io::Error::other)
}

/// Visits a list of cheap entries a chunk at a time, with a [`check`] between chunks.
pub(crate) fn in_chunks<T>(list: &mut [T], mut visit: impl FnMut(&mut [T])) -> Result<()> {
    for (number, chunk) in list.chunks_mut(1 << 12).enumerate() {
        if number > 0 {
            check()?;
        }
        visit(chunk);
    }
    Ok(())
}

fn poll() -> bool {
    match POLL.get() {
        Poll::Never => false,
        Poll::Stopped => true,
        Poll::Due(_, Some(due)) if Instant::now() < due => false,
        Poll::Due(should_stop, due) => {
            let stops = due.is_some() && should_stop();
            let next = Poll::Due(should_stop, Some(Instant::now() + POLL_INTERVAL));
            POLL.set(if stops { Poll::Stopped } else { next });
            stops
        }
    }
}

/// Calls a function when it is dropped, also in a panic.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
