//! What a loader says if its order will be slow, or will shuffle poorly.

use bytesize::ByteSize;

use super::plan::BatchPlan;
use crate::order::{BlockOrder, Mode};
use crate::storage::budget::{cache_limit, memory_limit};

const MIN_BLOCKS_PER_RANK: u64 = 8;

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
                let (window, widest) = BlockOrder::new(rows, blocks, 0, 0).widest_window();
                let divisor = if window.is_multiple_of(ranks) { ranks } else { 1 };
                // With fewer blocks than the window, no choice of window would help.
                let first_step = if window < blocks.window { "lower block_rows and " } else { "" };
                let enough = MIN_BLOCKS_PER_RANK * ranks;
                if blocks.block_rows == 1 {
                    // Every row is a block, so this is a whole-dataset shuffle.
                } else if divisor != ranks {
                    warnings.push(format!(
                        "{ranks} ranks do not divide the window of {window} blocks, so every rank \
                         reads every block; {first_step}make window a multiple of {ranks}"
                    ));
                } else if window < enough {
                    warnings.push(format!(
                        "each rank draws from only {} of the blocks at a time, which shuffles poorly; \
                         {first_step}make window at least {enough}",
                        window / ranks
                    ));
                }
                let rank_rows = widest / divisor;
                let needs =
                    self.dataset.footprint(rank_rows, rank_rows.div_ceil(blocks.block_rows));
                (needs, "lower block_rows or window")
            }
        };
        let size = |bytes: f64| ByteSize(bytes as u64);
        let memory = memory_limit();
        // Each table has its rank_rows bound, and the process has one over them all.
        let room = self
            .dataset
            .sum_over_tables(|table| table.memory_use().max_decoded)
            .min(cache_limit(memory) as f64);
        // Rounding must not make rows that just fit look too many.
        if needs.decoded > room * 1.001 {
            warnings.push(format!(
                "this order draws from {} of Parquet rows at once, but only {} stay decoded, so it \
                 will be very slow; {remedy}, raise cache_size, or ingest with --store arrow",
                size(needs.decoded),
                size(room)
            ));
        } else if needs.mapped + needs.decoded > memory as f64 {
            warnings.push(format!(
                "this order draws from {} at once, but the process may use only {} of memory, so \
                 most rows will come from disk one by one; {remedy}",
                size(needs.mapped + needs.decoded),
                ByteSize(memory)
            ));
        }
        warnings
    }
}
