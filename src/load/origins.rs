//! Where a dataset's rows are stored: a graph of views that ends in tables.
//!
//! The graph may be of any depth, so nothing here recurses, not even its drop.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::joined_tables::{Found, JoinedTables, Spacing, TablePart};
pub(super) use super::row_map::RowMap;
use crate::error::{Error, Result};
use crate::progress;
use crate::schema::{Column, Kind};
use crate::table::{Advice, Locator, Scratch, Table};
use crate::value::{Cells, INDEX_BYTES};
use crate::version::Version;

/// Rows that lie closer than this many bytes are advised as one range.
pub(super) const ADVICE_GAP_BYTES: f64 = 32768.0;
/// A view's rows are listed this many at a time to be advised.
const ADVICE_ROWS: u64 = 1 << 22;
/// A [`RowMap`] is searched for a run this far at first, and this far at most.
const RUN_SEARCH: Range<u64> = 1 << 8..1 << 23;

/// Consecutive rows of a view that are also consecutive in a table.
pub(super) struct Run<'a> {
    pub(super) table: &'a Arc<Table>,
    pub(super) column: usize,
    pub(super) rows: Range<u64>,
}

/// Rows that are read with no view in between. Row numbers given to it are always in range.
pub(super) trait Stored: Send + Sync {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>>;

    /// The table, if these are its own rows.
    fn as_table(&self) -> Option<&Arc<Table>>;

    /// The table, the column there and their spacing, if these are windows over consecutive rows.
    fn as_windows(&self, _column: usize) -> Option<(&Arc<Table>, usize, Spacing)> {
        None
    }

    /// The table's rows for as many of the first of `rows` as are consecutive in it.
    fn run(&self, rows: Range<u64>) -> Option<(&Arc<Table>, Range<u64>)> {
        Some((self.as_table()?, rows))
    }

    /// The number of the version's group, if these are added columns.
    fn group(&self) -> Option<usize> {
        None
    }

    /// The version of a cache, if these are its rows under their own numbers.
    fn version(&self) -> Option<&Arc<Version>> {
        None
    }

    /// How many bytes of values, and of indices, each of these rows has.
    fn row_sizes(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        if let Some(table) = self.as_table() {
            return table.row_sizes(column, rows);
        }
        let scratch = Scratch::default();
        let Cells { values, indices, .. } = self.gather(&[column], rows, &scratch)?.remove(0);
        let size = |slot: usize| values[slot].len() + indices.get(slot).map_or(0, |it| it.len());
        Ok((0..rows.len()).map(|slot| size(slot) as u64).collect())
    }

    /// For each row, the `wanted` bytes of its values, as far as it has them.
    fn slices<'a>(
        &self,
        column: usize,
        rows: &[u64],
        wanted: &[Range<usize>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let table =
            self.as_table().ok_or_else(|| Error::usage("only stored rows can be packed"))?;
        table.slices(column, rows, wanted, scratch)
    }

    /// As [`Table::prefixes`], for the column that `about` describes.
    fn prefixes<'a>(
        &self,
        column: usize,
        about: &Column,
        rows: &[u64],
        elements: usize,
        scratch: &'a Scratch,
    ) -> Result<(Cells<'a>, Vec<usize>)> {
        if let Some(table) = self.as_table() {
            return table.prefixes(column, rows, elements, scratch);
        }
        let mut cells = self.gather(&[column], rows, scratch)?.remove(0);
        let items = cells.values.iter().map(|cell| cell.len() / about.item_bytes()).collect();
        if about.kind != Kind::Nested {
            let cut =
                |cell: &mut &'a [u8], size: usize| *cell = &cell[..cell.len().min(elements * size)];
            cells.values.iter_mut().for_each(|cell| cut(cell, about.dtype.size()));
            cells.indices.iter_mut().for_each(|cell| cut(cell, INDEX_BYTES));
        }
        Ok((cells, items))
    }

    /// Over how many rows' worth of a table the values of one row are scattered, if they are.
    fn scattered_rows(&self) -> u64 {
        0
    }

    /// How far apart two rows may be and have no stored value between them, if rows overlap.
    fn overlapping_rows(&self) -> u64 {
        0
    }

    /// Takes advice on these rows.
    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()>;

    /// Calls `visit` with each table that the rows come from.
    fn tables(&self, visit: &mut dyn FnMut(&Table));
}

