//! A column's statistics: its channels' ranges, moments, quantiles and histograms, its class
//! counts, and its flagged rows.

mod accumulator;
mod histograms;
mod passes;
mod quantiles;
mod show;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use self::accumulator::{StatsAccumulator, StatsSpec};
use self::passes::Source;
#[cfg(feature = "ingest")]
pub(super) use self::show::{ChannelLine, number};
use crate::error::Result;
use crate::load::Dataset;
use crate::metric::{Moments, reduce_in_order};
use crate::progress::Progress;
use crate::threads;

const SEGMENT_BYTES: usize = 2 << 20;

/// The options of [`Dataset::stats_with`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct StatsOptions {
    /// The least and greatest value that a row should hold. By default that is any finite number,
    /// or any id with a name in a column that has classes.
    pub range: Option<(f64, f64)>,
    /// The quantiles to find, each from 0 to 1; none by default. They are exact, and take up to six
    /// more passes over the column, or more if it has hundreds of channels.
    pub quantiles: Vec<f64>,
    /// The number of bins in each channel's histogram; by default there is none. It takes one more
    /// pass over the column, or two if that has infinities.
    pub bins: Option<usize>,
    /// One a core by default. The result does not depend on it.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// One column's statistics. Null rows and NaNs are counted, and left out of everything else.
///
/// Each list of numbers has one for each channel of an image, one for each field of a flat or
/// sparse row, or else one for the whole column: what `Normalize` takes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The column's name.
    pub column: String,
    /// Its type, such as `u8[3, 32, 32] chw`.
    pub r#type: String,
    /// The number of rows.
    pub rows: u64,
    /// The channels' or fields' names, if they have any.
    pub fields: Vec<String>,
    /// How many finite values there are.
    pub count: Vec<u64>,
    /// How many NaNs.
    pub nans: Vec<u64>,
    /// How many infinities.
    pub infinities: Vec<u64>,
    /// The least value, or NaN if there is none.
    pub min: Vec<f64>,
    /// The greatest value, or NaN if there is none.
    pub max: Vec<f64>,
    /// The mean of the finite values, or 0 if there is none.
    pub mean: Vec<f64>,
    /// Their standard deviation, dividing by their number; 0 if there is none.
    pub std: Vec<f64>,
    /// Those that [`StatsOptions::quantiles`] asked for, in that order.
    pub quantiles: Vec<Quantile>,
    /// One for each channel if [`StatsOptions::bins`] is given, and otherwise none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub histograms: Vec<Histogram>,
    /// The rows of each class, by rising id; empty unless the column holds class ids.
    pub class_counts: Vec<ClassCount>,
    /// Rows that are null.
    pub null_rows: FlaggedRows,
    /// Rows that are empty, or are several values that are all zero and are not class ids.
    pub blank_rows: FlaggedRows,
    /// Rows with a value outside [`StatsOptions::range`].
    pub out_of_range_rows: FlaggedRows,
    /// Images that cannot be decoded.
    pub undecodable_rows: FlaggedRows,
    /// All channels together.
    #[serde(skip)]
    overall: Moments,
}

/// One quantile of each channel's finite values.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantile {
    /// From 0 for the least value to 1 for the greatest.
    pub q: f64,
    /// Interpolated linearly between the two nearest values, as NumPy does; NaN if there is none.
    pub values: Vec<f64>,
}

/// One channel's finite values in bins of equal width, as NumPy's `histogram` counts them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// One more than there are bins, from the least value to the greatest.
    pub edges: Vec<f64>,
    /// A bin holds the values from its edge to below the next. The last also holds the greatest.
    pub counts: Vec<u64>,
}

/// How often a class occurs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClassCount {
    /// The value in the column.
    pub id: i64,
    /// What it stands for, if the column names its classes.
    pub name: Option<String>,
    /// How often it occurs.
    pub count: u64,
}

/// The rows that have some property.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FlaggedRows {
    /// How many there are.
    pub count: u64,
    /// The numbers of the first hundred.
    pub first: Vec<u64>,
}

impl Dataset {
    /// Reads a whole column, in place and on all cores. Encoded images are decoded to RGB.
    ///
    /// ```no_run
    /// use rowmap::transform::Normalize;
    ///
    /// let stats = rowmap::open("train.rowmap")?.stats("data")?;
    /// let normalize = Normalize::new(stats.mean, stats.std);
    /// # Ok::<(), rowmap::Error>(())
    /// ```
    pub fn stats(&self, column: &str) -> Result<Stats> {
        self.stats_with(column, &StatsOptions::default())
    }

    /// [`Self::stats`] with options.
    pub fn stats_with(&self, column: &str, options: &StatsOptions) -> Result<Stats> {
        quantiles::check_levels(&options.quantiles)?;
        histograms::check_bins(options.bins)?;
        let view = self.select(&[column])?;
        let spec = StatsSpec::new(&view.columns()[0], options.range)?;
        let segments = view.segments(SEGMENT_BYTES as u64)?;
        // Each part reads several times as many bytes as its accumulator has, so that merging is
        // cheap.
        let per_part = (8 * spec.accumulator_bytes()).div_ceil(SEGMENT_BYTES).max(1);
        options.progress.begin("reading", self.len());
        let part = |at: usize| {
            let mut accumulator = StatsAccumulator::new(&spec);
            for rows in segments.iter().skip(at * per_part).take(per_part) {
                accumulator.add_segment(&view, rows.clone())?;
                options.progress.advance(rows.end - rows.start)?;
            }
            Ok(accumulator)
        };
        let merge = |accumulator: &mut StatsAccumulator<'_>, later: &StatsAccumulator<'_>| {
            accumulator.merge(later);
            Ok(())
        };
        threads::install(options.threads, || {
            let all = reduce_in_order(segments.len().div_ceil(per_part).max(1), part, merge)?;
            let zeros = all.unstored_zeros(self.len());
            let mut stats = all.finish(self.len(), &zeros);
            let (channels, progress) = (spec.channels, &options.progress);
            let source =
                Source { view: &view, segments: &segments, channels, zeros: &zeros, progress };
            if !options.quantiles.is_empty() {
                stats.quantiles = quantiles::find(&source, &stats, &options.quantiles)?;
            }
            if let Some(bins) = options.bins {
                stats.histograms = histograms::find(&source, &stats, bins)?;
            }
            Ok(stats)
        })
    }
}
