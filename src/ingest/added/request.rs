//! What one call of `add_columns` asks for, and how much of that a version already has.

use std::sync::Arc;

use super::inputs::{Given, Inputs};
use super::recipe::Recipe;
use crate::error::{Error, Result};
use crate::format::{Group, ShardEntry};
use crate::ingest::part::are_present;
use crate::load::Dataset;
use crate::version::{Added, RowNumbers, Version};
use crate::{memory, progress};

pub(super) const JOB: &str = "add_columns";

pub(super) struct Request {
    pub(super) view: Dataset,
    /// The version that the view is of.
    pub(super) opened: Arc<Version>,
    /// The cache's number of each of the view's rows.
    pub(super) rows: RowNumbers,
    pub(super) inputs: Inputs,
    pub(super) recipe: Recipe,
}

/// What a version leaves a request to do.
pub(super) struct Outlook {
    /// The group that has the request's key and function, with its place among the version's. It
    /// lacks the shards that are missing.
    pub(super) group: Option<(usize, Group)>,
    /// Why that group's values will not do.
    pub(super) stale: Option<String>,
    /// The rows to compute, by their numbers in the view and in the cache.
    pub(super) in_view: RowNumbers,
    pub(super) in_cache: RowNumbers,
}

impl Outlook {
    /// The group to which the rows are added, unless they make a new one.
    pub(super) fn extended(&self) -> Option<&(usize, Group)> {
        self.group.as_ref().filter(|_| self.stale.is_none())
    }

    /// The group that already has all the rows, if one does.
    pub(super) fn fresh(&self) -> Option<&Group> {
        self.extended().filter(|_| self.in_view.len() == 0).map(|(_, group)| group)
    }
}

impl Request {
    /// Fails unless the view has distinct rows of one cache.
    pub(super) fn new(view: &Dataset, recipe: impl FnOnce(&Inputs) -> Recipe) -> Result<Self> {
        let opened = view.source_version(JOB)?;
        let names = view.column_names().iter().cloned();
        let inputs = Inputs::from_iter(names.zip(view.source_columns(JOB)?));
        let rows = match view.location() {
            Some(_) => RowNumbers::Range(0..view.len()),
            None => distinct(view.source_rows()?, opened.index.rows)?,
        };
        Ok(Self { view: view.clone(), opened, rows, recipe: recipe(&inputs), inputs })
    }

    pub(super) fn outlook(&self, current: &Version) -> Result<Outlook> {
        same_rows(&self.opened, current)?;
        let (mut group, mut stale, given) = (None, None, self.given(current)?);
        for (number, (found, added)) in current.groups().enumerate() {
            let is_ours =
                |it: &Recipe| (&it.key, &it.function) == (&self.recipe.key, &self.recipe.function);
            let Some(recorded) = Recipe::of_group(found).filter(is_ours) else { continue };
            let dropped =
                found.dropped.first().map(|name| format!("{name:?} was dropped from beside it"));
            let reason = dropped.or(self.recipe.difference(&recorded, (found, added), &given)?);
            if reason.is_none() {
                return self.extending(current, number);
            }
            (group, stale) = (Some((number, found.clone())), reason);
        }
        let in_view = RowNumbers::Range(0..self.rows.len());
        Ok(Outlook { group, stale, in_view, in_cache: self.rows.clone() })
    }

    /// The added columns among the function's inputs.
    pub(super) fn given<'a>(&'a self, current: &'a Version) -> Result<Vec<Given<'a>>> {
        let mut all = Vec::new();
        for (name, source) in self.inputs.iter().filter(|_| !self.recipe.is_of_values()) {
            let Some(own) = source.group.and_then(|at| source.version.groups().nth(at)) else {
                continue;
            };
            let ((group, added), is_outdated) = match current.group_of(&source.name) {
                Some(now) if self.has_same_values(own, now)? => (now, false),
                now => (own, now.is_some() && *name == source.name),
            };
            all.push(Given { name, source, group, added, is_outdated });
        }
        Ok(all)
    }

    /// Whether a group has only gained rows, none of which are the view's.
    fn has_same_values(&self, then: (&Group, &Added), now: (&Group, &Added)) -> Result<bool> {
        let missing = |group| self.missing_from(group).map(|(rows, _)| rows.len());
        Ok(now.0.shards.starts_with(&then.0.shards)
            && (now.1.computed == then.1.computed || missing(now.1)? == missing(then.1)?))
    }

    fn extending(&self, current: &Version, number: usize) -> Result<Outlook> {
        let (mut group, folder) =
            (current.index.amendments.groups[number].clone(), &current.folder);
        let (store, listed) = (group.store, &folder.listed()?);
        let is_missing =
            |shard: &ShardEntry| !are_present(listed, store, std::slice::from_ref(shard));
        let left = (group.discard(is_missing) > 0).then(|| {
            Added::open(folder, &group, (current.identity, current.index.rows), &current.options)
        });
        let left = left.transpose()?;
        let (in_view, in_cache) =
            self.missing_from(left.as_ref().unwrap_or(&current.added[number]))?;
        Ok(Outlook { group: Some((number, group)), stale: None, in_view, in_cache })
    }

    /// The rows that a group has not computed, by their numbers in the view and in the cache.
    pub(super) fn missing_from(&self, group: &Added) -> Result<(RowNumbers, RowNumbers)> {
        let (mut in_view, mut in_cache) = <(RowNumbers, RowNumbers)>::default();
        if group.computed == group.cache_rows {
            return Ok((in_view, in_cache));
        }
        let (placement, mut at) = (group.placement()?, 0);
        while at < self.rows.len() {
            if at % (1 << 16) == 0 {
                progress::check()?;
            }
            let row = self.rows.get(at);
            let (first, count) = match &self.rows {
                RowNumbers::Range(rows) => placement.run(row..rows.end),
                RowNumbers::List(_) => (placement.find(row), 1),
            };
            if first.is_none() {
                in_view.extend(at..at + count)?;
                in_cache.extend(row..row + count)?;
            }
            at += count;
        }
        Ok((in_view, in_cache))
    }
}

/// Fails unless the cache still has the rows of the version that was `opened`.
pub(super) fn same_rows(opened: &Version, current: &Version) -> Result<()> {
    if opened.identity == current.identity {
        return Ok(());
    }
    let problem = "it has been appended to or ingested again since this dataset's version; open it \
                   again, with no tag";
    Err(Error::cache(opened.folder.path(), problem))
}

/// Fails if one of these rows, of a cache that has `all`, comes twice.
fn distinct(rows: Vec<u64>, all: u64) -> Result<RowNumbers> {
    if rows.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        let first = rows.first().copied().unwrap_or(0);
        return Ok(RowNumbers::Range(first..first + rows.len() as u64));
    }
    let mut seen: Vec<u64> =
        memory::zeroed(all.div_ceil(64), "a set of rows", "take a range of them")?;
    for &row in &rows {
        let (word, bit) = (&mut seen[row as usize / 64], 1 << (row % 64));
        if *word & bit != 0 {
            return Err(Error::usage(format!(
                "{JOB} needs distinct rows, and this view has the cache's row {row} twice; add the \
                 columns first, and repeat the rows afterwards"
            )));
        }
        *word |= bit;
    }
    Ok(RowNumbers::List(rows))
}
