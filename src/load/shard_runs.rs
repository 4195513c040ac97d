//! Which shard holds each of a column's rows, found without opening any.

use std::ops::Range;

use super::Dataset;
use crate::format::Digest;

/// A value's place in a shard. Shards of one digest have one value there, in whichever cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShardPlace {
    shard: Digest,
    column: usize,
    row: u64,
}

/// Consecutive rows of a dataset.
#[derive(Clone, Copy)]
pub(crate) struct ShardRun {
    /// Where the first is stored, with the others after it; `None` if they may not be stored so.
    pub(crate) first: Option<ShardPlace>,
    /// How many there are, which is at least 1.
    pub(crate) rows: u64,
}

impl ShardRun {
    /// What follows its first `count` rows, if any does.
    pub(crate) fn after(self, count: u64) -> Option<Self> {
        let first = self.first.map(|place| ShardPlace { row: place.row + count, ..place });
        (count < self.rows).then(|| Self { first, rows: self.rows - count })
    }
}

impl Dataset {
    /// Cuts `rows` of one column into runs.
    pub(crate) fn shard_runs(
        &self,
        column: usize,
        mut rows: Range<u64>,
    ) -> impl Iterator<Item = ShardRun> {
        /// After a row that no shard holds as such, this many are taken to be like it.
        const UNSTORED_ROWS: u64 = 64;
        std::iter::from_fn(move || {
            let left = Some(rows.end - rows.start).filter(|&left| left > 0)?;
            let run = match self.run(column, rows.clone()) {
                Some(run) => {
                    let (shard, all) = run.table.shard_at(run.rows.start);
                    let row = run.rows.start - all.start;
                    let first = Some(ShardPlace { shard, column: run.column, row });
                    ShardRun { first, rows: all.end.min(run.rows.end) - run.rows.start }
                }
                None => ShardRun { first: None, rows: left.min(UNSTORED_ROWS) },
            };
            rows.start += run.rows;
            Some(run)
        })
    }
}
