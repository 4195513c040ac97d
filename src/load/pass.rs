//! One pass over a loader's own order.

use std::sync::Arc;

use super::Batch;
use super::ahead::Ahead;
use super::cursor::{Cursor, Place};
use super::plan::BatchPlan;
use super::prefetch::Prefetcher;
use crate::error::Result;
use crate::progress;

/// The steps of a pass, which are its jobs.
#[derive(Clone)]
struct Schedule {
    plan: Arc<BatchPlan>,
    start: Place,
    /// Of all workers together.
    steps: u64,
}

impl Schedule {
    /// Where a step of this pass begins.
    fn step(&self, job: u64) -> Place {
        let job = self.steps.min(self.plan.worker + job * self.plan.workers);
        let (steps, Place { epoch, position }) = (&self.plan.steps, self.start);
        match job.checked_sub(steps.count(position)) {
            None => Place { epoch, position: position + job * steps.stride() },
            Some(later) => {
                let each = steps.count(0).max(1);
                let epoch = epoch.wrapping_add(1 + later / each);
                Place { epoch, position: later % each * steps.stride() }
            }
        }
    }
}

pub(super) struct Pass {
    schedule: Schedule,
    next: u64,
    delivered: u64,
    jobs: u64,
    ended: bool,
    running: Option<Ahead<Result<Batch>>>,
}

impl Pass {
    /// This starts no thread and reads nothing.
    pub(super) fn new(plan: &Arc<BatchPlan>, start: Place) -> Self {
        let later = plan.epochs_after(start.epoch).saturating_mul(plan.steps.count(0));
        let steps = plan.steps.count(start.position).saturating_add(later);
        let jobs = steps.saturating_sub(plan.worker).div_ceil(plan.workers);
        let schedule = Schedule { plan: plan.clone(), start, steps };
        Self { schedule, next: 0, delivered: 0, jobs, ended: false, running: None }
    }

    pub(super) fn fetch(&mut self, cursor: &Cursor) -> Option<Result<Batch>> {
        if self.ended || self.jobs == 0 {
            self.finish(cursor);
            return None;
        }
        self.running.take_if(|ahead| ahead.is_in_forked_child());
        let ahead = self.running.get_or_insert_with(|| {
            let (schedule, plan) = (self.schedule.clone(), &self.schedule.plan);
            let prefetcher = Prefetcher::new(plan);
            let make = move |job| {
                let Place { epoch, position } = schedule.step(job);
                let window = prefetcher.as_ref().and_then(|it| it.enter(epoch, position));
                schedule.plan.batch(epoch, position, window.as_ref().and_then(|it| it.held()))
            };
            let (workers, depth) =
                plan.workers_and_depth(self.jobs - self.next, plan.steps.size(0));
            Ahead::start(self.next..self.jobs, workers, depth, make)
        });
        let batch = match ahead.next() {
            Ok(batch) => batch,
            Err(interrupted) => {
                (self.ended, self.running) = (progress::is_cancelled(), None);
                return Some(Err(interrupted));
            }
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

    pub(super) fn deliver(&mut self, cursor: &Cursor) {
        if std::mem::replace(&mut self.delivered, self.next) < self.next {
            let place = self.schedule.step(self.next);
            cursor.advance(place);
            if place.position == 0 {
                let steps = &self.schedule.plan.steps;
                let end = self.schedule.step(self.next - 1).position + steps.stride();
                cursor.set_others(steps.others_go_on(end).then_some(end));
            }
        }
    }

    pub(super) fn size_hint(&self) -> (usize, Option<usize>) {
        let left = if self.ended { 0 } else { self.jobs - self.next };
        (left.min(1) as usize, self.schedule.plan.epochs.map(|_| left as usize))
    }
}
