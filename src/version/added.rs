//! An open group of added columns, and where in its table each of the cache's rows is.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::error::{Damage, Error, Result};
use crate::format::{CacheFile, Digest, Group, Index, ShardEntry};
use crate::memory;
use crate::progress::{self, Progress};
use crate::storage::Folder;
use crate::table::{OpenOptions, Table};

/// Listed rows are found through pages of this many of the cache's rows.
const PAGE_ROWS: usize = 1 << 10;
const ABSENT: u64 = u64::MAX;

/// For each of the cache's rows that a list names, its row in the table.
type Pages = Vec<Option<Box<[u64; PAGE_ROWS]>>>;

pub(crate) struct Added {
    /// The rows that have been computed, and then any null one.
    pub(crate) table: Arc<Table>,
    /// How many have been computed, which is also the number of the null one.
    pub(crate) computed: u64,
    pub(crate) cache_rows: u64,
    /// Runs of the cache's rows in rising order, each with its first row in the table.
    runs: Vec<(Range<u64>, u64)>,
    lists: Table,
    /// The table's first row for each shard of `lists`.
    listed: Vec<u64>,
    list_paths: Vec<PathBuf>,
    pages: OnceBox<Pages>,
}

/// Finds rows in a group's table.
pub(crate) struct Placement<'a> {
    runs: &'a [(Range<u64>, u64)],
    pages: &'a Pages,
}

impl Added {
    /// Like a table, it reads nothing until its rows are read.
    pub(crate) fn open(
        folder: &Folder,
        group: &Group,
        (identity, cache_rows): (Digest, u64),
        options: &OpenOptions,
    ) -> Result<Self> {
        let (mut runs, mut listed, mut computed) = (Vec::new(), Vec::new(), 0);
        for placed in &group.shards {
            match placed.range() {
                Some(rows) => runs.push((rows, computed)),
                None => listed.push(computed),
            }
            computed += placed.shard.rows;
        }
        runs.sort_unstable_by_key(|(rows, _)| rows.start);
        runs.dedup_by(|(next, its_first), (rows, first)| {
            let follows = rows.end == next.start && *first + (rows.end - rows.start) == *its_first;
            rows.end = if follows { next.end } else { rows.end };
            follows
        });
        let table = Arc::new(Table::open(
            folder,
            &Arc::new(Index::of_values(group, cache_rows)),
            identity,
            options,
        )?);
        // A wrong number here would give another row's values, so lists are always verified.
        let checked = options.clone().verify(true);
        let lists =
            Table::open(folder, &Arc::new(Index::of_lists(group, cache_rows)), identity, &checked)?;
        let path = |list: &ShardEntry| folder.path_of(CacheFile::Shard(list.name, group.store));
        let list_paths = lists.index().shards.iter().map(path).collect();
        let pages = OnceBox::new();
        Ok(Self { table, computed, cache_rows, runs, lists, listed, list_paths, pages })
    }

    /// Whether the table's rows are just the cache's, in their order.
    pub(crate) fn is_in_order(&self) -> bool {
        self.runs[..] == [(0..self.cache_rows, 0)]
    }

    /// The first call reads the lists of rows, if there are any.
    pub(crate) fn placement(&self) -> Result<Placement<'_>> {
        let pages = self.pages.get_or_try_init(|| self.read_lists().map(Box::new));
        let pages = pages.map_err(|error| match error {
            Error::Corrupt(damage) => Error::Corrupt(Damage { column: None, ..*damage }.into()),
            error => error,
        })?;
        Ok(Placement { runs: &self.runs, pages })
    }

    /// The table's row for each of these rows of the cache.
    pub(crate) fn stored_rows(&self, rows: &[u64]) -> Result<Vec<u64>> {
        let placement = self.placement()?;
        Ok(rows.iter().map(|&row| placement.find(row).unwrap_or(self.computed)).collect())
    }

    fn read_lists(&self) -> Result<Pages> {
        let (mut pages, mut row) = (Pages::new(), 0);
        if self.listed.is_empty() {
            return Ok(pages);
        }
        let (what, remedy) = ("the places of an added column's rows", "select the other columns");
        let count = self.cache_rows.div_ceil(PAGE_ROWS as u64);
        let filled = count.min(self.lists.index().rows);
        memory::require(8 * (count + filled * PAGE_ROWS as u64), what, remedy)?;
        pages.resize_with(count as usize, || None);
        for (number, list) in self.lists.index().shards.iter().enumerate() {
            let (mut stored, end) = (self.listed[number], row + list.rows);
            while row < end {
                progress::check()?;
                let chunk = row..self.lists.chunk_end(row)?;
                row = chunk.end;
                for &at in self.lists.borrow(0, chunk)?.0.values.cast::<u64>() {
                    let placement = Placement { runs: &self.runs, pages: &pages };
                    if at >= self.cache_rows || placement.find(at).is_some() {
                        let problem =
                            format!("it lists row {at}, which is taken or does not exist");
                        return Err(Error::corrupt(&self.list_paths[number], problem));
                    }
                    let page = &mut pages[at as usize / PAGE_ROWS];
                    page.get_or_insert_with(|| Box::new([ABSENT; PAGE_ROWS]))
                        [at as usize % PAGE_ROWS] = stored;
                    stored += 1;
                }
            }
        }
        Ok(pages)
    }

    /// Verifies every byte, and returns each damaged shard with its damage.
    pub(crate) fn verify(&self, progress: &Progress) -> Result<Vec<(&ShardEntry, Vec<Damage>)>> {
        let mut found =
            Vec::from_iter(self.table.index().shards.iter().zip(self.table.verify(progress)?));
        for (list, mut damage) in self.lists.index().shards.iter().zip(self.lists.verify(progress)?)
        {
            // A list's own column is none of the cache's.
            damage.iter_mut().for_each(|damage| damage.column = None);
            found.push((list, damage));
        }
        found.retain(|(_, damage)| !damage.is_empty());
        Ok(found)
    }
}

impl Placement<'_> {
    /// The table's row for this row of the cache, if it has been computed.
    #[inline]
    pub(crate) fn find(&self, row: u64) -> Option<u64> {
        match self.run_from(row) {
            Some((rows, first)) if rows.start <= row => Some(first + (row - rows.start)),
            _ => {
                let page = self.pages.get(row as usize / PAGE_ROWS)?.as_ref()?;
                Some(page[row as usize % PAGE_ROWS]).filter(|&stored| stored != ABSENT)
            }
        }
    }

    /// The run that holds `row`, or else the next.
    #[inline]
    fn run_from(&self, row: u64) -> Option<&(Range<u64>, u64)> {
        self.runs.get(self.runs.partition_point(|(rows, _)| rows.end <= row))
    }

    /// The table's row for the first of `rows`, which are not empty, and how many of them follow on
    /// from it there. If the first has not been computed, how many in a row have not.
    pub(crate) fn run(&self, rows: Range<u64>) -> (Option<u64>, u64) {
        let first = self.find(rows.start);
        let end = match self.run_from(rows.start) {
            Some((run, _)) if run.start <= rows.start => run.end,
            next if self.pages.is_empty() => next.map_or(rows.end, |(run, _)| run.start),
            _ => {
                let is_apart =
                    |&row: &u64| self.find(row) != first.map(|it| it + (row - rows.start));
                rows.clone().find(is_apart).unwrap_or(rows.end)
            }
        };
        (first, end.min(rows.end) - rows.start)
    }
}
