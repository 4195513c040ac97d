//! One batch before it is built, and what a pass makes of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Batch;
use crate::error::Result;
use crate::random::{Draws, Purpose, Stream};

/// All that decides one batch of a loader. Any process that has the same loader can build it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub(super) seed: u64,
    pub(super) epoch: u64,
    /// Each row's place in the order, which keys its draws.
    pub(super) positions: Vec<u64>,
    /// In a mixture, they count through all the sources.
    pub(super) rows: Vec<u64>,
    /// How many of the last rows are filler.
    pub(super) pad: usize,
    /// In a mixture, the weights that the rows were drawn by. They decide its filler.
    pub(super) weights: Option<Arc<[f64]>>,
}

impl Job {
    /// The key of draws that belong to the whole batch.
    pub fn key(&self) -> u64 {
        let first = self.positions.first().copied().unwrap_or(u64::MAX);
        Stream::new(Purpose::Batch, &[self.seed, self.epoch, first]).next()
    }

    /// The rows, and what their transforms draw from.
    pub(super) fn take_rows(&mut self) -> (Vec<u64>, Draws<'_>) {
        let draws = Draws { seed: self.seed, epoch: self.epoch, positions: &self.positions };
        (std::mem::take(&mut self.rows), draws)
    }

    /// The job of these rows, each with its position, in the same epoch.
    pub(super) fn with_rows(&self, rows: impl IntoIterator<Item = (u64, u64)>, pad: usize) -> Self {
        let (rows, positions) = rows.into_iter().unzip();
        Self { rows, positions, pad, weights: self.weights.clone(), ..*self }
    }
}

/// Builds a job's batch, from the window that the pass has read ahead.
type Build<'a> = &'a dyn Fn(Job) -> Result<Batch>;
type Make<T> = dyn Fn(Job, Build<'_>) -> Result<T> + Send + Sync;

/// Turns each job of a pass into what the pass yields.
pub(super) struct Maker<T> {
    pub(super) make: Arc<Make<T>>,
    /// If it builds no batch, the pass needs no threads, and reads ahead for other processes.
    pub(super) builds: bool,
}

impl<T> Maker<T> {
    pub(super) fn new(make: impl Fn(Job, Build<'_>) -> Result<T> + Send + Sync + 'static) -> Self {
        Self { make: Arc::new(make), builds: true }
    }
}

impl Maker<Batch> {
    pub(super) fn plain() -> Self {
        Self::new(|job, build| build(job))
    }
}

impl<T> Clone for Maker<T> {
    fn clone(&self) -> Self {
        Self { make: self.make.clone(), builds: self.builds }
    }
}

/// A pass of either kind of loader, whose state counts an item only once it is delivered.
pub(super) trait Fetch<T>: Send + Sync {
    fn fetch(&mut self) -> Option<Result<T>>;

    /// How many items have been fetched, and neither delivered nor given up as stale.
    fn undelivered(&self) -> usize;

    /// Delivers all but the `kept` items that were fetched last. It is false if they are stale.
    fn deliver_all_but(&mut self, kept: usize) -> bool;

    /// Whether the loader has left the place from which the undelivered items were fetched.
    fn is_stale(&self) -> bool {
        false
    }

    fn fetch_and_deliver(&mut self) -> Option<Result<T>> {
        loop {
            let item = self.fetch();
            // Another thread may have moved the loader meanwhile.
            if self.deliver_all_but(0) {
                return item;
            }
        }
    }
}
