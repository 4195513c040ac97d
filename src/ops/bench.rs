//! Measures how fast a dataset delivers batches on this machine.

use std::fmt;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::load::{Dataset, LoaderOptions, Shuffle};
use crate::progress::Progress;

/// The options of [`Dataset::bench`].
#[derive(Clone, Debug, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct BenchOptions {
    /// Rows in a batch: 256 by default.
    pub batch_size: usize,
    /// The order of the rows: a whole-dataset shuffle by default.
    #[setters(into)]
    pub shuffle: Shuffle,
    /// Threads that make batches: one a core by default.
    pub threads: Option<usize>,
    /// How long each of the two measurements may take: 1 second by default.
    pub seconds: f64,
    /// A handle through which to cancel.
    #[serde(skip)]
    pub progress: Progress,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self {
            batch_size: 256,
            shuffle: Shuffle::Whole,
            threads: None,
            seconds: 1.0,
            progress: Progress::default(),
        }
    }
}

/// How fast batches came, with no transforms and a consumer that does nothing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bench {
    /// The time from making the loader to its first batch.
    pub first_batch_seconds: f64,
    /// The rate in the first epoch, which maps and checks what it reads.
    pub first_epoch_rows_per_second: f64,
    /// The rate after that.
    pub rows_per_second: f64,
    /// The same in bytes of values.
    pub bytes_per_second: f64,
    /// Whether the first epoch was finished in time. If not, the later rate begins within it.
    pub first_epoch_finished: bool,
    /// What the loader warned of.
    pub warnings: Vec<String>,
}

impl Dataset {
    /// Draws batches for a short while, and says how fast they came.
    pub fn bench(&self, options: &BenchOptions) -> Result<Bench> {
        let limit = Duration::try_from_secs_f64(options.seconds).map_err(|_| {
            Error::usage(format!("seconds must be 0 or more, and finite, not {}", options.seconds))
        })?;
        if self.is_empty() {
            return Err(Error::usage("a dataset with no rows has no speed to measure"));
        }
        let wanted = LoaderOptions::new(options.batch_size).shuffle(options.shuffle).epochs(None);
        let start = Instant::now();
        let loader = self.loader(&LoaderOptions { threads: options.threads, ..wanted })?;
        let (mut batches, mut first_batch) = (loader.iter(), None);
        options.progress.begin("measuring", 0);
        let mut rate = |since: Instant, most: u64| -> Result<f64> {
            let mut rows = 0;
            while rows < most && (rows == 0 || since.elapsed() < limit) {
                rows += batches.next().transpose()?.map_or(most, |batch| batch.len() as u64);
                first_batch.get_or_insert_with(|| start.elapsed());
                options.progress.advance(0)?;
            }
            Ok(rows as f64 / since.elapsed().as_secs_f64())
        };
        let first_epoch_rows_per_second = rate(start, self.len())?;
        let first_epoch_finished = loader.epoch() > 0;
        let rows_per_second = rate(Instant::now(), u64::MAX)?;
        Ok(Bench {
            first_batch_seconds: first_batch.unwrap_or_default().as_secs_f64(),
            first_epoch_rows_per_second,
            rows_per_second,
            bytes_per_second: rows_per_second * self.row_bytes(),
            first_epoch_finished,
            warnings: loader.warnings(),
        })
    }
}

impl fmt::Display for Bench {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let later = if self.first_epoch_finished { "later epochs" } else { "later in it " };
        writeln!(f, "first batch   {:.2} ms", self.first_batch_seconds * 1e3)?;
        writeln!(f, "first epoch   {:.0} rows/s", self.first_epoch_rows_per_second)?;
        write!(
            f,
            "{later}  {:.0} rows/s, {}/s",
            self.rows_per_second,
            ByteSize(self.bytes_per_second as u64)
        )
    }
}
