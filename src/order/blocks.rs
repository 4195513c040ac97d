//! Block order: a shuffle that reads from only a window of blocks at a time.

use std::ops::Range;

use super::sticky::Sticky;
use super::{Permutation, wrapping_mod};
use crate::random::{Purpose, Stream};

/// The parameters of a block order. Both numbers are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocks {
    pub(crate) block_rows: u64,
    pub(crate) window: u64,
    /// Whether each hand keeps its rows from epoch to epoch.
    pub(crate) is_sticky: bool,
}

/// One epoch's block order.
///
/// The terms are format-spec.md's. The shuffled blocks, concatenated with the leftover rows last,
/// form a *line*. Each window splits its range of the line into equal *hands*, and assigns
/// positions to them round-robin. A hand is a block, except in the last window, whose longer hands
/// include all that remains. A sticky order has the same windows and turns, but another line.
pub(crate) struct BlockOrder {
    rows: u64,
    block_rows: u64,
    hands: u64,
    windows: u64,
    line: Line,
    seed: u64,
    epoch: u64,
}

/// Which row lies at each place of the line.
enum Line {
    /// A window's hands lie end to end, and the first block begins at the row `rotation`.
    Shuffled { blocks: Permutation, rotation: u64 },
    /// The hands are interleaved, as their positions are.
    Sticky(Box<Sticky>),
}

struct Window {
    /// Its positions, which are also its range of the line.
    range: Range<u64>,
    hand_rows: u64,
    turns: Permutation,
    shifts: Stream,
}

impl BlockOrder {
    /// `rows` is at least 1.
    pub(crate) fn new(
        rows: u64,
        Blocks { block_rows, window, is_sticky }: Blocks,
        seed: u64,
        epoch: u64,
    ) -> Self {
        let blocks = rows / block_rows;
        let hands = window.min(blocks).max(1);
        let line = if is_sticky {
            Line::Sticky(Box::new(Sticky::new(rows, hands, block_rows, seed, epoch)))
        } else {
            Line::Shuffled {
                blocks: Permutation::new(blocks, Stream::new(Purpose::Blocks, &[seed, epoch])),
                rotation: Stream::new(Purpose::Rotation, &[seed, epoch]).below(rows),
            }
        };
        Self { rows, block_rows, hands, windows: (blocks / hands).max(1), line, seed, epoch }
    }

    pub(crate) fn windows(&self) -> u64 {
        self.windows
    }

    /// The number of hands in a window, and the number of rows in the last window, which is the
    /// largest.
    pub(crate) fn widest_window(&self) -> (u64, u64) {
        (self.hands, self.rows - self.positions(self.windows - 1).start)
    }

    /// Into how many sets the hands fall, of which each rank draws from one: those whose numbers
    /// equal its own modulo this. It is `world_size` if that divides the hands.
    pub(crate) fn shares(&self, world_size: u64) -> u64 {
        let (mut divisor, mut rest) = (self.hands, world_size);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        divisor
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
        let is_interleaved = matches!(self.line, Line::Sticky(_));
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
                let turn = wrapping_mod(drawn + shift, window.hand_rows);
                *at = window.range.start
                    + if is_interleaved {
                        turn * self.hands + hand
                    } else {
                        hand * window.hand_rows + turn
                    };
            }
        }
        self.line_to_rows(positions);
    }

    fn line_to_rows(&self, positions: &mut [u64]) {
        let (shuffled, rotation) = match &self.line {
            Line::Shuffled { blocks, rotation } => (blocks, rotation),
            Line::Sticky(sticky) => return sticky.apply(positions),
        };
        let whole = self.rows / self.block_rows;
        let mut blocks = Vec::with_capacity(positions.len());
        let leftovers = whole * self.block_rows;
        for at in positions.iter_mut().filter(|at| **at < leftovers) {
            blocks.push(*at / self.block_rows);
            *at %= self.block_rows;
        }
        shuffled.apply(&mut blocks);
        for (at, block) in positions.iter_mut().filter(|at| **at < leftovers).zip(blocks) {
            *at += block * self.block_rows;
        }
        positions.iter_mut().for_each(|row| *row = wrapping_mod(*row + rotation, self.rows));
    }

    /// The runs of rows that one rank draws from in a window.
    pub(crate) fn runs(&self, number: u64, rank: u64, world_size: u64) -> Vec<Range<u64>> {
        let Window { range, hand_rows, .. } = self.window(number);
        let shares = self.shares(world_size);
        let own = (rank % shares..self.hands).step_by(shares as usize);
        if let Line::Sticky(sticky) = &self.line {
            return sticky.runs(own, &range);
        }
        let start_of = |hand| range.start + hand * hand_rows;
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
    use crate::order::STICKY_RUN;

    fn sticky(rows: u64, block_rows: u64, window: u64, seed: u64, epoch: u64) -> BlockOrder {
        BlockOrder::new(rows, Blocks { block_rows, window, is_sticky: true }, seed, epoch)
    }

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
            is_sticky: bool,
            seed: u64,
        ) {
            let order = BlockOrder::new(rows, Blocks { block_rows, window, is_sticky }, seed, 3);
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
                prop_assert!(read <= rows.min(rows / order.shares(ranks) + hands));
            }
            drawn.sort_unstable();
            prop_assert!(drawn.into_iter().eq(0..rows));
        }

        #[test]
        fn a_sticky_hand_keeps_its_rows_and_reads_a_run_at_a_time(
            rows in 1..1500u64,
            block_rows in 1..6u64,
            window in 1..9u64,
            seed: u64,
        ) {
            let orders = [0, 1].map(|epoch| sticky(rows, block_rows, window, seed, epoch));
            let (hands, _) = orders[0].widest_window();
            for hand in 0..hands {
                let [first, second] = orders.each_ref().map(|order| {
                    let windows = Vec::from_iter(0..order.windows());
                    let groups = windows.chunks(STICKY_RUN as usize).map(|windows| {
                        let runs = windows.iter().flat_map(|&it| order.runs(it, hand, hands));
                        let mut rows = Vec::from_iter(runs.flatten());
                        rows.sort_unstable();
                        rows
                    });
                    Vec::from_iter(groups)
                });
                // Only the short run, and the run that is parted for it, break a group.
                let gaps = |rows: &Vec<u64>| rows.windows(2).filter(|it| it[0] + 1 != it[1]).count();
                prop_assert!(first.iter().map(gaps).sum::<usize>() <= 4);
                prop_assert!(first.iter().filter(|rows| gaps(rows) > 0).count() <= 2);
                let [mut first, mut second] = [first.concat(), second.concat()];
                first.sort_unstable();
                second.sort_unstable();
                prop_assert_eq!(first.len() as u64, (rows - hand).div_ceil(hands));
                prop_assert_eq!(first, second);
            }
        }
    }
}
