//! A caller's function over a loader's batches, and filler for the rows that it fails on.

use std::fmt;
use std::sync::Arc;

use super::Batch;
use super::job::{Fetch, Job, Maker};
use crate::error::{Error, FunctionError, Result};
use crate::progress;

/// If a function fails on every row of a batch, this many others are tried as filler.
const SPARE_ROWS: u64 = 100;
/// A message lists no more rows than this.
const LISTED_ROWS: usize = 256;

/// The fixed part of either kind of loader.
pub(super) trait Builds: Send + Sync {
    fn build_job(&self, job: Job) -> Result<Batch>;

    /// How many rows a job may choose from.
    fn row_count(&self) -> u64;

    /// Whether a bad row makes way for filler.
    fn pads(&self) -> bool;

    /// Whether a batch's rows times its length has a limit.
    fn limits_tokens(&self) -> bool {
        false
    }

    /// A job's row, as the caller knows it.
    fn name_row(&self, row: u64) -> String {
        row.to_string()
    }
}

/// A job, with its batch if the pass has built that.
pub type Task = (Job, Option<Batch>);

/// Runs a function on the jobs of one loader, on any thread.
#[derive(Clone)]
pub struct Runner(pub(super) Arc<dyn Builds>);

impl Runner {
    /// The job's batch.
    pub fn build(&self, job: Job) -> Result<Batch> {
        self.0.build_job(job)
    }

    /// The job's rows, for a message.
    pub fn name_rows(&self, Job { rows, .. }: &Job) -> String {
        let names = Vec::from_iter(rows.iter().take(LISTED_ROWS).map(|&row| self.0.name_row(row)));
        match rows.len() {
            0 => "no rows".into(),
            1 => format!("row {}", names[0]),
            2..=LISTED_ROWS => format!("rows {}", names.join(", ")),
            all => format!("rows {} and {} more", names.join(", "), all - LISTED_ROWS),
        }
    }

    /// What `function` makes of the job's batch. Only its inner error is the fault of a row.
    pub fn apply<T>(
        &self,
        job: &Job,
        batch: Batch,
        function: impl Fn(Batch) -> Result<Result<T, FunctionError>>,
    ) -> Result<T> {
        let source = match function(batch)? {
            Ok(result) => return Ok(result),
            Err(source) => source,
        };
        let is_good = |row| {
            progress::check()?;
            let alone = self.build(job.with_rows([row], 0))?;
            Ok(alone.pad() == 0 && function(alone)?.is_ok())
        };
        if self.0.pads()
            && let Some(mended) = self.without_bad_rows(job, is_good)?
            && let Ok(result) = function(self.build(mended)?)?
        {
            return Ok(result);
        }
        Err(Error::Apply { rows: self.name_rows(job), source })
    }

    /// The job's good rows, and then repeats of them as filler. `None` if all rows are good, or
    /// if no good one can be found: the fault is then the function's.
    fn without_bad_rows(
        &self,
        job: &Job,
        is_good: impl Fn((u64, u64)) -> Result<bool>,
    ) -> Result<Option<Job>> {
        let (mut size, mut good, mut real) = (job.rows.len(), Vec::new(), 0);
        for (slot, (&row, &position)) in job.rows.iter().zip(&job.positions).enumerate() {
            if is_good((row, position))? {
                good.push((row, position));
                real += usize::from(slot + job.pad < size);
            }
        }
        if good.len() == size {
            return Ok(None);
        }
        if good.is_empty() {
            let (all, spares) = (self.0.row_count(), self.0.row_count().min(SPARE_ROWS));
            for row in (0..spares).map(|spare| spare * all / spares) {
                if is_good((row, row))? {
                    good.push((row, row));
                    break;
                }
            }
            // It may be longer than the batch's own rows.
            size = if self.0.limits_tokens() { 1 } else { size };
        }
        let rows = good.iter().copied().cycle().take(size);
        Ok((!good.is_empty()).then(|| job.with_rows(rows, size - real)))
    }

    pub(super) fn maker<T>(
        self,
        function: impl Fn(Batch, u64) -> Result<T, FunctionError> + Send + Sync + 'static,
    ) -> Maker<T> {
        Maker::new(move |job, build| {
            self.apply(&job, build(job.clone())?, |batch| Ok(function(batch, job.key())))
        })
    }
}

impl Maker<Task> {
    pub(super) fn tasks(builds: bool) -> Self {
        let maker = Self::new(move |job, build| {
            let batch = builds.then(|| build(job.clone())).transpose()?;
            Ok((job, batch))
        });
        Self { builds, ..maker }
    }
}

/// A pass that yields what a function makes of each batch. It ends after an error.
///
/// [`Loader::apply`](crate::Loader::apply) and
/// [`MixtureLoader::apply`](crate::MixtureLoader::apply) make one.
pub struct Applied<T>(pub(super) Box<dyn Fetch<T>>);

/// For a caller that keeps several items in hand, as Python does for its thread or its workers.
#[doc(hidden)]
impl<T> Applied<T> {
    /// The next item, which the loader's state does not count until it is delivered.
    pub fn fetch(&mut self) -> Option<Result<T>> {
        self.0.fetch()
    }

    /// How many items have been fetched, and neither delivered nor given up as stale.
    pub fn undelivered(&self) -> usize {
        self.0.undelivered()
    }

    /// Delivers all but the `kept` items that were fetched last. It is false if they are stale.
    pub fn deliver_all_but(&mut self, kept: usize) -> bool {
        self.0.deliver_all_but(kept)
    }

    /// Whether a mixture's loader has been given other weights or another place.
    pub fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}

impl<T> fmt::Debug for Applied<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Applied").finish_non_exhaustive()
    }
}

impl<T> Iterator for Applied<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.0.fetch_and_deliver()
    }
}
