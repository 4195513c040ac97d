//! A loader's fixed part, which makes any batch of any epoch on any thread.

use std::sync::Arc;

use super::batch::{Batch, Indices};
use super::{Dataset, LoaderOptions, OnBadRow, Shuffle};
use crate::error::{Error, Result, require};
use crate::format::MAX_ROWS;
use crate::order::{Blocks, Mode, Runs, Steps, Weights};
use crate::random::Draws;
use crate::schema::Column;
use crate::table::{Held, Scratch};
use crate::threads;
use crate::transform::Pipeline;
use crate::value::{BadRow, Pool};

const MAX_BATCH_SIZE: usize = 1 << 28;
const MAX_PREFETCH: usize = 1 << 16;
/// It divides by 1, 2, 3, 4, 6, 8, 12, 16, 24, 32 and 48 ranks, and leaves each 8 blocks or more.
const DEFAULT_WINDOW: u64 = 384;
const DEFAULT_BLOCK_BYTES: f64 = (1 << 20) as f64;
/// A small dataset gets smaller blocks, so that it still has this many windows' worth to shuffle.
const MIN_DEFAULT_WINDOWS: u64 = 4;
/// How many rows are tried as filler when no row of a batch is good.
const MAX_FILLER_TRIES: u64 = 1000;

pub(super) struct BatchPlan {
    pub(super) dataset: Dataset,
    pub(super) steps: Steps,
    pub(super) mode: Mode,
    /// Whether a batch sampler takes the place of `steps` and `mode`.
    pub(super) is_sampled: bool,
    /// The column whose classes are drawn evenly, and whose nulls never.
    pub(super) balance: Option<String>,
    pub(super) seed: u64,
    pub(super) epochs: Option<u64>,
    pub(super) threads: usize,
    pub(super) prefetch: usize,
    /// A pass makes only every `workers`th of its steps, from the step `worker` on.
    pub(super) worker: u64,
    pub(super) workers: u64,
    pub(super) columns: Arc<[Column]>,
    pipelines: Vec<Pipeline>,
    on_error: OnBadRow,
    pool: Pool,
}

fn mode(dataset: &Dataset, options: &LoaderOptions) -> Result<Mode> {
    let LoaderOptions { shuffle, block_rows, window, weights, balance, .. } = options;
    let blocks = *shuffle == Shuffle::Block;
    require(
        blocks || (block_rows.is_none() && window.is_none()),
        "block_rows and window need shuffle=\"block\"",
    )?;
    let weights = match (weights, balance) {
        (Some(_), Some(_)) => return Err(Error::usage("give weights or balance, not both")),
        (Some(weights), None) if weights.len() as u64 != dataset.rows => {
            return Err(Error::mismatch("the number of weights", dataset.rows, weights.len()));
        }
        (Some(weights), None) => Weights::new(weights.iter().copied())?,
        (None, Some(column)) => {
            let mut weights = vec![0.0; dataset.rows as usize];
            for rows in dataset.rows_by_class(column, false)? {
                rows.iter().for_each(|&row| weights[row as usize] = 1.0 / rows.len() as f64);
            }
            Weights::new(weights)?
        }
        (None, None) if blocks => {
            let window = window.unwrap_or(DEFAULT_WINDOW);
            let by_size = (DEFAULT_BLOCK_BYTES / dataset.row_bytes()) as u64;
            let block_rows = block_rows
                .unwrap_or(by_size.min(dataset.rows / MIN_DEFAULT_WINDOWS / window.max(1)).max(1));
            require(
                [block_rows, window].iter().all(|size| (1..=MAX_ROWS).contains(size)),
                "block_rows and window must be 1 to 2^53",
            )?;
            return Ok(Mode::Block(Blocks { block_rows, window }));
        }
        (None, None) => {
            return Ok(if *shuffle == Shuffle::Off { Mode::Sequential } else { Mode::Shuffled });
        }
    };
    require(
        !blocks,
        "weights and balance draw from the whole dataset, so they cannot use block order",
    )?;
    Ok(Mode::Weighted(Arc::new(weights)))
}

impl BatchPlan {
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        let &LoaderOptions { batch_size, seed, last, rank, world_size, epochs, on_error, .. } =
            options;
        options.check_sampler()?;
        require((1..=MAX_BATCH_SIZE).contains(&batch_size), "batch_size must be 1 to 2^28")?;
        require(
            rank < world_size && world_size <= 1 << 24,
            "rank must be below world_size, and that at most 2^24",
        )?;
        let is_stored_order = options.shuffle == Shuffle::Off
            && options.weights.is_none()
            && options.balance.is_none();
        let runs = match (options.gathered, is_stored_order) {
            (false, _) => Runs::Never,
            (true, false) => Runs::WithFiller,
            (true, true) => Runs::Always,
        };
        let steps = Steps {
            rows: dataset.rows,
            batch_size: batch_size as u64,
            rank,
            world_size,
            last,
            runs,
        };
        require(epochs != Some(0), "epochs must be at least 1")?;
        // The last rank has the fewest steps. Asking for its count makes all ranks fail together.
        require(
            epochs.is_some() || Steps { rank: world_size - 1, ..steps }.count(0) > 0,
            "an endless loader needs at least one batch an epoch on every rank",
        )?;
        let threads = threads::count(options.threads)?;
        let prefetch = options.prefetch.unwrap_or(threads + 2);
        require(prefetch <= MAX_PREFETCH, "prefetch must be at most 65536")?;

