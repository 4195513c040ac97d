//! Measuring what a loader's pass will read.

use super::strategy::{Workload, is_worth_prefetching};
use crate::load::plan::BatchPlan;
use crate::order::{BlockOrder, Blocks, Mode};

/// A pass in stored order reads windows of this many blocks of this size.
const SEQUENTIAL_BLOCKS: u64 = 4;
const SEQUENTIAL_BLOCK_BYTES: f64 = (8 << 20) as f64;
/// A window is read ahead only if it has at most this many rows for each byte that is stored.
const MAX_ROWS_A_BYTE: f64 = 8.0;

/// The plan's windows and its workload, if it has windows that are worth reading ahead.
pub(super) fn measure(plan: &BatchPlan) -> Option<(Blocks, Workload)> {
    let BatchPlan { dataset, steps, mode, seed, .. } = plan;
    let row_bytes = dataset.row_bytes();
    let blocks = match *mode {
        Mode::Block(blocks) => blocks,
        Mode::Sequential => Blocks {
            window: SEQUENTIAL_BLOCKS,
            is_sticky: false,
            block_rows: (SEQUENTIAL_BLOCK_BYTES / row_bytes).ceil() as u64,
        },
        Mode::Shuffled | Mode::Weighted(_) => return None,
    };
    let (window_blocks, largest_window_rows) =
        BlockOrder::new(dataset.rows, blocks, *seed, 0).widest_window();
    let window_rows = dataset.rows.min(window_blocks * blocks.block_rows);
    let block_bytes = row_bytes * window_rows.min(blocks.block_rows) as f64;
    // In block order a pool ends with its window. In stored order it is read as one long step.
    let step_rows = match (plan.groups(), mode) {
        (None, _) => steps.stride(),
        (Some(groups), Mode::Sequential) => groups.pool_rows,
        (Some(groups), _) => groups.step_rows,
    };
    if !is_worth_prefetching(block_bytes, window_blocks, window_rows / step_rows) {
        return None;
    }
    let table_bytes = dataset.sum_over_tables(|table| table.decoded_bytes);
    // Such a view repeats a few rows many times, and advice on them all would outlast the batches.
    if largest_window_rows as f64 > MAX_ROWS_A_BYTE * table_bytes {
        return None;
    }
    let mut max_held = u64::MAX;
    dataset.tables(&mut |table| max_held = max_held.min(table.memory_use().max_held));
    let workload = Workload {
        is_sequential: matches!(mode, Mode::Sequential),
        is_grouped: plan.grouping.is_some(),
        ranks: steps.world_size,
        threads: plan.threads,
        row_bytes,
        window_blocks,
        window_rows,
        largest_window_rows,
        window: dataset.footprint(window_rows, window_blocks),
        epoch: dataset.footprint(dataset.rows, 1),
        table_bytes,
        max_held: max_held as f64,
        is_streamed: false,
    };
    Some((blocks, workload))
}
