//! Running parts on a thread pool, so that the first fault in their order is the one reported.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::thread::{self, Scope, ScopedJoinHandle};

use rayon::prelude::*;

use crate::error::Result;
use crate::storage::budget::jobs_within_descriptors;
use crate::{progress, threads};

/// A running part has open a source, a file that this names, a shard, and one more briefly. The
/// part before it may still be syncing a file.
const DESCRIPTORS_PER_PART: usize = 5;

/// What a part's run leaves.
pub(super) enum Outcome<T> {
    Done(T),
    /// The rest of its work, which mostly waits for the disk.
    Unsynced(Box<dyn FnOnce() -> Result<T> + Send>),
}

/// Runs parts of any kind on the current thread pool. `run` is given a test of whether an earlier
/// part has failed, and the error is that of the first.
///
/// In a pool of several threads, each runs its next part while its last one is synced.
pub(super) fn run_in_order<P: Sync, T: Send>(
    parts: &[P],
    run: impl Fn(&P, &dyn Fn() -> bool) -> Result<Outcome<T>> + Sync,
) -> Result<Vec<T>> {
    let workers = rayon::current_num_threads().min(parts.len());
    let workers = jobs_within_descriptors(workers, DESCRIPTORS_PER_PART);
    let (next, failed) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX));
    let is_wanted = |at: usize| at < parts.len().min(failed.load(Relaxed));
    let noted = |at: usize, result: Result<T>| {
        failed.fetch_min(if result.is_err() { at } else { usize::MAX }, Relaxed);
        (at, result)
    };
    let work = |_| {
        thread::scope(|scope| {
            let (mut results, mut syncing) = (Vec::new(), None);
            // Parts are begun in order, so that a fault near the start is found soon.
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for at in numbers.take_while(|&at| is_wanted(at)) {
                match run(&parts[at], &|| failed.load(Relaxed) < at) {
                    Ok(Outcome::Unsynced(rest)) => {
                        let rest = move || noted(at, rest());
                        if workers > 1 && is_wanted(next.load(Relaxed)) {
                            results.extend(syncing.take().and_then(join));
                            match spawn(scope, rest) {
                                Ok(thread) => syncing = Some(thread),
                                Err(rest) => results.push(rest()),
                            }
                        } else {
                            results.push(rest());
                        }
                    }
                    Ok(Outcome::Done(done)) => results.push((at, Ok(done))),
                    Err(error) => results.push(noted(at, Err(error))),
                }
            }
            results.extend(syncing.and_then(join));
            results
        })
    };
    let workers = (0..workers).into_par_iter().with_max_len(1);
    let mut results: Vec<_> = workers.flat_map_iter(work).collect();
    results.sort_unstable_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Starts `job` on a new thread, or gives it back if the system has none to spare.
fn spawn<'scope, T: Send + 'scope, F: FnOnce() -> T + Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    job: F,
) -> Result<ScopedJoinHandle<'scope, Option<T>>, F> {
    if threads::affordable(1) == 0 {
        return Err(job);
    }
    // The job follows its thread, since a thread that fails to start drops what it was given.
    let (sender, receiver) = channel::<F>();
    let builder = thread::Builder::new().name("rowmap-sync".into());
    let scopes = progress::scopes();
    let run = move || {
        // An upload may stall, and must then be cancelled with the rest.
        progress::set_scopes(&scopes);
        receiver.recv().ok().map(|job| job())
    };
    match builder.spawn_scoped(scope, run) {
        Ok(thread) => sender.send(job).map(|()| thread).map_err(|unsent| unsent.0),
        Err(_) => Err(job),
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
