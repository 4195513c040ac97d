//! Running parts in order on one thread, while other threads write and sync the earlier ones.

use std::collections::VecDeque;
use std::thread::{self, Scope, ScopedJoinHandle};

use super::part::{BatchResult, Compute, MapPart};
use crate::error::{Error, Result};
use crate::threads;

/// The most bytes of results that wait to be written. A larger part makes up for its own syncs.
const MAX_HELD_BYTES: u64 = 32 << 20;
const MAX_WRITERS: usize = 8;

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
            let mut writers = Writers { scope, running: VecDeque::new(), finished };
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
}

impl<'env> Writers<'_, 'env> {
    fn run(&mut self, part: &'env MapPart, compute: &mut Compute<'_>) -> Result<()> {
        let (receipt, limit) = (part.receipt()?, MAX_HELD_BYTES.min(part.settings.shard_size));
        let mut results = part.results(receipt.batches, compute);
        let (mut held, mut bytes) = (Vec::<Result<BatchResult>>::new(), 0);
        let mut can_wait = threads::affordable(1) == 1;
        while can_wait && let Some(result) = results.next() {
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
        let writer = thread::Builder::new()
            .name("rowmap-writer".into())
            .spawn_scoped(self.scope, move || part.write(receipt, held.into_iter()))
            .map_err(|problem| Error::usage(format!("cannot start a thread: {problem}")))?;
        self.running.push_back((part, bytes, writer));
        Ok(())
    }

    /// Finishes the parts that have been written, and waits for more until `has_room` accepts the
    /// number and the size of those that are left. After an error, none is left to finish.
    fn wait_until(&mut self, has_room: impl Fn(usize, u64) -> bool) -> Result<()> {
        while let Some((.., first)) = self.running.front()
            && (first.is_finished()
                || !has_room(self.running.len(), self.running.iter().map(|it| it.1).sum()))
            && let Some((part, _, writer)) = self.running.pop_front()
        {
            let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.and_then(|()| (self.finished)(part)).inspect_err(|_| self.running.clear())?;
        }
        Ok(())
    }
}
