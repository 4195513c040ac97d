//! The loader: epochs of batches, and a place in them that can be saved.

use std::fmt;
use std::sync::Arc;

use super::apply::{Applied, Runner, Task};
use super::cursor::{Cursor, Place};
use super::job::{Fetch, Maker};
use super::pass::Pass;
use super::plan::{BatchPlan, Step};
use super::sampled_pass::{SampledPass, Sampling};
use super::{Batch, Dataset, LoaderOptions, LoaderState};
use crate::error::{FunctionError, Result};
use crate::schema::Column;
use crate::transform::Scaling;

/// Draws batches from a dataset, in an order that is a pure function of its options and the epoch.
///
/// Delivering an epoch's last batch moves the loader to the next epoch. A pass that is left early
/// does not, and the next pass starts that epoch again.
pub struct Loader {
    plan: Arc<BatchPlan>,
    cursor: Arc<Cursor>,
    sampling: Option<Arc<Sampling>>,
}

impl Dataset {
    /// A loader over these rows. Its transforms are checked and compiled here.
    pub fn loader(&self, options: &LoaderOptions) -> Result<Loader> {
        let plan = Arc::new(BatchPlan::new(self, options)?);
        let sampler = options.batch_sampler.as_ref().map(|sampler| Arc::clone(&sampler.0));
        Ok(Loader {
            plan,
            cursor: Arc::default(),
            sampling: sampler.map(Sampling::new).map(Arc::new),
        })
    }
}

impl Loader {
    /// The dataset that it draws from.
    pub fn dataset(&self) -> &Dataset {
        &self.plan.dataset
    }

    /// The number of batches in a full epoch. It is the same on every rank, except with
    /// [`Last::Exact`](crate::Last::Exact) or a batch sampler. If that has no count, this is 0.
    pub fn len(&self) -> u64 {
        self.known_len().unwrap_or(0)
    }

    fn known_len(&self) -> Option<u64> {
        self.sampling.as_ref().map_or(Some(self.plan.epoch_steps()), |it| it.sampler.count())
    }

    /// How many batches of the current epoch a new pass would give.
    #[doc(hidden)]
    pub fn batches_left(&self) -> u64 {
        let position = self.cursor.start().position;
        match self.sampling {
            Some(_) => self.len().saturating_sub(position),
            None => self.plan.steps_from(position, self.cursor.resumed().as_deref()),
        }
    }

    /// Whether an epoch is known to have no batches.
    pub fn is_empty(&self) -> bool {
        self.known_len() == Some(0)
    }

    /// The rows in a full batch, or 0 if a batch sampler or `max_tokens` decides that.
    pub fn batch_size(&self) -> usize {
        if self.plan.is_sampled || self.plan.has_budget() { 0 } else { self.plan.batch_size }
    }

    /// The columns of a batch, after the transforms.
    pub fn columns(&self) -> &[Column] {
        self.plan.builder.columns.whole()
    }

    /// The arithmetic that `defer_scaling` has left to the caller.
    #[doc(hidden)]
    pub fn scalings(&self) -> &[Scaling] {
        &self.plan.builder.scalings
    }