/// A table that has all the rows of a version.
pub(super) struct VersionTable {
    pub(super) version: Arc<Version>,
    pub(super) table: Arc<Table>,
}

impl Stored for VersionTable {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        self.table.gather(columns, rows, scratch)
    }

    fn as_table(&self) -> Option<&Arc<Table>> {
        Some(&self.table)
    }

    fn version(&self) -> Option<&Arc<Version>> {
        Some(&self.version)
    }

    fn advise(&self, column: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        self.table.advise(column, rows, advice)
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        visit(&self.table);
    }
}

/// A node of the graph.
pub(super) struct Origin {
    pub(super) rule: Rule,
    /// Each has this node's columns, in the same order.
    pub(super) parents: Vec<Origins>,
    /// The most [`Rule::Joined`] nodes on a path from here to a table.
    pub(super) joins: u32,
}

/// How a node's rows are found.
pub(super) enum Rule {
    Stored(Box<dyn Stored>),
    /// Row `i` is row `map(offset + i)` of the one parent.
    Mapped {
        offset: u64,
        map: Option<Arc<dyn RowMap>>,
    },
    /// The parents' rows, one after another. `height` is 0 unless this is a branch of a rope.
    Joined {
        starts: Locator,
        height: u32,
        /// Looked for at the first gather.
        tables: OnceBox<Option<JoinedTables>>,
    },
}

impl Drop for Origin {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.parents);
        while let Some(Origins { columns, .. }) = orphans.pop() {
            for (origin, _) in Arc::into_inner(columns).unwrap_or_default() {
                if let Some(mut origin) = Arc::into_inner(origin) {
                    orphans.append(&mut origin.parents);
                }
            }
        }
    }
}

/// The origin of each of a dataset's columns, and the column's number there.
#[derive(Clone)]
pub(super) struct Origins {
    pub(super) rows: u64,
    pub(super) columns: Arc<Vec<(Arc<Origin>, usize)>>,
}

/// Some cells of a gather, on their way through the graph.
struct Wanted<'r> {
    /// Each column's place in the result, and its number in the node that has been reached.
    columns: Rc<[(usize, usize)]>,
    rows: Cow<'r, [u64]>,
    /// Each row's place in the result, unless these are all its rows.
    slots: Option<Rc<Vec<usize>>>,
}

impl Wanted<'_> {
    /// The columns' numbers in the node.
    fn numbers(&self) -> Vec<usize> {
        self.columns.iter().map(|column| column.1).collect()
    }

    /// The cells of the rows at these places.
    fn some(&self, places: &[usize]) -> Wanted<'static> {
        let slot = |&at: &usize| self.slots.as_ref().map_or(at, |slots| slots[at]);
        Wanted {
            columns: self.columns.clone(),
            rows: Cow::Owned(places.iter().map(|&at| self.rows[at]).collect()),
            slots: Some(Rc::new(places.iter().map(slot).collect())),
        }
    }
}

impl Origins {
    pub(super) fn new(rule: Rule, parents: Vec<Self>, rows: u64, columns: usize) -> Self {
        let joins = parents.iter().map(Self::joins).max().unwrap_or(0);
        let joins = joins.saturating_add(matches!(rule, Rule::Joined { .. }).into());
        let origin = Arc::new(Origin { rule, parents, joins });
        Self { rows, columns: Arc::new((0..columns).map(|at| (origin.clone(), at)).collect()) }
    }

    pub(super) fn joins(&self) -> u32 {
        self.columns.iter().map(|(origin, _)| origin.joins).max().unwrap_or(0)
    }

