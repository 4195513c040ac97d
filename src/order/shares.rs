//! Which of a mixture's sources stands at each position, and which positions a rank takes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Permutation;
use crate::random::{Purpose, Stream};

/// With this many sources, the sum of their shares still fits 64 bits.
pub(crate) const MAX_SOURCES: usize = 1 << 16;
/// The share of the largest weight.
const FULL_SHARE: f64 = (1u64 << 44) as f64;

/// Divides the positions that reach it between two children, as evenly as whole numbers allow.
#[derive(Clone, Copy)]
struct Node {
    /// The first child's part of them, over 2^64.
    fraction: u64,
    children: [u32; 2],
}

impl Node {
    /// How many of the node's first `count` positions go to its first child, and whether the next
    /// one does.
    #[inline(always)]
    fn divide(&self, count: u64) -> (u64, bool) {
        let product = u128::from(count) * u128::from(self.fraction) + (1 << 63);
        ((product >> 64) as u64, (product as u64).overflowing_add(self.fraction).1)
    }
}

/// A binary tree over the sources, which finds any position's source in one descent.
///
/// Each node is off by less than a row over any stretch, and a source inherits its own part of
/// that. Only subtrees within a factor of two are paired until none are left, so those parts fall
/// off geometrically and add up to less than three rows.
pub(crate) struct Shares {
    /// First the sources, each its own child, and then the pairs, each after its children.
    nodes: Vec<Node>,
    sources: usize,
    root: u32,
}

impl Shares {
    /// The weights are finite and not negative, and one is positive. `names` breaks ties.
    pub(crate) fn new(weights: &[f64], names: &[String]) -> Self {
        let sources = weights.len();
        let leaf = |source| Node { fraction: 0, children: [source; 2] };
        let mut nodes = Vec::from_iter((0..sources as u32).map(leaf));
        let largest = weights.iter().copied().fold(0.0, f64::max);
        let mut by_name = Vec::from_iter((0..sources).filter(|&source| weights[source] > 0.0));
        by_name.sort_unstable_by_key(|&source| &names[source]);
        // A subtree is its share, its place among equal ones, and its node.
        type Subtree = (u64, usize, u32);
        let share =
            |source: usize| ((weights[source] / largest * FULL_SHARE).round() as u64).max(1);
        let leaves = by_name.into_iter().enumerate();
        let mut waiting = BinaryHeap::from_iter(
            leaves.map(|(place, source)| Reverse((share(source), place, source as u32))),
        );
        let mut pair = |first: Subtree, second: Subtree| {
            let total = first.0 + second.0;
            let fraction = ((u128::from(first.0) << 64) / u128::from(total)) as u64;
            nodes.push(Node { fraction, children: [first.2, second.2] });
            (total, nodes.len() - 1, nodes.len() as u32 - 1)
        };
        let mut rest = None;
        while let Some(Reverse(least)) = waiting.pop() {
            match waiting.peek() {
                Some(&Reverse(next)) if next.0 <= least.0.next_power_of_two() => {
                    waiting.pop();
                    waiting.push(Reverse(pair(least, next)));
                }
                _ => rest = Some(rest.map_or(least, |rest| pair(rest, least))),
            }
        }
        Self { nodes, sources, root: rest.expect("a weight is positive").2 }
    }

    /// How many of the positions before `position` each source has.
    pub(crate) fn counts(&self, position: u64) -> Vec<u64> {
        let mut counts = vec![0; self.nodes.len()];
        counts[self.root as usize] = position;
        for (at, node) in self.nodes.iter().enumerate().skip(self.sources).rev() {
            let ([first, second], (share, _)) = (node.children, node.divide(counts[at]));
            (counts[first as usize], counts[second as usize]) = (share, counts[at] - share);
        }
        counts.truncate(self.sources);
        counts
    }

    /// The source of each position. The position is replaced by how many that source has before it.
    pub(crate) fn apply(&self, positions: &mut [u64]) -> Vec<u32> {
        let mut reached = vec![self.root; positions.len()];
        // All go down a level together, so that none waits for its own last step or for a branch.
        loop {
            let mut highest = 0;
            for (at, count) in reached.iter_mut().zip(&mut *positions) {
                let node = &self.nodes[*at as usize];
                let (share, is_first) = node.divide(*count);
                *count = std::hint::select_unpredictable(is_first, share, *count - share);
                *at = node.children[usize::from(!is_first)];
                highest = highest.max(*at);
            }
            if (highest as usize) < self.sources {
                return reached;
            }
        }
    }
}

/// The seed of one source's own order.
pub(crate) fn source_seed(seed: u64, name: &str) -> u64 {
    let words = Vec::from_iter([seed].into_iter().chain(name.bytes().map(u64::from)));
    Stream::new(Purpose::Source, &words).next()
}

/// One rank's part in a mixture's steps.
#[derive(Clone, Copy)]
pub(crate) struct Dealer {
    pub(crate) batch_size: u64,
    pub(crate) rank: u64,
    pub(crate) world_size: u64,
    pub(crate) seed: u64,
}

impl Dealer {
    /// The positions that all ranks together take in one step.
    pub(crate) fn stride(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// This rank's positions in the step that begins at `start`.
    ///
    /// They are consecutive, so every batch has the shares. The ranks change places at random, so
    /// no pattern of sources that repeats with the steps can favour one.
    pub(crate) fn positions(&self, start: u64) -> Range<u64> {
        let Self { batch_size, rank, world_size, seed } = *self;
        let mut first = start;
        if world_size > 1 {
            let step = start / self.stride();
            let stream = Stream::new(Purpose::Deal, &[seed, step / world_size]);
            let shift = Permutation::new(world_size, stream).get(step % world_size);
            first += (rank + shift) % world_size * batch_size;
        }
        first..first + batch_size
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_stretch_has_the_shares_and_each_source_counts_its_own_rows(
            powers in prop::collection::vec(0.0..1f64, 1..24),
            spread in prop::sample::select(vec![0.0, 0.1, 1.0, 4.0, 12.0, 80.0]),
            start in prop::sample::select(vec![0, 12345, 1 << 53]),
        ) {
            let weights = Vec::from_iter(powers.iter().map(|power| (power * spread).exp2()));
            let names = Vec::from_iter((0..weights.len()).map(|it| it.to_string()));
            let (shares, total) = (Shares::new(&weights, &names), weights.iter().sum::<f64>());
            let mut earlier = Vec::from_iter(start..start + 1000);
            let sources = shares.apply(&mut earlier);
            let (before, after) = (shares.counts(start), shares.counts(start + 1000));
            for (source, weight) in weights.iter().enumerate() {
                let (mut count, mut error, mut least, mut most) = (before[source], 0.0, 0f64, 0f64);
                for (&drawn, &earlier) in sources.iter().zip(&earlier) {
                    if drawn as usize == source {
                        prop_assert_eq!(earlier, count);
                        (count, error) = (count + 1, error + 1.0);
                    }
                    error -= weight / total;
                    (least, most) = (least.min(error), most.max(error));
                }
                prop_assert_eq!(count, after[source]);
                prop_assert!(most - least < (weights.len() - 1).min(3) as f64 + 1e-9);
            }
        }
    }
}
