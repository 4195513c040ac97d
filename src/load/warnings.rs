//! What a loader says if a null will pass for a class, or its order will be slow or shuffle poorly.

use std::sync::Arc;

use bytesize::ByteSize;

use super::Dataset;
use super::footprint::Footprint;
use super::plan::BatchPlan;
use crate::error::Count;
use crate::memory::memory_limit;
use crate::order::{BlockOrder, Mode};
use crate::schema::{Column, Kind, SharedColumn};

const MIN_BLOCKS_PER_RANK: u64 = 8;
/// In a sticky order a row moves only among its hand's positions.
const MIN_STICKY_HAND_ROWS: u64 = 8;
/// A pool of fewer steps leaves much padding.
const MIN_POOL_STEPS: u64 = 16;
/// A longer view is taken to have kept some of its column's nulls.
const MAX_SEARCHED_ROWS: u64 = 1 << 26;

/// The warning for a sticky order whose ranks cannot keep their rows, for this reason.
pub(super) fn not_sticky(reason: &str) -> String {
    format!(
        "{reason}, so no rank keeps its rows under shuffle=\"sticky\" and each reads every block; \
         use shuffle=\"block\", or give each rank a subset of its own and world_size=1"
    )
}

impl Dataset {
    /// Whether a nullable column has a null in these rows. A view may have left them all out.
    fn has_nulls(&self, name: &str) -> bool {
        const STEP: u64 = 1 << 16;
        let has_nulls = |column: &Self, start: u64| {
            let rows = column.slice(start..self.rows.min(start + STEP));
            // The loader will report a row that cannot be read.
            rows.map(|rows| rows.values[0].1.contains(&true)).ok()
        };
        self.whole.is_some()
            || self.rows > MAX_SEARCHED_ROWS
            || self.select(&[name]).is_ok_and(|column| {
                let starts = (0..self.rows).step_by(STEP as usize);
                starts.map_while(|start| has_nulls(&column, start)).any(|found| found)
            })
    }
}

impl BatchPlan {
    /// Each comes with its remedy.
    pub(super) fn warnings(&self) -> Vec<String> {
        let transforms = self.builder.warnings.iter().cloned();
        transforms
            .chain(self.null_class_warning())
            .chain(self.order_warnings())
            .chain(super::prefetch::remote_warning(self))
            .collect()
    }

    fn null_class_warning(&self) -> Option<String> {
        let passes_for_0 = |(shared, loaded): &(&Arc<SharedColumn>, &Column)| {
            let stored = &shared.bare;
            stored.nullable
                && stored.kind == Kind::Tensor
                && (stored.name == "label" || !shared.classes.is_empty())
                // OneHot, which changes the shape, gives a null no class.
                && (&stored.name, &stored.shape) == (&loaded.name, &loaded.shape)
                && self.balance.as_ref() != Some(&stored.name)
                && self.dataset.has_nulls(&stored.name)
        };
        let mut columns = self.builder.sources();
        let SharedColumn { bare: Column { name, .. }, classes, .. } =
            &**columns.find(passes_for_0)?.0;
        let class = classes.first().map_or(String::new(), |it| format!(", the id of {it:?}"));
        Some(format!(
            "some rows have no {name:?}, and batches give those 0{class}; mask them with \
             batch.nulls[{name:?}], or load ds.subset(~ds.select({name:?})[:].nulls[{name:?}])"
        ))
    }

    /// What to say if a sticky order has too few rows to move about.
    pub(super) fn static_order_warning(&self) -> Option<String> {
        let (rows, &Mode::Block(blocks)) = (self.dataset.rows, &self.mode) else { return None };
        if !blocks.is_sticky || rows < 2 {
            return None;
        }
        let (window, _) = BlockOrder::new(rows, blocks, 0, 0).widest_window();
        (rows / window < MIN_STICKY_HAND_ROWS).then(|| {
            format!(
                "with {rows} rows and a window of {window}, a sticky order changes little or not \
                 at all between epochs; lower window, or use shuffle=True",
                window = Count(window, "block")
            )
        })
    }

    fn order_warnings(&self) -> Vec<String> {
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
                let order = BlockOrder::new(rows, blocks, 0, 0);
                let (window, widest) = order.widest_window();
                let divisor = if self.grouping.is_none() { order.shares(ranks) } else { 1 };
                // With fewer blocks than the window, no choice of window would help.
                let first_step = if window < blocks.window { "lower block_rows and " } else { "" };
                let enough = MIN_BLOCKS_PER_RANK * ranks;
                warnings.extend(self.static_order_warning());
                let is_static = !warnings.is_empty();
                if let Some(groups) = self.groups() {
                    if blocks.is_sticky && ranks > 1 {
                        warnings.push(not_sticky("group_by_length sorts rows across the ranks"));
                    }
                    let steps = window * blocks.block_rows / groups.step_rows;
                    if steps < MIN_POOL_STEPS && widest < rows {
                        warnings.push(format!(
                            "rows are grouped by length within a window, which fills only {}, so \
                             much padding remains; raise block_rows or window, or use shuffle=True",
                            Count(steps, "step")
                        ));
                    }
                } else if is_static || blocks.block_rows == 1 && !blocks.is_sticky {
                    // Another order has been advised, or this is a whole-dataset shuffle.
                } else if divisor != ranks {
                    let readers = match divisor {
                        1 => "every rank reads every block".into(),
                        _ => format!("{} ranks read each block", ranks / divisor),
                    };
                    warnings.push(format!(
                        "{ranks} ranks do not divide the window of {window}, so {readers}; \
                         {first_step}make window a multiple of {ranks}",
                        window = Count(window, "block")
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
        warnings.extend(self.memory_warning(needs, remedy));
        warnings
    }

    /// What to say if an order that `needs` this much at once does not fit.
    pub(super) fn memory_warning(&self, needs: Footprint, remedy: &str) -> Option<String> {
        let size = |bytes: f64| ByteSize(bytes as u64);
        let memory = memory_limit();
        let mut room = 0f64;
        self.dataset.tables(&mut |table| room = room.max(table.memory_use().max_decoded as f64));
        // Rounding must not make rows that just fit look too many.
        if needs.decoded > room * 1.001 {
            Some(format!(
                "this order draws from {} of Parquet rows at once, but only {} stay decoded, so it \
                 will be very slow; {remedy}, raise cache_size, or ingest with --store arrow",
                size(needs.decoded),
                size(room)
            ))
        } else if needs.mapped + needs.decoded > memory as f64 {
            Some(format!(
                "this order draws from {} at once, but the process may use only {} of memory, so \
                 most rows will come from disk one by one; {remedy}",
                size(needs.mapped + needs.decoded),
                ByteSize(memory)
            ))
        } else {
            None
        }
    }
}