    pub(super) fn select(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        let columns = columns.into_iter().map(|at| self.columns[at].clone()).collect();
        Self { rows: self.rows, columns: Arc::new(columns) }
    }

    /// The origin that all columns share, if they do.
    pub(super) fn only(&self) -> Option<&Origin> {
        let (first, _) = self.columns.first()?;
        self.columns.iter().all(|(origin, _)| Arc::ptr_eq(origin, first)).then_some(first)
    }

    /// These rows as those of one table or its windows, if at most one renumbering lies between.
    pub(super) fn as_table_part(&self) -> Option<TablePart> {
        let (mut origins, mut offset, mut map) = (self.clone(), 0, None);
        if let Origin { rule: Rule::Mapped { offset: by, map: through }, parents, .. } =
            self.only()?
        {
            origins = parents.first()?.select(self.columns.iter().map(|column| column.1));
            (offset, map) = (*by, through.clone());
        }
        let Rule::Stored(stored) = &origins.only()?.rule else { return None };
        let (mut table, mut columns, mut windows) = (stored.as_table(), Vec::new(), Vec::new());
        for &(_, column) in origins.columns.iter() {
            if stored.as_table().is_some() {
                columns.push(column);
                continue;
            }
            let (theirs, column, spacing) = stored.as_windows(column)?;
            if !Arc::ptr_eq(table.get_or_insert(theirs), theirs) {
                return None;
            }
            columns.push(column);
            windows.push(spacing);
        }
        Some(TablePart { table: table?.clone(), columns, windows, offset, map })
    }

