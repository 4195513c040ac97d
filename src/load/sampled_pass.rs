//! One pass over the lists of a batch sampler. Here a place's position counts lists.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::ahead::Ahead;
use super::cursor::{Cursor, Place};
use super::job::Maker;
use super::plan::BatchPlan;
use super::prefetch::Fetcher;
use super::sampler::{BatchSampler, RowLists};
use crate::error::{Count, Error, Result, require};
use crate::progress;

/// A pass gives up after this many epochs in a row with no list.
const MAX_EMPTY_EPOCHS: u32 = 1 << 16;

/// A loader's sampler, and what its passes have seen of it.
pub(super) struct Sampling {
    pub(super) sampler: Arc<dyn BatchSampler>,
    has_given: AtomicBool,
}

impl Sampling {
    pub(super) fn new(sampler: Arc<dyn BatchSampler>) -> Self {
        Self { sampler, has_given: AtomicBool::new(false) }
    }
}

/// The rows of one batch.
struct List {
    place: Place,
    /// How many rows the epoch's earlier lists have. Random transforms are keyed from there on.
    rows_before: u64,
    rows: Vec<u64>,
}

/// Reads a pass's lists, from epoch to epoch.
struct Reader {
    sampling: Arc<Sampling>,
    is_endless: bool,
    /// The place of the next list.
    place: Place,
    rows_before: u64,
    epochs_after: u64,
    /// `None` between epochs.
    lists: Option<RowLists>,
}

impl Reader {
    /// The next list, or `None` at the end of the pass. It must not be called after that.
    fn read(&mut self) -> Result<Option<List>> {
        for _ in 0..MAX_EMPTY_EPOCHS {
            let lists = match self.lists.take() {
                Some(lists) => lists,
                None => self.begin_epoch()?,
            };
            if let Some(rows) = self.lists.insert(lists).next() {
                let (place, rows_before) = (self.place, self.rows_before);
                let rows = rows.map_err(Error::Sampler)?;
                self.place.position += 1;
                self.rows_before += rows.len() as u64;
                self.sampling.has_given.store(true, Relaxed);
                return Ok(Some(List { place, rows_before, rows }));
            }
            if self.place.position == 0 {
                self.check_empty_epoch()?;
            }
            (self.place, self.lists) = (Place::start_of(self.place.epoch.wrapping_add(1)), None);
            match self.epochs_after.checked_sub(1) {
                Some(left) => self.epochs_after = left,
                None => return Ok(None),
            }
        }
        Err(Error::usage(format!("the batch_sampler had no batch in {MAX_EMPTY_EPOCHS} epochs")))
    }

    /// The epoch's lists, past those that came before a resume.
    fn begin_epoch(&mut self) -> Result<RowLists> {
        let Place { epoch, position } = self.place;
        let mut lists = self.sampling.sampler.lists(epoch).map_err(Error::Sampler)?;
        self.rows_before = 0;
        for skipped in 0..position {
            progress::check()?;
            let rows = lists.next().ok_or_else(|| {
                let most = format!(
                    "at most the batch_sampler's {skipped}",
                    skipped = Count(skipped, "batch")
                );
                Error::mismatch("the saved state's position", most, position)
            })?;
            self.rows_before += rows.map_err(Error::Sampler)?.len() as u64;
        }
        Ok(lists)
    }

    fn check_empty_epoch(&self) -> Result<()> {
        let Sampling { sampler, has_given } = &*self.sampling;
        if has_given.load(Relaxed) && sampler.count() != Some(0) {
            return Err(Error::usage(format!(
                "the batch_sampler is exhausted, and has no batch for epoch {}; give one that \
                 starts again each time that it is iterated",
                self.place.epoch
            )));
        }
        require(!self.is_endless, "an endless loader needs at least one batch an epoch")
    }
}

/// Threads that make batches, and the lists that none has taken yet, by their jobs' numbers.
struct Workers<T> {
    ahead: Ahead<Result<T>>,
    waiting: Arc<Mutex<BTreeMap<u64, Arc<List>>>>,
    given: u64,
}