        options.transforms.keys().try_for_each(|name| dataset.column(name).map(drop))?;
        let compile = |column: &Column| {
            Pipeline::compile(
                column,
                options.transforms.get(&column.name).map_or(&[], Vec::as_slice),
            )
        };
        let pipelines = dataset.columns.iter().map(compile).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            dataset: dataset.clone(),
            mode: mode(dataset, options)?,
            columns: pipelines.iter().map(|pipeline| pipeline.output().clone()).collect(),
            // Those made ahead and a few that the trainer holds, at two buffers a column.
            pool: Pool::new((prefetch + 4) * 2 * pipelines.len()),
            steps,
            is_sampled: options.batch_sampler.is_some(),
            balance: options.balance.clone(),
            seed,
            epochs,
            threads,
            prefetch,
            worker: options.worker.map_or(0, |(worker, _)| worker),
            workers: options.worker.map_or(1, |(_, workers)| workers.get()),
            pipelines,
            on_error,
        })
    }

    /// How many more epochs a pass streams after this one.
    pub(super) fn epochs_after(&self, epoch: u64) -> u64 {
        self.epochs.map_or(u64::MAX, |epochs| epochs - 1 - epoch % epochs)
    }

    pub(super) fn rows_at(&self, step: u64, epoch: u64) -> Result<Vec<u64>> {
        require(
            !self.is_sampled,
            "only the batch_sampler knows its lists; iterate it, or keep each batch's indices",
        )?;
        let (count, steps) = (self.dataset.rows, self.steps.count(0));
        if step >= steps {
            let mut problem = format!("step {step} is out of range for an epoch of {steps} steps");
            if let Some(epoch) = step.checked_div(steps) {
                let step = step % steps;
                problem += &format!("; counted over epochs, it is step {step} of epoch {epoch}");
            }
            return Err(Error::usage(problem));
        }
        let mut rows = self.steps.positions(step * self.steps.stride());
        rows.iter_mut().for_each(|position| *position %= count);
        self.mode.order(count, self.seed, epoch).apply(&mut rows);
        Ok(rows)
    }

    /// This rank's batch in the step that begins at position `start`.
    pub(super) fn batch(&self, epoch: u64, start: u64, held: Option<&Arc<Held>>) -> Result<Batch> {
        let count = self.dataset.rows;
        let order = self.mode.order(count, self.seed, epoch);
        let positions = self.steps.positions(start);
        let real = positions.partition_point(|&position| position < count);
        self.padded(epoch, positions, real, held, |positions, real| {
            let mut rows = positions.to_vec();
            rows[real..].iter_mut().for_each(|position| *position %= count);
            order.apply(&mut rows);
            rows
        })
    }

    /// The batch of a sampler's list, whose rows stand at the positions from `first` on. Its filler
    /// is the dataset's first rows.
    pub(super) fn listed(&self, rows: &[u64], epoch: u64, first: u64) -> Result<Batch> {
        self.dataset.check_rows(rows.iter().copied())?;
        let positions = Vec::from_iter(first..first + rows.len() as u64);
        self.padded(epoch, positions, rows.len(), None, |positions, real| {
            let listed = positions[..real].iter().map(|at| rows[(at - first) as usize]);
            listed.chain(positions[real..].iter().map(|at| at % self.dataset.rows)).collect()
        })
    }

    /// The batch at these positions, of which those from `real` on are filler. With
    /// [`OnBadRow::Pad`], each bad row makes way for more. `rows_at` takes the same two arguments.
    fn padded(
        &self,
        epoch: u64,
        mut positions: Vec<u64>,
        mut real: usize,
        held: Option<&Arc<Held>>,
        rows_at: impl Fn(&[u64], usize) -> Vec<u64>,
    ) -> Result<Batch> {
        let (size, mut filler) = (positions.len(), 0);
        loop {
            let rows = rows_at(&positions, real);
            let draws = Draws { seed: self.seed, epoch, positions: &positions };
            let (column, BadRow { slot, problem }) = match self.build(&rows, draws, held)? {
                Ok(values) => {
                    return Ok(Batch {
                        columns: self.columns.clone(),
                        values,
                        indices: Indices::List(rows),
                        pad: size - real,
                    });
                }
                Err(bad) => bad,
            };
            if self.on_error == OnBadRow::Fail || filler >= size as u64 + MAX_FILLER_TRIES {
                return Err(Error::row(&self.columns[column].name, rows[slot], problem));
            }
            positions.remove(slot);
            positions.push(filler);
            (filler, real) = (filler + 1, real - usize::from(slot < real));
        }
    }

    pub(super) fn take(&self, rows: &[u64], epoch: u64) -> Result<Batch> {
        self.dataset.check_rows(rows.iter().copied())?;
        let positions = &Vec::from_iter(0..rows.len() as u64);
        let values = self.build(rows, Draws { seed: self.seed, epoch, positions }, None)?.map_err(
            |(column, bad)| Error::row(&self.columns[column].name, rows[bad.slot], bad.problem),
        )?;
        let (columns, indices) = (self.columns.clone(), Indices::List(rows.into()));
        Ok(Batch { columns, values, indices, pad: 0 })
    }

    #[expect(clippy::type_complexity)]
    fn build(
        &self,
        rows: &[u64],
        draws: Draws<'_>,
        held: Option<&Arc<Held>>,
    ) -> Result<Result<Vec<(crate::value::Value, Vec<bool>)>, (usize, BadRow)>> {
        let scratch = Scratch::over(held.cloned());
        let all: Vec<usize> = (0..self.pipelines.len()).collect();
        let mut values = Vec::with_capacity(all.len());
        for (column, mut cells) in
            self.dataset.gather(&all, rows, &scratch)?.into_iter().enumerate()
        {
            cells.nulls.resize(if self.columns[column].nullable { rows.len() } else { 0 }, false);
            match self.pipelines[column].run(&cells, draws, &self.pool)? {
                Ok(value) => values.push((value, cells.nulls)),
                Err(bad) => return Ok(Err((column, bad))),
            }
        }
        Ok(Ok(values))
    }
}
