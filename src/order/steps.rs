//! Splits an epoch's positions between ranks and into batches.

use serde::{Deserialize, Serialize};

/// What to do when the rows left do not fill a batch on every rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Last {
    /// End with a short batch, of the same size on every rank.
    #[default]
    Keep,
    /// Leave those rows out.
    Drop,
    /// Fill the batch with rows from the start of the order.
    Pad,
    /// Use no filler, for evaluation: each row comes exactly once over all ranks, which may then
    /// differ by a row and by a step. No batch is empty.
    Exact,
}

crate::schema::named_by_serde!(Last);

/// In which steps each rank takes a run of consecutive positions, instead of every so many.
///
/// Joining the ranks' batches end to end then gives the step in order, with any filler last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runs {
    Never,
    WithFiller,
    Always,
}

/// One rank's share of an epoch.
#[derive(Clone, Copy)]
pub(crate) struct Steps {
    pub(crate) rows: u64,
    pub(crate) batch_size: u64,
    pub(crate) rank: u64,
    pub(crate) world_size: u64,
    pub(crate) last: Last,
    pub(crate) runs: Runs,
}

impl Steps {
    /// The positions that all ranks together take in one step.
    pub(crate) fn stride(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// The number of this rank's steps from position `start` to the end of the epoch.
    pub(crate) fn count(&self, start: u64) -> u64 {
        match self.last {
            Last::Keep | Last::Pad => (self.rows - start).div_ceil(self.stride()),
            Last::Drop => (self.rows - start) / self.stride(),
            Last::Exact => self.rows.saturating_sub(self.first(start)).div_ceil(self.stride()),
        }
    }

    /// Whether other ranks have a step at `start`, where this rank has none.
    pub(crate) fn others_go_on(&self, start: u64) -> bool {
        self.last == Last::Exact && start < self.rows && self.count(start) == 0
    }

    /// This rank's first position from `start` on.
    fn first(&self, start: u64) -> u64 {
        start + (self.rank + self.world_size - start % self.world_size) % self.world_size
    }

    /// The rows in this rank's batch in the step that begins at `start`, filler included.
    pub(crate) fn size(&self, start: u64) -> u64 {
        let Self { rows, batch_size, world_size, .. } = *self;
        match self.last {
            Last::Keep => (rows - start).div_ceil(world_size).min(batch_size),
            Last::Drop | Last::Pad => batch_size,
            Last::Exact => {
                rows.saturating_sub(self.first(start)).div_ceil(world_size).min(batch_size)
            }
        }
    }

    /// This rank's positions in the step that begins at `start`. Those past the end are filler.
    pub(crate) fn positions(&self, start: u64) -> Vec<u64> {
        let Self { rows, world_size, last, .. } = *self;
        let (first, size) = (self.first(start), self.size(start));
        let has_filler = start + size * world_size > rows;
        if last != Last::Exact
            && (self.runs == Runs::Always || self.runs == Runs::WithFiller && has_filler)
        {
            return (0..size).map(|i| start + self.rank * size + i).collect();
        }
        (0..size).map(|i| first + i * world_size).collect()
    }
}
