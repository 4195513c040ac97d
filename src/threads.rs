//! Threads and shared state that survive `fork`.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};
use crate::memory;
use crate::progress;

const MAX_THREADS: usize = 1024;

/// A value that each process makes anew, since a fork copies locks but not the threads that hold
/// them.
pub(crate) struct PerProcess<T>(OnceBox<Generation<T>>);

struct Generation<T> {
    process: u32,
    value: T,
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// `make` is given the value of the nearest process that this one was forked from and has one.
    fn get_or_try_inherit<E>(&self, make: impl Fn(Option<&T>) -> Result<T, E>) -> Result<&T, E> {
        let process = std::process::id();
        let fresh =
            |parent| Ok(Box::new(Generation { process, value: make(parent)?, child: Self::new() }));
        let mut generation = self.0.get_or_try_init::<_, E>(|| fresh(None))?;
        while generation.process != process {
            let parent = Some(&generation.value);
            generation = generation.child.0.get_or_try_init::<_, E>(|| fresh(parent))?;
        }
        Ok(&generation.value)
    }

    pub(crate) fn get_or_inherit(&self, make: impl Fn(Option<&T>) -> T) -> &T {
        let Ok(value) = self.get_or_try_inherit::<std::convert::Infallible>(|it| Ok(make(it)));
        value
    }

    pub(crate) fn get_or_try_init<E>(&self, make: impl Fn() -> Result<T, E>) -> Result<&T, E> {
        self.get_or_try_inherit(|_| make())
    }

    pub(crate) fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        self.get_or_inherit(|_| make())
    }
}

/// The number of threads asked for, or else one for each core that this process may use.
pub(crate) fn count(threads: Option<usize>) -> Result<usize> {
    match threads {
        Some(threads @ 1..=MAX_THREADS) => Ok(threads),
        Some(threads) => {
            Err(Error::usage(format!("threads must be 1 to {MAX_THREADS}, not {threads}")))
        }
        None => Ok(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
    }
}

/// The default [`count`] when it was first asked for. Finding it reads several files.
pub(crate) fn cores() -> usize {
    static CORES: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
    CORES.get_or_init(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)).get()
}

/// Does a job for each item, on many threads if the jobs turn out to wait, as for a network. The
/// first failure stops the rest.
pub(crate) fn overlap<T: Sync>(items: &[T], job: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    const THREADS: usize = 32;
    /// A job that takes longer is waiting.
    const QUICK: Duration = Duration::from_millis(1);
    const POLL: Duration = Duration::from_millis(50);
    if items.len() <= 1 {
        return items.iter().try_for_each(job);
    }
    let (stop, next, scopes) =
        (progress::Progress::default(), AtomicUsize::new(0), progress::scopes());
    let work = || {
        let mut rest = std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)));
        stop.scope(|| rest.try_for_each(|item| progress::check().and_then(|()| job(item))))
    };
    std::thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        let start = || {
            let (sender, scopes, work) = (sender.clone(), &scopes, &work);
            let run = move || {
                progress::set_scopes(scopes);
                drop(sender.send(work()));
            };
            std::thread::Builder::new()
                .name("rowmap-waiting".into())
                .spawn_scoped(scope, run)
                .is_ok()
        };
        if !start() {
            return work();
        }
        let mut taken = usize::MAX;
        while next.load(Relaxed) < items.len() {
            if let Ok(result) = results.recv_timeout(QUICK) {
                return result;
            } else if std::mem::replace(&mut taken, next.load(Relaxed)) == taken {
                (1..affordable(THREADS).min(items.len())).all(|_| start());
                break;
            }
        }
        drop(sender);
        let outcome = loop {
            match results.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
                result => match result.unwrap_or_else(|_| progress::check()) {
                    Ok(()) => {}
                    failure => break failure,
                },
            }
        };
        stop.cancel();
        outcome
    })
}

/// [`overlap`] for jobs with results, which keep the order of the items.
#[cfg(feature = "ingest")]
pub(crate) fn overlap_map<T: Sync, R: Send>(
    items: &[T],
    job: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let slots = Vec::from_iter(items.iter().map(|item| (item, Mutex::new(None))));
    overlap(&slots, |(item, slot)| {
        let result = job(item)?;
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
        Ok(())
    })?;
    // Only a panic leaves a slot empty, and `overlap` has passed that on.
    Ok(slots.into_iter().filter_map(|(_, slot)| slot.into_inner().ok()?).collect())
}

/// [`install`] for a job that `progress` cancels wherever it is, even within a read of a source.
#[cfg(feature = "ingest")]
pub(crate) fn install_for<T: Send>(
    progress: &progress::Progress,
    threads: Option<usize>,
    job: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    progress.run(|| install(threads, job))
}

/// As many of `threads` as there is address space for. Under `ulimit -v`, threads that took all of
/// it would leave the next allocation to abort.
pub(crate) fn affordable(mut threads: usize) -> usize {
    /// A stack, and some memory to work in.
    const THREAD_BYTES: u64 = 16 << 20;
    /// Glibc also reserves 64 MiB of addresses for each. As much again is left for the batches.
    const THREAD_ADDRESSES: u64 = 128 << 20;
    let each =
        if memory::address_space_limit().is_some() { THREAD_ADDRESSES } else { THREAD_BYTES };
    while threads > 0 && !memory::can_allocate((threads as u64 + 1) * each) {
        threads = threads * 3 / 4;
    }
    threads
}

/// A pool of this many threads, or of fewer if the system refuses some.
fn pool(threads: usize) -> Result<ThreadPool> {
    let mut threads = affordable(threads).max(1);
    loop {
        let builder = ThreadPoolBuilder::new().num_threads(threads);
        match builder.thread_name(|i| format!("rowmap-{i}")).build() {
            Ok(pool) => return Ok(pool),
            Err(problem) if threads == 1 => {
                return Err(Error::usage(format!(
                    "cannot start a thread: {problem}; raise the limit on processes or on memory"
                )));
            }
            Err(_) => threads /= 2,
        }
        // The threads that did start take a moment to end.
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `job` with rayon's iterators on a private pool. Rayon's global pool hangs after `fork`.
///
/// Within a [`Progress::scope`](crate::Progress::scope) the job has a pool to itself, whose
/// threads are all in that scope too.
pub(crate) fn install<T: Send>(
    threads: Option<usize>,
    job: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    static SHARED: PerProcess<ThreadPool> = PerProcess::new();
    /// The pool of all cores that the last job in a scope has finished with.
    static SPARE: PerProcess<Mutex<Option<ThreadPool>>> = PerProcess::new();
    let build = || pool(count(threads)?);
    let scopes = progress::scopes();
    let run = |pool: &ThreadPool, job| {
        pool.broadcast(|_| progress::set_scopes(&scopes));
        pool.install(job)
    };
    match (threads, &scopes[..]) {
        (Some(_), _) => run(&build()?, job),
        (None, []) => SHARED.get_or_try_init(build)?.install(job),
        (None, _) => {
            let spare =
                || SPARE.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
            let taken = spare().take();
            let pool = taken.map_or_else(build, Ok)?;
            let result = run(&pool, job);
            *spare() = Some(pool);
            result
        }
    }
}
