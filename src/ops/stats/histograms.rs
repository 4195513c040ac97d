//! Exact histograms, with bins of equal width over each channel's finite values.

use super::passes::{Binning, Source};
use super::{Histogram, Stats};
use crate::error::{Error, Result};
use crate::memory;

const MAX_BINS: usize = 1 << 20;
const WHAT: &str = "histograms";
const REMEDY: &str = "ask for fewer bins";

pub(super) fn check_bins(bins: Option<usize>) -> Result<()> {
    match bins.filter(|bins| !(1..=MAX_BINS).contains(bins)) {
        Some(bins) => {
            Err(Error::usage(format!("a histogram has 1 to {MAX_BINS} bins, not {bins}")))
        }
        None => Ok(()),
    }
}

/// Finds the least and the greatest finite value of each of this many channels.
struct FiniteRanges(usize);

impl Binning for FiniteRanges {
    type Bin = [f64; 2];
    const STAGE: &'static str = "finding ranges";

    fn bins(&self) -> usize {
        self.0
    }

    fn empty(&self) -> Result<Vec<[f64; 2]>> {
        Ok(vec![[f64::INFINITY, f64::NEG_INFINITY]; self.0])
    }

    fn add(&self, ranges: &mut [[f64; 2]], channel: usize, value: f64, _: u64) {
        if value.is_finite() {
            Self::merge(&mut ranges[channel], [value; 2]);
        }
    }

    fn merge(ours: &mut [f64; 2], theirs: [f64; 2]) {
        *ours = [ours[0].min(theirs[0]), ours[1].max(theirs[1])];
    }
}

/// Counts the values between the edges, of which each channel has one more than `each`.
struct Counts {
    edges: Vec<Vec<f64>>,
    each: usize,
}

impl Binning for Counts {
    type Bin = u64;
    const STAGE: &'static str = "counting into bins";

    fn bins(&self) -> usize {
        self.edges.len() * self.each
    }

    fn empty(&self) -> Result<Vec<u64>> {
        memory::zeroed(self.bins() as u64, WHAT, REMEDY)
    }

    #[inline(always)]
    fn add(&self, counts: &mut [u64], channel: usize, value: f64, count: u64) {
        if value.is_finite() {
            let bin = self.edges[channel][1..self.each].partition_point(|&edge| edge <= value);
            counts[channel * self.each + bin] += count;
        }
    }

    fn merge(ours: &mut u64, theirs: u64) {
        *ours += theirs;
    }
}

/// NumPy's edges for values in this range, which is empty or NaN if there are none.
fn edges([least, greatest]: [f64; 2], bins: usize) -> Vec<f64> {
    let (low, high) = if least < greatest {
        (least, greatest)
    } else if least == greatest {
        (least - 0.5, least + 0.5)
    } else {
        (0.0, 1.0)
    };
    let step = (high - low) / bins as f64;
    let edge = |at: usize| match at as f64 / bins as f64 {
        share if step.is_infinite() => low * (1.0 - share) + high * share,
        _ => at as f64 * step + low,
    };
    (0..bins).map(edge).chain([high]).collect()
}

/// Each channel's histogram, on the current pool. `stats` gives the ranges.
pub(super) fn find(source: &Source<'_>, stats: &Stats, bins: usize) -> Result<Vec<Histogram>> {
    let channels = source.channels.count;
    if channels == 0 {
        return Ok(Vec::new());
    }
    // The edges, the counts, and a copy of those.
    memory::require(channels as u64 * (bins as u64 + 1) * 24, WHAT, REMEDY)?;
    let ranges = match stats.infinities.iter().any(|&count| count > 0) {
        true => source.count(&FiniteRanges(channels))?,
        false => stats.min.iter().zip(&stats.max).map(|(&min, &max)| [min, max]).collect(),
    };
    let edges = ranges.into_iter().map(|range| edges(range, bins)).collect();
    let binning = Counts { edges, each: bins };
    let counts = source.count(&binning)?;
    let histogram = |(edges, counts): (_, &[u64])| Histogram { edges, counts: counts.into() };
    Ok(binning.edges.into_iter().zip(counts.chunks(bins)).map(histogram).collect())
}

impl Histogram {
    /// Heights from 0 to 1 for at most this many bars. Each is the mean of as many bins as it needs.
    pub(in crate::ops) fn bars(&self, most: usize) -> Vec<f64> {
        let mean = |bins: &[u64]| bins.iter().sum::<u64>() as f64 / bins.len() as f64;
        let bars = Vec::from_iter(self.counts.chunks(self.counts.len().div_ceil(most)).map(mean));
        let highest = bars.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        bars.iter().map(|bar| bar / highest).collect()
    }
}
