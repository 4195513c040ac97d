//! One call of `add_columns`, from the test for freshness to the commit. The parts are a map's.

use std::ops::Range;

use serde_json::json;

use super::inputs::{AddedInput, Given, outdated};
use super::options::AddColumnsOptions;
use super::recipe::Recipe;
use super::request::{Outlook, Request};
use crate::error::{Count, Error, Result, require};
use crate::format::Group;
use crate::ingest::map::{Beside, Computed, MapPlan, Settings};
use crate::ingest::{MapOptions, MapOutput, MapPart};
use crate::load::Dataset;
use crate::schema::Column;
use crate::version::{Amending, RowNumbers, Version, drop_columns};

/// [`Dataset::add_columns`] in steps, so that its parts can run elsewhere. Unless the columns are
/// fresh, it holds the cache's lock until it is committed or dropped.
#[doc(hidden)]
pub struct AddColumns(State);

enum State {
    Fresh(Box<WithColumns>),
    Planned(Box<Planned>),
}

/// What [`AddColumns`] gives.
#[doc(hidden)]
#[non_exhaustive]
pub struct WithColumns {
    /// The whole cache, on the version that has the columns.
    pub cache: Dataset,
    /// The columns' names.
    pub names: Vec<String>,
    /// What the user should know, such as that other values were replaced.
    pub warnings: Vec<String>,
}

struct Planned {
    request: Request,
    outlook: Outlook,
    plan: MapPlan,
    amending: Amending,
}

fn names_of(group: &Group) -> Vec<String> {
    group.live_columns().map(|(_, column)| column.name.clone()).collect()
}

impl AddColumns {
    /// Unless the columns are fresh, waits for any other writer, and cuts the missing rows into parts.
    pub fn plan(view: &Dataset, options: &AddColumnsOptions) -> Result<Self> {
        let request = || Request::new(view, |inputs| Recipe::of_function(options, inputs));
        Self::plan_request(options.progress.run(request)?, options)
    }

    pub(super) fn plan_request(request: Request, options: &AddColumnsOptions) -> Result<Self> {
        request.opened.folder.clone().job(|| Self::plan_in_job(request, options))
    }

    fn plan_in_job(request: Request, options: &AddColumnsOptions) -> Result<Self> {
        let (Version { folder, options: reading, .. }, progress) =
            (&*request.opened, &options.progress);
        let fresh = |version, group: &Group| {
            let (names, recorded) = (names_of(group), Recipe::of_group(group));
            let mut inputs = progress.run(|| request.given(&version))?;
            inputs.retain(|input| recorded.as_ref().is_some_and(|it| it.has_input(input)));
            let warnings = Vec::from_iter(outdated(&names[0], &inputs));
            let done = WithColumns { cache: Dataset::from_version(version), names, warnings };
            Ok(Self(State::Fresh(done.into())))
        };
        // Fresh columns need no lock, and so the cache may be read-only.
        let current = Version::current(folder, reading)?;
        if let Some(group) = progress.run(|| request.outlook(&current))?.fresh() {
            return fresh(current, group);
        }
        let amending = Amending::begin(folder, reading, progress)?;
        let outlook = progress.run(|| request.outlook(&amending.current))?;
        if let Some(group) = outlook.fresh() {
            return fresh(amending.current, group);
        }
        let plan = Self::parts_of(&request, &outlook, &amending, options);
        let plan = plan.map_err(|error| amending.lock.explain(error))?;
        Ok(Self(State::Planned(Planned { request, outlook, plan, amending }.into())))
    }

