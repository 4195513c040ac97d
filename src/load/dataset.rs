//! A dataset: the rows of a cache, or a view of other datasets.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Indices};
use crate::error::{Error, Result};
use crate::format::Digest;
use crate::order::Permutation;
use crate::progress;
use crate::random::{Purpose, Stream};
use crate::schema::{self, Column};
use crate::storage::{Folder, Trail};
use crate::table::{Advice, OpenOptions, Scratch, Table};
use crate::value::{BadRow, Cells, Packed, Pool, Value};
use crate::version::Version;

/// Opens a cache with the default options. This reads the index and no shard.
pub fn open(cache: impl AsRef<Path>) -> Result<Dataset> {
    Dataset::current(cache.as_ref(), &OpenOptions::default())
}

/// One version of a cache, which another process can open even after the cache has moved on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "crate::any_path")]
    path: PathBuf,
    index: String,
    options: OpenOptions,
    /// Finds the folder if `path` has come to mean another. Release 1 wrote none.
    #[serde(default)]
    trail: Option<Trail>,
}

impl Snapshot {
    /// Opens that version. Its shards last until `gc` removes them.
    pub fn open(self) -> Result<Dataset> {
        let folder = Folder::new(&self.path)?.anchored(self.trail);
        Version::open(&folder, self.index.into_bytes(), &self.options).map(Dataset::from_version)
    }
}

/// Consecutive rows of a view that are also consecutive in a table.
pub(super) struct Run<'a> {
    pub(super) table: &'a Arc<Table>,
    pub(super) column: usize,
    pub(super) rows: Range<u64>,
}

/// Where some of a dataset's columns come from. Row numbers given to it are always in range.
pub(super) trait Origin: Send + Sync {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>>;

    /// The longest run at the start of `rows`, which is not empty; `None` if rows are not stored as such.
    fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>>;

    /// Takes advice on these rows.
    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()>;

    /// The mean size of a row's values, which depends on the rows and not on how they are stored.
    fn row_bytes(&self, column: usize) -> f64;

    /// Calls `visit` with each table that the rows come from.
    fn tables(&self, visit: &mut dyn FnMut(&Table));
}

impl Origin for Arc<Table> {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        Table::gather(self, columns, rows, scratch)
    }

    fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        Some(Run { table: self, column, rows })
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        Table::advise(self, column, rows, advice)
    }

    fn row_bytes(&self, column: usize) -> f64 {
        self.column_bytes[column] / self.index().rows.max(1) as f64
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        visit(self);
    }
}

/// Rows of named columns. Clones are cheap, and stay on the version of the cache that was opened.
#[derive(Clone)]
pub struct Dataset {
    pub(super) rows: u64,
    pub(super) columns: Arc<[Column]>,
    /// Each column's origin, and its number there.
    pub(super) origins: Arc<[(Arc<dyn Origin>, usize)]>,
    /// Tells these rows, in this order, from any others.
    pub(super) identity: Digest,
    /// The cache's version, unless this is a view.
    pub(super) whole: Option<Arc<Version>>,
}

impl Dataset {
    /// The version that a cache has now, whatever its checksum.
    pub(crate) fn current(cache: &Path, options: &OpenOptions) -> Result<Self> {
        Version::current(&Folder::new(cache)?, options).map(Self::from_version)
    }

    pub(crate) fn from_version(version: Version) -> Self {
        let (index, table) = (&version.index, version.table.clone());
        let view = Self::over(table, index.rows, index.columns[..].into(), version.digest);
        Self { whole: Some(version.into()), ..view }
    }

