//! Running parts in order on one thread, while other threads write and sync the earlier ones.

use std::collections::VecDeque;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::part::{BatchResult, Compute, MapPart};
use crate::error::{Error, Result};
use crate::progress::{self, Progress};
use crate::storage::is_url;
use crate::threads;

/// The most bytes of results that wait to be written. A larger part makes up for its own syncs.
const MAX_HELD_BYTES: u64 = 32 << 20;
const MAX_WRITERS: usize = 8;
/// How long uploads may go on after the function has failed, as it does at a Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);

impl MapPart {
    /// Runs each part as [`run`](Self::run) does, for a caller that reads each batch itself, given
    /// its rows. `compute`, and `finished` for each part, are called in order on this thread.
    ///
    /// The results that are not yet on disk come to at most `shard_size` and one batch.
    #[doc(hidden)]
    pub fn run_all(
        parts: &[Self],
        compute: &mut Compute<'_>,
        finished: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let mut writers =
                Writers { scope, running: VecDeque::new(), finished, uploads: Progress::default() };
            let result = parts.iter().try_for_each(|part| writers.run(part, compute));
            // An earlier part's error comes first, as it would with no other thread.
            writers.wait_until(|_, _| false).and(result)
        })
    }
}

struct Writers<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// In order, each with the size of its results.
    running: VecDeque<(&'env MapPart, u64, ScopedJoinHandle<'scope, Result<()>>)>,
    finished: &'env mut dyn FnMut(&MapPart) -> Result<()>,
    /// Cancels the writers of a remote cache, which may stall. Local ones finish their parts.
    uploads: Progress,
}

impl<'env> Writers<'_, 'env> {
    fn run(&mut self, part: &'env MapPart, compute: &mut Compute<'_>) -> Result<()> {
        let (receipt, limit) = (part.receipt()?, MAX_HELD_BYTES.min(part.settings.shard_size));
        let mut results = part.results(receipt.batches, compute);
        let (mut held, mut bytes) = (Vec::<Result<BatchResult>>::new(), 0);
        let mut can_wait = threads::affordable(1) == 1;
        while can_wait && let Some(result) = results.next() {
            if result.is_err() && is_url(&part.cache) {
                self.abandon_uploads();
                return result.map(drop);
            }
            // A failure or a change of types is dealt with before the function runs again.
            can_wait = result.as_ref().is_ok_and(|(output, _)| {
                bytes += output.bytes();
                let is_alike = |first: &BatchResult| first.0.types == output.types;
                bytes < limit && held.iter().flatten().next().is_none_or(is_alike)
            });
            held.push(result);
            self.wait_until(|count, theirs| count < MAX_WRITERS && theirs + bytes < limit)?;
        }
        if !can_wait {
            self.wait_until(|_, _| false)?;
            part.write(receipt, held.into_iter().chain(results))?;
            return (self.finished)(part);
        }
        let stop = if is_url(&part.cache) { self.uploads.clone() } else { Progress::default() };
        let writer = thread::Builder::new()
            .name("rowmap-writer".into())
            .spawn_scoped(self.scope, move || stop.scope(|| part.write(receipt, held.into_iter())))
            .map_err(|problem| Error::usage(format!("cannot start a thread: {problem}")))?;
        self.running.push_back((part, bytes, writer));
        Ok(())
    }

    fn abandon_uploads(&mut self) {
        let start = Instant::now();
        while start.elapsed() < PATIENCE && !self.running.iter().all(|it| it.2.is_finished()) {
            thread::sleep(POLL);
        }
        self.uploads.cancel();
        self.running.clear();
    }

    /// Finishes the parts that have been written, and waits for more until `has_room` accepts the
    /// number and the size of those that are left. After an error, none is left to finish.
    fn wait_until(&mut self, has_room: impl Fn(usize, u64) -> bool) -> Result<()> {
        while let Some((.., first)) = self.running.front()
            && (first.is_finished()
                || !has_room(self.running.len(), self.running.iter().map(|it| it.1).sum()))
            && let Some((part, _, writer)) = self.running.pop_front()
        {
            while is_url(&part.cache) && !writer.is_finished() {
                progress::check().unwrap_or_else(|_| self.uploads.cancel());
                thread::sleep(POLL);
            }
            let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.and_then(|()| (self.finished)(part)).inspect_err(|_| {
                self.uploads.cancel();
                self.running.clear();
            })?;
        }
        Ok(())
    }
}
