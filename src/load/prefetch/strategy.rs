//! Choosing how a pass reads ahead. This is arithmetic alone, with no I/O.

use crate::load::footprint::Footprint;

/// Smaller blocks, or windows of fewer steps, gain nothing over asking for each batch's rows.
const MIN_BLOCK_BYTES: f64 = 16384.0;
const MIN_WINDOW_STEPS: u64 = 4;
/// A window of more blocks than this would itself take too much memory to list.
const MAX_BLOCKS: u64 = 1 << 18;
/// A view that brings in this many times its rows' own bytes has scattered them.
const SCATTERED: f64 = 8.0;
/// The share of the memory limit that rows may take.
const USABLE: f64 = 0.75;
/// Where each read waits for the disk, it takes several threads to keep the disk busy.
const BLOCKING_READERS: usize = 4;

/// Whether windows of this shape are worth reading ahead. It is asked before a [`Workload`] is
/// measured, which would be a noticeable part of a small dataset's epoch.
pub(super) fn is_worth_prefetching(block_bytes: f64, blocks: u64, steps: u64) -> bool {
    block_bytes >= MIN_BLOCK_BYTES && steps >= MIN_WINDOW_STEPS && blocks <= MAX_BLOCKS
}

/// What a pass will read. Windows are counted over all ranks, and sizes are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub(super) is_sequential: bool,
    pub(super) is_grouped: bool,
    pub(super) ranks: u64,
    pub(super) threads: usize,
    pub(super) row_bytes: f64,
    /// The blocks and rows of a usual window, and the rows of the largest.
    pub(super) window_blocks: u64,
    pub(super) window_rows: u64,
    pub(super) largest_window_rows: u64,
    /// What a usual window brings into memory, and what an epoch does.
    pub(super) window: Footprint,
    pub(super) epoch: Footprint,
    /// The size of the tables that the rows come from.
    pub(super) table_bytes: f64,
    /// The most that those tables let a pass hold itself.
    pub(super) max_held: f64,
    /// Whether remote rows will find no room on disk. Unless they are held, each is then copied
    /// and verified by itself.
    pub(super) is_streamed: bool,
}

/// The most memory that the process may use, and how much more it can take now, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) limit: u64,
    pub(super) spare: u64,
}

/// How a window's rows are read before they are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fill {
    /// Into the page cache, with the huge pages around them, and verified at once.
    Populate,
    /// Into the page cache, and nothing else with them.
    Prefetch,
    /// Past the page cache, into the pass's own memory.
    Hold,
}

/// What becomes of them once they have been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finish {
    Keep,
    DropDecoded,
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Strategy {
    pub(super) fill: Fill,
    pub(super) finish: Finish,
    /// How many rows may be in memory at once, in this window and the next.
    pub(super) max_rows: u64,
    /// How many threads fill the windows.
    pub(super) readers: usize,
    /// Whether one of them then verifies or decodes the rows, ahead of the batches.
    pub(super) verify_ahead: bool,
}

/// `None` means no windows: each batch asks for its own rows, as in a shuffle.
pub(super) fn choose(work: &Workload, memory: &Memory) -> Option<Strategy> {
    let bytes_a_row = work.window.resident() / work.window_rows as f64;
    if work.is_sequential && bytes_a_row > SCATTERED * work.row_bytes {
        return None;
    }
    let usable = USABLE * memory.limit as f64;
    let fits = work.epoch.resident() <= usable;
    let ranks_share_blocks = work.ranks > 1
        && (work.is_sequential
            || work.is_grouped
            || !work.window_blocks.is_multiple_of(work.ranks));
    let reads_everything = (ranks_share_blocks || work.ranks == 1)
        && work.epoch.mapped + work.epoch.decoded >= 0.95 * work.table_bytes;

    // What fits is worth keeping for the next epoch, and what is shared for a slower rank.
    let finish = match fits || ranks_share_blocks {
        true if work.epoch.decoded > 0.0 => Finish::DropDecoded,
        true => Finish::Keep,
        false => Finish::Evict,
    };
    let (fill, room) = match room_to_hold(work, memory, bytes_a_row) {
        Some(room) if finish == Finish::Evict || work.is_streamed => (Fill::Hold, room),
        _ if fits && reads_everything => (Fill::Populate, usable),
        _ => (Fill::Prefetch, usable),
    };
    Some(Strategy {
        fill,
        finish,
        max_rows: if fits && fill != Fill::Hold { u64::MAX } else { (room / bytes_a_row) as u64 },
        readers: if fill == Fill::Prefetch { 1 } else { BLOCKING_READERS },
        // Held rows are verified as they are read.
        verify_ahead: work.threads > 1 && fill != Fill::Hold,
    })
}

/// The bytes in which one rank may hold its windows, if that is enough for them.
fn room_to_hold(work: &Workload, memory: &Memory, bytes_a_row: f64) -> Option<f64> {
    let window = bytes_a_row * (work.largest_window_rows / work.ranks) as f64;
    // Slabs are not filled completely, and the other ranks may all be on this machine.
    let free = 0.95 * memory.spare as f64 / work.ranks as f64;
    // With room for less than two windows, the page cache would read more of the next one ahead.
    (window <= free && 2.0 * window <= work.max_held).then(|| free.min(work.max_held))
}

