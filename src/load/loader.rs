//! The loader: epochs of batches, and a place in them that can be saved.

use std::sync::Arc;

use super::cursor::{Cursor, Place};
use super::pass::Pass;
use super::plan::BatchPlan;
use super::{Batch, Dataset, LoaderOptions, LoaderState};
use crate::error::Result;
use crate::schema::Column;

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
    /// The number of batches in a full epoch. It is the same on every rank, except with
    /// [`Last::Exact`](crate::Last::Exact).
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
        self.cursor.epoch()
    }

    /// Picks the next pass's epoch. A position that was restored in that same epoch is kept.
    pub fn set_epoch(&self, epoch: u64) {
        self.cursor.set_epoch(epoch);
    }

    /// The place after the last batch that was delivered.
    #[doc(alias = "state_dict")]
    pub fn state(&self) -> LoaderState {
        let Place { epoch, position } = self.cursor.saved();
        LoaderState::new(&self.plan, epoch, position)
    }

    /// Makes the next pass begin at a saved place. The data and the order must be the same.
    #[doc(alias = "load_state_dict")]
    pub fn load_state(&self, state: &LoaderState) -> Result<()> {
        state.check(&self.plan)?;
        self.cursor.set(Place { epoch: state.epoch, position: state.position });
        Ok(())
    }

    /// These rows through the loader's transforms, for a caller that has its own sampler. Random
    /// transforms draw as if the rows stood first in `epoch`. The loader does not move.
    pub fn take(&self, rows: &[u64], epoch: u64) -> Result<Batch> {
        self.plan.take(rows, epoch)
    }

    /// The row numbers of this rank's batch at a step of an epoch, filler included. This reads
    /// nothing, and the loader does not move.
    ///
    /// Steps count from the epoch's start at this loader's batch size and ranks, wherever it was
    /// resumed. A row that [`OnBadRow::Pad`](crate::OnBadRow::Pad) would replace is still listed.
    pub fn rows_at(&self, step: u64, epoch: u64) -> Result<Vec<u64>> {
        self.plan.rows_at(step, epoch)
    }

    /// A pass: the rest of an epoch, and with `epochs` up to the next multiple of it.
    ///
    /// It takes its epoch and position when its first batch is asked for. Until then the loader
    /// does not move.
    pub fn iter(&self) -> Batches {
        Batches { plan: self.plan.clone(), cursor: self.cursor.clone(), pass: None }
    }
}

impl IntoIterator for &Loader {
    type Item = Result<Batch>;
    type IntoIter = Batches;

    fn into_iter(self) -> Batches {
        self.iter()
    }
}

/// One pass of a [`Loader`]. It ends after an error. In a forked child it carries on by itself.
pub struct Batches {
    plan: Arc<BatchPlan>,
    cursor: Arc<Cursor>,
    /// `None` until a batch is asked for.
    pass: Option<Pass>,
}

impl Batches {
    /// The next batch, which the loader's state does not count until [`Self::deliver`] is called.
    /// This is for a caller that works ahead, such as by copying batches to a device.
    pub fn fetch(&mut self) -> Option<Result<Batch>> {
        let Self { plan, cursor, pass } = self;
        pass.get_or_insert_with(|| Pass::new(plan, cursor.set_epoch(cursor.epoch()))).fetch(cursor)
    }

    /// Moves the loader past every batch that has been fetched.
    pub fn deliver(&mut self) {
        if let Some(pass) = &mut self.pass {
            pass.deliver(&self.cursor);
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
        match &self.pass {
            Some(pass) => pass.size_hint(),
            None => Pass::new(&self.plan, self.cursor.start()).size_hint(),
        }
    }
}
