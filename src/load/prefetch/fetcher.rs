//! Bringing a remote dataset's rows to this machine ahead of a pass, along its route.
//!
//! A thread asks for the legs in *stages*: one leg, three, four, and then a sticky run's worth. So
//! the first batches wait for little, and later requests are large.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::route::{Route, Way};
use crate::error::{Error, Result};
use crate::load::plan::BatchPlan;
use crate::progress::{self, OnDrop, Progress};
use crate::storage::Urgency;
use crate::table::Advice;
use crate::threads;

/// Narrow columns are asked for this many legs at a time.
const NARROW_LEGS: u64 = 32;
/// A wait looks this often for a cancellation.
const NAP: Duration = Duration::from_millis(50);

/// One pass's fetching. Requests that have not begun are dropped with it.
pub(in crate::load) struct Fetcher(Arc<Shared>);

struct Shared {
    route: Route,
    /// Legs are numbered from the start of this epoch.
    first_epoch: u64,
    state: Mutex<State>,
    changed: Condvar,
    job: Progress,
}

#[derive(Default)]
struct State {
    has_started: bool,
    /// The leg that the pass is in.
    reached: u64,
    /// The first leg that has not been asked for, and the first that is not known to have arrived.
    asked: u64,
    arrived: u64,
    /// Whether the last stage failed. The pass then waits for no other, and meets the error itself.
    is_failing: bool,
}

/// Held while the first batch fetches its own rows. The route's requests wait for it to be dropped.
pub(in crate::load) struct FirstBatch<'a>(&'a Fetcher);

impl Drop for FirstBatch<'_> {
    fn drop(&mut self) {
        self.0.start();
    }
}

impl Fetcher {
    /// For a pass that begins at this position, with this `share` of the room. It starts nothing.
    /// `None` if there is nothing to fetch ahead.
    pub(in crate::load) fn new(
        plan: &Arc<BatchPlan>,
        (first_epoch, position): (u64, u64),
        share: f64,
    ) -> Option<Self> {
        let route = Route::new(plan, share)?;
        let first = route.leg_at(position);
        let state = State { reached: first, asked: first, arrived: first, ..State::default() };
        let (changed, job) = Default::default();
        Some(Self(Arc::new(Shared { route, first_epoch, state: state.into(), changed, job })))
    }

    fn start(&self) {
        if !std::mem::replace(&mut self.0.state().has_started, true) {
            let shared = self.0.clone();
            let ask = move || {
                let _end = OnDrop(|| shared.update(|state| state.asked = u64::MAX));
                let _ = shared.job.scope(|| shared.ask_ahead());
            };
            let has_thread =
                std::thread::Builder::new().name("rowmap-fetch".into()).spawn(ask).is_ok();
            self.0.update(|state| state.asked = if has_thread { state.asked } else { u64::MAX });
        }
    }

    /// Waits for the leg that has this position, unless the pass's first batch is better off alone.
    pub(in crate::load) fn enter(
        &self,
        (epoch, position): (u64, u64),
        is_first: bool,
    ) -> Result<Option<FirstBatch<'_>>> {
        let shared @ Shared { route, .. } = &*self.0;
        if !route.fetches_rows_first {
            self.start();
        } else if is_first {
            return Ok(Some(FirstBatch(self)));
        }
        if let Way::Sweep(_) = route.way {
            return shared.wait_until_asked(route.reach).map(|()| None);
        }
        // In a mixture, a later batch may have come to a source first, and to its next epoch.
        let Ok(epochs) = u64::try_from(epoch.wrapping_sub(shared.first_epoch) as i64) else {
            return Ok(None);
        };
        let leg = epochs.saturating_mul(route.legs).saturating_add(route.leg_at(position));
        if leg < shared.state().arrived {
            return Ok(None);
        }
        shared.update(|state| state.reached = state.reached.max(leg));
        // A batch may end in the next leg, and a window's reading ahead goes into it. Either would
        // break its stage into small requests.
        shared.wait_until_asked(leg.saturating_add(2))?;
        // Scattered rows come in stored order, so a batch waits for its own alone.
        if !route.plan.mode.is_scattered() {
            shared.wait_for(leg)?;
        }
        shared.update(|state| state.arrived = state.arrived.max(leg.saturating_add(1)));
        Ok(None)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.0.job.cancel();
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn wait_until(&self, holds: impl Fn(&State) -> bool) -> Result<()> {
        loop {
            let state = self.state();
            if holds(&state) {
                return Ok(());
            }
            drop(self.changed.wait_timeout(state, NAP));
            progress::check()?;
        }
    }

