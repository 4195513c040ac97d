//! One pass over a loader's own order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::ahead::Ahead;
use super::cursor::{Cursor, Place};
use super::job::Maker;
use super::plan::{BatchPlan, Step};
use super::prefetch::{Fetcher, Prefetcher};
use crate::error::{Error, Result};
use crate::order::Layout;
use crate::progress;

/// The steps of a pass, which are its jobs.
#[derive(Clone)]
struct Schedule {
    plan: Arc<BatchPlan>,
    start: Place,
    /// The pools from `start` on, if a grouped order was resumed there.
    resumed: Option<Arc<Layout>>,
    /// Of all workers together: in the first epoch, and in all.
    first_steps: u64,
    steps: u64,
}

/// Where a loader stands once a job's batch has been delivered.
struct Reached {
    place: Place,
    /// Where other ranks stand in the epoch before, if they have a step left there.
    others: Option<u64>,
    layout: Option<Arc<Layout>>,
}

impl Schedule {
    /// Where this pass enters a job's epoch, the pools from there on if that is a resume, and the
    /// number of the job's step from there.
    fn locate(&self, job: u64) -> (Place, Option<&Arc<Layout>>, u64) {
        let number = self.steps.min(self.plan.worker + job * self.plan.workers);
        match number.checked_sub(self.first_steps) {
            None => (self.start, self.resumed.as_ref(), number),
            Some(later) => {
                let each = self.plan.epoch_steps().max(1);
                let epoch = self.start.epoch.wrapping_add(1 + later / each);
                (Place::start_of(epoch), None, later % each)
            }
        }
    }

    /// A job's step, and where the next one begins.
    fn step(&self, job: u64) -> Result<(Step, Reached)> {
        let layout = |step: &Step| step.group.as_ref().map(|(layout, _)| layout.clone());
        let (entry, resumed, number) = self.locate(job);
        let step = self.plan.step(entry, resumed, number)?;
        let reached = match self.locate(job + 1) {
            (place, _, 0) => {
                let others = self.plan.others_go_on(&step).then_some(step.span.end);
                Reached { place, others, layout: layout(&step) }
            }
            (entry, resumed, number) => {
                let next = self.plan.step(entry, resumed, number)?;
                let place = Place { epoch: next.epoch, position: next.span.start };
                Reached { place, others: None, layout: layout(&next) }
            }
        };
        Ok((step, reached))
    }
}

pub(super) struct Pass<T> {
    schedule: Schedule,
    maker: Maker<T>,
    next: u64,
    /// After each batch that was fetched, until it is delivered.
    reached: VecDeque<Reached>,
    jobs: u64,
    ended: bool,
    running: Option<Ahead<Result<(T, Reached)>>>,
}

impl<T: Send + 'static> Pass<T> {
    /// This starts no thread and reads nothing.
    pub(super) fn new(
        plan: &Arc<BatchPlan>,
        start: Place,
        resumed: Option<Arc<Layout>>,
        maker: Maker<T>,
    ) -> Self {
        let later = plan.epochs_after(start.epoch).saturating_mul(plan.epoch_steps());
        let first_steps = plan.steps_from(start.position, resumed.as_deref());
        let steps = first_steps.saturating_add(later);
        let jobs = steps.saturating_sub(plan.worker).div_ceil(plan.workers);
        let schedule = Schedule { plan: plan.clone(), start, resumed, first_steps, steps };
        Self {
            schedule,
            maker,
            next: 0,
            reached: VecDeque::new(),
            jobs,
            ended: false,
            running: None,
        }
    }

    fn start(&self) -> Result<Ahead<Result<(T, Reached)>>> {
        let (schedule, plan) = (self.schedule.clone(), &self.schedule.plan);
        // Laying out a grouped epoch can take long, and here Ctrl-C stops it.
        let fetcher = Fetcher::new(plan, schedule.step(self.next)?.0.entry(), 1.0);
        let Maker { make, builds } = self.maker.clone();
        let prefetcher = Prefetcher::new(plan, builds);
        // One thread sorts a pool, and the others wait for it. A forked child makes its own lock.
        let sorting = plan.groups().map(|_| Mutex::new(()));
        let first = self.next;
        let make = move |job| {
            let turn = sorting.as_ref().map(Mutex::lock);
            let (step, reached) = schedule.step(job)?;
            drop(turn);
            let fetched = fetcher.as_ref().map(|it| it.enter(step.entry(), job == first));
            let alone = fetched.transpose()?.flatten();
            let window =
                prefetcher.as_ref().filter(|_| alone.is_none()).and_then(|it| it.enter(&step));
            let (plan, held) = (&schedule.plan, window.as_ref().and_then(|it| it.held()));
            let drawn = plan.job(&step)?;
            let rows = drawn.rows.len();
            let made = make(drawn, &|job| plan.build(job, held))?;
            // The first batch is waited for, and may be all that is wanted. The second helps it, by
            // opening shards.
            if builds && job > first {
                plan.invest(rows)?;
            }
            Ok((made, reached))
        };
        let batches = if builds { self.jobs - self.next } else { 0 };
        let helpers = plan.helpers(batches, plan.usual_size());
        Ok(Ahead::start(self.next..self.jobs, helpers, make))
    }

    pub(super) fn fetch(&mut self, cursor: &Cursor) -> Option<Result<T>> {
        if self.ended || self.jobs == 0 {
            if self.reached.is_empty() {
                self.finish(cursor);
            }
            return None;
        }
        self.running.take_if(|ahead| ahead.is_in_forked_child());
        let made = match &mut self.running {
            Some(ahead) => ahead.next(),
            None => self.start().and_then(|ahead| self.running.insert(ahead).next()),
        };
        let batch = match made {
            Ok(made) => made.map(|(batch, reached)| {
                self.reached.push_back(reached);
                batch
            }),
            Err(Error::Interrupted) => {
                (self.ended, self.running) = (progress::is_cancelled(), None);
                return Some(Err(Error::Interrupted));
            }
            Err(error) => Err(error),
        };
        self.next += u64::from(batch.is_ok());
        if batch.is_err() || self.next == self.jobs {
            (self.ended, self.running) = (true, None);
        }
        Some(batch)
    }

    /// A batch has been asked for past the end, so the other ranks have had their last step.
    fn finish(&mut self, cursor: &Cursor) {
        let Schedule { plan, start, .. } = &self.schedule;
        if !std::mem::replace(&mut self.ended, true) {
            // This rank had no batch. It ends where the ranks that had some do.
            let later = plan.steps.others_go_on(0).then(|| plan.epochs_after(start.epoch));
            cursor.set(Place::start_of(start.epoch.wrapping_add(later.unwrap_or(0) + 1)));
        }
        cursor.set_others(None);
    }

    pub(super) fn undelivered(&self) -> usize {
        self.reached.len()
    }

    pub(super) fn deliver_all_but(&mut self, kept: usize, cursor: &Cursor) {
        let count = self.reached.len().saturating_sub(kept);
        for Reached { place, others, layout } in self.reached.drain(..count) {
            layout.into_iter().for_each(|layout| cursor.reach(layout));
            cursor.advance(place);
            cursor.set_others(others);
        }
    }

    pub(super) fn size_hint(&self) -> (usize, Option<usize>) {
        let left = if self.ended { 0 } else { self.jobs - self.next };
        (left.min(1) as usize, self.schedule.plan.epochs.map(|_| left as usize))
    }
}
