//! Added columns in a dataset: their origin, and a view's move to the version that has them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Dataset;
use super::origins::{ADVICE_GAP_BYTES, Origin, Origins, Rule, Stored};
use crate::error::{Error, Result};
use crate::schema::{Column, Schema, SharedColumn};
use crate::table::{Advice, Scratch, Table};
use crate::value::Cells;
use crate::version::{Added, Version};

/// One of a version's groups, under the cache's row numbers.
struct AddedTable {
    version: Arc<Version>,
    group: usize,
}

impl AddedTable {
    fn added(&self) -> &Added {
        &self.version.added[self.group]
    }
}

impl Stored for AddedTable {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        match self.added() {
            added if added.is_in_order() => added.table.gather(columns, rows, scratch),
            added => added.table.gather(columns, &added.stored_rows(rows)?, scratch),
        }
    }

    fn as_table(&self) -> Option<&Arc<Table>> {
        self.added().is_in_order().then_some(&self.added().table)
    }

    fn run(&self, rows: Range<u64>) -> Option<(&Arc<Table>, Range<u64>)> {
        let added = self.added();
        // A list that cannot be read is reported by the gather that takes the run's place.
        let placement = added.placement().ok()?;
        let (first, count) = match placement.find(rows.start) {
            Some(first) => (first, placement.run(rows).1),
            None => (added.computed, 1),
        };
        Some((&added.table, first..first + count))
    }

    fn version(&self) -> Option<&Arc<Version>> {
        Some(&self.version)
    }

    fn group(&self) -> Option<usize> {
        Some(self.group)
    }

    fn row_sizes(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        self.added().table.row_sizes(column, &self.added().stored_rows(rows)?)
    }

    fn slices<'a>(
        &self,
        column: usize,
        rows: &[u64],
        wanted: &[Range<usize>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        self.added().table.slices(column, &self.added().stored_rows(rows)?, wanted, scratch)
    }

    fn prefixes<'a>(
        &self,
        column: usize,
        _: &Column,
        rows: &[u64],
        elements: usize,
        scratch: &'a Scratch,
    ) -> Result<(Cells<'a>, Vec<usize>)> {
        self.added().table.prefixes(column, &self.added().stored_rows(rows)?, elements, scratch)
    }

    fn advise(&self, column: usize, mut rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let (table, placement) = (&self.added().table, self.added().placement()?);
        let mut runs = Vec::new();
        while !rows.is_empty() {
            let (first, count) = placement.run(rows.clone());
            runs.extend(first.map(|first| first..first + count));
            rows.start += count;
        }
        runs.sort_unstable_by_key(|run| run.start);
        let gap =
            (ADVICE_GAP_BYTES * table.index().rows as f64 / table.column_bytes[column]) as u64;
        runs.chunk_by(|a, b| b.start - a.end <= gap).try_for_each(|near| {
            table.advise(column, near[0].start..near[near.len() - 1].end, advice)
        })
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        visit(&self.added().table);
    }
}

/// The column of a cache that a view's column shows.
#[derive(Clone)]
pub(crate) struct SourceColumn {
    pub(crate) version: Arc<Version>,
    /// Its name there.
    pub(crate) name: String,
    /// The number of its group, if it was added.
    pub(crate) group: Option<usize>,
    /// False for an added column that is in the view only because the cache has it.
    #[cfg_attr(not(feature = "ingest"), expect(dead_code, reason = "only a writer needs it"))]
    pub(crate) is_selected: bool,
}

impl SourceColumn {
    /// Whether it was added, and `version` does not have all its values under its name.
    fn is_replaced_in(&self, version: &Version) -> bool {
        let Some(ours) = self.group else { return false };
        let ours = &self.version.index.amendments.groups[ours].shards;
        !version.group_of(&self.name).is_some_and(|(theirs, _)| theirs.shards.starts_with(ours))
    }
}

/// A column, its origin, and the mean size of its rows.
type Entry = (Arc<SharedColumn>, (Arc<Origin>, usize), f64);

impl Dataset {
    /// A dataset of a version's ingested columns, with the added ones after them.
    pub(super) fn with_added(self, version: &Arc<Version>) -> Self {
        if version.added.is_empty() {
            return self;
        }
        let mut entries = Vec::from_iter((0..self.columns.len()).map(|at| self.entry(at)));
        for (number, (group, added)) in version.groups().enumerate() {
            let stored = Box::new(AddedTable { version: version.clone(), group: number });
            let index = added.table.index();
            let origins =
                Origins::new(Rule::Stored(stored), Vec::new(), self.rows, index.columns.len());
            entries.extend(group.live_columns().map(|(at, _)| {
                let column = SharedColumn::new(index.columns[at].clone());
                // The first shard's mean stays as it is when further rows are computed.
                let first = &index.shards[..index.shards.len().min(1)];
                let rows = first.first().map_or(1, |shard| shard.rows);
                let bytes = index.column_bytes_in(at, first) / rows as f64;
                (
                    Arc::new(SharedColumn { is_added: true, ..column }),
                    origins.columns[at].clone(),
                    bytes,
                )
            }));
        }
        self.with_entries(entries)
    }

