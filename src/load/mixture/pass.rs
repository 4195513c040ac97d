//! A pass over a mixture's stream.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::place::Place;
use super::plan::MixturePlan;
use crate::error::Result;
use crate::load::Batch;
use crate::load::ahead::Ahead;
use crate::load::job::{Fetch, Maker};
use crate::load::prefetch::SourcePrefetchers;
use crate::progress;

/// The batches of a [`MixtureLoader`](crate::MixtureLoader), each from wherever that then stands.
/// It ends only after an error, but for Ctrl-C in Python. In a forked child it carries on by itself.
pub struct MixtureBatches(pub(super) MixturePass<Batch>);

impl MixtureBatches {
    /// Whether the loader has been given other weights or another place since the last
    /// [`Self::fetch`]. What was fetched must then be dropped, and the next fetch replaces it.
    pub fn is_stale(&self) -> bool {
        self.0.is_stale()
    }

    /// The next batch, which the loader's state does not count until [`Self::deliver`] is called.
    /// This is for a caller that works ahead, such as by copying batches to a device.
    pub fn fetch(&mut self) -> Option<Result<Batch>> {
        self.0.fetch()
    }

    /// Moves the loader past every batch that has been fetched, unless they [are stale](Self::is_stale).
    /// It says whether they were delivered.
    pub fn deliver(&mut self) -> bool {
        self.0.deliver_all_but(0)
    }
}

impl fmt::Debug for MixtureBatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MixtureBatches").finish_non_exhaustive()
    }
}

impl Iterator for MixtureBatches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.0.fetch_and_deliver()
    }
}

pub(super) struct MixturePass<T> {
    plan: Arc<MixturePlan>,
    place: Arc<ArcSwap<Place>>,
    maker: Maker<T>,
    /// The loader's place when this pass last looked, and how many batches it has fetched since.
    seen: Option<Arc<Place>>,
    fetched: u64,
    ended: bool,
    running: Option<Ahead<Result<T>>>,
    /// They outlast a change of weights, which moves no source.
    prefetchers: Option<Arc<SourcePrefetchers>>,
}

impl<T: Send + 'static> MixturePass<T> {
    /// This starts no thread and reads nothing.
    pub(super) fn new(plan: Arc<MixturePlan>, place: Arc<ArcSwap<Place>>, maker: Maker<T>) -> Self {
        let (seen, running, prefetchers) = Default::default();
        Self { plan, place, maker, seen, fetched: 0, ended: false, running, prefetchers }
    }

    fn start(&mut self) -> Option<Ahead<Result<T>>> {
        let (plan, place) = (self.plan.clone(), self.seen.clone()?);
        if self.prefetchers.is_none() {
            self.prefetchers = SourcePrefetchers::new(&plan.sources).map(Arc::new);
        }
        let (prefetchers, Maker { make, builds }) = (self.prefetchers.clone(), self.maker.clone());
        let batches = if builds { u64::MAX } else { 0 };
        let helpers = plan.joined.helpers(batches, plan.dealer.batch_size);
        let make = move |job| {
            let step = plan.joined.worker + job * plan.joined.workers;
            let (stage, start) = (place.stage(), place.position + step * plan.dealer.stride());
            make(plan.job(stage, start, prefetchers.as_deref())?, &|job| plan.build(stage, job))
        };
        Some(Ahead::start(self.fetched..u64::MAX, helpers, make))
    }
}

impl<T: Send + 'static> Fetch<T> for MixturePass<T> {
    fn fetch(&mut self) -> Option<Result<T>> {
        if self.running.take_if(|ahead| ahead.is_in_forked_child()).is_some() {
            self.prefetchers = None;
        }
        if self.seen.is_none() || self.is_stale() {
            let place = self.place.load_full();
            if self.seen.replace(place.clone()).is_none_or(|seen| seen.position != place.position) {
                self.prefetchers = None;
            }
            (self.running, self.fetched, self.ended) = (None, 0, false);
        }
        if self.ended {
            return None;
        }
        if self.running.is_none() {
            self.running = self.start();
        }
        let batch = match self.running.as_mut()?.next() {
            Ok(batch) => batch,
            Err(interrupted) => {
                (self.ended, self.running, self.prefetchers) =
                    (progress::is_cancelled(), None, None);
                return Some(Err(interrupted));
            }
        };
        match batch {
            Ok(_) => self.fetched += 1,
            Err(_) => (self.ended, self.running, self.prefetchers) = (true, None, None),
        }
        Some(batch)
    }

    fn undelivered(&self) -> usize {
        self.fetched as usize
    }

    fn deliver_all_but(&mut self, kept: usize) -> bool {
        let count = self.fetched.saturating_sub(kept as u64);
        let Some(seen) = self.seen.as_mut().filter(|_| count > 0) else { return true };
        let steps = count * self.plan.joined.workers;
        let next = Arc::new(seen.after(steps * self.plan.dealer.stride()));
        let is_delivered = Arc::ptr_eq(&self.place.compare_and_swap(&*seen, next.clone()), seen);
        if is_delivered {
            (*seen, self.fetched) = (next, self.fetched - count);
        }
        is_delivered
    }

    fn is_stale(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| !Arc::ptr_eq(seen, &self.place.load()))
    }
}