    pub(super) fn over(
        origin: impl Origin + 'static,
        rows: u64,
        columns: Arc<[Column]>,
        identity: Digest,
    ) -> Self {
        let origin: Arc<dyn Origin> = Arc::new(origin);
        let origins = (0..columns.len()).map(|column| (origin.clone(), column)).collect();
        Self { rows, columns, origins, identity, whole: None }
    }

    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The column of this name.
    pub fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.columns[schema::position(&self.columns, name)?])
    }

    /// The names that the ids in `label` stand for; empty if it has none.
    pub fn classes(&self) -> &[String] {
        self.column("label").map_or(&[], |column| &column.classes)
    }

    /// The cache's folder, unless this is a view.
    pub fn path(&self) -> Option<&Path> {
        self.whole.as_ref().map(|version| version.folder.path())
    }

    /// The cache's version, for a `job` that a view cannot do.
    pub(crate) fn whole_cache(&self, job: &str) -> Result<&Version> {
        let problem = || Error::usage(format!("{job} needs a whole cache, and this is a view"));
        self.whole.as_deref().ok_or_else(problem)
    }

    /// What another process needs to open this same version, unless this is a view.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.whole.as_ref().map(|version| Snapshot {
            path: version.folder.path().into(),
            index: String::from_utf8_lossy(&version.index_bytes).into(),
            options: version.options.clone(),
            trail: version.folder.trail(),
        })
    }

    /// The row number for an index that may count back from the end.
    #[doc(hidden)]
    pub fn row_number(&self, index: i64) -> Result<u64> {
        let row = if index < 0 { self.rows.checked_add_signed(index) } else { Some(index as u64) };
        row.filter(|&row| row < self.rows)
            .ok_or(Error::OutOfRange { index: index.into(), rows: self.rows })
    }

    pub(crate) fn check_rows(&self, mut rows: impl Iterator<Item = u64>) -> Result<()> {
        rows.find(|&row| row >= self.rows)
            .map_or(Ok(()), |row| Err(Error::OutOfRange { index: row.into(), rows: self.rows }))
    }

    /// Copies these rows, in this order.
    pub fn take(&self, rows: &[u64]) -> Result<Batch> {
        self.check_rows(rows.iter().copied())?;
        let all: Vec<usize> = (0..self.columns.len()).collect();
        let values = self.copy(&all, rows)?;
        Ok(Batch {
            columns: self.columns.clone(),
            values,
            indices: Indices::List(rows.into()),
            pad: 0,
        })
    }

    /// Consecutive rows. Within one of [`Self::segments`] they borrow from the map, and keep it
    /// alive; otherwise they are copied.
    pub fn slice(&self, rows: Range<u64>) -> Result<Batch> {
        progress::check()?;
        self.check_rows(rows.clone().next_back().into_iter())?;
        let values = (0..self.columns.len())
            .map(|column| self.consecutive(column, rows.clone()))
            .collect::<Result<_>>()?;
        Ok(Batch { columns: self.columns.clone(), values, indices: Indices::Range(rows), pad: 0 })
    }

    /// The first `n` rows, or all if there are fewer.
    pub fn head(&self, n: u64) -> Result<Batch> {
        self.slice(0..n.min(self.rows))
    }

    /// The first `n` rows of the shuffle with this seed, or all if there are fewer.
    pub fn sample(&self, n: u64, seed: u64) -> Result<Batch> {
        self.take(&self.sampled_rows(0..n, seed))
    }

    /// The rows at these positions of [`Self::sample`]'s shuffle, as far as it goes.
    #[doc(hidden)]
    pub fn sampled_rows(&self, positions: Range<u64>, seed: u64) -> Vec<u64> {
        let mut rows = Vec::from_iter(positions.start..positions.end.min(self.rows));
        Permutation::new(self.rows, Stream::new(Purpose::Shuffle, &[seed, 0])).apply(&mut rows);
        rows
    }

    /// Cuts the rows into ranges for reading them all in order. A range has about `max_bytes` at
    /// most if its rows are of the mean size.
    ///
    /// No range crosses a chunk of any column, so [`Self::slice`] copies none of them, except
    /// where a view has scattered the rows. The cuts depend on how the cache was sharded.
    pub fn segments(&self, max_bytes: u64) -> Result<Vec<Range<u64>>> {
        /// Runs shorter than this are cheaper to copy together than to borrow one by one.
        const MIN_RUN: u64 = 256;
        let longest = ((max_bytes as f64 / self.row_bytes()) as u64).max(1);
        let (mut segments, mut start) = (Vec::new(), 0);
        while start < self.rows {
            let mut end = self.rows.min(start.saturating_add(longest));
            for column in 0..self.columns.len() {
                if let Some(Run { table, rows, .. }) = self.run(column, start..end)
                    && rows.end - rows.start >= MIN_RUN.min(end - start)
                {
                    end = start + rows.end.min(table.chunk_end(rows.start)?) - rows.start;
                }
            }
            segments.push(start..end);
            start = end;
        }
        Ok(segments)
    }

    /// Where these rows are stored, if they can be borrowed from there.
    pub(super) fn run_in_one_chunk(
        &self,
        column: usize,
        rows: &Range<u64>,
    ) -> Result<Option<Run<'_>>> {
        if !rows.is_empty()
            && let Some(run) = self.run(column, rows.clone())
            && run.rows.end - run.rows.start == rows.end - rows.start
            && run.rows.end <= run.table.chunk_end(run.rows.start)?
        {
            return Ok(Some(run));
        }
        Ok(None)
    }

    fn consecutive(&self, column: usize, rows: Range<u64>) -> Result<(Value, Vec<bool>)> {
        if let Some(run) = self.run_in_one_chunk(column, &rows)? {
            let (packed, nulls) = run.table.borrow(run.column, run.rows)?;
            return self.finish(column, packed, nulls, |slot| rows.start + slot as u64);
        }
        let mut listed = Vec::new();
        listed.try_reserve(rows.clone().count()).map_err(Error::usage)?;
        listed.extend(rows);
        Ok(self.copy(&[column], &listed)?.remove(0))
    }

    fn copy(&self, columns: &[usize], rows: &[u64]) -> Result<Vec<(Value, Vec<bool>)>> {
        let scratch = Scratch::default();
        let packed =
            columns.iter().zip(self.gather(columns, rows, &scratch)?).map(|(&column, cells)| {
                let packed = cells.pack(&self.columns[column], &Pool::default())?;
                self.finish(column, packed, cells.nulls, |slot| rows[slot])
            });
        packed.collect()
    }

    fn finish(
        &self,
        column: usize,
        packed: Packed,
        mut nulls: Vec<bool>,
        row_at: impl Fn(usize) -> u64,
    ) -> Result<(Value, Vec<bool>)> {
        let column = &self.columns[column];
        nulls.resize(if column.nullable { packed.rows } else { 0 }, false);
        let value = packed.into_value(column);
        Ok((
            value.map_err(|BadRow { slot, problem }| {
                Error::row(&column.name, row_at(slot), problem)
            })?,
            nulls,
        ))
    }

    /// The cells of `rows` in each of `columns`. Columns of one origin find their rows together.
    pub(super) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let mut all = Vec::with_capacity(columns.len());
        for group in columns.chunk_by(|&a, &b| Arc::ptr_eq(&self.origins[a].0, &self.origins[b].0))
        {
            let theirs: Vec<usize> = group.iter().map(|&column| self.origins[column].1).collect();
            all.extend(self.origins[group[0]].0.gather(&theirs, rows, scratch)?);
        }
        Ok(all)
    }

    pub(super) fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        let (origin, column) = &self.origins[column];
        origin.run(*column, rows)
    }

    pub(super) fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let (origin, column) = &self.origins[column];
        origin.advise(*column, rows, advice)
    }

    pub(super) fn column_bytes(&self, column: usize) -> f64 {
        let (origin, column) = &self.origins[column];
        origin.row_bytes(*column)
    }

    /// The mean size of a row's values, and at least 1.
    pub(crate) fn row_bytes(&self) -> f64 {
        (0..self.columns.len()).map(|column| self.column_bytes(column)).sum::<f64>().max(1.0)
    }

    pub(crate) fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        for group in self.origins.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            group[0].0.tables(visit);
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} rows", self.rows)?;
        self.columns.iter().try_for_each(|column| write!(f, ", {:?}: {column}", column.name))?;
        write!(f, ")")
    }
}
