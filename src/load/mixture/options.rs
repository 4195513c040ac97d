//! What a mixture's loader can be asked for.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::load::{LoaderOptions, OnBadRow, Shuffle};
use crate::transform::Transform;

/// The options of [`Mixture::loader`](crate::Mixture::loader). They are those of [`LoaderOptions`]
/// that apply to a stream without end, and have its defaults except for `shuffle`.
#[derive(Clone, Debug, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct MixtureOptions {
    /// Rows in a batch, on each rank.
    pub batch_size: usize,
    /// The order of each source's own rows. [`Shuffle::Whole`] by default.
    #[setters(into)]
    pub shuffle: Shuffle,
    /// Keys the order and every random transform. Give all ranks the same one.
    pub seed: u64,
    /// This process's number, below `world_size`.
    pub rank: u64,
    /// How many processes share the stream.
    pub world_size: u64,
    /// Rows in a block of each source, for [`Shuffle::Block`] and [`Shuffle::Sticky`].
    pub block_rows: Option<u64>,
    /// Blocks of each source that are drawn from at once, in those orders.
    pub window: Option<u64>,
    /// Each column's transforms, in the order in which they apply.
    #[setters(skip)]
    pub transforms: BTreeMap<String, Vec<Transform>>,
    /// What to do with a row that a transform cannot take.
    pub on_error: OnBadRow,
    /// Threads that make batches, counting the caller's.
    pub threads: Option<usize>,
    /// The most batches that are made ahead.
    pub prefetch: Option<usize>,
    /// For `rowmap.torch`: a number, and a count of workers that take turns at this rank's steps.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub worker: Option<(u64, NonZeroU64)>,
    /// For `rowmap.torch`: leave the arithmetic on bytes to the caller, as the loader's `scalings`.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub defer_scaling: bool,
}

impl Default for MixtureOptions {
    fn default() -> Self {
        let plain = LoaderOptions::default();
        Self {
            batch_size: plain.batch_size,
            shuffle: Shuffle::Whole,
            seed: plain.seed,
            rank: plain.rank,
            world_size: plain.world_size,
            block_rows: plain.block_rows,
            window: plain.window,
            transforms: plain.transforms,
            on_error: plain.on_error,
            threads: plain.threads,
            prefetch: plain.prefetch,
            worker: plain.worker,
            defer_scaling: plain.defer_scaling,
        }
    }
}

impl MixtureOptions {
    /// The defaults, with this batch size.
    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, ..Self::default() }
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
