//! Exact quantiles, by radix selection.
//!
//! Each wanted rank has a window of values that holds it. A pass over the column counts the values
//! in each window into bins, and the bin that holds the rank becomes its window, until that is one
//! value. The counts are integers, so neither threads nor shards show in the result.

use super::passes::{Binning, Source};
use super::{Quantile, Stats};
use crate::error::{Error, Result};
use crate::metric::{f64_of_key, key_of_f64};
use crate::schema::{Channels, Column};
use crate::{memory, progress};

/// A pass has about this many bins, which its windows share.
const BINS: usize = 1 << 20;
const MIN_WINDOW_BINS: usize = 1 << 4;
/// More would not stay in the processor's cache.
const MAX_WINDOW_BINS: usize = 1 << 12;
/// Further windows wait for a later pass.
const MAX_WINDOWS: usize = 1 << 17;
const WHAT: &str = "quantiles";
const REMEDY: &str = "ask for fewer";

pub(super) fn check_levels(levels: &[f64]) -> Result<()> {
    match levels.iter().find(|q| !(0.0..=1.0).contains(*q)) {
        Some(q) => Err(Error::usage(format!(
            "a quantile is from 0 to 1, such as 0.5 for the median, and cannot be {q}"
        ))),
        None => Ok(()),
    }
}

/// How values become integers of the same order.
#[derive(Clone, Copy)]
enum Keys {
    /// Small integers are spaced evenly, so that one pass tells all 8-bit values apart.
    Whole,
    Float,
}

impl Keys {
    fn for_column(column: &Column) -> Self {
        let is_small_integer = !column.dtype.is_float() && column.dtype.size() <= 4;
        if column.image || is_small_integer { Self::Whole } else { Self::Float }
    }

    #[inline(always)]
    fn key(self, value: f64) -> u64 {
        match self {
            Self::Whole => (value as i64).wrapping_sub(i64::MIN) as u64,
            Self::Float => key_of_f64(value),
        }
    }

    fn value(self, key: u64) -> f64 {
        match self {
            Self::Whole => (key as i64).wrapping_add(i64::MIN) as f64,
            Self::Float => f64_of_key(key),
        }
    }
}

/// A channel's keys from `low` to `high`, both included.
#[derive(Clone, Copy, PartialEq)]
struct Window {
    channel: usize,
    low: u64,
    high: u64,
}

/// The search for the value that has `rank` finite values of its channel before it.
struct Search {
    rank: u64,
    window: Window,
    /// How many finite values are below the window.
    below: u64,
}

#[derive(Clone, Copy)]
struct Bin {
    count: u64,
    low: u64,
    high: u64,
}

impl Bin {
    const EMPTY: Self = Self { count: 0, low: u64::MAX, high: 0 };

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        (self.low, self.high) = (self.low.min(other.low), self.high.max(other.high));
    }
}

/// The windows of one pass, in order. Those of a channel do not overlap.
struct Pass {
    keys: Keys,
    windows: Vec<Window>,
    /// Where each channel's windows start, and where the last end.
    starts: Vec<usize>,
    /// Each window has 2 to this power bins.
    bits: u32,
}

impl Pass {
    /// `None` if all searches have ended.
    fn next(searches: &[Search], keys: Keys, channels: Channels) -> Option<Self> {
        let mut windows = Vec::new();
        for window in searches.iter().map(|search| search.window).filter(|it| it.low < it.high) {
            if windows.last() != Some(&window) && windows.len() < MAX_WINDOWS {
                windows.push(window);
            }
        }
        let bits = BINS.checked_div(windows.len())?.clamp(MIN_WINDOW_BINS, MAX_WINDOW_BINS).ilog2();
        let start = |channel| windows.partition_point(|window: &Window| window.channel < channel);
        let starts = (0..=channels.count).map(start).collect();
        Some(Self { keys, windows, starts, bits })
    }

    /// The number of the window that holds `key`. The keys of NaNs and infinities are in none.
    #[inline(always)]
    fn window_of(&self, channel: usize, key: u64) -> Option<usize> {
        let first = self.starts[channel];
        let windows = &self.windows[first..self.starts[channel + 1]];
        let at = windows.partition_point(|window| window.high < key);
        windows.get(at).filter(|window| window.low <= key).map(|_| first + at)
    }

