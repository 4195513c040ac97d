//! A mixture loader's fixed part, which makes the batch of any step on any thread.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::stage::Stage;
use super::{Mixture, MixtureOptions};
use crate::error::{Error, Result};
use crate::load::apply::Builds;
use crate::load::batch::Indices;
use crate::load::footprint::Footprint;
use crate::load::job::Job;
use crate::load::plan::BatchPlan;
use crate::load::prefetch::SourcePrefetchers;
use crate::load::warnings::not_sticky;
use crate::load::{Batch, LoaderOptions, OnBadRow, Shuffle};
use crate::order::{BlockOrder, Dealer, Mode, Permutation, source_seed};
use crate::random::{Purpose, Stream};
use crate::table::Locator;
use crate::{memory, progress};

const LOWER_BATCH_SIZE: &str = "lower batch_size";

pub(super) struct MixturePlan {
    pub(super) mixture: Mixture,
    /// Over the joined sources. It builds the batches, and its own order is not used.
    pub(super) joined: BatchPlan,
    /// Each gives one source's order, epoch after epoch, and builds nothing.
    pub(super) sources: Vec<Arc<BatchPlan>>,
    pub(super) dealer: Dealer,
    /// The rows that each source has among the joined ones.
    starts: Locator,
    /// For each source, what its shuffles of all epochs share. Empty in any other order.
    shuffles: Vec<(Permutation, Stream)>,
    on_error: OnBadRow,
    /// For jobs that come without their pass: a stage with the weights of the last one.
    last_stage: ArcSwapOption<Stage>,
}

impl MixturePlan {
    pub(super) fn new(mixture: &Mixture, options: &MixtureOptions) -> Result<Self> {
        let &MixtureOptions { batch_size, shuffle, seed, rank, world_size, on_error, .. } = options;
        let joined = LoaderOptions {
            // Its warnings are then those of the sources' shuffles together.
            shuffle: (shuffle == Shuffle::Whole).into(),
            seed,
            rank,
            world_size,
            transforms: options.transforms.clone(),
            threads: options.threads,
            prefetch: options.prefetch,
            worker: options.worker,
            defer_scaling: options.defer_scaling,
            ..LoaderOptions::new(batch_size)
        };
        let joined = BatchPlan::new(&mixture.joined, &joined)?;
        if batch_size as u128 * u128::from(world_size) > 1 << 38 {
            return Err(Error::usage("batch_size times world_size must be at most 2^38"));
        }
        let (mut sources, mut shuffles) = (Vec::new(), Vec::new());
        for (name, source) in mixture.names().iter().zip(mixture.sources()) {
            progress::check()?;
            let own = LoaderOptions {
                shuffle,
                seed: source_seed(seed, name),
                epochs: None,
                block_rows: options.block_rows,
                window: options.window,
                threads: Some(joined.threads),
                ..LoaderOptions::default()
            };
            sources.push(Arc::new(BatchPlan::new(source, &own)?));
            if shuffle == Shuffle::Whole {
                let stream = Stream::new(Purpose::Shuffle, &[own.seed]);
                shuffles.push((Permutation::new(source.rows, stream.clone()), stream));
            }
        }
        Ok(Self {
            mixture: mixture.clone(),
            joined,
            sources,
            dealer: Dealer { batch_size: batch_size as u64, rank, world_size, seed },
            starts: Locator::new(mixture.sources().iter().map(|source| source.rows)),
            shuffles,
            on_error,
            last_stage: ArcSwapOption::empty(),
        })
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut windows = Footprint::default();
        for source in &self.sources {
            if let Mode::Block(blocks) = source.mode {
                let (count, rows) =
                    BlockOrder::new(source.dataset.rows, blocks, 0, 0).widest_window();
                let needs = source.dataset.footprint(rows, count);
                windows.mapped += needs.mapped;
                windows.decoded += needs.decoded;
            }
        }
        let mut warnings = self.joined.warnings();
        let is_sticky = |it: &Arc<BatchPlan>| matches!(it.mode, Mode::Block(it) if it.is_sticky);
        if self.dealer.world_size > 1 && self.sources.iter().any(is_sticky) {
            warnings.push(not_sticky("a mixture deals each source's rows to all ranks"));
        }
        warnings.extend(self.sources.iter().find_map(|source| source.static_order_warning()));
        warnings.extend(self.joined.memory_warning(windows, "lower block_rows or window"));
        warnings
    }

    /// A source's epoch and its position there, once it has given `count` rows.
    #[inline(always)]
    fn place_in(&self, source: u32, count: u64) -> (u64, u64) {
        let rows = self.starts.range(source as usize);
        (count / (rows.end - rows.start), count % (rows.end - rows.start))
    }

    /// Replaces each count of the rows that a source has given by the row that it gives next.
    fn order(&self, sources: &[u32], counts: &mut [u64]) {
        if !self.shuffles.is_empty() {
            let each = sources.iter().zip(&mut *counts).map(|(&source, count)| {
                let (permutation, stream) = &self.shuffles[source as usize];
                let epoch;
                (epoch, *count) = self.place_in(source, *count);
                permutation.with_keys(stream.keyed(epoch))
            });
            return Permutation::apply_each(&Vec::from_iter(each), counts);
        }
        let places = sources.iter().zip(&*counts).enumerate();
        let places =
            places.map(|(slot, (&source, &count))| (source, self.place_in(source, count), slot));
        let mut places = Vec::from_iter(places);
        places.sort_unstable();
        for same in places.chunk_by(|a, b| (a.0, a.1.0) == (b.0, b.1.0)) {
            let (source, (epoch, _), _) = same[0];
            let BatchPlan { mode, dataset, seed, .. } = &*self.sources[source as usize];
            let mut rows = Vec::from_iter(same.iter().map(|(_, (_, position), _)| *position));
            mode.order(dataset.rows, *seed, epoch).apply(&mut rows);
            same.iter().zip(rows).for_each(|((.., slot), row)| counts[*slot] = row);
        }
    }

