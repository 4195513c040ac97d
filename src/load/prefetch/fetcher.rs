//! Bringing a remote dataset's rows to this machine ahead of a pass, along its route.
//!
//! A thread asks for the legs in *stages*: one leg, one, two, four, and then a sticky run's worth. So
//! the first batches wait for little, and later requests are large.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::route::{Route, Way};
use crate::error::{Error, Result};
use crate::load::plan::BatchPlan;
use crate::progress::{self, Progress};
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
        let state = State { has_started: false, reached: first, asked: first, arrived: first };
        let (changed, job) = Default::default();
        Some(Self(Arc::new(Shared { route, first_epoch, state: state.into(), changed, job })))
    }

    fn start(&self) {
        if !std::mem::replace(&mut self.0.state().has_started, true) {
            let shared = self.0.clone();
            let ask = move || {
                // The batch that needs the rows meets any error again.
                let _ = shared.job.scope(|| shared.ask_ahead());
                shared.update(|state| state.asked = u64::MAX);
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
            return shared.wait_until(|state| state.asked >= route.reach).map(|()| None);
        }
        let epochs = epoch.wrapping_sub(shared.first_epoch);
        let leg = epochs.saturating_mul(route.legs).saturating_add(route.leg_at(position));
        if leg < shared.state().arrived {
            return Ok(None);
        }
        shared.update(|state| state.reached = state.reached.max(leg));
        // A batch may end in the next leg, and a window's reading ahead goes into it. Either would
        // break its stage into small requests.
        shared.wait_until(|state| state.asked > leg.saturating_add(1))?;
        // Scattered rows come in stored order, so a batch waits for its own alone.
        if !route.plan.mode.is_scattered() {
            shared.wait_for(leg)?;
        }
        shared.update(|state| state.arrived = state.arrived.max(leg + 1));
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

    /// The rows of some legs, which lie in one epoch.
    fn runs(&self, legs: Range<u64>) -> Vec<Range<u64>> {
        let (epochs, first) = (legs.start / self.route.legs, legs.start % self.route.legs);
        self.route.runs(self.first_epoch.wrapping_add(epochs), first..first + legs.end - legs.start)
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
        [Urgency::Soon, Urgency::Now].into_iter().try_for_each(|urgency| {
            runs.iter().try_for_each(|rows| self.fetch(rows, &columns, urgency))
        })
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
        while next < end {
            if !is_sweep {
                self.wait_until(|state| next <= state.reached.saturating_add(*reach))?;
                next = next.max(self.state().reached.min(end - 1));
            } else if let Some(earlier) = next.checked_sub(*reach) {
                self.wait_for(earlier)?;
            }
            // A stage lies in one epoch, and in one group of sticky runs.
            let until = |count: u64| next + (count - next % legs % count).min(legs - next % legs);
            if next >= next_narrow {
                next_narrow = until(NARROW_LEGS);
                self.ask_for(next..next_narrow, narrow_columns)?;
            }
            let ramp = if is_sweep { 1 } else { (next - first).max(1) };
            let stage = next..until(*reach).min(next + ramp);
            self.ask_for(stage.clone(), wide_columns)?;
            next = stage.end;
            self.update(|state| state.asked = next);
        }
        Ok(())
    }
}