    /// Narrows a search to the bin that holds its rank, if its window was counted.
    fn narrow(&self, bins: &[Bin], search: &mut Search) -> Result<()> {
        let Some(at) = self.window_of(search.window.channel, search.window.low) else {
            return Ok(());
        };
        for bin in &bins[at << self.bits..][..1 << self.bits] {
            if search.rank < search.below + bin.count {
                (search.window.low, search.window.high) = (bin.low, bin.high);
                return Ok(());
            }
            search.below += bin.count;
        }
        Err(Error::usage("the column's values changed while they were read; verify the cache"))
    }
}

impl Binning for Pass {
    type Bin = Bin;
    const STAGE: &'static str = "finding quantiles";

    fn bins(&self) -> usize {
        self.windows.len() << self.bits
    }

    fn empty(&self) -> Result<Vec<Bin>> {
        let mut bins = memory::list(self.bins() as u64, WHAT, REMEDY)?;
        bins.resize(self.bins(), Bin::EMPTY);
        Ok(bins)
    }

    #[inline(always)]
    fn add(&self, bins: &mut [Bin], channel: usize, value: f64, count: u64) {
        let key = self.keys.key(value);
        if let Some(at) = self.window_of(channel, key) {
            let Window { low, high, .. } = self.windows[at];
            let shift = (u64::BITS - (high - low).leading_zeros()).saturating_sub(self.bits);
            let bin = (at << self.bits) + ((key - low) >> shift) as usize;
            bins[bin].merge(Bin { count, low: key, high: key });
        }
    }

    fn merge(ours: &mut Bin, theirs: Bin) {
        ours.merge(theirs);
    }
}

/// The two ranks among `count` values that a quantile lies between, and how far past the first.
fn position(q: f64, count: u64) -> ([u64; 2], f64) {
    let exact = q * (count - 1) as f64;
    ([exact.floor(), exact.ceil()].map(|rank| (rank as u64).min(count - 1)), exact.fract())
}

fn interpolate(low: f64, high: f64, share: f64) -> f64 {
    match high - low {
        f64::INFINITY => low * (1.0 - share) + high * share,
        gap if share < 0.5 => low + gap * share,
        gap => high - gap * (1.0 - share),
    }
}

/// The quantiles at these levels, on the current pool. `stats` gives the counts and ranges.
pub(super) fn find(source: &Source<'_>, stats: &Stats, levels: &[f64]) -> Result<Vec<Quantile>> {
    let channels = source.channels;
    let keys = Keys::for_column(&source.view.columns()[0]);
    let most = (2 * levels.len() as u64).saturating_mul(channels.count as u64);
    let mut searches = memory::list(most, WHAT, REMEDY)?;
    for (channel, &count) in stats.count.iter().enumerate().filter(|(_, count)| **count > 0) {
        let ends = [stats.min[channel], stats.max[channel]];
        let [low, high] = ends.map(|end| keys.key(end.clamp(f64::MIN, f64::MAX)));
        let mut ranks = Vec::from_iter(levels.iter().flat_map(|&q| position(q, count).0));
        ranks.sort_unstable();
        ranks.dedup();
        let window = Window { channel, low, high };
        searches.extend(ranks.into_iter().map(|rank| Search { rank, window, below: 0 }));
    }
    while let Some(pass) = Pass::next(&searches, keys, channels) {
        let bins = source.count(&pass)?;
        searches.iter_mut().try_for_each(|search| pass.narrow(&bins, search))?;
    }
    let value = |channel: usize, rank: u64| {
        let at = searches.partition_point(|it| (it.window.channel, it.rank) < (channel, rank));
        keys.value(searches[at].window.low)
    };
    let quantile = |q: f64, channel: usize| match stats.count[channel] {
        0 => f64::NAN,
        count => {
            let ([low, high], share) = position(q, count);
            interpolate(value(channel, low), value(channel, high), share)
        }
    };
    let each = |&q: &f64| {
        progress::check()?;
        Ok(Quantile { q, values: (0..channels.count).map(|at| quantile(q, at)).collect() })
    };
    levels.iter().map(each).collect()
}
