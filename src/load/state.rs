//! A loader's saved place.

use serde::{Deserialize, Serialize};

use super::cursor::Place;
use super::plan::{BatchPlan, balanced};
use super::view::Omit;
use crate::error::{Error, Result};
use crate::order::{Blocks, Cut, Mode, Weights, changed_cuts};

const VERSION: u32 = 1;

/// Where a loader stands, and in which order. It is the same on every rank, and resumes on any
/// number of ranks with any batch size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoaderState {
    version: u32,
    /// The epoch in progress.
    pub epoch: u64,
    /// How many of its positions all ranks together have been given; with a batch sampler, how
    /// many of its lists this rank has.
    pub position: u64,
    data: String,
    rows: u64,
    order: String,
    /// As text, since not every JSON reader keeps 64 bits.
    seed: String,
    /// In a grouped order, how the pool that `position` lies in has been cut into steps. It is JSON
    /// text, and there at every step, since some checkpoints load only a new loader's keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cuts: Option<String>,
}

fn weighted_order(weights: &Weights) -> String {
    format!("weights={:.32}", weights.digest.to_hex().as_str())
}

/// What a state calls the order of a plan's rows.
pub(super) fn order_name(plan: &BatchPlan) -> String {
    match &plan.mode {
        _ if plan.is_sampled => "batch_sampler".into(),
        Mode::Sequential => "sequential".into(),
        Mode::Shuffled => "shuffled".into(),
        Mode::Block(Blocks { block_rows, window, is_sticky }) => {
            let kind = if *is_sticky { "sticky " } else { "" };
            format!("{kind}block_rows={block_rows} window={window}")
        }
        Mode::Weighted(weights) => weighted_order(weights),
    }
}

impl LoaderState {
    pub(super) fn new(plan: &BatchPlan, Place { epoch, position }: Place, cuts: &[Cut]) -> Self {
        let mut order = order_name(plan);
        if let Some(grouping) = &plan.grouping {
            order += &format!(" group_by_length={:.32}", grouping.digest.to_hex().as_str());
        }
        let (data, rows) = (plan.dataset.identity.to_string(), plan.dataset.rows);
        let seed = plan.seed.to_string();
        let cuts = plan.groups().map(|_| serde_json::json!(cuts).to_string());
        Self { version: VERSION, epoch, position, data, rows, order, seed, cuts }
    }

    /// Those of a grouped order.
    pub(super) fn cuts(&self) -> Result<Vec<Cut>> {
        let cuts = self.cuts.as_deref().and_then(|text| serde_json::from_str(text).ok());
        cuts.ok_or_else(changed_cuts)
    }

    /// Fails unless this state was saved by a loader with the same data and order.
    pub(super) fn check(&self, plan: &BatchPlan) -> Result<()> {
        let mut own = Self::new(plan, Place::start_of(0), &[]);
        // Release 1 balanced over the id -1 too. Draws are independent, so its place still holds.
        if let Some(column) = &plan.balance
            && (own.data == self.data && own.order != self.order)
            && self.order == weighted_order(&balanced(&plan.dataset, column, Omit::Nulls)?)
        {
            own.order.clone_from(&self.order);
        }
        let pairs = [
            ("version", own.version.to_string(), self.version.to_string()),
            ("row count", own.rows.to_string(), self.rows.to_string()),
            ("dataset or view", own.data, self.data.clone()),
            ("order", own.order, self.order.clone()),
            ("seed", own.seed, self.seed.clone()),
        ];
        if let Some((what, own, saved)) = pairs.into_iter().find(|(_, own, saved)| own != saved) {
            return Err(Error::mismatch(format!("the saved state's {what}"), own, saved));
        }
        if self.position > self.rows && !plan.is_sampled {
            return Err(Error::mismatch(
                "the saved state's position",
                format!("at most {}", self.rows),
                self.position,
            ));
        }
        Ok(())
    }
}
