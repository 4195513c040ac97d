//! Which columns and rows of two datasets differ.

mod compare;
mod report;

use std::ops::Range;

use derive_setters::Setters;
use rayon::prelude::*;
use serde::Deserialize;

use self::compare::ColumnPair;
pub use self::report::{ColumnChange, ColumnDiff, Diff, DifferingRows};
use crate::error::Result;
use crate::load::Dataset;
use crate::progress::Progress;
use crate::schema::Column;
use crate::threads;

/// A task compares about this many bytes of rows, and no more rows than this.
const TASK_BYTES: f64 = (8 << 20) as f64;
const TASK_ROWS: u64 = 1 << 16;
/// Results wait in memory to be combined in order, so only this many tasks a thread run at a time.
const TASKS_PER_THREAD: usize = 16;

/// The options of [`diff`].
#[derive(Clone, Debug, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct DiffOptions {
    /// The most ranges of rows that are listed, overall and for each column: 10 by default. All
    /// rows are counted.
    pub max_ranges: usize,
    /// How many threads to use: one a core by default. The result never depends on it.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

impl Default for DiffOptions {
    fn default() -> Self {
        Self { max_ranges: 10, threads: None, progress: Progress::default() }
    }
}

/// Compares two datasets' columns by name, and their rows by number.
///
/// They are equal exactly if their checksums are, so stores and shards make no difference. Rows
/// that stand at one place of shards with one digest are not read.
pub fn diff(a: &Dataset, b: &Dataset, options: &DiffOptions) -> Result<Diff> {
    let (mut columns, mut pairs) = (Vec::new(), Vec::new());
    let only_in_b = b.column_names().iter().filter(|name| find(a, name).is_none());
    for name in a.column_names().iter().chain(only_in_b) {
        let [ours, theirs] = [a, b].map(|dataset| find(dataset, name));
        let mut column = ColumnDiff::of_descriptions(name, ours, theirs);
        if ours.zip(theirs).is_some_and(|(ours, theirs)| are_comparable(ours, theirs)) {
            column.rows = Some(DifferingRows::default());
            pairs.push((columns.len(), ColumnPair::new(a, b, name)?));
        }
        columns.push(column);
    }

    let (shared, most) = (a.len().min(b.len()), options.max_ranges);
    let step = ((TASK_BYTES / a.row_bytes().max(b.row_bytes())) as u64).clamp(1, TASK_ROWS);
    let mut starts = (0..shared).step_by(step as usize).peekable();
    let mut rows = DifferingRows::default();
    options.progress.begin("comparing", shared);
    threads::install(options.threads, || {
        while starts.peek().is_some() {
            let wave = starts.by_ref().take(TASKS_PER_THREAD * rayon::current_num_threads());
            let tasks = Vec::from_iter(wave.map(|start| start..shared.min(start + step)));
            let done: Vec<_> =
                tasks.into_par_iter().map(|rows| compare(&pairs, rows, options)).collect();
            for task in done {
                let Found { in_any, by_column } = task?;
                rows.append(in_any, most)?;
                for (at, found) in by_column {
                    columns[at].rows.get_or_insert_default().append(found, most)?;
                }
            }
        }
        Ok(())
    })?;

    let order = |one: &Dataset, other| {
        Vec::from_iter(one.column_names().iter().filter(|it| find(other, it).is_some()).cloned())
    };
    Ok(Diff::new([a.len(), b.len()], order(a, b) != order(b, a), columns, rows))
}

fn find<'a>(dataset: &'a Dataset, name: &str) -> Option<&'a Column> {
    dataset.column_position(name).map(|at| &dataset.columns()[at])
}

/// Whether equal rows of the two have equal bytes.
fn are_comparable(a: &Column, b: &Column) -> bool {
    (a.kind, a.dtype, &a.shape) == (b.kind, b.dtype, &b.shape)
}

/// The differing rows of one task.
struct Found {
    in_any: DifferingRows,
    /// Each column that has some, by its place in the report.
    by_column: Vec<(usize, DifferingRows)>,
}

fn compare(
    pairs: &[(usize, ColumnPair)],
    rows: Range<u64>,
    options: &DiffOptions,
) -> Result<Found> {
    let (mut by_column, mut differs) = (Vec::new(), Vec::new());
    for (at, pair) in pairs {
        let found = pair.differing_rows(rows.clone())?;
        if !found.is_empty() {
            differs.resize((rows.end - rows.start) as usize, false);
            found.iter().for_each(|row| differs[(row - rows.start) as usize] = true);
            by_column.push((*at, DifferingRows::of(found, options.max_ranges)?));
        }
    }
    options.progress.advance(rows.end - rows.start)?;
    let in_any = rows.zip(differs).filter_map(|(row, differs)| differs.then_some(row));
    Ok(Found { in_any: DifferingRows::of(in_any, options.max_ranges)?, by_column })
}
