//! A loader's fixed part, which makes any batch of any epoch on any thread.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::ahead::{Helpers, SharedPace};
use super::apply::Builds;
use super::builder::BatchBuilder;
use super::cursor::Place;
use super::filler::Filler;
use super::grouping::Grouping;
use super::job::Job;
use super::row_major::RowMajor;
use super::sweep::Sweep;
use super::view::Omit;
use super::{Batch, Dataset, LoaderOptions, OnBadRow, Shuffle};
use crate::error::{Count, Error, Result, require};
use crate::format::MAX_ROWS;
use crate::order::{Blocks, Groups, Last, Layout, Mode, Pool, Runs, Steps, Weights};
use crate::random::Draws;
use crate::table::Held;
use crate::value::spans;
use crate::{memory, progress, threads};

/// Times the most ranks, it leaves room for a position's arithmetic in 64 bits.
const MAX_PADDED_SIZE: u64 = 1 << 38;
const MAX_PREFETCH: usize = 1 << 16;
/// It divides by 1, 2, 3, 4, 6, 8, 12, 16, 24, 32 and 48 ranks, and leaves each 8 blocks or more.
const DEFAULT_WINDOW: u64 = 384;
const DEFAULT_BLOCK_BYTES: f64 = (1 << 20) as f64;
/// A small dataset gets smaller blocks, so that it still has this many windows' worth to shuffle.
const MIN_DEFAULT_WINDOWS: u64 = 4;
const LOWER_BATCH_SIZE: &str = "lower batch_size";
const FEWER_ROWS: &str = "give fewer rows at a time";

pub(super) struct BatchPlan {
    pub(super) dataset: Dataset,
    /// As it was asked for. That of `steps` is no larger than makes a difference.
    pub(super) batch_size: usize,
    pub(super) steps: Steps,
    pub(super) mode: Mode,
    /// If there is one, it makes the steps, and `steps` only deals each one out to the ranks.
    pub(super) grouping: Option<Grouping>,
    /// Whether a batch sampler takes the place of `steps` and `mode`.
    pub(super) is_sampled: bool,
    /// The column whose classes are drawn evenly, and whose unlabelled rows never.
    pub(super) balance: Option<String>,
    pub(super) seed: u64,
    pub(super) epochs: Option<u64>,
    pub(super) threads: usize,
    pub(super) prefetch: usize,
    /// A pass makes only every `workers`th of its steps, from the step `worker` on.
    pub(super) worker: u64,
    pub(super) workers: u64,
    pub(super) builder: BatchBuilder,
    on_error: OnBadRow,
    filler: Filler,
    pace: SharedPace,
    sweep: OnceBox<Sweep>,
}

/// One step of all ranks.
pub(super) struct Step {
    pub(super) epoch: u64,
    /// The state's positions before and after it. It may reach past the epoch's end.
    pub(super) span: Range<u64>,
    /// In a grouped order, its epoch's pools and its own.
    pub(super) group: Option<(Arc<Layout>, Arc<Pool>)>,
}

impl Step {
    /// Its epoch, and the position at which it begins, or its pool does.
    pub(super) fn entry(&self) -> (u64, u64) {
        (self.epoch, self.group.as_ref().map_or(self.span.start, |(_, pool)| pool.start()))
    }
}

/// A weight for each row, such that every class of `column` has the same total.
pub(super) fn balanced(dataset: &Dataset, column: &str, omit: Omit) -> Result<Weights> {
    let what = format_args!("balancing {} rows", dataset.rows);
    let remedy = "balance a smaller dataset, and give its loader epochs";
    // Besides the weights, each class's rows are listed.
    memory::require(dataset.rows * 16, what, remedy)?;
    let classes = dataset.rows_by_class(column, omit)?;
    if classes.is_empty() && dataset.rows > 0 {
        return Err(Error::usage(format!(
            "no row has a class in {column:?}, so none can be drawn"
        )));
    }
    let mut weights = memory::zeroed(dataset.rows, what, remedy)?;
    for mut rows in classes {
        let weight = 1.0 / rows.len() as f64;
        progress::check()?;
        progress::in_chunks(&mut rows, |rows| {
            rows.iter().for_each(|&row| weights[row as usize] = weight);
        })?;
    }
    Weights::new(weights)
}

