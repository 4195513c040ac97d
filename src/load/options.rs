//! What a loader can be asked for.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::sampler::{AnySampler, BatchSampler};
use crate::error::{Error, Result};
use crate::order::Last;
use crate::transform::Transform;

/// The order in which an epoch visits the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Shuffle {
    /// The dataset's own order.
    #[default]
    Off,
    /// A new permutation of the whole dataset each epoch.
    Whole,
    /// A new permutation that reads one window of blocks at a time, for data larger than memory.
    Block,
    /// Block order in which each rank keeps its rows from epoch to epoch, for data that a machine
    /// must fetch. That needs a `world_size` that divides `window`.
    Sticky,
}

crate::schema::named_by_serde!(Shuffle);

impl From<bool> for Shuffle {
    fn from(shuffle: bool) -> Self {
        if shuffle { Self::Whole } else { Self::Off }
    }
}

/// What a loader does with a row that a transform cannot take, such as a broken image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnBadRow {
    /// Stop with an error that names the row.
    #[default]
    Fail,
    /// Leave it out and add a row of filler, counted by `pad`, so that ranks stay in step.
    Pad,
}

/// The options of [`Dataset::loader`](crate::Dataset::loader).
#[derive(Clone, Debug, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct LoaderOptions {
    /// Rows in a batch, on each rank.
    pub batch_size: usize,
    /// The order of the rows.
    #[setters(into)]
    pub shuffle: Shuffle,
    /// Keys the order and every random transform. Give all ranks the same one.
    pub seed: u64,
    /// What to do when the rows left do not fill a batch on every rank.
    pub last: Last,
    /// This process's number, below `world_size`.
    pub rank: u64,
    /// How many processes share each epoch.
    pub world_size: u64,
    /// How many epochs one pass streams; `None` streams without end. 1 by default.
    #[setters(strip_option = false, into)]
    pub epochs: Option<u64>,
    /// Rows in a block, for [`Shuffle::Block`] and [`Shuffle::Sticky`]. The default is about 1 MiB
    /// of rows.
    pub block_rows: Option<u64>,
    /// Blocks that are drawn from at once, in those orders. 384 by default.
    pub window: Option<u64>,
    /// One weight a row. Each position then draws a row with replacement.
    pub weights: Option<Vec<f64>>,
    /// A column of class ids. Rows are then drawn with replacement, each class equally often.
    /// A null is never drawn, nor the id -1 where the classes have names.
    #[setters(into)]
    pub balance: Option<String>,
    /// A ragged, text or bytes column. Each step then takes rows of about one length in it, from a
    /// pool of the order that the other options give.
    #[setters(into)]
    pub group_by_length: Option<String>,
    /// With `group_by_length`, in place of `batch_size`: the most that a batch's rows times its
    /// padded length may be, on each rank. `batch_size` must then keep its default.
    pub max_tokens: Option<u64>,
    /// Each column's transforms, in the order in which they apply.
    #[setters(skip)]
    pub transforms: BTreeMap<String, Vec<Transform>>,
    /// What to do with a row that a transform cannot take.
    pub on_error: OnBadRow,
    /// The most threads that make batches, counting the caller's. Only those that pay are used.
    /// The default is one a core.
    pub threads: Option<usize>,
    /// The most batches that are made ahead. The default is two more than the threads.
    pub prefetch: Option<usize>,
    #[serde(skip)]
    #[setters(skip)]
    pub(crate) batch_sampler: Option<AnySampler>,
    /// For `rowmap.torch`: a framework will join the ranks' batches, and cut the filler off the end.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub gathered: bool,
    /// For `rowmap.torch`: a number, and a count of workers that take turns at this rank's steps.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub worker: Option<(u64, std::num::NonZeroU64)>,
    /// For `rowmap.torch`: leave the arithmetic on bytes to the caller, as the loader's `scalings`.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub defer_scaling: bool,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        Self {
            batch_size: 1,
            shuffle: Shuffle::Off,
            seed: 0,
            last: Last::Keep,
            rank: 0,
            world_size: 1,
            epochs: Some(1),
            block_rows: None,
            window: None,
            weights: None,
            balance: None,
            group_by_length: None,
            max_tokens: None,
            transforms: BTreeMap::new(),
            on_error: OnBadRow::Fail,
            threads: None,
            prefetch: None,
            batch_sampler: None,
            gathered: false,
            worker: None,
            defer_scaling: false,
        }
    }
}

impl LoaderOptions {
    /// The defaults, with this batch size.
    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, ..Self::default() }
    }

    /// Takes each batch's rows from a sampler. No option that chooses rows may then be set: the
    /// batch size, order, weights, ranks or `last`. Serialising the options leaves it out.
    #[must_use]
    pub fn batch_sampler(self, sampler: impl BatchSampler + 'static) -> Self {
        Self { batch_sampler: Some(AnySampler(AssertUnwindSafe(Arc::new(sampler)))), ..self }
    }

    /// Fails if there is a sampler, and an option that it would overrule.
    pub(super) fn check_sampler(&self) -> Result<()> {
        let plain = Self::default();
        let options = [
            ("batch_size", self.batch_size != plain.batch_size),
            ("shuffle", self.shuffle != plain.shuffle),
            ("last", self.last != plain.last),
            ("rank", self.rank != plain.rank),
            ("world_size", self.world_size != plain.world_size),
            ("block_rows", self.block_rows.is_some()),
            ("window", self.window.is_some()),
            ("weights", self.weights.is_some()),
            ("balance", self.balance.is_some()),
            ("group_by_length", self.group_by_length.is_some()),
            ("max_tokens", self.max_tokens.is_some()),
        ];
        let set = Vec::from_iter(options.iter().filter(|option| option.1).map(|option| option.0));
        if self.batch_sampler.is_none() || set.is_empty() {
            return Ok(());
        }
        Err(Error::usage(format!(
            "a batch_sampler's lists are this rank's batches as they stand, so leave out {}",
            set.join(", ")
        )))
    }

    /// Sets one column's transforms.
    #[must_use]
    pub fn transform(
        mut self,
        column: &str,
        transforms: impl IntoIterator<Item = Transform>,
    ) -> Self {
        self.transforms.insert(column.into(), transforms.into_iter().collect());
        self
    }
}
