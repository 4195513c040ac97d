//! How much memory an order needs to run at full speed, and what a loader says if it lacks it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytesize::ByteSize;

use super::Dataset;
use super::dataset::Run;
use super::plan::BatchPlan;
use crate::order::{BlockOrder, Mode};
use crate::store::{Store, StoreKind, memory_limit};

const MIN_BLOCKS_PER_RANK: u64 = 8;
const PAGE_BYTES: f64 = 4096.0;
/// A view is sampled in this many places, for this many rows each.
const SAMPLES: (u64, u64) = (8, 128);

/// What reading some rows brings into memory, in bytes.
#[derive(Default)]
pub(super) struct Footprint {
    /// Pages of aligned shards.
    pub(super) mapped: f64,
    /// Row groups of Parquet shards.
    pub(super) decoded: f64,
}

impl Dataset {
    /// An estimate for `rows` rows that lie in `pieces` runs of consecutive ones.
    pub(super) fn footprint(&self, rows: u64, pieces: u64) -> Footprint {
        let mut footprint = Footprint::default();
        for (column, (origin, _)) in self.origins.iter().enumerate() {
            let (mut stored_rows, mut stored_bytes, mut group) = (0.0, 0.0, None);
            let mut seen = HashSet::new();
            origin.stores(&mut |store| {
                if !seen.insert(std::ptr::from_ref(store)) {
                    return;
                }
                let (index, bytes) = (&store.index, store.decoded_bytes as f64);
                (stored_rows, stored_bytes) =
                    (stored_rows + index.rows as f64, stored_bytes + bytes);
                if index.store == StoreKind::Parquet {
                    group = Some(index.store.chunk_bytes(index.columns.len()) as f64);
                }
            });
            let size = self.column_bytes(column);
            let bytes = match self.run(column, 0..self.rows.min(1)) {
                Some(_) => {
                    // A read brings in the page, or the row group, that it falls in.
                    let unit =
                        group.map_or(PAGE_BYTES / size, |it| it * stored_rows / stored_bytes);
                    let touched = rows as f64 * self.spread(column, unit) + pieces as f64 * unit;
                    touched.min(stored_rows) * size
                }
                None => rows as f64 * size + pieces as f64 * group.unwrap_or(PAGE_BYTES),
            };
            *if group.is_some() { &mut footprint.decoded } else { &mut footprint.mapped } +=
                bytes.min(stored_bytes);
        }
        footprint
    }

    /// How many stored rows each row of this view brings in, if they come `unit` at a time.
    fn spread(&self, column: usize, unit: f64) -> f64 {
        let (mut sampled, mut passed_over) = (0.0, 0.0);
        for place in 0..SAMPLES.0 {
            let mut row = self.rows / SAMPLES.0 * place;
            let (end, mut ends) = (self.rows.min(row + SAMPLES.1), HashMap::new());
            sampled += (end - row) as f64;
            while row < end
                && let Some(Run { store, rows, .. }) = self.run(column, row..end)
            {
                let last = ends.insert(Arc::as_ptr(store), rows.end).unwrap_or(rows.start);
                passed_over += (rows.start.abs_diff(last) as f64).min(unit.floor());
                row += rows.end - rows.start;
            }
        }
        1.0 + passed_over / sampled
    }

    /// The sum over the stores that its rows come from.
    pub(super) fn sum_of_stores(&self, size: impl Fn(&Store) -> u64) -> f64 {
        let mut sizes = HashMap::new();
        self.stores(&mut |store| {
            sizes.entry(std::ptr::from_ref(store)).or_insert_with(|| size(store) as f64);
        });
        sizes.into_values().sum()
    }
}

impl BatchPlan {
    /// What will make this loader slow or its shuffle poor, each with its remedy.
    pub(super) fn warnings(&self) -> Vec<String> {
        let (mut warnings, rows, ranks) = (Vec::new(), self.dataset.rows, self.steps.world_size);
        let (needs, remedy) = match self.mode {
            _ if rows == 0 => return warnings,
            Mode::Sequential => return warnings,
            Mode::Shuffled => (self.dataset.footprint(rows, 1), "use shuffle=\"block\""),
            Mode::Weighted(_) => {
                let remedy = "list the rows to draw in a sorted subset and use shuffle=\"block\"";
                (self.dataset.footprint(rows, 1), remedy)
            }
            Mode::Block(blocks) => {
                let (hands, widest) = BlockOrder::new(rows, blocks, 0, 0).widest_window();
                let sharers = if hands.is_multiple_of(ranks) { ranks } else { 1 };
                // With fewer blocks than the window, no choice of window would help.
                let knob = if hands < blocks.window { "lower block_rows and " } else { "" };
                let enough = MIN_BLOCKS_PER_RANK * ranks;
                if blocks.block_rows == 1 {
                    // Every row is a block, so this is a whole-dataset shuffle.
                } else if sharers != ranks {
                    warnings.push(format!(
                        "{ranks} ranks do not divide the window of {hands} blocks, so every rank \
                         reads every block; {knob}make window a multiple of {ranks}"
                    ));
                } else if hands < enough {
                    warnings.push(format!(
                        "each rank draws from only {} of the blocks at a time, which shuffles poorly; \
                         {knob}make window at least {enough}",
                        hands / ranks
                    ));
                }
                let own = widest / sharers;
                let needs = self.dataset.footprint(own, own.div_ceil(blocks.block_rows));
                (needs, "lower block_rows or window")
            }
        };
        let size = |bytes: f64| ByteSize(bytes as u64);
        let memory = memory_limit() as f64;
        let room = self.dataset.sum_of_stores(|store| match store.index.store {
            StoreKind::Parquet => store.cache_bound().min(store.decoded_bytes),
            StoreKind::Arrow => 0,
        });
        // Rounding must not make rows that just fit look too many.
        if needs.decoded > room * 1.001 {
            warnings.push(format!(
                "this order draws from {} of Parquet rows at once, but only {} stay decoded, so it \
                 will be very slow; {remedy}, raise cache_size, or ingest with --store arrow",
                size(needs.decoded),
                size(room)
            ));
        } else if needs.mapped + needs.decoded > memory {
            warnings.push(format!(
                "this order draws from {} at once, but the process may use only {} of memory, so \
                 most rows will come from disk one by one; {remedy}",
                size(needs.mapped + needs.decoded),
                size(memory)
            ));
        }
        warnings
    }
}