fn mode(dataset: &Dataset, options: &LoaderOptions) -> Result<Mode> {
    let LoaderOptions { shuffle, block_rows, window, weights, balance, .. } = options;
    let is_sticky = *shuffle == Shuffle::Sticky;
    let blocks = is_sticky || *shuffle == Shuffle::Block;
    require(
        blocks || (block_rows.is_none() && window.is_none()),
        "block_rows and window need shuffle=\"block\" or \"sticky\"",
    )?;
    let weights = match (weights, balance) {
        (Some(_), Some(_)) => return Err(Error::usage("give weights or balance, not both")),
        (Some(weights), None) if weights.len() as u64 != dataset.rows => {
            return Err(Error::mismatch("the number of weights", dataset.rows, weights.len()));
        }
        (Some(weights), None) => {
            let mut copy = memory::list(dataset.rows, "the rows' weights", "take a subset")?;
            for span in spans(weights.len(), size_of::<f64>()) {
                copy.extend_from_slice(&weights[span?]);
            }
            Weights::new(copy)?
        }
        (None, Some(column)) => balanced(dataset, column, Omit::Unlabelled)?,
        (None, None) if blocks => {
            let window = window.unwrap_or(DEFAULT_WINDOW);
            let by_size = (DEFAULT_BLOCK_BYTES / dataset.order_row_bytes()) as u64;
            let block_rows = block_rows
                .unwrap_or(by_size.min(dataset.rows / MIN_DEFAULT_WINDOWS / window.max(1)).max(1));
            require(
                [block_rows, window].iter().all(|size| (1..=MAX_ROWS).contains(size)),
                "block_rows and window must be 1 to 2^53",
            )?;
            return Ok(Mode::Block(Blocks { block_rows, window, is_sticky }));
        }
        (None, None) => {
            return Ok(if *shuffle == Shuffle::Off { Mode::Sequential } else { Mode::Shuffled });
        }
    };
    require(
        !blocks,
        "weights and balance draw from the whole dataset, so they cannot use block order, sticky or not",
    )?;
    Ok(Mode::Weighted(Arc::new(weights)))
}

impl BatchPlan {
    pub(super) fn new(dataset: &Dataset, options: &LoaderOptions) -> Result<Self> {
        let &LoaderOptions { batch_size, seed, last, rank, world_size, epochs, on_error, .. } =
            options;
        options.check_sampler()?;
        require(batch_size > 0, "batch_size must be at least 1")?;
        require(
            last != Last::Pad || batch_size as u64 <= MAX_PADDED_SIZE,
            "batch_size must be at most 2^38 with last=\"pad\"",
        )?;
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
            batch_size: match last {
                Last::Pad => batch_size as u64,
                _ => (batch_size as u64).min(dataset.rows.div_ceil(world_size) + 1),
            },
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

        // Those made ahead, and a few that the trainer holds.
        let batches = prefetch + 4;
        let mut builder =
            BatchBuilder::new(dataset, &options.transforms, batches, options.defer_scaling)?;
        let mode = mode(dataset, options)?;
        let (worker, workers) = options.worker.map_or((0, 1), |(own, all)| (own, all.get()));
        if mode.is_scattered() {
            let (columns, readers) =
                (builder.unchanged_columns(), world_size.saturating_mul(workers));
            builder.row_major = RowMajor::new(dataset, columns, readers, batches);
        }
        Ok(Self {
            dataset: dataset.clone(),
            grouping: Grouping::new(dataset, options, &mode, &steps)?,
            mode,
            batch_size,
            steps,
            is_sampled: options.batch_sampler.is_some(),
            balance: options.balance.clone(),
            seed,
            epochs,
            threads,
            prefetch,
            worker,
            workers,
            builder,
            on_error,
            filler: Filler::default(),
            pace: SharedPace::default(),
            sweep: OnceBox::new(),
        })
    }

    pub(super) fn groups(&self) -> Option<&Groups> {
        self.grouping.as_ref().map(|grouping| &grouping.groups)
    }

    pub(super) fn has_budget(&self) -> bool {
        self.groups().is_some_and(Groups::has_budget)
    }

    /// This rank's steps in a whole epoch.
    pub(super) fn epoch_steps(&self) -> u64 {
        self.steps_from(0, None)
    }