    fn parts_of(
        request: &Request,
        outlook: &Outlook,
        amending: &Amending,
        options: &AddColumnsOptions,
    ) -> Result<MapPlan> {
        let Request { view, inputs, recipe, .. } = request;
        let own = outlook.group.as_ref().map(|(_, group)| names_of(group)).unwrap_or_default();
        let given = inputs.iter().filter(|(_, source)| !own.contains(&source.name));
        let given = Vec::from_iter(given.map(|(name, _)| name));
        require(
            !given.is_empty() || recipe.is_of_values(),
            "a function is not given the columns that it computes, and this view has no other; \
             select those that it needs",
        )?;
        let input = match &outlook.in_view {
            rows if recipe.is_of_values() => view.range(0..rows.len())?.without_columns(),
            RowNumbers::Range(rows) => view.select(&given)?.range(rows.clone())?,
            RowNumbers::List(rows) => view.select(&given)?.subset(rows.iter().copied())?,
        };
        let (index, extended) =
            (&amending.current.index, outlook.extended().map(|(_, group)| group));
        let settings = Settings::new(&MapOptions {
            // No input tells the parts of given values apart, so they never resume.
            key: options.key.clone().filter(|_| !recipe.is_of_values()),
            fingerprint: Some(recipe.fingerprint(&outlook.in_view)),
            batch_size: options.batch_size,
            store: extended.map_or(index.store, |group| group.store),
            threads: options.threads,
            ..MapOptions::default()
        })?;
        let renamed =
            inputs.iter().filter(|(name, source)| source.group.is_none() && *name != source.name);
        let ingested = index.columns.iter().map(|it| &it.name).chain(renamed.map(|(name, _)| name));
        let beside = Beside {
            ingested: ingested.cloned().collect(),
            earlier: extended.and_then(Recipe::of_group).map(|it| it.types).unwrap_or_default(),
        };
        let (folder, running) = (&amending.lock.folder, (options.threads, &options.progress));
        MapPlan::new(folder, &input, settings, "", running)?.beside(beside)
    }

    fn planned(&self) -> Option<&Planned> {
        if let State::Planned(planned) = &self.0 { Some(planned) } else { None }
    }

    /// That the columns of this key and function are computed again, and why, if they are.
    pub fn stale(&self) -> Option<String> {
        let Outlook { group, stale, .. } = &self.planned()?.outlook;
        let name = names_of(&group.as_ref()?.1).swap_remove(0);
        Some(format!("{name:?} is stale, since {}", stale.as_ref()?))
    }

    /// The view's columns and rows that the function is to be given, unless there are none. The
    /// parts' rows are places among these.
    pub fn input(&self) -> Option<(&[String], &RowNumbers)> {
        self.planned().map(|planned| (planned.plan.input.column_names(), &planned.outlook.in_view))
    }

    /// The parts that are left. Run and [`collect`](Self::collect) each, until this gives none.
    pub fn parts(&self) -> Result<Vec<MapPart>> {
        self.planned().map_or(Ok(Vec::new()), |planned| planned.plan.unfinished())
    }

    /// Takes the receipt of a part that has been run. Fails if its columns are unlike the others'.
    pub fn collect(&self, part: &MapPart) -> Result<()> {
        let Some(Planned { plan, amending, .. }) = self.planned() else { return Ok(()) };
        plan.collect(part).map_err(|error| amending.lock.explain(error))
    }

    /// Runs the parts that are left on this process's threads.
    pub(super) fn run(
        &self,
        compute: impl Fn(Range<u64>) -> Result<MapOutput> + Sync,
    ) -> Result<()> {
        let Some(Planned { plan, amending, .. }) = self.planned() else { return Ok(()) };
        plan.run(compute).map_err(|error| amending.lock.explain(error))
    }

    /// Makes the columns part of the cache's current version.
    pub fn commit(self) -> Result<WithColumns> {
        let planned = match self.0 {
            State::Fresh(done) => return Ok(*done),
            State::Planned(planned) => planned,
        };
        let (mut amendments, progress) =
            (planned.amending.current.index.amendments.clone(), &planned.plan.progress);
        let folder = &planned.amending.lock.folder;
        let added = folder.job(|| progress.run(|| planned.add_to(&mut amendments.groups)));
        let (names, mut warnings) = added.map_err(|error| planned.amending.lock.explain(error))?;
        progress.advance(0)?;
        let (version, warning) = planned.amending.commit(amendments)?;
        planned.plan.remove_receipts();
        warnings.extend(warning);
        Ok(WithColumns { cache: Dataset::from_version(version), names, warnings })
    }
}

