//! A view in which a row is a window of consecutive rows of one series.
//!
//! It is a window at every row, under a renumbering that leaves out those which the stride skips or
//! which would cross into the next series.

use std::ops::Range;
use std::sync::Arc;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::sequences::{Cut, Joiner, Sequences};
use super::token_stream::TokenStream;
use super::windows::Windows;
use super::{identity, zip};
use crate::error::{Count, Error, Result, require};
use crate::load::Dataset;
use crate::load::identity::Identity;
use crate::load::origins::RowMap;
use crate::schema::Kind;
use crate::table::{Advice, Locator, Scratch, Table};
use crate::{cpu, memory, progress};

/// A view is read in runs if it has one a series, and besides those at most one in this many rows
/// and this many in all.
const MIN_RUN: u64 = 64;
const MAX_RUNS: u64 = 1 << 16;
/// Scattered rows are looked up about this many at a time.
const LOOKUP_ROWS: u64 = 1 << 14;

/// The options of [`Dataset::rolling`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct RollingOptions {
    /// The rows from one window's start to the next's. The default is 1.
    pub stride: Option<u64>,
    /// The columns whose values tell one series from another. With none, all rows are one series.
    #[setters(skip)]
    pub by: Vec<String>,
    /// Further columns of which a window has only its last row's value. They may be of any kind.
    #[setters(skip)]
    pub last: Vec<String>,
}

impl RollingOptions {
    /// Adds a column that tells series apart.
    #[must_use]
    pub fn by(mut self, column: &str) -> Self {
        self.by.push(column.into());
        self
    }

    /// Adds a column of which a window has only its last row's value.
    #[must_use]
    pub fn last(mut self, column: &str) -> Self {
        self.last.push(column.into());
        self
    }
}

impl Dataset {
    /// A view whose rows are `length` consecutive rows of one series, along a new first axis.
    ///
    /// The rows of a series must be adjacent, and one with fewer than `length` has no window. The
    /// columns of `by` and `last` keep their type, and have the value of a window's last row. All
    /// others must be tensors with no null. It keeps a few numbers a series, and none a window.
    pub fn rolling(&self, length: u64, options: &RollingOptions) -> Result<Self> {
        let RollingOptions { stride, by, last } = options;
        let stride = stride.unwrap_or(1);
        require(length > 0 && stride > 0, "a window's length and stride must be at least 1")?;
        if !by.is_empty() {
            self.key_columns(by)?;
        }
        last.iter().try_for_each(|name| self.columns.position(name).map(drop))?;
        let is_single = |name: &&String| by.contains(name) || last.contains(name);
        let (single, stacked): (Vec<_>, Vec<_>) = self.column_names().iter().partition(is_single);
        require(!stacked.is_empty(), "by and last name every column, so none is left to roll")?;
        let stacked = self.select(&stacked)?;
        for about in stacked.columns.iter() {
            let name = &about.name;
            let way_out = format!("give last={name:?} for the value of each window's last row");
            if about.kind != Kind::Tensor {
                return Err(Error::usage(format!(
                    "a window stacks numbers of one shape, and {name:?} is {about}; {way_out}, or \
                     leave the column out with select"
                )));
            } else if about.nullable {
                stacked.refuse_nulls(name, &format!(", ingest it as a float, or {way_out}"))?;
            }
        }

        let names = String::from_iter(by.iter().map(|name| format!("{name:?}, ")));
        let ends = self.series_ends(by, &format!("order them first with sort({names}TIME)"))?;
        let starts = WindowStarts::new(&ends, length, stride)?;
        let kind = format!("rolling {}", serde_json::json!([by]));
        let identity = identity(&kind, [self], &[length, stride])?
            .with_columns(format_args!("rolling {single:?}"));
        let mut all = stacked.window_at_every_row(length, ends.len() as u64, identity)?;
        if !single.is_empty() {
            let last_rows = self.select(&single)?.range(length - 1..self.rows)?;
            all = zip(&[all, last_rows])?.select(self.column_names())?;
        }
        let count = starts.windows.total();
        Ok(all.with_rows(all.origins.mapped(0, Some(Arc::new(starts)), count), identity))
    }

