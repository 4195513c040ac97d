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
/// The shuffled blocks, laid end to end with the leftover rows last, form a *line*. Each window
/// cuts its stretch of the line into equal *hands* and deals positions to them in turn. A hand is
/// a block, except in the last window, whose longer hands take in all that remains.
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
    /// Its positions, which are also its stretch of the line.
    stretch: Range<u64>,
    hand_rows: u64,
    turns: Permutation,
    shifts: Stream,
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

    /// The number of hands in a window, and of rows in the last, which has the most.
    pub(crate) fn widest_window(&self) -> (u64, u64) {
        (self.hands, self.rows - (self.windows - 1) * self.hands * self.block_rows)
    }

    /// The number of the window that holds `position`.
    pub(crate) fn window_at(&self, position: u64) -> u64 {
        (position / self.block_rows / self.hands).min(self.windows - 1)
    }

    fn window(&self, number: u64) -> Window {
        let start = number * self.hands * self.block_rows;
        let end = if number + 1 == self.windows {
            self.rows
        } else {
            start + self.hands * self.block_rows
        };
        let hand_rows = (end - start) / self.hands;
        let stream =
            |part| Stream::new(Purpose::InsideBlock, &[self.seed, self.epoch, number, part]);
        let turns = Permutation::new(hand_rows, stream(0));
        Window { stretch: start..end, hand_rows, turns, shifts: stream(1) }
    }

    pub(crate) fn apply(&self, positions: &mut [u64]) {
        let mut window = self.window(0);
        let mut last_turn = None;
        for at in positions.iter_mut() {
            if !window.stretch.contains(at) {
                (window, last_turn) = (self.window(self.window_at(*at)), None);
            }
            let within = *at - window.stretch.start;
            let (turn, hand) = (within / self.hands, within % self.hands);
            if turn < window.hand_rows {
                let drawn = match last_turn {
                    Some((last, drawn)) if last == turn => drawn,
                    _ => last_turn.insert((turn, window.turns.get(turn))).1,
                };
                let shift = window.shifts.skip(hand).below(window.hand_rows);
                *at = window.stretch.start
                    + hand * window.hand_rows
                    + (drawn + shift) % window.hand_rows;
            }
        }
        self.line_to_rows(positions);
    }

    fn line_to_rows(&self, places: &mut [u64]) {
        let whole = self.rows / self.block_rows;
        let mut blocks: Vec<u64> =
            places.iter().map(|at| at / self.block_rows).filter(|&block| block < whole).collect();
        self.shuffled.apply(&mut blocks);
        let mut blocks = blocks.into_iter();
        for at in places {
            let block = if *at < whole * self.block_rows { blocks.next() } else { None };
            let row = block.map_or(*at, |block| block * self.block_rows + *at % self.block_rows);
            *at = (row + self.rotation) % self.rows;
        }
    }

    /// The runs of rows that one rank draws from in a window.
    pub(crate) fn runs(&self, number: u64, rank: u64, world_size: u64) -> Vec<Range<u64>> {
        let Window { stretch, hand_rows, .. } = self.window(number);
        let shared = !self.hands.is_multiple_of(world_size);
        let mut runs = Vec::new();
        for hand in
            (0..self.hands).filter(|hand| shared || (stretch.start + hand) % world_size == rank)
        {
            let mut at = stretch.start + hand * hand_rows;
            let end = at + hand_rows;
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
