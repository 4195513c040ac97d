//! A mixture's loader: one stream without end, and a place in it that can be saved.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use serde::Serialize;

use super::pass::MixturePass;
use super::place::Place;
use super::plan::MixturePlan;
use super::stage::Stage;
use super::{Mixture, MixtureBatches, MixtureOptions, MixtureState, in_order};
use crate::error::{Error, FunctionError, Result};
use crate::format::MAX_ROWS;
use crate::load::job::Maker;
use crate::load::{Applied, Batch, Runner, Task};
use crate::schema::Column;
use crate::transform::Scaling;

/// Draws batches from a [`Mixture`] without end. Each source is used up before any of its rows
/// comes again, and every pass goes on after the last batch that was delivered.
pub struct MixtureLoader {
    plan: Arc<MixturePlan>,
    place: Arc<ArcSwap<Place>>,
}

/// How much one source has given, to all ranks together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Drawn {
    /// The number of rows.
    pub rows: u64,
    /// That number, over the source's length.
    pub epochs: f64,
}

impl Mixture {
    /// A loader over these sources. Its transforms are checked and compiled here.
    pub fn loader(&self, options: &MixtureOptions) -> Result<MixtureLoader> {
        let plan = Arc::new(MixturePlan::new(self, options)?);
        let stage = Stage::new(self.names(), self.weights.to_vec(), 0, &vec![0; self.names.len()]);
        let place = ArcSwap::from_pointee(Place::new(stage, Default::default()));
        Ok(MixtureLoader { plan, place: place.into() })
    }
}

impl MixtureLoader {
    /// The mixture that it draws from.
    pub fn mixture(&self) -> &Mixture {
        &self.plan.mixture
    }

    /// The rows in a batch.
    pub fn batch_size(&self) -> usize {
        self.plan.joined.batch_size
    }

    /// The columns of a batch, after the transforms.
    pub fn columns(&self) -> &[Column] {
        self.plan.joined.builder.columns.whole()
    }

    /// The arithmetic that `defer_scaling` has left to the caller.
    #[doc(hidden)]
    pub fn scalings(&self) -> &[Scaling] {
        &self.plan.joined.builder.scalings
    }

    /// Null labels that its batches will give as 0, and what will make it slow, each with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        self.plan.warnings()
    }

    /// The weights that the next batch is drawn by, in the order of the sources.
    pub fn weights(&self) -> Vec<f64> {
        self.place.load().stage().weights.to_vec()
    }

    /// Changes the weights from the next undelivered batch on. Each source needs one, and all
    /// ranks must make the call after the same step.
    pub fn set_weights(&self, weights: &[(impl AsRef<str>, f64)]) -> Result<()> {
        let names = &self.plan.mixture.names;
        let weights = in_order(names, weights)?;
        if weights != self.weights() {
            self.place.rcu(|place| place.reweighted(names, weights.clone()));
        }
        Ok(())
    }

    /// How much each source has given so far, in the order of the sources.
    pub fn drawn(&self) -> Vec<Drawn> {
        let drawn = self.place.load().drawn().into_iter().zip(self.plan.mixture.sources());
        drawn
            .map(|(rows, source)| Drawn { rows, epochs: rows as f64 / source.rows as f64 })
            .collect()
    }

    /// The place after the last batch that was delivered.
    #[doc(alias = "state_dict")]
    pub fn state(&self) -> MixtureState {
        let place = self.place.load();
        MixtureState::new(&self.plan, place.position, &place.drawn(), &place.history.absent)
    }

    /// Goes on from a saved place, with this loader's own weights. A source that the state lacks
    /// starts at its beginning, and one that this mixture lacks stays in later states as it was.
    #[doc(alias = "load_state_dict")]
    pub fn load_state(&self, state: &MixtureState) -> Result<()> {
        let (drawn, absent) = state.restore(&self.plan)?;
        let stage = Stage::new(self.plan.mixture.names(), self.weights(), state.position, &drawn);
        self.place.store(Place::new(stage, absent).into());
        Ok(())
    }

    /// Moves past this many steps, at the present weights. This reads nothing.
    pub fn skip(&self, steps: u64) -> Result<()> {
        let positions = self.positions_of(steps)?;
        self.place.rcu(|place| place.after(positions));
        Ok(())
    }

    fn positions_of(&self, steps: u64) -> Result<u64> {
        let positions = steps.checked_mul(self.plan.dealer.stride()).filter(|&it| it <= MAX_ROWS);
        positions.ok_or_else(|| Error::usage(format!("step {steps} lies past 2^53 rows")))
    }

    /// The [`Batch::indices`] of this rank's batch at a step. This reads nothing, and the loader
    /// does not move.
    ///
    /// Steps count from the stream's start, at this loader's batch size and ranks. A past step has
    /// the weights that it was drawn by, and a coming one the present weights. A step before the
    /// last [`Self::load_state`], or before the last 1,000 changes of weights, is an error.
    pub fn rows_at(&self, step: u64) -> Result<Vec<u64>> {
        Ok(self.at(step)?.1)
    }

    /// The [`Batch::source`] of the same batch.
    pub fn sources_at(&self, step: u64) -> Result<Vec<u32>> {
        Ok(self.at(step)?.0)
    }

    fn at(&self, step: u64) -> Result<(Vec<u32>, Vec<u64>)> {
        let (place, stride) = (self.place.load_full(), self.plan.dealer.stride());
        // A resume with another stride leaves the steps off its multiples.
        let start = self.positions_of(step)? + place.position % stride;
        let stage = place.stage_at(start).map_err(|first| {
            Error::usage(format!(
                "this loader knows the weights only from step {} on; for step {step}, ask one \
                 that is new or has loaded an earlier state, and has the weights of that time",
                first / stride
            ))
        })?;
        self.plan.rows_at(stage, start)
    }

    /// A pass, which has no end.
    pub fn iter(&self) -> MixtureBatches {
        MixtureBatches(self.pass(Maker::plain()))
    }

    /// A pass that yields what `function` makes of each batch, as
    /// [`Loader::apply`](crate::Loader::apply) does.
    pub fn apply<T: Send + 'static>(
        &self,
        function: impl Fn(Batch, u64) -> Result<T, FunctionError> + Send + Sync + 'static,
    ) -> Applied<T> {
        Applied(Box::new(self.pass(self.runner().maker(function))))
    }

    /// A pass of tasks for [`Self::runner`], which have their batches if it `builds` them.
    #[doc(hidden)]
    pub fn tasks(&self, builds: bool) -> Applied<Task> {
        Applied(Box::new(self.pass(Maker::tasks(builds))))
    }

    #[doc(hidden)]
    pub fn runner(&self) -> Runner {
        Runner(self.plan.clone())
    }

    fn pass<T: Send + 'static>(&self, maker: Maker<T>) -> MixturePass<T> {
        MixturePass::new(self.plan.clone(), self.place.clone(), maker)
    }
}

impl fmt::Debug for MixtureLoader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MixtureLoader")
            .field("mixture", self.mixture())
            .field("batch_size", &self.batch_size())
            .finish_non_exhaustive()
    }
}

impl IntoIterator for &MixtureLoader {
    type Item = Result<Batch>;
    type IntoIter = MixtureBatches;

    fn into_iter(self) -> MixtureBatches {
        self.iter()
    }
}