    /// Null labels that its batches will give as 0, and what will make it slow or its shuffle poor,
    /// each with its remedy.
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
        let place = self.cursor.saved();
        LoaderState::new(&self.plan, place, &self.cursor.cuts(place))
    }

    /// The state of an unbroken epoch before one of its steps.
    #[doc(hidden)]
    pub fn state_at(&self, step: u64, epoch: u64) -> Result<LoaderState> {
        let Step { span, group, .. } = self.plan.step_at(step, epoch)?;
        let cuts = group.map_or_else(Vec::new, |(layout, _)| layout.cuts_at(span.start));
        Ok(LoaderState::new(&self.plan, Place { epoch, position: span.start }, &cuts))
    }

    /// Makes the next pass begin at a saved place. The data and the order must be the same.
    #[doc(alias = "load_state_dict")]
    pub fn load_state(&self, state: &LoaderState) -> Result<()> {
        state.check(&self.plan)?;
        let &LoaderState { epoch, position, .. } = state;
        match self.plan.groups().filter(|_| position > 0) {
            Some(groups) => self.cursor.resume(groups.resume(epoch, position, &state.cuts()?)?),
            None => self.cursor.set(Place { epoch, position }),
        }
        Ok(())
    }

    /// These rows through the loader's transforms, for a caller that needs no order. Random
    /// transforms draw as if the rows stood first in `epoch`. The loader does not move.
    pub fn take(&self, rows: &[u64], epoch: u64) -> Result<Batch> {
        self.plan.take(rows, epoch)
    }

    /// The row numbers of this rank's batch at a step of an epoch, filler included. This reads
    /// nothing, and the loader does not move.
    ///
    /// Steps count from the epoch's start at this loader's batch size and ranks, wherever it was
    /// resumed. A row that [`OnBadRow::Pad`](crate::OnBadRow::Pad) would replace is still listed.
    /// With a batch sampler this is an error.
    pub fn rows_at(&self, step: u64, epoch: u64) -> Result<Vec<u64>> {
        self.plan.rows_at(step, epoch)
    }

    /// A pass: the rest of an epoch, and with `epochs` up to the next multiple of it.
    ///
    /// It takes its epoch and position when its first batch is asked for. Until then the loader
    /// does not move.
    pub fn iter(&self) -> Batches {
        Batches(self.lazy_pass(Maker::plain()))
    }

    /// A pass that yields what `function` makes of each batch, on the loader's threads and ahead
    /// of the caller. Its second argument is a seed for its own draws, which the loader's seed, the
    /// epoch and the batch's position decide.
    ///
    /// If it fails under [`OnBadRow::Pad`](crate::OnBadRow::Pad), it is given each row alone, and
    /// then the batch with filler in place of the rows that it failed on.
    ///
    /// ```
    /// # fn train(loader: &rowmap::Loader) -> rowmap::Result<()> {
    /// let mix = rowmap::transform::MixUp::default().alpha(0.2).num_classes(1000);
    /// for batch in loader.apply(move |batch, seed| Ok(mix.apply(batch, seed)?)) {
    ///     assert_eq!(batch?.view::<f32>("label")?.ndim(), 2);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn apply<T: Send + 'static>(
        &self,
        function: impl Fn(Batch, u64) -> Result<T, FunctionError> + Send + Sync + 'static,
    ) -> Applied<T> {
        Applied(Box::new(self.lazy_pass(self.runner().maker(function))))
    }

    /// A pass of tasks for [`Self::runner`], which have their batches if it `builds` them.
    #[doc(hidden)]
    pub fn tasks(&self, builds: bool) -> Applied<Task> {
        Applied(Box::new(self.lazy_pass(Maker::tasks(builds))))
    }

    #[doc(hidden)]
    pub fn runner(&self) -> Runner {
        Runner(self.plan.clone())
    }

    fn lazy_pass<T>(&self, maker: Maker<T>) -> LazyPass<T> {
        let Self { plan, cursor, sampling } = self;
        let loader =
            Self { plan: plan.clone(), cursor: cursor.clone(), sampling: sampling.clone() };
        LazyPass { loader, maker, pass: None }
    }

    /// Moves to where a pass begins, and returns that pass.
    fn begin<T: Send + 'static>(&self, maker: &Maker<T>) -> AnyPass<T> {
        let picked = self.sampling.as_ref().and_then(|it| it.sampler.picked_epoch());
        self.pass(self.cursor.set_epoch(picked.unwrap_or(self.epoch())), maker.clone())
    }

    fn pass<T: Send + 'static>(&self, start: Place, maker: Maker<T>) -> AnyPass<T> {
        let Self { plan, cursor, sampling } = self;
        match sampling {
            None => AnyPass::Ordered(Pass::new(plan, start, cursor.resumed(), maker)),
            Some(sampling) => AnyPass::Sampled(SampledPass::new(plan, sampling, start, maker)),
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("batch_size", &self.batch_size())
            .field("epoch", &self.epoch())
            .finish_non_exhaustive()
    }
}

impl IntoIterator for &Loader {
    type Item = Result<Batch>;
    type IntoIter = Batches;

    fn into_iter(self) -> Batches {
        self.iter()
    }
}

/// One pass of a [`Loader`]. It ends after an error, but for Ctrl-C in Python. In a forked child it
/// carries on by itself.
pub struct Batches(LazyPass<Batch>);

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

struct LazyPass<T> {
    /// It shares its cursor with the loader that made this pass.
    loader: Loader,
    maker: Maker<T>,
    /// `None` until a batch is asked for.
    pass: Option<AnyPass<T>>,
}

enum AnyPass<T> {
    Ordered(Pass<T>),
    Sampled(SampledPass<T>),
}

impl AnyPass<Batch> {
    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Ordered(pass) => pass.size_hint(),
            Self::Sampled(pass) => pass.size_hint(),
        }
    }
}

impl<T: Send + 'static> Fetch<T> for LazyPass<T> {
    fn fetch(&mut self) -> Option<Result<T>> {
        match self.pass.get_or_insert_with(|| self.loader.begin(&self.maker)) {
            AnyPass::Ordered(pass) => pass.fetch(&self.loader.cursor),
            AnyPass::Sampled(pass) => pass.fetch(&self.loader.cursor),
        }
    }

    fn undelivered(&self) -> usize {
        match &self.pass {
            Some(AnyPass::Ordered(pass)) => pass.undelivered(),
            Some(AnyPass::Sampled(pass)) => pass.undelivered(),
            None => 0,
        }
    }

    fn deliver_all_but(&mut self, kept: usize) -> bool {
        match &mut self.pass {
            Some(AnyPass::Ordered(pass)) => pass.deliver_all_but(kept, &self.loader.cursor),
            Some(AnyPass::Sampled(pass)) => pass.deliver_all_but(kept, &self.loader.cursor),
            None => {}
        }
        true
    }
}

impl Batches {
    /// The next batch, which the loader's state does not count until [`Self::deliver`] is called.
    /// This is for a caller that works ahead, such as by copying batches to a device.
    pub fn fetch(&mut self) -> Option<Result<Batch>> {
        self.0.fetch()
    }

    /// Moves the loader past every batch that has been fetched.
    pub fn deliver(&mut self) {
        self.0.deliver_all_but(0);
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.0.fetch_and_deliver()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let LazyPass { loader, maker, pass } = &self.0;
        match pass {
            Some(pass) => pass.size_hint(),
            None => loader.pass(loader.cursor.start(), maker.clone()).size_hint(),
        }
    }
}
