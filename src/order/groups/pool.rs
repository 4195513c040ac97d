//! Sorting one pool's rows by length, and cutting them into steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Rule;
use crate::error::Result;
use crate::order::Permutation;
use crate::progress;
use crate::random::Stream;

/// One pass of the sort is then enough for lengths below 4,096.
const DIGIT_BITS: u32 = 12;

/// One cutting of a pool, as a saved state records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cut {
    /// How many of the epoch's rows had been delivered before it.
    pub(super) start: u64,
    /// It cuts every undelivered position below this.
    pub(super) end: u64,
    /// Its steps of whole rounds. Rows that fill no round make one more, which ends the epoch.
    pub(super) steps: u64,
    pub(super) rule: Rule,
}

impl Cut {
    pub(super) fn rounds(&self) -> u64 {
        (self.end - self.start) / self.rule.round
    }
}

/// A row's length, and its position in the order that is being grouped.
pub(super) type Entry = (u32, u64);

/// Puts the longest first, and keeps equal ones in their order. Every rank sorts all ranks' rows, so
/// this is a radix sort.
pub(super) fn sort(entries: &mut [Entry]) -> Result<()> {
    let longest = entries.iter().map(|entry| entry.0).max().unwrap_or(0);
    for shift in (0..u32::BITS - longest.leading_zeros()).step_by(DIGIT_BITS as usize) {
        let digit = |entry: &Entry| ((longest - entry.0) >> shift) as usize % (1 << DIGIT_BITS);
        let mut next = vec![0; ((longest >> shift) as usize + 1).min(1 << DIGIT_BITS)];
        entries.iter().for_each(|entry| next[digit(entry)] += 1);
        next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        progress::in_chunks(&mut entries.to_vec(), |some| {
            for entry in some {
                let slot = &mut next[digit(entry)];
                entries[*slot] = *entry;
                *slot += 1;
            }
        })?;
    }
    Ok(())
}

/// A pool that has been cut.
pub(crate) struct Pool {
    pub(super) cut: Cut,
    /// Its positions, step after step, in the order of their delivery.
    pub(super) positions: Vec<u64>,
    /// Where each step of whole rounds begins among them, and where the last one ends.
    pub(super) starts: Vec<usize>,
}

impl Pool {
    /// `sizes` are the rounds in the fewest steps that take the `sorted` entries. There are at most
    /// as many as the cut has. With a stream the steps are shuffled.
    pub(super) fn new(cut: Cut, sorted: &[Entry], sizes: &[u64], shuffle: Option<Stream>) -> Self {
        let steps = halve_largest(sizes, cut.steps);
        let mut numbers = Vec::from_iter(0..cut.steps);
        if let Some(stream) = shuffle {
            Permutation::new(cut.steps, stream).apply(&mut numbers);
        }
        let entry = |rounds: u64| (rounds * cut.rule.round) as usize;
        let (mut positions, mut starts) = (Vec::with_capacity(sorted.len()), vec![0]);
        for Range { start, end } in numbers.into_iter().map(|number| &steps[number as usize]) {
            positions.extend(sorted[entry(*start)..entry(*end)].iter().map(|entry| entry.1));
            starts.push(positions.len());
        }
        positions.extend(sorted[entry(cut.rounds())..].iter().map(|entry| entry.1));
        Self { cut, positions, starts }
    }

    /// The state's position at its first step.
    pub(crate) fn start(&self) -> u64 {
        self.cut.start
    }

    /// The state's positions before and after one of its steps.
    pub(super) fn step(&self, number: usize) -> Range<u64> {
        let end = self.starts.get(number + 1).copied().unwrap_or(self.positions.len());
        self.cut.start + self.starts[number] as u64..self.cut.start + end as u64
    }

    /// The positions, in the order that is being grouped, of the rows of one of its steps.
    pub(crate) fn positions(&self, step: &Range<u64>) -> &[u64] {
        &self.positions
            [(step.start - self.cut.start) as usize..(step.end - self.cut.start) as usize]
    }
}

/// The rounds of each step, once the largest have been halved until there are `count`.
fn halve_largest(sizes: &[u64], count: u64) -> Vec<Range<u64>> {
    let starts = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
    let mut steps = BinaryHeap::from_iter(sizes.iter().copied().zip(starts.map(Reverse)));
    while (steps.len() as u64) < count
        && let Some((size, Reverse(start))) = steps.pop()
    {
        steps.extend([(size / 2, Reverse(start)), (size - size / 2, Reverse(start + size / 2))]);
    }
    let mut steps = Vec::from_iter(steps.into_iter().map(|(size, at)| at.0..at.0 + size));
    steps.sort_unstable_by_key(|rounds| rounds.start);
    steps
}
