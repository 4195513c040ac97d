//! Block order: a shuffle that reads from only a window of blocks at a time.

use std::ops::Range;

use super::Permutation;
use crate::random::{Purpose, Stream};

/// The parameters of a block order. Both are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocks {
    pub(crate) block_rows: u64,
    pub(crate) window: u64,
}

/// One epoch's block order.
///
/// The terms are format-spec.md's. The shuffled blocks, concatenated with the leftover rows last,
/// form a *line*. Each window splits its range of the line into equal *hands*, and assigns
/// positions to them round-robin. A hand is a block, except in the last window, whose longer hands
/// include all that remains.
pub(crate) struct BlockOrder {
    rows: u64,
    block_rows: u64,
    hands: u64,
    windows: u64,
    /// The row at which the first block begins.
    rotation: u64,
    shuffled: Permutation,
    seed: u64,
    epoch: u64,
}

struct Window {
    /// Its positions, which are also its range of the line.
    range: Range<u64>,
    hand_rows: u64,
    turns: Permutation,
    shifts: Stream,
}

/// `sum % len` for a sum below twice `len`, without a division.
fn wrapping_mod(sum: u64, len: u64) -> u64 {
    sum.min(sum.wrapping_sub(len))
}

impl BlockOrder {
    /// `rows` is at least 1.
    pub(crate) fn new(
        rows: u64,
        Blocks { block_rows, window }: Blocks,
        seed: u64,
        epoch: u64,
    ) -> Self {
        let blocks = rows / block_rows;
        let rotation = Stream::new(Purpose::Rotation, &[seed, epoch]).below(rows);
        let shuffled = Permutation::new(blocks, Stream::new(Purpose::Blocks, &[seed, epoch]));
        let hands = window.min(blocks).max(1);
        Self {
            rows,
            block_rows,
            hands,
            windows: (blocks / hands).max(1),
            rotation,
            shuffled,
            seed,
            epoch,
        }
    }

    pub(crate) fn windows(&self) -> u64 {
        self.windows
    }

    /// The number of hands in a window, and the number of rows in the last window, which is the
    /// largest.
    pub(crate) fn widest_window(&self) -> (u64, u64) {
        (self.hands, self.rows - self.positions(self.windows - 1).start)
    }

    /// The number of the window that holds `position`.
    pub(crate) fn window_at(&self, position: u64) -> u64 {
        (position / self.block_rows / self.hands).min(self.windows - 1)
    }

    pub(crate) fn positions(&self, window: u64) -> Range<u64> {
        let size = self.hands * self.block_rows;
        window * size..if window + 1 == self.windows { self.rows } else { (window + 1) * size }
    }

    fn window(&self, number: u64) -> Window {
        let Range { start, end } = self.positions(number);
        let hand_rows = (end - start) / self.hands;
        let stream =
            |part| Stream::new(Purpose::InsideBlock, &[self.seed, self.epoch, number, part]);
        let turns = Permutation::new(hand_rows, stream(0));
        Window { range: start..end, hand_rows, turns, shifts: stream(1) }
    }

    pub(crate) fn apply(&self, positions: &mut [u64]) {
        let mut window = self.window(0);
        let mut last_turn = None;
        for at in positions.iter_mut() {
            if !window.range.contains(at) {
                (window, last_turn) = (self.window(self.window_at(*at)), None);
            }
            let within = *at - window.range.start;
            let (turn, hand) = (within / self.hands, within % self.hands);
            if turn < window.hand_rows {
                let drawn = match last_turn {
                    Some((last, drawn)) if last == turn => drawn,
                    _ => last_turn.insert((turn, window.turns.get(turn))).1,
                };
                let shift = window.shifts.skip(hand).below(window.hand_rows);
                let first = window.range.start + hand * window.hand_rows;
                *at = first + wrapping_mod(drawn + shift, window.hand_rows);
            }
        }
        self.line_to_rows(positions);
    }

    fn line_to_rows(&self, positions: &mut [u64]) {
        let whole = self.rows / self.block_rows;
        let mut blocks = Vec::with_capacity(positions.len());
        let leftovers = whole * self.block_rows;
        for at in positions.iter_mut().filter(|at| **at < leftovers) {
            blocks.push(*at / self.block_rows);
            *at %= self.block_rows;
        }
        self.shuffled.apply(&mut blocks);
        for (at, block) in positions.iter_mut().filter(|at| **at < leftovers).zip(blocks) {
            *at += block * self.block_rows;
        }
        positions.iter_mut().for_each(|row| *row = wrapping_mod(*row + self.rotation, self.rows));
    }

    /// The runs of rows that one rank draws from in a window.
    pub(crate) fn runs(&self, number: u64, rank: u64, world_size: u64) -> Vec<Range<u64>> {
        let Window { range, hand_rows, .. } = self.window(number);
        let shared = !self.hands.is_multiple_of(world_size);
        let start_of = |hand| range.start + hand * hand_rows;
        let own = (0..self.hands).filter(|hand| shared || hand % world_size == rank);
        let own = own.map(|hand| start_of(hand)..start_of(hand + 1));
        let mut runs = Vec::new();
        // The few rows that fill no hand are read by all ranks.
        for Range { start: mut at, end } in own.chain(Some(start_of(self.hands)..range.end)) {
            while at < end {
                let mut row = [at];
                self.line_to_rows(&mut row);
                let len =
                    (end - at).min(self.block_rows - at % self.block_rows).min(self.rows - row[0]);
                runs.push(row[0]..row[0] + len);
                at += len;
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_row_comes_once_and_from_the_runs_that_its_rank_reads(
            rows in 1..1500u64,
            block_rows in 1..40u64,
            window in 1..25u64,
            ranks in 1..7u64,
            seed: u64,
        ) {
            let order = BlockOrder::new(rows, Blocks { block_rows, window }, seed, 3);
            let mut drawn = Vec::from_iter(0..rows);
            order.apply(&mut drawn);
            let (hands, _) = order.widest_window();
            for rank in 0..ranks {
                let runs = Vec::from_iter((0..order.windows()).map(|it| order.runs(it, rank, ranks)));
                for position in (rank..rows).step_by(ranks as usize) {
                    let (row, mut alone) = (drawn[position as usize], [position]);
                    order.apply(&mut alone);
                    prop_assert_eq!(alone, [row]);
                    let runs = &runs[order.window_at(position) as usize];
                    prop_assert!(runs.iter().any(|run| run.contains(&row)));
                }
                let read: u64 = runs.concat().iter().map(|run| run.end - run.start).sum();
                let share = if hands.is_multiple_of(ranks) { rows / ranks + hands } else { rows };
                prop_assert!(read <= share);
            }
            drawn.sort_unstable();
            prop_assert!(drawn.into_iter().eq(0..rows));
        }
    }
}