    /// The cells of `rows` in each of `columns`.
    pub(super) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        // The walk would be a noticeable part of a small gather from a cache itself.
        if let Some((first, _)) = columns.first().map(|&at| &self.columns[at])
            && let Rule::Stored(stored) = &first.rule
            && columns.iter().all(|&at| Arc::ptr_eq(&self.columns[at].0, first))
        {
            progress::check()?;
            let numbers = Vec::from_iter(columns.iter().map(|&at| self.columns[at].1));
            return stored.gather(&numbers, rows, scratch);
        }
        let mut all = Vec::from_iter(columns.iter().map(|_| Cells::default()));
        let mut put = |wanted: &Wanted<'_>, found: Vec<Cells<'a>>| {
            for (&(place, _), cells) in wanted.columns.iter().zip(found) {
                let all = &mut all[place];
                let Some(slots) = &wanted.slots else {
                    *all = cells;
                    continue;
                };
                scatter(&mut all.values, rows.len(), slots, cells.values);
                scatter(&mut all.indices, rows.len(), slots, cells.indices);
                scatter(&mut all.nulls, rows.len(), slots, cells.nulls);
            }
        };
        self.walk(columns, rows, |Origin { rule, parents, .. }, wanted| match rule {
            Rule::Stored(stored) => {
                put(wanted, stored.gather(&wanted.numbers(), &wanted.rows, scratch)?);
                Ok(true)
            }
            Rule::Joined { starts, tables, .. }
                if JoinedTables::is_worth_it(parents.len(), wanted.rows.len(), scratch) =>
            {
                let find = || Box::new(JoinedTables::new(parents.iter().map(Self::as_table_part)));
                let Some(tables) = tables.get_or_init(find) else { return Ok(false) };
                let Found { cells, slots, left } =
                    tables.gather(starts, &wanted.numbers(), &wanted.rows, scratch)?;
                if left.is_empty() {
                    put(wanted, cells);
                    return Ok(true);
                }
                put(&wanted.some(&slots), cells);
                *wanted = wanted.some(&left);
                Ok(false)
            }
            _ => Ok(false),
        })?;
        Ok(all)
    }

    /// How many bytes of values, and of indices, each of `rows` has in one column.
    pub(super) fn row_sizes(&self, column: usize, rows: &[u64]) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        self.resolve(&[column], rows, |stored, wanted| {
            let sizes = stored.row_sizes(wanted.columns[0].1, &wanted.rows)?;
            match &wanted.slots {
                Some(slots) => scatter(&mut all, rows.len(), slots, sizes),
                None => all = sizes,
            }
            Ok(())
        })?;
        Ok(all)
    }

    /// For each of `rows`, the `bytes` of its values in one column, as far as it has them.
    pub(super) fn slices<'a>(
        &self,
        column: usize,
        rows: &[u64],
        bytes: &[Range<usize>],
        scratch: &'a Scratch,
    ) -> Result<Vec<&'a [u8]>> {
        let mut all = Vec::new();
        self.resolve(&[column], rows, |stored, wanted| {
            let slices = |bytes| stored.slices(wanted.columns[0].1, &wanted.rows, bytes, scratch);
            match &wanted.slots {
                Some(slots) => {
                    let theirs = Vec::from_iter(slots.iter().map(|&slot| bytes[slot].clone()));
                    scatter(&mut all, rows.len(), slots, slices(&theirs)?);
                }
                None => all = slices(bytes)?,
            }
            Ok(())
        })?;
        Ok(all)
    }

    /// As [`Table::prefixes`], for the column that `about` describes.
    pub(super) fn prefixes<'a>(
        &self,
        column: usize,
        about: &Column,
        rows: &[u64],
        elements: usize,
        scratch: &'a Scratch,
    ) -> Result<(Cells<'a>, Vec<usize>)> {
        let (mut all, mut items) = (Cells::default(), Vec::new());
        self.resolve(&[column], rows, |stored, wanted| {
            let found =
                stored.prefixes(wanted.columns[0].1, about, &wanted.rows, elements, scratch)?;
            let Some(slots) = &wanted.slots else {
                (all, items) = found;
                return Ok(());
            };
            scatter(&mut all.values, rows.len(), slots, found.0.values);
            scatter(&mut all.indices, rows.len(), slots, found.0.indices);
            scatter(&mut all.nulls, rows.len(), slots, found.0.nulls);
            scatter(&mut items, rows.len(), slots, found.1);
            Ok(())
        })?;
        Ok((all, items))
    }

    /// Calls `visit` with each place that stores some of these cells, and for each of their rows
    /// with its slot in `rows` and its number there.
    pub(super) fn stored_rows(
        &self,
        columns: &[usize],
        rows: &[u64],
        mut visit: impl FnMut(&dyn Stored, &mut dyn Iterator<Item = (usize, u64)>) -> Result<()>,
    ) -> Result<()> {
        self.resolve(columns, rows, |stored, Wanted { rows, slots, .. }| {
            let slot = |at| slots.as_ref().map_or(at, |slots| slots[at]);
            visit(stored, &mut rows.iter().enumerate().map(|(at, &row)| (slot(at), row)))
        })
    }

    /// The version that the first row's first column is of, or would be if there were a row.
    pub(super) fn first_version(&self) -> Result<Option<Arc<Version>>> {
        let mut version = None;
        if self.rows > 0 {
            self.stored_rows(&[0], &[0], |stored, _| {
                version = stored.version().cloned();
                Ok(())
            })?;
            return Ok(version);
        }
        let (mut origin, mut column) = (&*self.columns[0].0, self.columns[0].1);
        while let Some(parent) = origin.parents.first() {
            (origin, column) = (&parent.columns[column].0, parent.columns[column].1);
        }
        if let Rule::Stored(stored) = &origin.rule {
            version = stored.version().cloned();
        }
        Ok(version)
    }

    /// Follows cells to where they are stored.
    fn resolve(
        &self,
        columns: &[usize],
        rows: &[u64],
        mut visit: impl FnMut(&dyn Stored, &Wanted<'_>) -> Result<()>,
    ) -> Result<()> {
        self.walk(columns, rows, |origin, wanted| match &origin.rule {
            Rule::Stored(stored) => visit(&**stored, wanted).map(|()| true),
            _ => Ok(false),
        })
    }

    /// Follows cells from node to node, until `ends_at` says that it has dealt with them. It may
    /// also deal with some, and leave the others. Columns of one origin find their rows together.
    fn walk(
        &self,
        columns: &[usize],
        rows: &[u64],
        mut ends_at: impl FnMut(&Origin, &mut Wanted<'_>) -> Result<bool>,
    ) -> Result<()> {
        let columns = columns.iter().copied().enumerate().collect();
        let mut pending = vec![(self, Wanted { columns, rows: rows.into(), slots: None })];
        while let Some((origins, Wanted { columns, rows, slots })) = pending.pop() {
            let origin_of = |column: &(usize, usize)| &origins.columns[column.1].0;
            for group in columns.chunk_by(|a, b| Arc::ptr_eq(origin_of(a), origin_of(b))) {
                progress::check()?;
                let origin @ Origin { rule, parents, .. } = &**origin_of(&group[0]);
                let columns = group.iter().map(|it| (it.0, origins.columns[it.1].1)).collect();
                let mut here =
                    Wanted { columns, rows: Cow::Borrowed(&rows[..]), slots: slots.clone() };
                if ends_at(origin, &mut here)? {
                    continue;
                }
                let Wanted { columns, rows, slots } = here;
                let wanted = |rows, slots| Wanted { columns: columns.clone(), rows, slots };
                match rule {
                    Rule::Stored(_) => {}
                    Rule::Mapped { offset, map } => {
                        let mut rows = Vec::from_iter(rows.iter().map(|row| row + offset));
                        if let Some(map) = map {
                            progress::in_chunks(&mut rows, |rows| map.apply(rows))?;
                        }
                        pending.push((&parents[0], wanted(rows.into(), slots)));
                    }
                    Rule::Joined { starts, .. } => {
                        let shares = shares(starts, parents.len(), &rows, slots.as_deref());
                        for (part, (rows, slots)) in shares.into_iter().rev() {
                            pending.push((&parents[part], wanted(rows.into(), Some(slots.into()))));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Follows the first of `rows` until they are stored or reach a [`RowMap`], and keeps as many
    /// as stay consecutive. The rows that it returns count from the start of the map.
    fn descend(&self, mut column: usize, mut rows: Range<u64>) -> (&Origin, usize, Range<u64>) {
        let mut origins = self;
        loop {
            let origin = &*origins.columns[column].0;
            column = origins.columns[column].1;
            match &origin.rule {
                Rule::Stored(_) => return (origin, column, rows),
                Rule::Mapped { offset, map } => {
                    rows = rows.start + offset..rows.end + offset;
                    if map.is_some() {
                        return (origin, column, rows);
                    }
                    origins = &origin.parents[0];
                }
                Rule::Joined { starts, .. } => {
                    let (part, start) = starts.find(rows.start);
                    origins = &origin.parents[part];
                    rows = start..origins.rows.min(start + rows.end - rows.start);
                }
            }
        }
    }

    /// The run at the start of `rows`, which is not empty; `None` if rows are not stored as such.
    pub(super) fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        // A later node may cut a map's run short, so a map is searched further only if none did.
        let mut most = RUN_SEARCH.start;
        loop {
            let (mut origin, mut column, mut rows) = self.descend(column, rows.clone());
            let mut may_go_on = false;
            while let Rule::Mapped { map: Some(map), .. } = &origin.rule {
                may_go_on |= rows.end - rows.start > most;
                let theirs = map.run(rows.start..rows.end.min(rows.start + most));
                (origin, column, rows) = origin.parents[0].descend(column, theirs);
            }
            let Rule::Stored(stored) = &origin.rule else { return None };
            let (table, rows) = stored.run(rows)?;
            if !may_go_on || rows.end - rows.start < most || most >= RUN_SEARCH.end {
                return Some(Run { table, column, rows });
            }
            most *= 8;
        }
    }

    /// Takes advice on these rows of a column, whose mean size is `row_bytes`.
    pub(super) fn advise(
        &self,
        column: usize,
        mut rows: Range<u64>,
        row_bytes: f64,
        advice: Advice<'_>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let (origin, theirs, piece) = self.descend(column, rows.clone());
            let mut count = piece.end - piece.start;
            if let Rule::Stored(stored) = &origin.rule {
                stored.advise(theirs, piece, advice)?;
            } else {
                count = (rows.end - rows.start).min(ADVICE_ROWS);
                let listed = Vec::from_iter(rows.start..rows.start + count);
                let gap = (ADVICE_GAP_BYTES / row_bytes.max(1.0)) as u64 + 1;
                self.resolve(&[column], &listed, |stored, wanted| {
                    let (column, mut rows) = (wanted.columns[0].1, wanted.rows.to_vec());
                    rows.sort_unstable();
                    let gap = gap + stored.overlapping_rows();
                    rows.chunk_by(|a, b| b - a <= gap).try_for_each(|near| {
                        stored.advise(column, near[0]..near[near.len() - 1] + 1, advice)
                    })
                })?;
            }
            rows.start += count;
        }
        Ok(())
    }

    /// Calls `visit` with each place that a column's rows may come from, and its number there.
    pub(super) fn stored_columns(&self, column: usize, visit: &mut dyn FnMut(&dyn Stored, usize)) {
        let (mut pending, mut seen) = (vec![&self.columns[column]], HashSet::new());
        while let Some((origin, column)) = pending.pop() {
            if !seen.insert((Arc::as_ptr(origin), column)) {
                continue;
            }
            match &origin.rule {
                Rule::Stored(stored) => visit(&**stored, *column),
                _ => pending.extend(origin.parents.iter().map(|it| &it.columns[*column])),
            }
        }
    }

    /// Calls `visit` once with each table that the rows may come from.
    pub(super) fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        let (mut pending, mut origins_seen, mut tables_seen) =
            (vec![self], HashSet::new(), HashSet::new());
        while let Some(origins) = pending.pop() {
            for group in origins.columns.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                let origin = &group[0].0;
                if !origins_seen.insert(Arc::as_ptr(origin)) {
                    continue;
                }
                pending.extend(origin.parents.iter().rev());
                if let Rule::Stored(stored) = &origin.rule {
                    stored.tables(&mut |table| {
                        if tables_seen.insert(std::ptr::from_ref(table)) {
                            visit(table);
                        }
                    });
                }
            }
        }
    }
}

/// One part's rows, and the places in the result that they go to.
type Share = (Vec<u64>, Vec<usize>);

/// Each part that holds some of `rows`, with its share of them.
fn shares(
    starts: &Locator,
    parts: usize,
    rows: &[u64],
    slots: Option<&Vec<usize>>,
) -> Vec<(usize, Share)> {
    let found = rows.iter().enumerate();
    let found = found.map(|(at, &row)| (starts.find(row), slots.map_or(at, |slots| slots[at])));
    let add = |share: &mut Share, row, slot| {
        share.0.push(row);
        share.1.push(slot);
    };
    // A table of all parts is faster, unless few of them are touched.
    if parts > 8 * rows.len() {
        let mut shares = BTreeMap::new();
        found.for_each(|((part, row), slot)| add(shares.entry(part).or_default(), row, slot));
        return shares.into_iter().collect();
    }
    let mut shares = vec![Share::default(); parts];
    found.for_each(|((part, row), slot)| add(&mut shares[part], row, slot));
    shares.into_iter().enumerate().filter(|(_, share)| !share.0.is_empty()).collect()
}

/// Puts `some` into their slots of a list of `len`, which stays empty until there are any.
fn scatter<T: Clone + Default>(all: &mut Vec<T>, len: usize, slots: &[usize], some: Vec<T>) {
    if !some.is_empty() {
        all.resize(len, T::default());
    }
    for (&slot, value) in slots.iter().zip(some) {
        all[slot] = value;
    }
}