#[cfg(test)]
mod tests {
    use super::Fill::*;
    use super::Finish::*;
    use super::*;

    const MIB: f64 = (1 << 20) as f64;
    /// Rows have 1 KiB, so this many fill a MiB.
    const ROWS: u64 = 1024;
    const ALL: u64 = u64::MAX;

    fn mapped(mib: u64) -> Footprint {
        Footprint { mapped: mib as f64 * MIB, decoded: 0.0 }
    }

    /// One rank in block order, with windows of 400 MiB over an aligned table of this size.
    fn aligned(mib: u64) -> Workload {
        Workload {
            is_sequential: false,
            is_grouped: false,
            ranks: 1,
            threads: 2,
            row_bytes: 1024.0,
            window_blocks: 400,
            window_rows: 400 * ROWS,
            largest_window_rows: 400 * ROWS,
            window: mapped(400),
            epoch: mapped(mib),
            table_bytes: mib as f64 * MIB,
            max_held: 2048.0 * MIB,
            is_streamed: false,
        }
    }

    fn parquet(mib: u64) -> Workload {
        let decoded = |mib| Footprint { mapped: 0.0, decoded: mapped(mib).mapped };
        Workload { window: decoded(400), epoch: decoded(mib), max_held: 0.0, ..aligned(mib) }
    }

    #[test]
    fn each_workload_gets_its_strategy() {
        let (small, large) = (aligned(1000), aligned(100_000));
        let sequential = |work| Workload { is_sequential: true, ..work };
        let ranks = |ranks, work| Workload { ranks, ..work };
        // The limit is 8000 MiB, of which 6000 are usable. The second figure is the MiB to spare.
        #[rustfmt::skip]
        let table = [
            ("it fits", small, 5000, Some((Populate, Keep, ALL, 4, true))),
            ("it just fits", aligned(6000), 5000, Some((Populate, Keep, ALL, 4, true))),
            ("it just does not", aligned(6001), 5000, Some((Hold, Evict, 2048 * ROWS, 4, false))),
            ("one thread", Workload { threads: 1, ..small }, 5000, Some((Populate, Keep, ALL, 4, false))),
            ("a part of a table", Workload { table_bytes: 2000.0 * MIB, ..small }, 5000, Some((Prefetch, Keep, ALL, 1, true))),
            ("a rank's own blocks", ranks(4, small), 5000, Some((Prefetch, Keep, ALL, 1, true))),
            ("ranks share blocks", ranks(3, small), 5000, Some((Populate, Keep, ALL, 4, true))),
            ("large", large, 5000, Some((Hold, Evict, 2048 * ROWS, 4, false))),
            ("large, in stored order", sequential(large), 5000, Some((Hold, Evict, 2048 * ROWS, 4, false))),
            ("room for one window", large, 500, Some((Hold, Evict, 475 * ROWS, 4, false))),
            ("room for none", large, 400, Some((Prefetch, Evict, 6000 * ROWS, 1, true))),
            ("a larger last window", Workload { largest_window_rows: 799 * ROWS, ..large }, 500, Some((Prefetch, Evict, 6000 * ROWS, 1, true))),
            ("a small cache_size", Workload { max_held: 799.0 * MIB, ..large }, 5000, Some((Prefetch, Evict, 6000 * ROWS, 1, true))),
            ("ranks divide the memory", ranks(4, large), 2000, Some((Hold, Evict, 475 * ROWS, 4, false))),
            ("large and shared", ranks(3, large), 5000, Some((Prefetch, Keep, 6000 * ROWS, 1, true))),
            ("large, in stored order, shared", ranks(4, sequential(large)), 5000, Some((Prefetch, Keep, 6000 * ROWS, 1, true))),
            ("large, grouped, shared", Workload { is_grouped: true, ..ranks(4, large) }, 5000, Some((Prefetch, Keep, 6000 * ROWS, 1, true))),
            ("streamed", Workload { is_streamed: true, ..small }, 5000, Some((Hold, Keep, 2048 * ROWS, 4, false))),
            ("Parquet fits", parquet(3000), 5000, Some((Populate, DropDecoded, ALL, 4, true))),
            ("Parquet counts twice", parquet(3001), 5000, Some((Prefetch, Evict, 3000 * ROWS, 1, true))),
            ("a scattered view in stored order", sequential(Workload { window: mapped(3201), ..large }), 5000, None),
            ("a scattered view in block order", Workload { window: mapped(4000), ..large }, 5000, Some((Prefetch, Evict, 600 * ROWS, 1, true))),
        ];
        for (case, work, spare, expected) in table {
            let chosen = choose(&work, &Memory { limit: 8000 << 20, spare: spare << 20 });
            let fields =
                |it: Strategy| (it.fill, it.finish, it.max_rows, it.readers, it.verify_ahead);
            assert_eq!(chosen.map(fields), expected, "{case}");
        }
    }

    #[test]
    fn small_blocks_and_short_or_huge_windows_are_not_prefetched() {
        assert!(is_worth_prefetching(16384.0, 1 << 18, 4));
        assert!(!is_worth_prefetching(16383.0, 384, 100));
        assert!(!is_worth_prefetching(MIB, 384, 3));
        assert!(!is_worth_prefetching(MIB, (1 << 18) + 1, 100));
    }
}
