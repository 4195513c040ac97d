//! Which rows of a remote dataset a pass will need, as a list of *legs* that are fetched in order.

use std::ops::Range;
use std::sync::Arc;

use bytesize::ByteSize;

use super::workload::measure;
use crate::load::plan::BatchPlan;
use crate::order::{BlockOrder, Blocks, Mode, STICKY_RUN};
use crate::storage::Room;

/// A leg that is no window has about this many bytes, and at most this many rows if they are
/// listed one by one, or also need a request each.
const LEG_BYTES: f64 = (64 << 20) as f64;
const LISTED_ROWS: f64 = (1 << 20) as f64;
const SCATTERED_ROWS: f64 = 4096.0;
/// A cell that is fetched by itself brings about this much with it.
const PAGE_BYTES: f64 = 4096.0;
/// The first batch fetches its own rows if a leg is this many times as large.
const ROWS_FIRST: f64 = 16.0;
/// The narrowest columns, which make up this much of a row together, are fetched for many legs at once.
const NARROW_SHARE: f64 = 1.0 / 32.0;

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// A leg is a window of blocks.
    Windows(Blocks),
    /// A leg is this many positions of the order.
    Positions(u64),
    /// Each batch draws from everywhere and everything can be kept, so a leg is this many stored rows.
    Sweep(u64),
}

pub(super) struct Route {
    pub(super) plan: Arc<BatchPlan>,
    pub(super) way: Way,
    /// How many legs an epoch has.
    pub(super) legs: u64,
    /// The most legs that are asked for together, and that lie between those and the pass.
    pub(super) reach: u64,
    /// Whether the first batch is worth a request for each of its rows.
    pub(super) fetches_rows_first: bool,
    pub(super) narrow_columns: Vec<usize>,
    pub(super) wide_columns: Vec<usize>,
}

/// What a plan's remote tables can keep, and the stored bytes of a decoded one.
fn remote_room(plan: &BatchPlan) -> Option<(Room, f64)> {
    let (mut room, mut stored, mut decoded) = (None, 0.0, 0.0);
    plan.dataset.tables(&mut |table| {
        if table.is_remote {
            room = room.or_else(|| table.room());
            stored += table.index().bytes() as f64;
        }
        decoded += table.decoded_bytes as f64;
    });
    Some((room?, (stored / decoded.max(1.0)).min(1.0)))
}

/// The bytes that an epoch of all ranks fetches, and how many can be kept.
fn epoch_and_room(plan: &BatchPlan, (room, stored): (Room, f64)) -> (f64, f64) {
    let epoch = plan.dataset.footprint(plan.dataset.rows, 1);
    ((epoch.mapped + epoch.decoded) * stored, room.disk.max(room.memory) as f64)
}

/// Whether a machine's ranks may read more remote bytes than its local copy can hold, if the rows
/// are dealt into this many shares.
pub(super) fn is_streamed(plan: &BatchPlan, shares: u64) -> bool {
    const RANKS_A_MACHINE: u64 = 8;
    let machines = shares.div_ceil(RANKS_A_MACHINE) as f64;
    remote_room(plan).is_some_and(|it| epoch_and_room(plan, it).0 / machines > it.0.disk as f64)
}

/// What to say of an order that will be slow because its rows are remote.
pub(in crate::load) fn remote_warning(plan: &BatchPlan) -> Option<String> {
    let (epoch, room) = epoch_and_room(plan, remote_room(plan)?);
    ((plan.mode.is_scattered() || plan.is_sampled) && epoch > room).then(|| {
        format!(
            "this order draws from {} of remote rows at once, but only {} can be kept here, so \
             the others take a request each in every epoch; use shuffle=\"sticky\", or raise \
             local_size",
            ByteSize(epoch as u64),
            ByteSize(room as u64)
        )
    })
}

