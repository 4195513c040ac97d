//! A mixture loader's saved place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plan::MixturePlan;
use crate::error::{Error, Result};
use crate::format::MAX_ROWS;
use crate::load::plan::BatchPlan;
use crate::load::state::order_name;

const VERSION: u32 = 1;

/// Where a mixture's loader stands. It is the same on every rank, and resumes on any number of
/// ranks, with any batch size, weights and sources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MixtureState {
    version: u32,
    /// How many rows all ranks together have been given.
    pub position: u64,
    /// As text, since not every JSON reader keeps 64 bits.
    seed: String,
    /// Each source by its name, and those that earlier runs had.
    pub sources: BTreeMap<String, SourceState>,
}

pub(super) type SourceStates = BTreeMap<String, SourceState>;

/// Where one source of a mixture stands, and in which order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceState {
    /// How many rows it has given, over all its epochs.
    pub position: u64,
    data: String,
    rows: u64,
    order: String,
}

impl SourceState {
    fn new(plan: &BatchPlan, position: u64) -> Self {
        let (data, rows) = (plan.dataset.identity.to_string(), plan.dataset.rows);
        Self { position, data, rows, order: order_name(plan) }
    }
}

impl MixtureState {
    /// `absent` has the sources that a loaded state named and this mixture lacks.
    pub(super) fn new(
        plan: &MixturePlan,
        position: u64,
        drawn: &[u64],
        absent: &SourceStates,
    ) -> Self {
        let own = plan.sources.iter().zip(drawn).map(|(it, &drawn)| SourceState::new(it, drawn));
        let mut sources = absent.clone();
        sources.extend(plan.mixture.names().iter().cloned().zip(own));
        Self { version: VERSION, position, seed: plan.dealer.seed.to_string(), sources }
    }

    /// How many rows each of the plan's sources has given, and the saved sources that it lacks.
    /// It fails unless those that both have are of the same data and order.
    pub(super) fn restore(&self, plan: &MixturePlan) -> Result<(Vec<u64>, SourceStates)> {
        let differs = |what: &str, own: String, saved: String| {
            (own != saved).then(|| Error::mismatch(format!("the saved state's {what}"), own, saved))
        };
        let positions = self.sources.values().map(|source| source.position);
        let furthest = positions.fold(self.position, u64::max);
        if let Some(error) = differs("version", VERSION.to_string(), self.version.to_string())
            .or_else(|| differs("seed", plan.dealer.seed.to_string(), self.seed.clone()))
        {
            return Err(error);
        } else if furthest > MAX_ROWS {
            return Err(Error::mismatch("the saved state's position", "at most 2^53", furthest));
        }
        let (mut absent, mut drawn) = (self.sources.clone(), Vec::new());
        for (name, source) in plan.mixture.names().iter().zip(&plan.sources) {
            let own = SourceState::new(source, 0);
            let saved = absent.remove(name).unwrap_or_else(|| own.clone());
            let pairs = [
                ("row count", own.rows.to_string(), saved.rows.to_string()),
                ("dataset or view", own.data, saved.data),
                ("order", own.order, saved.order),
            ];
            if let Some((what, own, saved)) = pairs.into_iter().find(|(_, own, saved)| own != saved)
            {
                return Err(Error::mismatch(
                    format!("the saved state's {what} of source {name:?}"),
                    own,
                    format!("{saved}; to start it anew, remove it from the state's sources"),
                ));
            }
            drawn.push(saved.position);
        }
        Ok((drawn, absent))
    }
}
