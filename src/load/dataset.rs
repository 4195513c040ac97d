//! A dataset: the rows of a cache, or a view of other datasets.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Indices};
use super::identity::Identity;
use super::origins::{Origins, Rule, Run, Stored, VersionTable};
use super::tagged::Tagged;
use crate::error::{Count, Error, Result};
use crate::format::Tag;
use crate::memory;
use crate::order::Permutation;
use crate::progress;
use crate::random::{Purpose, Stream};
use crate::schema::{Column, Kind, Schema, SharedColumn};
use crate::storage::{StorageOptions, Trail, is_url};
use crate::table::{Advice, OpenOptions, Scratch, Table};
use crate::value::{BadRow, Cells, Packed, Pool, Value, spans};
use crate::version::Version;

/// A gather finds about this many bytes of rows at a time, counting this many more for each row
/// that it looks up. That bounds its own memory, and the wait for Ctrl-C.
const GATHER_BYTES: f64 = (128 << 20) as f64;
const LOOKUP_BYTES: f64 = 128.0;
const CELL_BYTES: usize = size_of::<&[u8]>();
const READ_FEWER: &str = "read fewer rows at a time, as a loader does";

/// Opens a cache with the default options. This reads the index and no shard.
pub fn open(cache: impl AsRef<Path>) -> Result<Dataset> {
    Dataset::current(cache.as_ref(), &OpenOptions::default())
}

/// A version or a tag of a cache, which another process can open even after the cache has moved on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "crate::any_path")]
    path: PathBuf,
    index: String,
    options: OpenOptions,
    /// Finds the folder if `path` has come to mean another. Release 1 wrote none.
    #[serde(default)]
    trail: Option<Trail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tag: Option<Tag>,
}

impl Snapshot {
    /// Opens that version. Its shards last until `gc` removes them.
    pub fn open(mut self) -> Result<Dataset> {
        // Serialising it drops any keys, which this process may have in a scope of its own.
        let public = |options: &StorageOptions| serde_json::to_value(options).ok();
        let own = StorageOptions::in_scope(&self.path);
        self.options.storage_options = match self.options.storage_options {
            Some(saved) => Some(own.filter(|own| public(own) == public(&saved)).unwrap_or(saved)),
            None => StorageOptions::for_opening(&self.path),
        };
        let folder = self.options.folder(&self.path)?.anchored(self.trail);
        let version = Version::open(&folder, self.index.into_bytes(), &self.options)?;
        Dataset::from_tag(version, self.tag.as_ref())
    }
}

/// Rows of named columns. Clones are cheap, and stay on the version of the cache that was opened.
#[derive(Clone)]
pub struct Dataset {
    pub(super) rows: u64,
    pub(super) columns: Arc<Schema>,
    pub(super) origins: Origins,
    /// The mean size of a row's values in each column, which depends on the views as they were
    /// asked for, and not on how the rows are stored.
    pub(super) column_bytes: Arc<[f64]>,
    pub(super) identity: Identity,
    /// The cache's version, unless this is a view.
    pub(super) whole: Option<Arc<Version>>,
    /// See [`Self::as_tag`].
    pub(super) tagged: Option<Arc<Tagged>>,
}

impl Dataset {
    /// The version that a cache has now, whatever its checksum.
    pub(crate) fn current(cache: &Path, options: &OpenOptions) -> Result<Self> {
        Version::current(&options.folder(cache)?, options).map(Self::from_version)
    }

    pub(crate) fn from_version(version: Version) -> Self {
        let version = Arc::new(version);
        let (index, table) = (&version.index, version.table.clone());
        let sizes = table.column_bytes.iter().map(|bytes| bytes / index.rows.max(1) as f64);
        let (columns, sizes) = (Schema::of(&index.columns), sizes.collect());
        let table = VersionTable { version: version.clone(), table };
        let identity = Identity::of_cache(version.identity, version.untagged_digest());
        let view = Self::stored(table, index.rows, columns, sizes, identity);
        Self { whole: Some(version.clone()), ..view }.with_added(&version)
    }

    pub(super) fn stored(
        stored: impl Stored + 'static,
        rows: u64,
        columns: Arc<Schema>,
        column_bytes: Arc<[f64]>,
        identity: Identity,
    ) -> Self {
        let origins = Origins::new(Rule::Stored(Box::new(stored)), Vec::new(), rows, columns.len());
        Self { rows, columns, origins, column_bytes, identity, whole: None, tagged: None }
    }

