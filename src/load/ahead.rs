//! Worker threads that make numbered jobs ahead of their consumer, who gets them in order.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::progress::{self, Progress};

/// A sleeping consumer wakes this often, to see whether it was interrupted.
const NAP: Duration = Duration::from_millis(50);
/// A batch can take less time than waking a thread does, so a thread polls this long first.
const SPIN: Duration = Duration::from_micros(40);

struct Queue<T> {
    /// The first job that the consumer has not had.
    front: u64,
    /// One entry for each job begun since, filled when it is done.
    begun: VecDeque<Option<std::thread::Result<T>>>,
    /// The first job that is not wanted.
    end: u64,
    /// The first job that may not begin yet.
    held: u64,
}

/// Lets threads wait for a change to the queue.
#[derive(Default)]
struct Signal {
    changes: AtomicU64,
    /// Only changed with the queue locked.
    sleepers: AtomicU64,
    wake: Condvar,
}

struct Shared<T> {
    queue: Mutex<Queue<T>>,
    depth: usize,
    done: Signal,
    room: Signal,
    make: Box<dyn Fn(u64) -> T + Send + Sync>,
}

type Guard<'a, T> = MutexGuard<'a, Queue<T>>;

impl<T> Shared<T> {
    fn lock(&self) -> Guard<'_, T> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the next job if there is room for one, and says whether it did.
    fn work<'a>(&'a self, mut queue: Guard<'a, T>) -> (Guard<'a, T>, bool) {
        let job = queue.front + queue.begun.len() as u64;
        if job >= queue.end.min(queue.held) || queue.begun.len() >= self.depth {
            return (queue, false);
        }
        queue.begun.push_back(None);
        drop(queue);
        let made = panic::catch_unwind(AssertUnwindSafe(|| (self.make)(job)));
        let mut queue = self.lock();
        let at = (job - queue.front) as usize;
        queue.begun[at] = Some(made);
        self.done.raise();
        (queue, true)
    }

    fn wait<'a>(&'a self, queue: Guard<'a, T>, signal: &Signal, most: Duration) -> Guard<'a, T> {
        let (seen, since) = (signal.changes.load(Ordering::Relaxed), Instant::now());
        let unchanged = || signal.changes.load(Ordering::Relaxed) == seen;
        drop(queue);
        while unchanged() && since.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        let mut queue = self.lock();
        if unchanged() {
            signal.sleepers.fetch_add(1, Ordering::Relaxed);
            queue = signal.wake.wait_timeout(queue, most).unwrap_or_else(PoisonError::into_inner).0;
            signal.sleepers.fetch_sub(1, Ordering::Relaxed);
        }
        queue
    }

    fn serve(&self) {
        let (mut queue, mut worked) = (self.lock(), true);
        while queue.front + (queue.begun.len() as u64) < queue.end {
            if !worked {
                queue = self.wait(queue, &self.room, Duration::MAX);
            }
            (queue, worked) = self.work(queue);
        }
    }
}

impl Signal {
    /// The queue must be locked.
    fn raise(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            self.wake.notify_one();
        }
    }
}

/// The results of `make` for a range of jobs.
pub(super) struct Ahead<T> {
    shared: Arc<Shared<T>>,
    process: u32,
    /// Cancels the jobs that the workers have in hand.
    progress: Progress,
}

impl<T: Send + 'static> Ahead<T> {
    /// At most `depth` jobs are made ahead, by `workers` threads and by the consumer when it waits.
    pub(super) fn start(
        jobs: std::ops::Range<u64>,
        workers: usize,
        depth: usize,
        make: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::start_with(jobs, u64::MAX, workers, depth, make)
    }

    /// The same for jobs from 0 on, each of which waits for a call of [`Self::release_one`].
    pub(super) fn start_held(
        workers: usize,
        depth: usize,
        make: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::start_with(0..u64::MAX, 0, workers, depth, make)
    }

    pub(super) fn release_one(&mut self) {
        let mut queue = self.shared.lock();
        queue.held += 1;
        self.shared.room.raise();
    }

    fn start_with(
        jobs: std::ops::Range<u64>,
        held: u64,
        workers: usize,
        depth: usize,
        make: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> Self {
        let queue =
            Mutex::new(Queue { front: jobs.start, begun: VecDeque::new(), end: jobs.end, held });
        let (done, room) = Default::default();
        let shared = Arc::new(Shared {
            queue,
            depth: if workers == 0 { 1 } else { depth.max(1) },
            done,
            room,
            make: Box::new(make),
        });
        let progress = Progress::default();
        for _ in 0..(workers.min(depth) as u64).min(jobs.end - jobs.start) {
            let (shared, progress) = (shared.clone(), progress.clone());
            // If the system refuses a thread, the consumer does its share.
            let _ = std::thread::Builder::new()
                .name("rowmap-loader".into())
                .spawn(move || progress.scope(|| shared.serve()));
        }
        Self { shared, process: std::process::id(), progress }
    }

    /// The next job's result. There must be one, and this must not be [`Self::is_in_forked_child`].
    ///
    /// It fails if the caller is interrupted. A job may then have been too, so start anew.
    pub(super) fn next(&mut self) -> Result<T> {
        let shared = &*self.shared;
        let mut queue = shared.lock();
        loop {
            if let Some(made) = queue.begun.front_mut().and_then(Option::take) {
                queue.begun.pop_front();
                queue.front += 1;
                shared.room.raise();
                drop(queue);
                return Ok(made.unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            drop(match shared.work(queue) {
                (queue, true) => queue,
                (queue, false) => shared.wait(queue, &shared.done, NAP),
            });
            progress::check()?;
            queue = shared.lock();
        }
    }
}

impl<T> Ahead<T> {
    /// Whether this is a copy in a forked child, where the workers do not exist.
    pub(super) fn is_in_forked_child(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Drop for Ahead<T> {
    /// Workers give up the job in hand and leave; nobody waits for them.
    fn drop(&mut self) {
        if self.is_in_forked_child() {
            // A worker may have held the lock, or been changing the queue, at the fork.
            return std::mem::forget(self.shared.clone());
        }
        let mut queue = self.shared.lock();
        self.progress.cancel();
        queue.end = 0;
        self.shared.room.raise();
        self.shared.room.wake.notify_all();
    }
}