    fn entry(&self, at: usize) -> Entry {
        (self.columns.shared()[at].clone(), self.origins.columns[at].clone(), self.column_bytes[at])
    }

    fn with_entries(self, entries: Vec<Entry>) -> Self {
        let (columns, origins, bytes): (Vec<_>, Vec<_>, Vec<_>) = entries.into_iter().collect();
        let origins = Origins { rows: self.rows, columns: Arc::new(origins) };
        Self { columns: Schema::new(columns), origins, column_bytes: bytes.into(), ..self }
    }

    /// The same rows with no column, for a job that only counts them.
    #[cfg(feature = "ingest")]
    pub(crate) fn without_columns(self) -> Self {
        Self { whole: None, ..self }.with_entries(Vec::new())
    }

    /// The mean size of a row without the added columns that were not selected by name. Default
    /// blocks go by this, so adding a column changes no order.
    pub(super) fn order_row_bytes(&self) -> f64 {
        let sizes = self.columns.shared().iter().zip(&*self.column_bytes);
        sizes.filter(|(column, _)| !column.is_added).map(|(_, bytes)| bytes).sum::<f64>().max(1.0)
    }

    /// Where each column comes from, in a view of one cache. Errors name the `job`.
    pub(crate) fn source_columns(&self, job: &str) -> Result<Vec<SourceColumn>> {
        let source = |(at, name): (usize, &String)| {
            let mut found = Vec::new();
            self.origins.stored_columns(at, &mut |stored, column| {
                found.push(stored.version().map(|version| {
                    let group = stored.group();
                    let columns = match group {
                        Some(group) => &version.index.amendments.groups[group].columns,
                        None => &version.index.columns,
                    };
                    SourceColumn {
                        version: version.clone(),
                        name: columns[column].name.clone(),
                        group,
                        is_selected: !self.columns.shared()[at].is_added,
                    }
                }));
            });
            let found: Vec<SourceColumn> =
                found.into_iter().collect::<Option<_>>().unwrap_or_default();
            let first = found.first().filter(|first| found.iter().all(|it| it.name == first.name));
            first.cloned().ok_or_else(|| {
                Error::usage(format!(
                    "{job} needs columns of one cache, and {name:?} is not just one; leave it out \
                     with select"
                ))
            })
        };
        self.columns.names().iter().enumerate().map(source).collect()
    }

    /// This view of one cache, on the version that is open as `whole` and has the same rows. It
    /// loses the columns which that lacks, and gains those named `added`.
    #[doc(hidden)]
    pub fn on_version(&self, whole: &Self, added: &[String]) -> Result<Self> {
        if self.whole.is_some() {
            return Ok(whole.clone());
        }
        let rows = whole.subset(self.source_rows()?)?;
        let (mut entries, mut places) = (Vec::new(), HashMap::new());
        for (at, source) in self.source_columns("a view's pickle")?.into_iter().enumerate() {
            let Some(theirs) = rows.columns.names().find(&source.name) else { continue };
            let ours = &self.columns.shared()[at];
            // A column that was renamed to make way for a new one keeps its values.
            let is_kept = ours.bare.name != source.name
                && whole.whole.as_ref().is_some_and(|version| source.is_replaced_in(version));
            let (mut column, origin, bytes) =
                if is_kept { self.entry(at) } else { rows.entry(theirs) };
            let renamed = Arc::make_mut(&mut column);
            (renamed.bare.name, renamed.is_added) = (ours.bare.name.clone(), ours.is_added);
            places.insert(ours.bare.name.clone(), entries.len());
            // A join's mean may differ from the cache's in its last bit, and so may its blocks.
            let bytes = if source.group.is_none() { self.column_bytes[at] } else { bytes };
            entries.push((column, origin, bytes));
        }
        for name in added {
            let mut entry = rows.entry(rows.columns.position(name)?);
            match places.get(name) {
                Some(&at) => {
                    Arc::make_mut(&mut entry.0).is_added = entries[at].0.is_added;
                    entries[at] = entry;
                }
                None => entries.push(entry),
            }
        }
        let change = format_args!("on {} with {added:?}", whole.identity.content);
        let view =
            Self { identity: self.identity.with_columns(change), ..rows }.with_entries(entries);
        view.columns.check().map(|()| view)
    }
}
