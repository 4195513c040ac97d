//! Maps each position of an epoch to a row: pure arithmetic, fixed by format-spec.md.

mod blocks;
mod groups;
mod permutation;
mod shares;
mod steps;
mod sticky;
mod weights;

use std::sync::Arc;

pub(crate) use blocks::{BlockOrder, Blocks};
pub(crate) use groups::{Budget, Cut, Groups, Layout, Pool, Rule, changed_cuts};
pub(crate) use permutation::Permutation;
pub(crate) use shares::{Dealer, MAX_SOURCES, Shares, source_seed};
pub use steps::Last;
pub(crate) use steps::{Runs, Steps};
pub(crate) use sticky::STICKY_RUN;
pub(crate) use weights::Weights;

use crate::random::{Purpose, Stream};

/// `sum % len` for a sum below twice `len`, without a division.
fn wrapping_mod(sum: u64, len: u64) -> u64 {
    sum.min(sum.wrapping_sub(len))
}

/// How an epoch's rows are ordered.
#[derive(Clone)]
pub(crate) enum Mode {
    Sequential,
    Shuffled,
    Block(Blocks),
    Weighted(Arc<Weights>),
}

/// One epoch's order.
pub(crate) enum Order<'a> {
    Sequential,
    Shuffled(Permutation),
    Block(BlockOrder),
    Weighted { weights: &'a Weights, seed: u64, epoch: u64 },
}

impl Mode {
    /// Whether each batch draws from all over the rows.
    pub(crate) fn is_scattered(&self) -> bool {
        matches!(self, Self::Shuffled | Self::Weighted(_))
    }

    pub(crate) fn order(&self, rows: u64, seed: u64, epoch: u64) -> Order<'_> {
        match self {
            Self::Sequential => Order::Sequential,
            Self::Shuffled => Order::Shuffled(Permutation::new(
                rows,
                Stream::new(Purpose::Shuffle, &[seed, epoch]),
            )),
            Self::Block(blocks) => Order::Block(BlockOrder::new(rows, *blocks, seed, epoch)),
            Self::Weighted(weights) => Order::Weighted { weights, seed, epoch },
        }
    }
}

impl Order<'_> {
    /// Replaces each position, which is below the row count, by the row at that position.
    pub(crate) fn apply(&self, positions: &mut [u64]) {
        match self {
            Self::Sequential => {}
            Self::Shuffled(permutation) => permutation.apply(positions),
            Self::Block(blocks) => blocks.apply(positions),
            Self::Weighted { weights, seed, epoch } => {
                for at in positions {
                    *at = weights.draw(Stream::new(Purpose::Weighted, &[*seed, *epoch, *at]));
                }
            }
        }
    }
}