impl Planned {
    /// Puts what the parts wrote among the cache's groups. Returns its columns' names, and warnings.
    fn add_to(&self, groups: &mut Vec<Group>) -> Result<(Vec<String>, Vec<String>)> {
        let Computed { columns, shards, types, .. } = self.plan.finish()?;
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let (mut recipe, mut warnings) = (self.request.recipe.clone(), Vec::new());
        let mut inputs = self.request.given(&self.amending.current)?;
        let (number, mut group) = match self.outlook.extended() {
            Some((number, group)) => {
                let recorded = Recipe::of_group(group);
                inputs.retain(|input| recorded.as_ref().is_some_and(|it| it.has_input(input)));
                groups.remove(*number);
                (*number, self.widened(group.clone(), columns)?)
            }
            None => {
                warnings = self.replacements(&names, &inputs)?;
                let number = make_room(groups, &names);
                // A script's later columns were given this one, so each would make the other stale.
                let later = Vec::from_iter(groups[number..].iter().flat_map(names_of));
                inputs.retain(|Given { source, .. }| {
                    !names.contains(&source.name)
                        && (source.is_selected || !later.contains(&source.name))
                });
                let (store, (dropped, shards, null, made)) =
                    (self.plan.settings.store, Default::default());
                (number, Group { store, columns, dropped, shards, null, made })
            }
        };
        group.place(&self.amending.lock.folder, shards, &self.outlook.in_cache)?;
        warnings.extend(outdated(&names[0], &inputs));
        (recipe.types, recipe.added) = (types, inputs.iter().map(AddedInput::of).collect());
        group.made = json!(recipe.key.is_some().then_some(recipe));
        groups.insert(number, group);
        Ok((names, warnings))
    }

    /// The group with these columns, which hold its rows and further ones.
    fn widened(&self, mut group: Group, mut columns: Vec<Column>) -> Result<Group> {
        for column in &mut columns {
            let earlier = group.columns.iter().find(|it| it.name == column.name);
            let earlier = earlier.ok_or_else(|| {
                Error::usage(format!(
                    "{:?} is not among the columns of this key; give another",
                    column.name
                ))
            })?;
            column.nullable |= earlier.nullable;
            column.widen_to(earlier);
        }
        for placed in &mut group.shards {
            placed.shard = self.plan.widened(&placed.shard, &group.columns, &columns)?;
        }
        Ok(Group { columns, null: None, ..group })
    }

    /// What to say of the columns that new ones of these names take the place of.
    fn replacements(&self, names: &[String], given: &[Given<'_>]) -> Result<Vec<String>> {
        let (request, mut warnings) = (&self.request, Vec::new());
        for (number, (group, added)) in self.amending.current.groups().enumerate() {
            let Some(name) = names_of(group).into_iter().find(|it| names.contains(it)) else {
                continue;
            };
            let is_said = self.outlook.group.as_ref().is_some_and(|it| it.0 == number);
            if let Some(recorded) = Recipe::of_group(group).filter(|_| !is_said)
                && let Some(reason) = request.recipe.difference(&recorded, (group, added), given)?
            {
                warnings.push(format!("{name:?} was replaced, since {reason}"));
            }
            let lost = match request.missing_from(added) {
                Ok((missing, _)) => added.computed - (request.rows.len() - missing.len()),
                Err(Error::Corrupt(_)) => 0,
                Err(error) => return Err(error),
            };
            if lost > 0 {
                warnings.push(format!(
                    "{name:?} is now null in {} outside this view that had a value; calls fill in \
                     one column only under the same key and function",
                    Count(lost, "row")
                ));
            }
        }
        Ok(warnings)
    }
}

/// Drops the columns of these names, and returns the place of a group that replaces them: where
/// the first was, so that computing a column again does not move it.
fn make_room(groups: &mut Vec<Group>, names: &[String]) -> usize {
    let is_replaced = |name: &str| names.iter().any(|it| it == name);
    let first = groups.iter().position(|it| names_of(it).iter().any(|name| is_replaced(name)));
    let mut later = groups.split_off(first.map_or(groups.len(), |first| first + 1));
    drop_columns(groups, is_replaced);
    drop_columns(&mut later, is_replaced);
    let number = groups.len();
    groups.append(&mut later);
    number
}