impl Route {
    /// `None` if no row is remote, or the coming ones are unknown. The plan has this `share` of
    /// the room.
    pub(super) fn new(plan: &Arc<BatchPlan>, share: f64) -> Option<Self> {
        let (dataset, ranks) = (&plan.dataset, plan.steps.world_size);
        let remote @ (room, stored) = remote_room(plan).filter(|_| dataset.rows > 0)?;
        let (epoch, kept) = epoch_and_room(plan, remote);
        let row_bytes = (epoch / dataset.rows as f64).max(1.0);
        let fetched_alone = row_bytes + PAGE_BYTES * dataset.columns.len() as f64;
        let is_scattered = plan.mode.is_scattered() || plan.is_sampled;
        let sharers = if Self::is_dealt(plan) { ranks } else { 1 };

        let (way, leg_bytes) = match measure(plan) {
            _ if is_scattered && epoch <= kept * share => {
                (Way::Sweep((LEG_BYTES / row_bytes).ceil() as u64), epoch)
            }
            _ if plan.is_sampled => return None,
            Some((blocks, work)) => {
                let sharers = BlockOrder::new(dataset.rows, blocks, plan.seed, 0).shares(sharers);
                let bytes = (work.window.mapped + work.window.decoded) * stored / sharers as f64;
                (Way::Windows(blocks), bytes)
            }
            None => {
                let (each, most) = match is_scattered {
                    true => (fetched_alone, SCATTERED_ROWS),
                    false => (row_bytes, LISTED_ROWS),
                };
                let rows = (LEG_BYTES / each).min(most).ceil() as u64;
                (Way::Positions(rows * sharers), each * rows.min(dataset.rows / sharers) as f64)
            }
        };
        let legs = match way {
            Way::Windows(blocks) => BlockOrder::new(dataset.rows, blocks, plan.seed, 0).windows(),
            Way::Positions(rows) | Way::Sweep(rows) => dataset.rows.div_ceil(rows),
        };
        // The legs in use and those asked for are up to three times the reach. Other ranks may
        // share the disk.
        let bytes = share * room.memory.max(room.free_disk / ranks) as f64;
        let reach = match way {
            Way::Sweep(_) => STICKY_RUN,
            _ if is_scattered => 1,
            _ => 1 << ((bytes / leg_bytes / 3.0) as u64).clamp(1, STICKY_RUN).ilog2(),
        };

        let mut wide_columns = Vec::from_iter(0..dataset.columns.len());
        wide_columns.sort_by(|&a, &b| dataset.column_bytes[b].total_cmp(&dataset.column_bytes[a]));
        let (mut narrow_columns, mut left) = (Vec::new(), NARROW_SHARE * dataset.row_bytes());
        while let Some(column) = wide_columns.pop_if(|it| dataset.column_bytes[*it] <= left) {
            left -= dataset.column_bytes[column];
            narrow_columns.push(column);
        }
        // Many legs of a table that closes its shards could open more than a process can map.
        let closes_shards = dataset.sum_over_tables(|it| (!it.keeps_shards_open()).into()) > 0.0;
        if closes_shards || !matches!(way, Way::Windows(_)) {
            wide_columns.append(&mut narrow_columns);
        }
        let fetches_rows_first = leg_bytes > ROWS_FIRST * plan.usual_size() as f64 * fetched_alone;
        let plan = plan.clone();
        Some(Self { plan, way, legs, reach, fetches_rows_first, narrow_columns, wide_columns })
    }

    /// Whether a rank reads only its own positions' rows. In stored order those lie between the
    /// others', and a grouped order sorts rows across ranks.
    fn is_dealt(plan: &BatchPlan) -> bool {
        plan.grouping.is_none() && !matches!(plan.mode, Mode::Sequential)
    }

    /// The leg of an epoch that has a position.
    pub(super) fn leg_at(&self, position: u64) -> u64 {
        let BatchPlan { dataset, seed, .. } = &*self.plan;
        match self.way {
            Way::Windows(blocks) => {
                BlockOrder::new(dataset.rows, blocks, *seed, 0).window_at(position)
            }
            Way::Positions(each) => (position / each).min(self.legs - 1),
            Way::Sweep(_) => 0,
        }
    }

    /// This rank's rows in some legs of an epoch, in as few runs as can be.
    pub(super) fn runs(&self, epoch: u64, legs: Range<u64>) -> Vec<Range<u64>> {
        let BatchPlan { dataset, mode, seed, steps, .. } = &*self.plan;
        let (rank, ranks) =
            if Self::is_dealt(&self.plan) { (steps.rank, steps.world_size) } else { (0, 1) };
        let span = |each: u64| legs.start * each..dataset.rows.min(legs.end.saturating_mul(each));
        let mut runs = match (self.way, mode) {
            (Way::Sweep(each), _) | (Way::Positions(each), Mode::Sequential) => vec![span(each)],
            (Way::Windows(blocks), _) => {
                let order = BlockOrder::new(dataset.rows, blocks, *seed, epoch);
                match mode {
                    Mode::Sequential => legs.map(|leg| order.positions(leg)).collect(),
                    _ => legs.flat_map(|leg| order.runs(leg, rank, ranks)).collect(),
                }
            }
            (Way::Positions(each), _) => {
                let mut rows =
                    Vec::from_iter(span(each).skip(rank as usize).step_by(ranks as usize));
                mode.order(dataset.rows, *seed, epoch).apply(&mut rows);
                rows.into_iter().map(|row| row..row + 1).collect()
            }
        };
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        // Shards are opened in turn within a run, and side by side in different ones.
        let longest = (LEG_BYTES / 4.0 / dataset.row_bytes()).ceil() as u64;
        let cut = |run: Range<u64>| {
            run.clone().step_by(longest as usize).map(move |at| at..run.end.min(at + longest))
        };
        runs.into_iter().flat_map(cut).collect()
    }
}