    /// The source and the row at each position. Their windows are read ahead first, if asked.
    fn rows(
        &self,
        stage: &Stage,
        positions: &[u64],
        prefetchers: Option<&SourcePrefetchers>,
    ) -> Result<(Vec<u32>, Vec<u64>)> {
        let (mut sources, mut rows) = (Vec::with_capacity(positions.len()), positions.to_vec());
        let mut entered = Ok(());
        progress::in_chunks(&mut rows, |counts| {
            let theirs = stage.apply(counts);
            if let Some(prefetchers) = prefetchers {
                let mut firsts = Vec::from_iter(theirs.iter().copied().zip(counts.iter().copied()));
                firsts.sort_unstable();
                firsts.dedup_by_key(|(source, _)| *source);
                for (source, count) in firsts {
                    let (epoch, position) = self.place_in(source, count);
                    if entered.is_ok() {
                        entered = prefetchers.enter(source as usize, epoch, position);
                    }
                }
            }
            self.order(&theirs, counts);
            sources.extend(theirs);
        })?;
        entered.map(|()| (sources, rows))
    }

    /// The sources and the rows of this rank's batch in the step that begins at `start`.
    pub(super) fn rows_at(&self, stage: &Stage, start: u64) -> Result<(Vec<u32>, Vec<u64>)> {
        let size = self.dealer.batch_size;
        memory::require(size * 32, format_args!("a list of {size} rows"), LOWER_BATCH_SIZE)?;
        self.rows(stage, &Vec::from_iter(self.dealer.positions(start)), None)
    }

    /// That batch.
    pub(super) fn job(
        &self,
        stage: &Stage,
        start: u64,
        prefetchers: Option<&SourcePrefetchers>,
    ) -> Result<Job> {
        self.joined.builder.require_room(self.dealer.batch_size, LOWER_BATCH_SIZE)?;
        let positions = Vec::from_iter(self.dealer.positions(start));
        let (sources, mut rows) = self.rows(stage, &positions, prefetchers)?;
        rows.iter_mut().zip(sources).for_each(|(row, source)| *row = self.joined_row(source, *row));
        let weights = Some(stage.weights.clone());
        Ok(Job { seed: self.dealer.seed, epoch: 0, positions, rows, pad: 0, weights })
    }

    fn joined_row(&self, source: u32, row: u64) -> u64 {
        self.starts.range(source as usize).start + row
    }

    /// Only the weights of `stage` matter.
    pub(super) fn build(&self, stage: &Stage, mut job: Job) -> Result<Batch> {
        let (builder, pad) = (&self.joined.builder, job.pad);
        let filler_row = |position| {
            let mut row = [position];
            let source = stage.shares.apply(&mut row);
            self.order(&source, &mut row);
            self.joined_row(source[0], row[0])
        };
        let (rows, draws) = job.take_rows();
        let batch = match self.on_error {
            OnBadRow::Fail => builder.exact(rows, pad, draws, None),
            OnBadRow::Pad => {
                builder.padded(rows, pad, draws, None, (&stage.filler, filler_row), false)
            }
        };
        let mut batch = batch.map_err(|error| self.within_source(error))?;
        // Filler may have changed the rows.
        let mut rows = batch.indices().into_owned();
        let mut sources = vec![0; rows.len()];
        for (row, source) in rows.iter_mut().zip(&mut sources) {
            let found = self.starts.find(*row);
            (*source, *row) = (found.0 as u32, found.1);
        }
        batch.indices = Indices::Mixed { rows, sources };
        Ok(batch)
    }

    /// Makes an error that names a joined row name its source, and its number there.
    fn within_source(&self, mut error: Error) -> Error {
        if let Error::Row { row, problem, .. } = &mut error {
            let (source, within) = self.starts.find(*row);
            *problem = format!("in source {:?}, {problem}", self.mixture.names[source]);
            *row = within;
        }
        error
    }
}

impl Builds for MixturePlan {
    fn build_job(&self, job: Job) -> Result<Batch> {
        let (names, weights) = (self.mixture.names(), job.weights.as_deref().unwrap_or_default());
        let known = self.last_stage.load_full().filter(|stage| *stage.weights == *weights);
        let stage = known
            .unwrap_or_else(|| Stage::new(names, weights.into(), 0, &vec![0; names.len()]).into());
        self.last_stage.store(Some(stage.clone()));
        self.build(&stage, job)
    }

    fn row_count(&self) -> u64 {
        self.joined.dataset.rows
    }

    fn pads(&self) -> bool {
        self.on_error == OnBadRow::Pad
    }

    fn name_row(&self, row: u64) -> String {
        let (source, row) = self.starts.find(row);
        format!("{row} of {:?}", self.mixture.names[source])
    }
}