    fn wait_until_asked(&self, legs: u64) -> Result<()> {
        self.wait_until(|state| state.asked >= legs || state.is_failing)
    }

    /// The rows of some legs, which lie in one epoch.
    fn runs(&self, legs: Range<u64>) -> Vec<Range<u64>> {
        let (epochs, first) = (legs.start / self.route.legs, legs.start % self.route.legs);
        self.route
            .runs(self.first_epoch.wrapping_add(epochs), first..first + (legs.end - legs.start))
    }

    fn fetch(&self, rows: &Range<u64>, columns: &[usize], urgency: Urgency) -> Result<()> {
        let dataset = &self.route.plan.dataset;
        columns.iter().try_for_each(|&column| {
            match dataset.advise(column, rows.clone(), Advice::Fetch(urgency)) {
                // Damage is reported when its rows are read.
                Err(Error::Corrupt(_)) => Ok(()),
                advised => advised,
            }
        })
    }

    fn wait_for(&self, leg: u64) -> Result<()> {
        let (runs, Route { narrow_columns, wide_columns, .. }) =
            (self.runs(leg..leg + 1), &self.route);
        let columns = [&narrow_columns[..], wide_columns].concat();
        threads::overlap(&runs, |rows| self.fetch(rows, &columns, Urgency::Soon))?;
        runs.iter().try_for_each(|rows| self.fetch(rows, &columns, Urgency::Now))
    }

    /// Finding a run's bytes may wait for a sidecar, and then for offsets.
    fn ask_for(&self, legs: Range<u64>, columns: &[usize]) -> Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        threads::overlap(&self.runs(legs), |rows| self.fetch(rows, columns, Urgency::Later))
    }

    fn ask_ahead(&self) -> Result<()> {
        let Route { plan, way, legs, reach, narrow_columns, wide_columns, .. } = &self.route;
        let is_sweep = matches!(way, Way::Sweep(_));
        let later_epochs = if is_sweep { 0 } else { plan.epochs_after(self.first_epoch) };
        let end = later_epochs.saturating_add(1).saturating_mul(*legs);
        let first = self.state().asked;
        let (mut next, mut next_narrow) = (first, first);
        // A table of many shards closes them now and then, which would drop their requests.
        let mut kept_open = VecDeque::new();
        let mut keep_open = |until: u64, passed: u64| {
            plan.dataset.tables(&mut |table| kept_open.push_back((until, table.keep_open())));
            kept_open.retain(|(until, _)| *until > passed);
        };
        while next < end {
            let passed = if is_sweep {
                next.saturating_sub(*reach)
            } else {
                self.wait_until(|state| next <= state.reached.saturating_add(*reach))?;
                self.state().reached.min(end - 1)
            };
            next = next.max(passed);
            // A stage lies in one epoch, and in one group of sticky runs.
            let until = |count: u64| next + (count - next % legs % count).min(legs - next % legs);
            let ramp = if is_sweep { 1 } else { (next - first).saturating_mul(3).max(1) };
            let stage = next..until(*reach).min(next.saturating_add(ramp));
            let narrow = (next >= next_narrow).then(|| next..until(NARROW_LEGS));
            next_narrow = narrow.as_ref().map_or(next_narrow, |legs| legs.end);

            keep_open(stage.end, passed);
            let asked = (|| {
                if is_sweep && next >= *reach {
                    self.wait_for(passed)?;
                }
                narrow.into_iter().try_for_each(|legs| self.ask_for(legs, narrow_columns))?;
                self.ask_for(stage.clone(), wide_columns)
            })();
            keep_open(stage.end, passed);
            progress::check()?;
            next = stage.end;
            self.update(|state| (state.asked, state.is_failing) = (next, asked.is_err()));
        }
        // Their last requests may not have begun.
        self.update(|state| state.asked = u64::MAX);
        match kept_open.iter().all(|(_, kept)| kept.is_none()) {
            true => Ok(()),
            false => self.wait_until(|_| false),
        }
    }
}
