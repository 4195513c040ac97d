//! How many rows a step of a grouped order takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::progress;

/// Fractions of a step are counted in parts of this size, so that every machine agrees.
const ONE: u128 = 1 << 32;

/// The most that a batch's rows times its padded length may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    pub(crate) max_tokens: u32,
    /// A batch's length is rounded up to a multiple of this, and then kept within the bounds.
    pub(crate) multiple_of: u32,
    pub(crate) min_length: u32,
    pub(crate) max_length: u32,
}

impl Budget {
    /// The length of a batch whose longest row has this many items.
    pub(crate) fn padded(&self, longest: u64) -> u64 {
        let rounded = longest.next_multiple_of(self.multiple_of.into());
        rounded.min(self.max_length.into()).max(self.min_length.into())
    }

    /// How many rows a batch may have if its longest has this many items.
    fn capacity(&self, longest: u32) -> u64 {
        (u64::from(self.max_tokens) / self.padded(longest.into())).max(1)
    }
}

/// All that a loader's options add to the way in which a pool is cut into steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    /// A step takes a whole number of *rounds* of this many rows: one round of a batch for each
    /// rank, or under a budget as many as fit, of a row for each rank.
    pub(crate) round: u64,
    pub(crate) budget: Option<Budget>,
    /// Whether the rows that fill no round are dropped. Those must not be chosen by their length.
    pub(crate) drop: bool,
}

impl Rule {
    /// Whether it can be computed with. A saved state could hold anything.
    pub(super) fn is_valid(&self) -> bool {
        self.round > 0 && self.budget.is_none_or(|it| it.multiple_of > 0 && it.min_length > 0)
    }

    /// The rounds in each of the fewest steps that take this many. `length` gives the length of
    /// each row, and the longest come first.
    pub(super) fn fill(&self, rounds: u64, length: impl Fn(usize) -> u32) -> Vec<u64> {
        let (mut steps, mut taken) = (Vec::new(), 0);
        while taken < rounds {
            let fits =
                self.budget.map_or(1, |it| it.capacity(length((taken * self.round) as usize)));
            let size = fits.min(rounds - taken);
            steps.push(size);
            taken += size;
        }
        steps
    }
}

/// How much of a budget a dataset's rows take, whatever their order.
pub(super) struct Demand {
    rows: u64,
    /// The sum of the rows' shares of a batch.
    batches: u128,
    /// The most steps that a pool can lose because each one's shorter rows are padded.
    loss: u128,
}

impl Demand {
    pub(super) fn new(budget: &Budget, lengths: &[u32]) -> Result<Self> {
        let mut rows_by_capacity = BTreeMap::new();
        for some in lengths.chunks(1 << 16) {
            progress::check()?;
            let mut sorted = some.to_vec();
            sorted.sort_unstable();
            for equal in sorted.chunk_by(u32::eq) {
                let capacity = u128::from(budget.capacity(equal[0]));
                *rows_by_capacity.entry(capacity).or_insert(0) += equal.len() as u128;
            }
        }
        let shares =
            rows_by_capacity.iter().map(|(&capacity, rows)| (rows * ONE).div_ceil(capacity));
        // A full step of capacity `a`, before one of capacity `b`, holds shares of `a / b` or more.
        let pairs = rows_by_capacity.keys().zip(rows_by_capacity.keys().skip(1));
        let loss = pairs.map(|(&a, &b)| ((b - a) * ONE).div_ceil(b)).sum();
        Ok(Self { rows: lengths.len() as u64, batches: shares.sum(), loss })
    }

    /// The rows in an average batch.
    pub(super) fn mean_batch_size(&self) -> u64 {
        (u128::from(self.rows) * ONE / self.batches.max(1)).max(1) as u64
    }

    /// A number of steps that is enough, however the rows fall into this many pools.
    pub(super) fn enough_steps(&self, ranks: u64, pools: u64) -> u64 {
        let shares = self.batches.div_ceil(ranks.into()) + u128::from(pools) * self.loss;
        ((shares / ONE) as u64 + pools).min(self.rows / ranks)
    }
}
