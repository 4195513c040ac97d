//! The first position of each hash, in a table that all threads fill at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::REMEDY;
use crate::cpu::prefetch_line;
use crate::error::Result;
use crate::memory;
use crate::progress::Progress;

const EMPTY: usize = usize::MAX;
const TASK_ROWS: usize = 1 << 14;
/// A slot is prefetched this many positions early.
const AHEAD: usize = 16;

/// Open addressing with linear probing. A slot that has been taken keeps its hash, and its position
/// only falls, so the result does not depend on the threads' order.
pub(super) struct Groups<'a> {
    hashes: &'a [u64],
    slots: Vec<AtomicUsize>,
}

impl<'a> Groups<'a> {
    /// `what` is for a refusal of its memory.
    pub(super) fn new(hashes: &'a [u64], what: &str, progress: &Progress) -> Result<Self> {
        let len = hashes.len() + hashes.len() / 2 + 1;
        let mut slots = memory::list(len as u64, what, REMEDY)?;
        slots.par_extend((0..len).into_par_iter().map(|_| AtomicUsize::new(EMPTY)));
        let groups = Self { hashes, slots };
        progress.begin("grouping", hashes.len() as u64);
        hashes.par_chunks(TASK_ROWS).enumerate().try_for_each(|(task, some)| {
            (task * TASK_ROWS..).take(some.len()).for_each(|at| groups.insert(at));
            progress.advance(some.len() as u64)
        })?;
        Ok(groups)
    }

    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    /// Gives `visit` each slot in which the hash at `at` may lie, until it answers.
    fn probe<T>(&self, at: usize, visit: impl FnMut(&AtomicUsize) -> Option<T>) -> T {
        if let Some(&later) = self.hashes.get(at + AHEAD) {
            prefetch_line(std::ptr::from_ref(&self.slots[self.home(later)]).cast());
        }
        let (before, rest) = self.slots.split_at(self.home(self.hashes[at]));
        rest.iter().chain(before).find_map(visit).expect("there are more slots than hashes")
    }

    fn insert(&self, at: usize) {
        self.probe(at, |slot| {
            // A plain load first, since few values would have every thread write the same slots.
            let taken = slot.fetch_update(Relaxed, Relaxed, |held| (held == EMPTY).then_some(at));
            let Err(held) = taken else { return Some(()) };
            let is_same = self.hashes[held] == self.hashes[at];
            if is_same && at < held {
                slot.fetch_min(at, Relaxed);
            }
            is_same.then_some(())
        });
    }

    /// The first position that has the same hash as `at`.
    pub(super) fn first(&self, at: usize) -> usize {
        self.probe(at, |slot| {
            let held = slot.load(Relaxed);
            (held == at || self.hashes[held] == self.hashes[at]).then_some(held)
        })
    }
}
