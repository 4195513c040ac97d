//! The loader: epochs of batches, and a place in them that can be saved.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ahead::Ahead;
use super::plan::BatchPlan;
use super::prefetch::Prefetcher;
use super::{Batch, Dataset, LoaderOptions, LoaderState};
use crate::error::Result;
use crate::schema::Column;

/// Where a loader stands. Its passes move it as they deliver.
#[derive(Default)]
struct Cursor {
    epoch: AtomicU64,
    /// The positions of this epoch that have been delivered.
    position: AtomicU64,
    /// Where a new pass over this epoch begins: 0, or a restored position.
    resume: AtomicU64,
}

impl Cursor {
    fn set(&self, epoch: u64, position: u64) {
        self.epoch.store(epoch, Relaxed);
        self.position.store(position, Relaxed);
        self.resume.store(position, Relaxed);
    }
}

/// Draws batches from a dataset, in an order that is a pure function of its options and the epoch.
///
/// Delivering an epoch's last batch moves the loader to the next epoch. A pass that is left early
/// does not, and the next pass starts that epoch again.
pub struct Loader {
    plan: Arc<BatchPlan>,
    cursor: Arc<Cursor>,
}

impl Dataset {
    /// A loader over these rows. Its transforms are checked and compiled here.
    pub fn loader(&self, options: &LoaderOptions) -> Result<Loader> {
        Ok(Loader { plan: Arc::new(BatchPlan::new(self, options)?), cursor: Arc::default() })
    }
}

impl Loader {
    /// The number of batches in a full epoch. It is the same on every rank.
    pub fn len(&self) -> u64 {
        self.plan.steps.count(0)
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows in a full batch.
    pub fn batch_size(&self) -> usize {
        self.plan.steps.batch_size as usize
    }

    /// The columns of a batch, after the transforms.
    pub fn columns(&self) -> &[Column] {
        &self.plan.columns
    }

    /// What will make this loader slow or its shuffle poor, each with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        self.plan.warnings()
    }

    /// The epoch in progress, or the one that the next pass begins.
    pub fn epoch(&self) -> u64 {
        self.cursor.epoch.load(Relaxed)
    }

    /// Picks the next pass's epoch. A position that was restored in that same epoch is kept.
    pub fn set_epoch(&self, epoch: u64) {
        let same = epoch == self.epoch();
        self.cursor.set(epoch, if same { self.cursor.resume.load(Relaxed) } else { 0 });
    }

    /// The place after the last batch that was delivered.
    #[doc(alias = "state_dict")]
    pub fn state(&self) -> LoaderState {
        LoaderState::new(&self.plan, self.epoch(), self.cursor.position.load(Relaxed))
    }

    /// Makes the next pass begin at a saved place. The data and the order must be the same.
    #[doc(alias = "load_state_dict")]
    pub fn load_state(&self, state: &LoaderState) -> Result<()> {
        state.check(&self.plan)?;
        self.cursor.set(state.epoch, state.position);
        Ok(())
    }

    /// These rows through the loader's transforms, for a caller that has its own sampler. Random
    /// transforms draw as if the rows stood first in `epoch`. The loader does not move.
    pub fn take(&self, rows: &[u64], epoch: u64) -> Result<Batch> {
        self.plan.take(rows, epoch)
    }

    /// Begins a pass: the rest of this epoch, and with `epochs` up to the next multiple of it.
    pub fn iter(&self) -> Batches {
        self.set_epoch(self.epoch());
        let (epoch, start, plan) =
            (self.epoch(), self.cursor.position.load(Relaxed), self.plan.clone());
        let later_epochs = plan.epochs.map_or(u64::MAX, |epochs| epochs - 1 - epoch % epochs);
        let jobs = plan.steps.count(start).saturating_add(later_epochs.saturating_mul(self.len()));
        Batches {
            pass: Pass { plan, epoch, start },
            cursor: self.cursor.clone(),
            next: 0,
            delivered: 0,
            jobs,
            ended: false,
            running: None,
        }
    }
}

impl IntoIterator for &Loader {
    type Item = Result<Batch>;
    type IntoIter = Batches;

    fn into_iter(self) -> Batches {
        self.iter()
    }
}

#[derive(Clone)]
struct Pass {
    plan: Arc<BatchPlan>,
    epoch: u64,
    start: u64,
}

impl Pass {
    /// The epoch and first position of a step of this pass.
    fn step(&self, job: u64) -> (u64, u64) {
        let steps = &self.plan.steps;
        match job.checked_sub(steps.count(self.start)) {
            None => (self.epoch, self.start + job * steps.stride()),
            Some(later) => {
                let each = steps.count(0).max(1);
                (self.epoch.wrapping_add(1 + later / each), later % each * steps.stride())
            }
        }
    }
}

/// One pass of a [`Loader`]. It ends after an error. In a forked child it carries on by itself.
pub struct Batches {
    pass: Pass,
    cursor: Arc<Cursor>,
    next: u64,
    delivered: u64,
    jobs: u64,
    ended: bool,
    running: Option<Ahead<Result<Batch>>>,
}

impl Batches {
    /// The next batch, which the loader's state does not count until [`Self::deliver`] is called.
    /// This is for a caller that works ahead, such as by copying batches to a device.
    pub fn fetch(&mut self) -> Option<Result<Batch>> {
        if self.ended || self.jobs == 0 {
            if !std::mem::replace(&mut self.ended, true) {
                // An epoch with no batch left is over as soon as one is asked for.
                self.cursor.set(self.pass.epoch.wrapping_add(1), 0);
            }
            return None;
        }
        self.running.take_if(|ahead| ahead.is_in_forked_child());
        let ahead = self.running.get_or_insert_with(|| {
            let (pass, plan) = (self.pass.clone(), &self.pass.plan);
            let prefetcher = Prefetcher::new(plan);
            let make = move |job| {
                let (epoch, start) = pass.step(job);
                let window = prefetcher.as_ref().and_then(|it| it.enter(epoch, start));
                pass.plan.batch(epoch, start, window.as_ref().and_then(|it| it.held()))
            };
            Ahead::start(self.next..self.jobs, plan.threads - 1, plan.prefetch, make)
        });
        let batch = ahead.next();
        self.next += u64::from(batch.is_ok());
        if batch.is_err() || self.next == self.jobs {
            (self.ended, self.running) = (true, None);
        }
        Some(batch)
    }

    /// Moves the loader past every batch that has been fetched.
    pub fn deliver(&mut self) {
        if std::mem::replace(&mut self.delivered, self.next) < self.next {
            let (epoch, position) = self.pass.step(self.next);
            if epoch != self.cursor.epoch.load(Relaxed) {
                self.cursor.set(epoch, 0);
            }
            self.cursor.position.store(position, Relaxed);
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let batch = self.fetch();
        self.deliver();
        batch
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = if self.ended { 0 } else { self.jobs - self.next };
        (left.min(1) as usize, self.pass.plan.epochs.map(|_| left as usize))
    }
}
