//! Sticky order: which rows each hand keeps in all epochs, and in which order an epoch takes them.

use std::cell::LazyCell;
use std::ops::Range;

use super::{Permutation, wrapping_mod};
use crate::random::{Purpose, Stream};

/// The blocks in a run. Windows `STICKY_RUN * g..STICKY_RUN * (g + 1)` give each hand one run of
/// consecutive rows. The exception is one run a hand, which ends the epoch, and lends the rows that
/// the epoch's end has no room for to the windows that have the hand's short run.
pub(crate) const STICKY_RUN: u64 = 8;

/// Maps each hand's turns to its rows in one epoch.
///
/// The terms are format-spec.md's. The rows are cut into as many *stripes* as there are hands, and
/// each stripe into `full_runs` runs and a short one. Those are its *slots*, and the seed gives each
/// hand one run of each slot. All hands are in the same slot at once, so a window draws from every
/// stripe. A run outlasts a block, so an uneven mix would cost more accuracy than in block order.
pub(super) struct Sticky {
    rows: u64,
    hands: u64,
    run_rows: u64,
    full_runs: u64,
    /// The rows of a short run, without the extra row that a long hand has.
    short_rows: u64,
    /// How many hands, and how many stripes, have an extra row. Those hands come first.
    long_hands: u64,
    /// They deal the long stripes to the long hands, and the others to the others.
    deals: [Permutation; 2],
    stripe_shifts: Stream,
    first_slots: Stream,
    slots: Permutation,
    row_shifts: Stream,
}

/// `a * b / c` for a result that fits.
fn scaled(a: u64, b: u64, c: u64) -> u64 {
    match a.checked_mul(b) {
        Some(product) => product / c,
        None => (u128::from(a) * u128::from(b) / u128::from(c)) as u64,
    }
}

impl Sticky {
    pub(super) fn new(rows: u64, hands: u64, block_rows: u64, seed: u64, epoch: u64) -> Self {
        let (hand_rows, long_hands) = (rows / hands, rows % hands);
        let run_rows = STICKY_RUN * block_rows;
        let full_runs = hand_rows / run_rows;
        let kept = |part| Stream::new(Purpose::StickyDeal, &[seed, part]);
        let anew = |part| Stream::new(Purpose::StickyEpoch, &[seed, epoch, part]);
        Self {
            rows,
            hands,
            run_rows,
            full_runs,
            short_rows: hand_rows % run_rows,
            long_hands,
            deals: [
                Permutation::new(long_hands, kept(0)),
                Permutation::new(hands - long_hands, kept(1)),
            ],
            stripe_shifts: kept(2),
            first_slots: kept(3),
            slots: Permutation::new(full_runs + 1, anew(0)),
            row_shifts: anew(1),
        }
    }

    /// The stripe that has each hand's short run.
    fn home_stripes(&self, hands: impl Iterator<Item = u64> + Clone) -> impl Iterator<Item = u64> {
        let (all, long) = (self.hands, self.long_hands);
        let mut dealt = [(); 2].map(|()| Vec::with_capacity(hands.size_hint().0));
        for hand in hands.clone() {
            match hand.checked_sub(long) {
                None => dealt[0].push(hand),
                Some(other) => dealt[1].push(other),
            }
        }
        self.deals.iter().zip(&mut dealt).for_each(|(deal, dealt)| deal.apply(dealt));
        let [mut longs, mut others] = dealt.map(Vec::into_iter);
        // The long stripes are spread evenly, and these find the nth of either kind.
        hands.map_while(move |hand| match hand < long {
            true => longs.next().map(|nth| all - 1 - scaled(long - 1 - nth, all, long)),
            false => others.next().map(|nth| scaled(nth, all, all - long)),
        })
    }

    /// A function from a hand, its home stripe and a turn of the epoch to the consecutive rows that
    /// the hand takes from that turn on.
    fn locator(&self) -> impl FnMut(u64, u64, u64) -> Range<u64> {
        let &Self { hands, run_rows, full_runs, .. } = self;
        // A short permutation is slow, so none is asked what is known.
        let slot_of = move |group| if full_runs == 0 { 0 } else { self.slots.get(group) };
        let (mut latest, last_slot) = (None, LazyCell::new(move || slot_of(full_runs)));
        move |hand, home, turn| {
            let (group, within) = (turn / run_rows, turn % run_rows);
            let mut slot = match latest {
                Some((latest, slot)) if latest == group => slot,
                _ => latest.insert((group, slot_of(group))).1,
            };
            let short_rows = self.short_rows + u64::from(hand < self.long_hands);
            if slot == full_runs && within >= short_rows {
                slot = *last_slot;
            }
            let (len, stripe) = if slot == full_runs {
                (short_rows, home)
            } else {
                let shift = self.stripe_shifts.skip(slot).below(hands);
                (run_rows, wrapping_mod(home + shift, hands))
            };
            let offset = wrapping_mod(within + self.row_shifts.skip(hand).below(len), len);
            let row = self.first_row(stripe, slot) + offset;
            row..row + len - offset.max(within)
        }
    }

    /// Where a run begins. Each stripe starts with a slot of its own, so that rows whose pattern
    /// repeats with the stripes, such as sorted files of one size, do not give a window one phase.
    fn first_row(&self, stripe: u64, slot: u64) -> u64 {
        let edge = |stripe| scaled(stripe, self.rows, self.hands);
        let first = self.first_slots.skip(stripe).below(self.full_runs + 1);
        match slot.checked_sub(first) {
            Some(before) => edge(stripe) + before * self.run_rows,
            None => edge(stripe + 1) - (first - slot) * self.run_rows,
        }
    }

    /// Replaces each `turn * hands + hand` by its row.
    pub(super) fn apply(&self, places: &mut [u64]) {
        let hands = Vec::from_iter(places.iter().map(|at| at % self.hands));
        let homes = self.home_stripes(hands.iter().copied());
        let mut locate = self.locator();
        for ((at, &hand), home) in places.iter_mut().zip(&hands).zip(homes) {
            *at = locate(hand, home, *at / self.hands).start;
        }
    }

    /// The rows that these hands take at these positions, which begin with a turn.
    pub(super) fn runs(
        &self,
        hands: impl Iterator<Item = u64> + Clone,
        positions: &Range<u64>,
    ) -> Vec<Range<u64>> {
        let (mut runs, mut locate) = (Vec::new(), self.locator());
        for (hand, home) in hands.clone().zip(self.home_stripes(hands)) {
            let mut turn = positions.start / self.hands;
            let end = (positions.end - hand).div_ceil(self.hands);
            while turn < end {
                let rows = locate(hand, home, turn);
                let len = (rows.end - rows.start).min(end - turn);
                runs.push(rows.start..rows.start + len);
                turn += len;
            }
        }
        runs
    }
}