impl<T: Send + 'static> Workers<T> {
    /// `rows` is the most that a list is likely to have.
    fn start(plan: &Arc<BatchPlan>, rows: usize, Maker { make, builds }: Maker<T>) -> Self {
        let batches = if builds { u64::MAX } else { 0 };
        let helpers = plan.helpers(batches, rows as u64);
        let waiting = Arc::new(Mutex::new(BTreeMap::<u64, Arc<List>>::new()));
        let (lists, own_plan) = (waiting.clone(), plan.clone());
        let fetcher = Fetcher::new(plan, (0, 0), 1.0);
        let make = move |job| {
            let _alone = fetcher.as_ref().map(|it| it.enter((0, 0), job == 0)).transpose()?;
            let list = lists.lock().unwrap_or_else(PoisonError::into_inner).remove(&job);
            let list = list.expect("a job is released after its list is given");
            let job = own_plan.listed(&list.rows, list.place.epoch, list.rows_before)?;
            make(job, &|job| own_plan.build(job, None))
        };
        Self { ahead: Ahead::start_held(helpers, make), waiting, given: 0 }
    }

    fn give(&mut self, list: &Arc<List>) {
        self.waiting
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(self.given, list.clone());
        self.given += 1;
        self.ahead.release_one();
    }
}

pub(super) struct SampledPass<T> {
    plan: Arc<BatchPlan>,
    maker: Maker<T>,
    reader: Reader,
    /// The lists that have been read and not fetched. A forked child gives them to new workers.
    coming: VecDeque<Arc<List>>,
    /// Why no more lists will be read. An error is reported after the batches before it.
    end: Option<Result<()>>,
    /// The place after each batch that was fetched, until it is delivered.
    fetched: VecDeque<Place>,
    ended: bool,
    workers: Option<Workers<T>>,
}

impl<T: Send + 'static> SampledPass<T> {
    pub(super) fn new(
        plan: &Arc<BatchPlan>,
        sampling: &Arc<Sampling>,
        start: Place,
        maker: Maker<T>,
    ) -> Self {
        let reader = Reader {
            sampling: sampling.clone(),
            is_endless: plan.epochs.is_none(),
            place: start,
            rows_before: 0,
            epochs_after: plan.epochs_after(start.epoch),
            lists: None,
        };
        let (coming, end, fetched, workers) = Default::default();
        Self { plan: plan.clone(), maker, reader, coming, end, fetched, ended: false, workers }
    }

    pub(super) fn fetch(&mut self, cursor: &Cursor) -> Option<Result<T>> {
        if self.ended {
            return None;
        }
        self.workers.take_if(|workers| workers.ahead.is_in_forked_child());
        // Only a look at the list after a batch tells whether that is its epoch's last.
        let ahead = if self.plan.threads == 1 { 1 } else { self.plan.prefetch.max(1) };
        while self.end.is_none() && self.coming.len() <= ahead {
            match self.reader.read() {
                Ok(Some(list)) => {
                    let list = Arc::new(list);
                    self.workers.iter_mut().for_each(|workers| workers.give(&list));
                    self.coming.push_back(list);
                }
                end => self.end = Some(end.map(drop)),
            }
        }
        if self.coming.is_empty() {
            (self.ended, self.workers) = (true, None);
            let error = self.end.take().and_then(Result::err);
            if error.is_none() {
                // An epoch with no batch left is over as soon as one is asked for.
                cursor.set(self.reader.place);
            }
            return error.map(Err);
        }
        let workers = self.workers.get_or_insert_with(|| {
            let rows = self.coming.iter().map(|list| list.rows.len()).max();
            let mut workers = Workers::start(&self.plan, rows.unwrap_or(0), self.maker.clone());
            self.coming.iter().for_each(|list| workers.give(list));
            workers
        });
        let batch = match workers.ahead.next() {
            Ok(batch) => batch,
            Err(interrupted) => {
                (self.ended, self.workers) = (progress::is_cancelled(), None);
                return Some(Err(interrupted));
            }
        };
        self.coming.pop_front();
        if batch.is_ok() {
            self.fetched
                .push_back(self.coming.front().map_or(self.reader.place, |list| list.place));
        }
        if batch.is_err() || (self.coming.is_empty() && matches!(self.end, Some(Ok(())))) {
            (self.ended, self.workers) = (true, None);
        }
        Some(batch)
    }

    pub(super) fn undelivered(&self) -> usize {
        self.fetched.len()
    }

    pub(super) fn deliver_all_but(&mut self, kept: usize, cursor: &Cursor) {
        let count = self.fetched.len().saturating_sub(kept);
        self.fetched.drain(..count).for_each(|place| cursor.advance(place));
    }

    pub(super) fn size_hint(&self) -> (usize, Option<usize>) {
        let Reader { sampling, place, epochs_after, is_endless, .. } = &self.reader;
        let unread = match self.end {
            _ if self.ended => return (0, Some(0)),
            Some(ref end) => Some(u64::from(end.is_err())),
            None => sampling.sampler.count().filter(|_| !is_endless).map(|each| {
                each.saturating_mul(epochs_after.saturating_add(1)).saturating_sub(place.position)
            }),
        };
        (0, unread.map(|unread| (unread as usize).saturating_add(self.coming.len())))
    }
}