    /// A view with these columns and other rows.
    pub(super) fn with_rows(&self, origins: Origins, identity: Identity) -> Self {
        Self { rows: origins.rows, origins, identity, whole: None, ..self.clone() }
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
        let plain = self.whole.as_ref().filter(|version| version.added.is_empty());
        plain.map_or_else(|| self.columns.whole(), |it| &it.index.columns)
    }

    /// The column of this name.
    pub fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.columns()[self.columns.position(name)?])
    }

    pub(crate) fn column_position(&self, name: &str) -> Option<usize> {
        self.columns.names().find(name)
    }

    /// The columns' names, with no copy of their classes.
    #[doc(hidden)]
    pub fn column_names(&self) -> &[String] {
        self.columns.names()
    }

    /// The column of this name, with no copy of its classes.
    #[doc(hidden)]
    pub fn shared_column(&self, name: &str) -> Result<&SharedColumn> {
        Ok(&self.columns.shared()[self.columns.position(name)?])
    }

    /// The names that the ids in `label` stand for; empty if it has none.
    pub fn classes(&self) -> &[String] {
        self.columns.names().find("label").map_or(&[], |at| &self.columns.shared()[at].classes)
    }

    /// The cache's folder, unless this is a view or the cache has a [URL](Self::url).
    pub fn path(&self) -> Option<&Path> {
        self.location().filter(|path| !is_url(path))
    }

    /// The cache's URL, unless this is a view or the cache is local.
    pub fn url(&self) -> Option<&str> {
        self.location().filter(|path| is_url(path))?.to_str()
    }

    /// Whichever of the two it has.
    #[doc(hidden)]
    pub fn location(&self) -> Option<&Path> {
        self.whole.as_ref().map(|version| version.folder.path())
    }

    /// The cache's version, for a `job` that a view cannot do.
    pub(crate) fn whole_cache(&self, job: &str) -> Result<&Version> {
        let problem = || Error::usage(format!("{job} needs a whole cache, and this is a view"));
        self.whole.as_deref().ok_or_else(problem)
    }

    /// What another process needs to open this same version or tag, unless this is a view.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.opened("a snapshot").ok().map(|(version, tag)| Snapshot {
            path: version.folder.path().into(),
            index: String::from_utf8_lossy(&version.index_bytes).into(),
            options: version.portable_options(),
            trail: version.folder.trail(),
            tag: tag.cloned(),
        })
    }

    /// The row number for an index that may count back from the end.
    #[doc(hidden)]
    #[inline]
    pub fn row_number(&self, index: i64) -> Result<u64> {
        let row = if index < 0 { self.rows.checked_add_signed(index) } else { Some(index as u64) };
        match row {
            Some(row) if row < self.rows => Ok(row),
            _ => Err(Error::OutOfRange { index: index.into(), rows: self.rows }),
        }
    }

    pub(crate) fn check_rows(&self, mut rows: impl Iterator<Item = u64>) -> Result<()> {
        rows.find(|&row| row >= self.rows)
            .map_or(Ok(()), |row| Err(Error::OutOfRange { index: row.into(), rows: self.rows }))
    }

    /// Copies these rows, in this order.
    pub fn take(&self, rows: &[u64]) -> Result<Batch> {
        self.require_room(0..self.columns.len(), rows.len() as u64)?;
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
        let values = self.slice_of(&Vec::from_iter(0..self.columns.len()), rows.clone())?;
        Ok(Batch { columns: self.columns.clone(), values, indices: Indices::Range(rows), pad: 0 })
    }

    /// The values and nulls of [`Self::slice`], in some of the columns.
    pub(super) fn slice_of(
        &self,
        columns: &[usize],
        rows: Range<u64>,
    ) -> Result<Vec<(Value, Vec<bool>)>> {
        progress::check()?;
        self.check_rows(rows.clone().next_back().into_iter())?;
        let borrowed = columns.iter().map(|&column| self.borrow(column, rows.clone()));
        let mut values = borrowed.collect::<Result<Vec<_>>>()?;
        let missing = Vec::from_iter((0..values.len()).filter(|&at| values[at].is_none()));
        if !missing.is_empty() {
            let count = rows.end.saturating_sub(rows.start);
            let columns = Vec::from_iter(missing.iter().map(|&at| columns[at]));
            self.require_room(columns.iter().copied(), count)?;
            let mut listed = Vec::with_capacity(count as usize);
            for span in spans(count as usize, 0) {
                listed.extend(span?.map(|slot| rows.start + slot as u64));
            }
            for (&at, copy) in missing.iter().zip(self.copy(&columns, &listed)?) {
                values[at] = Some(copy);
            }
        }
        Ok(values.into_iter().flatten().collect())
    }

    /// The first `n` rows, or all if there are fewer.
    pub fn head(&self, n: u64) -> Result<Batch> {
        self.slice(0..n.min(self.rows))
    }

    /// The first `n` rows of the shuffle with this seed, or all if there are fewer.
    pub fn sample(&self, n: u64, seed: u64) -> Result<Batch> {
        self.require_room(0..self.columns.len(), n.min(self.rows))?;
        let mut rows = Vec::with_capacity(n.min(self.rows) as usize);
        for span in spans(n.min(self.rows) as usize, 0) {
            let span = span?;
            rows.extend(self.sampled_rows(span.start as u64..span.end as u64, seed));
        }
        self.take(&rows)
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
        let (mut segments, mut start) = (Vec::new(), 0);
        while start < self.rows {
            let end = self.segment_end(start, max_bytes)?;
            let what = format_args!("the segments of {} rows", self.rows);
            memory::push(&mut segments, start..end, what, "work on a subset at a time")?;
            start = end;
        }
        Ok(segments)
    }

    /// Where the one of [`Self::segments`] that begins at `start` ends.
    #[doc(hidden)]
    pub fn segment_end(&self, start: u64, max_bytes: u64) -> Result<u64> {
        /// Runs shorter than this are cheaper to copy together than to borrow one by one.
        const MIN_RUN: u64 = 256;
        progress::check()?;
        self.check_rows(std::iter::once(start))?;
        let longest = ((max_bytes as f64 / self.row_bytes()) as u64).max(1);
        let mut end = self.rows.min(start.saturating_add(longest));
        for column in 0..self.columns.len() {
            if let Some(Run { table, rows, .. }) = self.run(column, start..end)
                && rows.end - rows.start >= MIN_RUN.min(end - start)
            {
                end = start + rows.end.min(table.chunk_end(rows.start)?) - rows.start;
            }
        }
        Ok(end)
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

    /// A column's rows with no copy, if they lie together in one chunk.
    fn borrow(&self, column: usize, rows: Range<u64>) -> Result<Option<(Value, Vec<bool>)>> {
        if let Some(run) = self.run_in_one_chunk(column, &rows)? {
            let (packed, nulls) = run.table.borrow(run.column, run.rows)?;
            return self.finish(column, packed, nulls, |slot| rows.start + slot as u64).map(Some);
        }
        Ok(None)
    }

    /// Fails unless there is memory to copy this many rows of these columns.
    fn require_room(&self, columns: impl Iterator<Item = usize>, rows: u64) -> Result<()> {
        let bytes = batch_bytes(columns.map(|at| &self.columns[at]), rows, copied_together(rows));
        self.confirm_huge_shapes(bytes / rows.max(1))?;
        memory::require(bytes, Count(rows, "row"), READ_FEWER)
    }

    /// A huge shape in the index may be damage, which must not be reported as a want of memory.
    pub(super) fn confirm_huge_shapes(&self, row_bytes: u64) -> Result<()> {
        const HUGE_ROW_BYTES: u64 = 1 << 22;
        if row_bytes < HUGE_ROW_BYTES || self.rows == 0 {
            return Ok(());
        }
        let mut runs = (0..self.columns.len()).filter_map(|column| self.run(column, 0..1));
        runs.try_for_each(|run| run.table.confirm_shapes())
    }

    fn copy(&self, columns: &[usize], rows: &[u64]) -> Result<Vec<(Value, Vec<bool>)>> {
        let mut values = Vec::with_capacity(columns.len());
        for some in columns.chunks(copied_together(rows.len() as u64)) {
            let scratch = Scratch::default();
            for (&column, cells) in some.iter().zip(self.gather(some, rows, &scratch)?) {
                let about = &self.columns[column];
                let packed = cells.pack(about, &pool_for(about, rows.len()))?;
                values.push(self.finish(column, packed, cells.nulls, |slot| rows[slot])?);
            }
        }
        Ok(values)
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

    /// The cells of `rows` in each of `columns`.
    pub(super) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let row_bytes: f64 = columns.iter().map(|&column| self.column_bytes[column]).sum();
        let step = (GATHER_BYTES / (row_bytes + LOOKUP_BYTES)).ceil() as usize;
        if rows.len() <= step {
            return self.origins.gather(columns, rows, scratch);
        }
        let (mut all, mut found) = (Vec::from_iter(columns.iter().map(|_| Cells::default())), 0.0);
        all.iter_mut().for_each(|cells| cells.values.reserve_exact(rows.len()));
        for (done, some) in (1..).zip(rows.chunks(step)) {
            for (all, cells) in all.iter_mut().zip(self.origins.gather(columns, some, scratch)?) {
                found += cells.values.iter().map(|cell| cell.len() as f64).sum::<f64>();
                all.append(cells);
            }
            // Rows of any length show their size only now. The first may be the largest by far, so
            // the rest count as no more than the mean, and even that may count the large ones twice.
            let seen = rows.len().min(done * step);
            let forecast = found + (rows.len() - seen) as f64 * row_bytes.min(found / seen as f64);
            if forecast / 2.0 > memory::memory_limit() as f64 {
                memory::require(forecast as u64, Count(rows.len(), "row"), READ_FEWER)?;
            }
        }
        Ok(all)
    }

    pub(super) fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        self.origins.run(column, rows)
    }

    pub(super) fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        self.origins.advise(column, rows, self.column_bytes[column], advice)
    }

    /// Datasets that agree in this have the same rows and columns. Others may have too.
    #[cfg(feature = "ingest")]
    pub(crate) fn content(&self) -> crate::format::Digest {
        self.identity.content
    }

    /// The mean size of a row's values, and at least 1.
    pub(crate) fn row_bytes(&self) -> f64 {
        self.column_bytes.iter().sum::<f64>().max(1.0)
    }

    /// Calls `visit` once with each table that the rows may come from.
    pub(crate) fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.origins.tables(visit);
    }
}

