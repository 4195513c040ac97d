//! The rows that one rank draws from in one window, which several threads read ahead together.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, RwLock};

use super::strategy::{Fill, Finish, Strategy};
use crate::error::Error;
use crate::load::Dataset;
use crate::table::{Advice, Held, Holder, SlabPool};

/// A window counts as warm if this many of its runs are.
const WARM_SAMPLES: usize = 16;

/// Windows are ordered by their epoch, and then by their number in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WindowId {
    pub(super) epoch: u64,
    pub(super) number: u64,
}

/// The strategy's [`Finish`] is applied when it is dropped.
pub(in crate::load) struct Window {
    dataset: Dataset,
    strategy: Strategy,
    pub(super) id: WindowId,
    /// Runs of consecutive rows, in rising order.
    runs: Vec<Range<u64>>,
    pub(super) rows: u64,
    /// Whether it was already in memory, so that there is nothing to do.
    pub(super) is_warm: bool,
    /// Whether the storage has failed it. A server's every failure is slow, so it asks for no more.
    has_failed: AtomicBool,
    /// How many of the runs have been taken to be filled, and to be verified.
    filled: AtomicUsize,
    verified: AtomicUsize,
    /// Each thread that is filling a run holds this for reading.
    filling: RwLock<()>,
    holder: Option<Holder>,
    held: OnceLock<Arc<Held>>,
    pub(super) next: OnceLock<Arc<Window>>,
}

impl Window {
    pub(super) fn new(
        dataset: &Dataset,
        strategy: Strategy,
        id: WindowId,
        mut runs: Vec<Range<u64>>,
        pool: &SlabPool,
    ) -> Self {
        runs.sort_unstable_by_key(|rows| rows.start);
        let is_warm = |rows: &Range<u64>| {
            let row = rows.start.midpoint(rows.end);
            (0..dataset.columns.len()).all(|column| {
                let run = dataset.run(column, row..row + 1);
                let is_warm = run.map(|run| run.table.is_warm(run.column, run.rows.start));
                is_warm
                    .is_some_and(|it| it.unwrap_or_else(|error| matches!(error, Error::Corrupt(_))))
            })
        };
        let is_warm = runs.iter().step_by(runs.len().div_ceil(WARM_SAMPLES).max(1)).all(is_warm);
        let (filled, verified, filling, held, next) = Default::default();
        Self {
            dataset: dataset.clone(),
            strategy,
            id,
            rows: runs.iter().map(|rows| rows.end - rows.start).sum(),
            runs,
            is_warm,
            has_failed: false.into(),
            filled,
            verified,
            filling,
            holder: (strategy.fill == Fill::Hold && !is_warm).then(|| pool.holder()),
            held,
            next,
        }
    }

    /// The rows that it holds itself. It must have been filled.
    pub(in crate::load) fn held(&self) -> Option<&Arc<Held>> {
        self.holder.as_ref().map(|holder| self.held.get_or_init(|| Arc::new(holder.finish())))
    }

    fn advise(&self, rows: &Range<u64>, advice: Advice<'_>) {
        for column in (0..self.dataset.columns.len()).take_while(|_| !self.has_failed.load(Relaxed))
        {
            // Any error is reported when its rows are read.
            if let Err(Error::Io { .. }) = self.dataset.advise(column, rows.clone(), advice) {
                self.has_failed.store(true, Relaxed);
            }
        }
    }

    /// Reads some rows into the page cache.
    pub(super) fn read_into_page_cache(&self, rows: &Range<u64>) {
        let populates = self.strategy.fill == Fill::Populate;
        self.advise(rows, if populates { Advice::Populate } else { Advice::Prefetch });
    }

    /// Takes the next number from `counter`, if its run is among the first `max_rows` rows.
    /// Returns it with the number of such runs.
    fn take_run(&self, counter: &AtomicUsize, max_rows: u64) -> Option<(usize, usize)> {
        let share = (max_rows as f64 / self.rows as f64).min(1.0);
        let end = if self.is_warm { 0 } else { (self.runs.len() as f64 * share) as usize };
        let at = counter.fetch_update(Relaxed, Relaxed, |at| (at < end).then_some(at + 1));
        Some((at.ok()?, end))
    }

    /// Fills one more run among the first `max_rows` rows, and says whether there was one.
    pub(super) fn fill_next(&self, max_rows: u64) -> bool {
        let _filling = (!self.is_warm).then(|| self.filling.read());
        let Some((mut at, end)) = self.take_run(&self.filled, max_rows) else { return false };
        // Threads that populate work far apart, or they would all wait for and verify one page.
        let (readers, each) = (self.strategy.readers, end / self.strategy.readers);
        if self.strategy.fill == Fill::Populate && at < each * readers {
            at = at % readers * each + at / readers;
        }
        match &self.holder {
            Some(holder) => self.advise(&self.runs[at], Advice::Hold(holder)),
            None => self.read_into_page_cache(&self.runs[at]),
        }
        true
    }

    /// Verifies or decodes one more such run, and says whether there was one.
    pub(super) fn verify_next(&self, max_rows: u64) -> bool {
        self.wait_until_filled();
        let run = self.take_run(&self.verified, max_rows);
        run.map(|(at, _)| self.advise(&self.runs[at], Advice::VerifyAhead)).is_some()
    }

    /// Waits for the runs that other threads are filling. Touching one before it has been asked for
    /// would cause a page fault that reads far around it.
    pub(super) fn wait_until_filled(&self) {
        drop((!self.is_warm).then(|| self.filling.write()));
    }

    fn overlaps(&self, rows: &Range<u64>) -> bool {
        let first = self.runs.partition_point(|run| run.end <= rows.start);
        self.runs.get(first).is_some_and(|run| run.start < rows.end)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let advice = match self.strategy.finish {
            Finish::Keep => return,
            Finish::DropDecoded => Advice::DropDecoded,
            Finish::Evict => Advice::Evict,
        };
        // The next epoch's first window may have some of the same rows.
        let is_finished = |rows: &&Range<u64>| !self.next.get().is_some_and(|it| it.overlaps(rows));
        self.runs.iter().filter(is_finished).for_each(|rows| self.advise(rows, advice));
    }
}
