//! A pass over a mixture's stream.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::place::Place;
use super::plan::MixturePlan;
use crate::error::Result;
use crate::load::Batch;
use crate::load::ahead::Ahead;
use crate::load::prefetch::SourcePrefetchers;
use crate::progress;

/// The batches of a [`MixtureLoader`](crate::MixtureLoader), each from wherever that then stands.
/// It ends only after an error, but for Ctrl-C in Python. In a forked child it carries on by itself.
pub struct MixtureBatches {
    plan: Arc<MixturePlan>,
    place: Arc<ArcSwap<Place>>,
    /// The loader's place when this pass last looked, and how many batches it has fetched since.
    seen: Option<Arc<Place>>,
    fetched: u64,
    ended: bool,
    running: Option<Ahead<Result<Batch>>>,
    /// They outlast a change of weights, which moves no source.
    prefetchers: Option<Arc<SourcePrefetchers>>,
}

impl MixtureBatches {
    /// This starts no thread and reads nothing.
    pub(super) fn new(plan: Arc<MixturePlan>, place: Arc<ArcSwap<Place>>) -> Self {
        Self { plan, place, seen: None, fetched: 0, ended: false, running: None, prefetchers: None }
    }

    /// Whether the loader has been given other weights or another place since the last
    /// [`Self::fetch`]. What was fetched must then be dropped, and the next fetch replaces it.
    pub fn is_stale(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| !Arc::ptr_eq(seen, &self.place.load()))
    }

    /// The next batch, which the loader's state does not count until [`Self::deliver`] is called.
    /// This is for a caller that works ahead, such as by copying batches to a device.
    pub fn fetch(&mut self) -> Option<Result<Batch>> {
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

    fn start(&mut self) -> Option<Ahead<Result<Batch>>> {
        let (plan, place) = (self.plan.clone(), self.seen.clone()?);
        if self.prefetchers.is_none() {
            self.prefetchers = SourcePrefetchers::new(&plan.sources).map(Arc::new);
        }
        let prefetchers = self.prefetchers.clone();
        let (workers, depth) = plan.joined.workers_and_depth(u64::MAX, plan.dealer.batch_size);
        let make = move |job| {
            let step = plan.joined.worker + job * plan.joined.workers;
            let start = place.position + step * plan.dealer.stride();
            plan.batch(place.stage(), start, prefetchers.as_deref())
        };
        Some(Ahead::start(self.fetched..u64::MAX, workers, depth, make))
    }

    /// Moves the loader past every batch that has been fetched, unless they [are stale](Self::is_stale).
    /// It says whether they were delivered.
    pub fn deliver(&mut self) -> bool {
        let Some(seen) = self.seen.as_mut().filter(|_| self.fetched > 0) else { return true };
        let steps = self.fetched * self.plan.joined.workers;
        let next = Arc::new(seen.after(steps * self.plan.dealer.stride()));
        let is_delivered = Arc::ptr_eq(&self.place.compare_and_swap(&*seen, next.clone()), seen);
        if is_delivered {
            (*seen, self.fetched) = (next, 0);
        }
        is_delivered
    }
}

impl Iterator for MixtureBatches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        loop {
            let batch = self.fetch();
            // Another thread may have moved the loader meanwhile.
            if self.deliver() {
                return batch;
            }
        }
    }
}