/// The pool for a copy of this many rows. A loop of `take`s then fills no new memory with zeros.
fn pool_for(column: &Column, rows: usize) -> Pool {
    /// The process keeps up to eight spare buffers of these sizes.
    const POOLED_BYTES: Range<usize> = 8 << 10..4 << 20;
    static POOL: OnceBox<Pool> = OnceBox::new();
    match column.kind {
        Kind::Tensor if POOLED_BYTES.contains(&rows.saturating_mul(column.item_bytes())) => {
            POOL.get_or_init(|| Box::new(Pool::without_loans(8))).clone()
        }
        _ => Pool::default(),
    }
}

/// How many columns of this many rows are gathered at a time for a copy. The cells of all could
/// take many times what their values do.
fn copied_together(rows: u64) -> usize {
    const MAX_CELLS: u64 = 1 << 20;
    (MAX_CELLS / rows.max(1)).max(1) as usize
}

/// The least memory that making a batch of these columns takes: row numbers, offsets, the values
/// whose size is fixed, and the cells of as many columns as are gathered `together`.
pub(super) fn batch_bytes<'a>(
    columns: impl Iterator<Item = &'a Column>,
    rows: u64,
    together: usize,
) -> u64 {
    let bytes = |(at, column): (usize, &Column)| {
        let (cells, kept) = match column.kind {
            Kind::Tensor => (1, column.item_bytes()),
            Kind::Sparse => (2, size_of::<i64>()),
            _ => (1, size_of::<i64>()),
        };
        kept + usize::from(column.nullable) + if at < together { cells * CELL_BYTES } else { 0 }
    };
    let row_bytes = 2 * size_of::<u64>() + columns.enumerate().map(bytes).sum::<usize>();
    let lookups = (rows as f64 * LOOKUP_BYTES).min(GATHER_BYTES) as u64;
    rows.saturating_mul(row_bytes as u64).saturating_add(lookups)
}
