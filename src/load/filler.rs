//! Finding good rows to stand in for the bad ones of a batch.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::error::Result;
use crate::order::Permutation;
use crate::random::{Purpose, Stream};

/// Filler comes from this many more of an epoch's first positions than a batch has rows.
const SPARE_POSITIONS: u64 = 1000;
/// If those are all bad, this many are tried all over the epoch.
const MAX_PROBES: u64 = 1 << 20;

/// What has been learnt of one epoch's positions.
#[derive(Clone, Default)]
struct Known {
    epoch: u64,
    /// How many of the first positions have been tried, and those that are good.
    tried: u64,
    good: Vec<u64>,
    /// The first good position among the probes, once they have been tried.
    probed: Option<Option<u64>>,
}

/// Remembers what it tried in the last two epochs, so that a bad row is not tried for every batch.
/// Its answers do not depend on that.
#[derive(Default)]
pub(super) struct Filler([ArcSwapOption<Known>; 2]);

impl Filler {
    /// `count` good positions for a batch of `size`, in an epoch of `rows`; none if all are bad.
    ///
    /// They are the epoch's first good ones, which repeat if there are too few.
    pub(super) fn positions(
        &self,
        epoch: u64,
        rows: u64,
        size: usize,
        count: usize,
        is_good: impl Fn(u64) -> Result<bool>,
    ) -> Result<Vec<u64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let (slot, end) = (&self.0[epoch as usize % 2], size as u64 + SPARE_POSITIONS);
        let before = slot.load_full().filter(|known| known.epoch == epoch);
        let before = before.unwrap_or_else(|| Arc::new(Known { epoch, ..Known::default() }));
        let mut known = before.clone();
        while known.good.len() < count && known.tried < end {
            let Known { tried, good, .. } = Arc::make_mut(&mut known);
            good.extend(is_good(*tried)?.then_some(*tried));
            *tried += 1;
        }
        let near = known.good.partition_point(|&position| position < end);
        if near == 0 && known.probed.is_none() {
            Arc::make_mut(&mut known).probed = Some(probe(rows, end, is_good)?);
        }
        if !Arc::ptr_eq(&known, &before) {
            slot.store(Some(known.clone()));
        }
        let far = known.probed.flatten();
        let good = if near > 0 { &known.good[..near] } else { far.as_slice() };
        Ok(good.iter().copied().cycle().take(count).collect())
    }
}

/// The first good position in a fixed shuffle of all. Those below `known_bad` are not tried.
fn probe(rows: u64, known_bad: u64, is_good: impl Fn(u64) -> Result<bool>) -> Result<Option<u64>> {
    let shuffled = Permutation::new(rows, Stream::new(Purpose::Shuffle, &[]));
    for position in (0..rows.min(MAX_PROBES)).map(|probe| shuffled.get(probe)) {
        if position >= known_bad && is_good(position)? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn no_position_is_tried_twice_in_an_epoch() -> Result<()> {
        for first_good in [0, 900, 4000, 4999] {
            let (filler, tries) = (Filler::default(), Cell::new(0));
            let is_good = |position| {
                tries.set(tries.get() + 1);
                Ok(position >= first_good)
            };
            let first = filler.positions(3, 5000, 8, 8, is_good)?;
            assert!(first.len() == 8 && first.iter().all(|&position| position >= first_good));
            let tried = tries.get();
            assert_eq!(filler.positions(3, 5000, 8, 2, is_good)?, first[..2]);
            assert!(tries.get() == tried && tried <= first_good + 8);
        }
        Ok(())
    }
}