    /// This rank's steps from the start of an epoch on, or from where it was `resumed`.
    pub(super) fn steps_from(&self, position: u64, resumed: Option<&Layout>) -> u64 {
        let Some(groups) = self.groups() else { return self.steps.count(position) };
        let last = Steps { rows: groups.remainder(position), ..self.steps };
        resumed.map_or(groups.steps, Layout::steps) + last.count(0)
    }

    /// Whether other ranks have a step after this one, where this rank has none.
    pub(super) fn others_go_on(&self, step: &Step) -> bool {
        match step.group {
            Some(_) => {
                Steps { rows: self.dataset.rows - step.span.end, ..self.steps }.others_go_on(0)
            }
            None => self.steps.others_go_on(step.span.end),
        }
    }

    /// The rows of this rank's batches, or their average.
    pub(super) fn usual_size(&self) -> u64 {
        match self.groups() {
            Some(groups) if groups.has_budget() => groups.step_rows / self.steps.world_size,
            _ => self.steps.size(0),
        }
    }

    /// One of the steps that [`Self::steps_from`] counts.
    pub(super) fn step(
        &self,
        Place { epoch, position }: Place,
        resumed: Option<&Arc<Layout>>,
        number: u64,
    ) -> Result<Step> {
        let Some(groups) = self.groups() else {
            let start = position + number * self.steps.stride();
            return Ok(Step { epoch, span: start..start + self.steps.stride(), group: None });
        };
        let layout = resumed.map_or_else(|| groups.layout(epoch), |it| Ok(it.clone()))?;
        let (pool, span) = groups.step(&layout, number)?;
        Ok(Step { epoch, span, group: Some((layout, pool)) })
    }

    /// What deals a step out to the ranks, and where the step begins in it. A grouped step is dealt
    /// as an epoch of its own, so its filler is its own rows.
    fn dealer(&self, step: &Step) -> (Steps, u64) {
        if step.group.is_none() {
            return (self.steps, step.span.start);
        }
        let rows = step.span.end - step.span.start;
        let batch_size = self.steps.batch_size.max(rows / self.steps.world_size);
        (Steps { rows, batch_size, ..self.steps }, 0)
    }

    /// The rows in this rank's batch, filler included.
    fn size(&self, step: &Step) -> u64 {
        let (steps, start) = self.dealer(step);
        steps.size(start)
    }

    /// This rank's positions in the order, and how many of the last are filler. Those may lie past
    /// the epoch's end.
    pub(super) fn positions(&self, step: &Step) -> (Vec<u64>, usize) {
        let (steps, start) = self.dealer(step);
        let mut positions = steps.positions(start);
        let filler = positions.len() - positions.partition_point(|&at| at < steps.rows);
        if let Some((_, pool)) = &step.group {
            let all = pool.positions(&step.span);
            positions.iter_mut().for_each(|at| *at = all[(*at % steps.rows) as usize]);
        }
        (positions, filler)
    }

    /// How many more epochs a pass streams after this one.
    pub(super) fn epochs_after(&self, epoch: u64) -> u64 {
        self.epochs.map_or(u64::MAX, |epochs| epochs - 1 - epoch % epochs)
    }

    /// How many threads may start, and how many of `batches` of this many rows they may make ahead.
    /// Both are lowered until the batches take no more than half of the memory that is left.
    pub(super) fn helpers(&self, batches: u64, rows: u64) -> Helpers {
        let mut depth = (self.prefetch as u64).min(batches);
        let bytes = self.builder.mean_bytes(rows);
        while self.threads > 1 && depth > 0 && !memory::has_room(bytes.saturating_mul(2 * depth)) {
            depth /= 2;
        }
        let workers = threads::affordable((self.threads - 1).min(depth as usize));
        Helpers { workers, depth: depth as usize, pace: self.pace.clone() }
    }

    /// Does a batch's share of what makes later batches of a shuffle cheaper.
    pub(super) fn invest(&self, rows: usize) -> Result<()> {
        if self.mode.is_scattered() {
            let readers = self.steps.world_size.saturating_mul(self.workers);
            let sweep = || Box::new(Sweep::new(&self.dataset, readers));
            self.sweep.get_or_init(sweep).advance(rows);
        }
        self.builder.row_major.as_ref().map_or(Ok(()), |copy| copy.advance(rows))
    }