    fn window_at_every_row(&self, length: u64, series: u64, identity: Identity) -> Result<Self> {
        let (sequences, rows) = (Sequences::of_rows(self, length)?, self.rows - length + 1);
        if !self.lies_in_runs(series + MAX_RUNS.min(self.rows / MIN_RUN))? {
            let windows = ScatteredWindows { rows: self.clone(), length };
            return sequences.view(windows, rows, Vec::new(), identity);
        }
        let streams = (0..self.columns.len()).map(|at| TokenStream::new(self, at, 1));
        let windows = Windows::everywhere(streams.collect::<Result<_>>()?, length);
        sequences.view(windows, rows, Vec::new(), identity)
    }

    /// Whether each column is at most this many runs of stored rows.
    fn lies_in_runs(&self, most: u64) -> Result<bool> {
        for column in 0..self.columns.len() {
            let (mut row, mut runs) = (0, 0);
            while row < self.rows {
                progress::check()?;
                let Some(run) = self.run(column, row..self.rows).filter(|_| runs < most) else {
                    return Ok(false);
                };
                (row, runs) = (row + run.rows.end - run.rows.start, runs + 1);
            }
        }
        Ok(true)
    }
}

/// The first row of each window.
struct WindowStarts {
    /// The windows of each series that has any.
    windows: Locator,
    first_rows: Vec<u64>,
    stride: u64,
}

impl WindowStarts {
    fn new(ends: &[u64], length: u64, stride: u64) -> Result<Self> {
        let series =
            std::iter::once(&0).chain(ends).zip(ends).map(|(&start, &end)| (start, end - start));
        let longest = series.clone().map(|(_, rows)| rows).max().unwrap_or(0);
        if longest < length {
            return Err(Error::usage(format!(
                "a window takes {}, and the longest of the {} series has {longest}",
                Count(length, "row"),
                ends.len()
            )));
        }
        let what = format!("the windows of {} series", ends.len());
        memory::require(16 * ends.len() as u64, what, "work on a subset at a time")?;
        let series = series.filter(|&(_, rows)| rows >= length);
        let windows = Locator::new(series.clone().map(|(_, rows)| (rows - length) / stride + 1));
        Ok(Self { windows, first_rows: series.map(|(start, _)| start).collect(), stride })
    }
}

impl RowMap for WindowStarts {
    #[inline]
    fn get(&self, window: u64) -> u64 {
        let (series, number) = self.windows.find(window);
        self.first_rows[series] + number * self.stride
    }
}

/// A window at every row of a view whose rows do not lie together, as after a sort. A list of its
/// runs would take memory for each row, so each window's rows are looked up as it is read.
struct ScatteredWindows {
    /// Its columns have one axis fewer, which bounds how deep a read recurses.
    rows: Dataset,
    length: u64,
}

impl Cut for ScatteredWindows {
    fn tokens<'a>(&self, column: usize, rows: &[u64], joiner: &mut Joiner<'a, '_>) -> Result<()> {
        for windows in rows.chunks(LOOKUP_ROWS.div_ceil(self.length) as usize) {
            let count = windows.len() as u64 * self.length;
            let mut rows = memory::list(count, "the rows of a window", "make the windows shorter")?;
            windows.iter().for_each(|&first| rows.extend(first..first + self.length));
            let cells = self.rows.gather(&[column], &rows, joiner.scratch)?.remove(0).values;
            // Asking for all the rows before copying any lets their cache misses overlap.
            cells.iter().for_each(|cell| cpu::prefetch_line(cell.as_ptr()));
            for window in cells.chunks(self.length as usize) {
                joiner.push(window[0], window[1..].iter().copied().map(Ok))?;
            }
        }
        Ok(())
    }

    fn segments(
        &self,
        rows: &[u64],
        _: &Scratch,
        mut visit: impl FnMut(&[usize]) -> Result<()>,
    ) -> Result<()> {
        rows.iter().try_for_each(|_| visit(&[self.length as usize]))
    }

    fn overlapping_rows(&self) -> u64 {
        self.length
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        self.rows.advise(column, rows.start..rows.end + self.length - 1, advice)
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.rows.tables(visit);
    }
}