    /// A step of an unbroken epoch, by a number that a caller gave.
    pub(super) fn step_at(&self, step: u64, epoch: u64) -> Result<Step> {
        require(
            !self.is_sampled,
            "only the batch_sampler knows its lists; iterate it, or keep each batch's indices",
        )?;
        let steps = self.epoch_steps();
        if step >= steps {
            let mut problem =
                format!("step {step} is out of range for an epoch of {}", Count(steps, "step"));
            if let Some(epoch) = step.checked_div(steps) {
                let step = step % steps;
                problem += &format!("; counted over epochs, it is step {step} of epoch {epoch}");
            }
            return Err(Error::usage(problem));
        }
        self.step(Place::start_of(epoch), None, step)
    }

    pub(super) fn rows_at(&self, step: u64, epoch: u64) -> Result<Vec<u64>> {
        let (count, step) = (self.dataset.rows, self.step_at(step, epoch)?);
        let size = self.size(&step);
        memory::require(size * 16, format_args!("a list of {size} rows"), LOWER_BATCH_SIZE)?;
        let (mut rows, _) = self.positions(&step);
        rows.iter_mut().for_each(|position| *position %= count);
        let order = self.mode.order(count, self.seed, epoch);
        progress::in_chunks(&mut rows, |rows| order.apply(rows))?;
        Ok(rows)
    }

    /// This rank's batch in a step.
    pub(super) fn job(&self, step: &Step) -> Result<Job> {
        let (count, seed, epoch) = (self.dataset.rows, self.seed, step.epoch);
        let is_padded = self.steps.last == Last::Pad && self.steps.batch_size > count;
        let remedy = match is_padded {
            true => "lower batch_size, or use last=\"keep\"",
            false if self.has_budget() => "lower max_tokens",
            false => LOWER_BATCH_SIZE,
        };
        self.builder.require_room(self.size(step), remedy)?;
        let order = self.mode.order(count, seed, epoch);
        let (positions, pad) = self.positions(step);
        let real = positions.len() - pad;
        let mut rows = positions.clone();
        progress::in_chunks(&mut rows[real..], |filler| {
            filler.iter_mut().for_each(|position| *position %= count);
        })?;
        progress::in_chunks(&mut rows, |rows| order.apply(rows))?;
        Ok(Job { seed, epoch, positions, rows, pad, weights: None })
    }

    /// The batch of a sampler's list, whose rows stand at the positions from `first` on.
    pub(super) fn listed(&self, rows: &[u64], epoch: u64, first: u64) -> Result<Job> {
        self.builder.require_room(rows.len() as u64, FEWER_ROWS)?;
        self.dataset.check_rows(rows.iter().copied())?;
        let positions = Vec::from_iter(first..first + rows.len() as u64);
        Ok(Job { seed: self.seed, epoch, positions, rows: rows.into(), pad: 0, weights: None })
    }

    /// Filler for bad rows comes from the start of the epoch's order, or with a sampler, from the
    /// dataset's first rows.
    pub(super) fn build(&self, mut job: Job, held: Option<&Arc<Held>>) -> Result<Batch> {
        let (count, pad) = (self.dataset.rows, job.pad);
        let (rows, draws) = job.take_rows();
        if self.on_error == OnBadRow::Fail {
            return self.builder.exact(rows, pad, draws, held);
        }
        let order = LazyCell::new(|| self.mode.order(count, draws.seed, draws.epoch));
        let filler_row = |position| {
            let mut row = [position % count];
            order.apply(&mut row);
            row[0]
        };
        self.builder.padded(rows, pad, draws, held, (&self.filler, filler_row), self.has_budget())
    }

    pub(super) fn take(&self, rows: &[u64], epoch: u64) -> Result<Batch> {
        self.builder.require_room(rows.len() as u64, FEWER_ROWS)?;
        self.dataset.check_rows(rows.iter().copied())?;
        let positions = &Vec::from_iter(0..rows.len() as u64);
        self.builder.exact(rows.into(), 0, Draws { seed: self.seed, epoch, positions }, None)
    }
}

impl Builds for BatchPlan {
    fn build_job(&self, job: Job) -> Result<Batch> {
        self.build(job, None)
    }

    fn row_count(&self) -> u64 {
        self.dataset.rows
    }

    fn pads(&self) -> bool {
        self.on_error == OnBadRow::Pad
    }

    fn limits_tokens(&self) -> bool {
        self.has_budget()
    }
}
