//! One map into a cache of its own, from the test for freshness to the commit.

use std::fmt;
use std::path::Path;

use serde_json::json;

use super::options::{MapOptions, Settings};
use super::part::{MapPart, call};
use super::plan::{Computed, MapPlan};
use crate::error::{Count, Error, FunctionError, Result};
use crate::format::Index;
use crate::ingest::current::Current;
use crate::ingest::freshness::Stale;
use crate::ingest::outlook::{is_unwritable, with_reason};
use crate::ingest::part::are_all_present;
use crate::ingest::provenance::{Derivation, Inputs, Provenance, Record};
use crate::ingest::{Ingest, Ingested, Rows, carry};
use crate::load::{Batch, Dataset};
use crate::source::{Choices, Rules};
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::{Lock, Version, check_destination};

impl Dataset {
    /// Runs a function over the batches of these rows, makes a cache of its results, and opens that.
    ///
    /// The function gives named columns with any number of rows. With a [`key`](MapOptions::key),
    /// this returns at once when the cache is fresh, and otherwise computes only what an earlier call
    /// has not. Many processes may call it together: one computes, and the rest wait.
    ///
    /// ```
    /// use rowmap::{MapOptions, Rows};
    /// # let folder = tempfile::tempdir()?;
    /// # let (csv, cache) = (folder.path().join("points.csv"), folder.path().join("doubled"));
    /// # std::fs::write(&csv, "x,y,side\n1,2,above\n4,3,below\n")?;
    /// # let options = rowmap::IngestOptions::default().label("side");
    /// # let points = rowmap::ingest([csv], folder.path().join("points"), &options)?;
    ///
    /// let double = |batch: rowmap::Batch| {
    ///     let data = &batch.view::<f32>("data")? * 2.0;
    ///     Ok([("data", Rows::from(data)), ("label", Rows::column(&batch, "label")?)])
    /// };
    /// let doubled = points.map(double, cache, &MapOptions::default().key("double"))?;
    /// assert_eq!(doubled.head(2)?.view::<f32>("data")?[[1, 0]], 8.0);
    /// assert_eq!(doubled.classes(), ["above", "below"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn map<C, N, R>(
        &self,
        function: impl Fn(Batch) -> Result<C, FunctionError> + Sync,
        cache: impl AsRef<Path>,
        options: &MapOptions,
    ) -> Result<Self>
    where
        C: IntoIterator<Item = (N, R)>,
        N: AsRef<str>,
        R: Into<Rows<'static>>,
    {
        let map = Map::plan(self, cache, options)?;
        map.run(function)?;
        Ok(map.commit()?.dataset)
    }
}

/// [`Dataset::map`] in steps, so that its parts can run elsewhere. It holds the cache's lock until
/// it is committed or dropped.
pub struct Map(State);

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("stale", &self.stale()).finish_non_exhaustive()
    }
}

enum State {
    Fresh(Box<Version>),
    Planned(Box<Planned>),
}

struct Planned {
    plan: MapPlan,
    /// How many parts were found finished.
    reused: usize,
    /// The index that the commit replaces, even if its provenance is damaged.
    replaced: Option<Index>,
    stale: Option<String>,
    lock: Lock,
}

impl Map {
    /// Unless the cache is fresh, waits for any other writer, and reads the input to cut it into parts.
    pub fn plan(input: &Dataset, cache: impl AsRef<Path>, options: &MapOptions) -> Result<Self> {
        let folder = Folder::new(cache.as_ref())?;
        folder.job(|| Self::plan_in(input, folder.clone(), options))
    }

    fn plan_in(input: &Dataset, folder: Folder, options: &MapOptions) -> Result<Self> {
        let derivation = Derivation { settings: Settings::new(options)?, input: input.content() };
        // A fresh cache needs no lock, and so may be read-only.
        let (current, stale) = match look_up(&folder, &derivation)? {
            (Some(current), None) => return Ok(Self(State::Fresh(current.version.into()))),
            other => other,
        };
        check_destination(&folder)?;
        let mut is_input = false;
        input.tables(&mut |table| is_input |= folder.is_at(table.folder().located().path()));
        if is_input {
            let problem =
                "the input's rows lie here, and the result would replace them; choose another";
            return Err(Error::cache(folder.path(), problem));
        }
        let plan = |current: &Option<Current>| {
            let record = current.as_ref().and_then(|it| it.provenance.ingests.first());
            let (settings, work) = (derivation.settings.clone(), record.map_or("", |it| &it.work));
            MapPlan::new(&folder, input, settings, work, (options.threads, &options.progress))
        };
        let lock = match Lock::acquire(&folder, &options.progress) {
            Ok(lock) => lock,
            Err(error) => {
                // The input may have the recorded rows, though it is not the recorded dataset.
                let may_be_fresh = is_unwritable(&error, &folder) && options.key.is_some();
                let computed = may_be_fresh.then(|| plan(&current)?.finish()).and_then(Result::ok);
                let is_same = |it: &Current| {
                    let Index { columns, shards, .. } = &*it.version.index;
                    computed.is_some_and(|new| new.columns == *columns && new.shards == *shards)
                };
                options.progress.advance(0)?;
                let fresh = current.filter(is_same).map(|it| Self(State::Fresh(it.version.into())));
                return fresh
                    .ok_or_else(|| with_reason(error, &folder, stale.map(Stale::new).as_ref()));
            }
        };
        let (current, stale) = match look_up(&folder, &derivation)? {
            (Some(current), None) => return Ok(Self(State::Fresh(current.version.into()))),
            other => other,
        };
        let replaced = carry::replaced_index(&lock)?;
        let plan = plan(&current).map_err(|error| lock.explain(error))?;
        let reused = plan.part_count() - plan.unfinished()?.len();
        let was_appended = current.as_ref().is_some_and(|it| it.provenance.ingests.len() > 1);
        let is_news = options.key.is_some() && (reused < plan.part_count() || was_appended);
        let stale = stale.filter(|_| is_news);
        Ok(Self(State::Planned(Planned { plan, reused, replaced, stale, lock }.into())))
    }

    /// Why the cache that was found is not fresh, if there is one and the map has a key.
    pub fn stale(&self) -> Option<&str> {
        self.planned().and_then(|planned| planned.stale.as_deref())
    }

    fn planned(&self) -> Option<&Planned> {
        if let State::Planned(planned) = &self.0 { Some(planned) } else { None }
    }

    /// The parts that are left. Run and [`collect`](Self::collect) each, until this gives none.
    pub fn parts(&self) -> Result<Vec<MapPart>> {
        self.planned().map_or(Ok(Vec::new()), |planned| planned.plan.unfinished())
    }

    /// Takes the receipt of a part that has been run. Fails if its columns are unlike the others'.
    pub fn collect(&self, part: &MapPart) -> Result<()> {
        let Some(Planned { plan, lock, .. }) = self.planned() else { return Ok(()) };
        plan.collect(part).map_err(|error| lock.explain(error))
    }

    /// Runs and collects the parts that are left, on this process's threads.
    pub fn run<C, N, R>(
        &self,
        function: impl Fn(Batch) -> Result<C, FunctionError> + Sync,
    ) -> Result<()>
    where
        C: IntoIterator<Item = (N, R)>,
        N: AsRef<str>,
        R: Into<Rows<'static>>,
    {
        let Some(Planned { plan, lock, .. }) = self.planned() else { return Ok(()) };
        plan.run(|rows| call(&plan.input, rows, &function)).map_err(|error| lock.explain(error))
    }

    /// Makes what the parts wrote the cache's current version.
    pub fn commit(self) -> Result<Ingested> {
        match self.0 {
            State::Fresh(version) => Ingest::fresh(*version, Vec::new()).commit(),
            State::Planned(planned) => planned.lock.folder.clone().job(|| planned.commit()),
        }
    }
}

impl Planned {
    fn commit(mut self) -> Result<Ingested> {
        let (replaced, Self { plan, lock, reused, .. }) = (self.replaced.take(), &self);
        let Computed { columns, shards, units, work, .. } =
            plan.progress.run(|| plan.finish()).map_err(|error| lock.explain(error))?;
        let index = Index::new(plan.settings.store, columns, shards);
        let mut choices =
            Choices::from_iter([("batch_size".into(), json!(plan.settings.batch_size))]);
        choices.extend((!units.is_empty()).then(|| ("units".into(), units.into())));
        let record = Record {
            rowmap: env!("CARGO_PKG_VERSION").into(),
            inputs: Inputs::default(),
            companions: Vec::new(),
            format: Derivation::FORMAT.into(),
            choices,
            warnings: Vec::new(),
            rows: index.rows,
            skipped: 0,
            skipped_rows: Vec::new(),
            work,
            rules: Some(Rules::default()),
            place: None,
            base: None,
            map: Some(Derivation { settings: plan.settings.clone(), input: plan.input.content() }),
        };
        plan.progress.advance(0)?;
        let provenance = Provenance { ingests: vec![record], ..Provenance::default() };
        let is_same = replaced.as_ref().is_some_and(|it| it.shards == index.shards);
        let mut warnings = Vec::new();
        let amendments = plan
            .progress
            .run(|| carry::amendments(&lock.folder, replaced, &index, "map", &mut warnings))?;
        let record = |identity| provenance.write(&lock.folder, identity, &index);
        let bytes = lock.commit(&index, amendments, record)?;
        plan.remove_receipts();
        let version = Version::open(&lock.folder, bytes, &OpenOptions::default())?;
        warnings.extend(lock.warning());
        let parts_written = plan.part_count() - reused;
        Ok(Ingested {
            fresh: parts_written == 0 && is_same,
            dataset: Dataset::from_version(version),
            parts_written,
            parts_reused: *reused,
            warnings,
        })
    }
}

/// The cache's version, if it has one, and why that is not what `wanted` gives, if it is not.
fn look_up(folder: &Folder, wanted: &Derivation) -> Result<(Option<Current>, Option<String>)> {
    let Some(current) = Current::before(folder, false)? else { return Ok((None, None)) };
    let (index, records) = (&current.version.index, &current.provenance.ingests);
    let stale = match records.first().and_then(|first| Some((first.map.as_ref()?, first.rows))) {
        None => Some("it was not made by map".into()),
        Some((_, rows)) if rows != index.rows => {
            let appended = Count(index.rows.saturating_sub(rows), "row");
            Some(format!("it has {appended} from an append, which the result will lack"))
        }
        Some((recorded, _)) => match wanted.settings.difference(&recorded.settings) {
            None if recorded.input != wanted.input => {
                Some("the input's rows or columns have changed".into())
            }
            None if !are_all_present(folder, index)? => {
                Some("a shard is missing or has the wrong length".into())
            }
            difference => difference,
        },
    };
    Ok((Some(current), stale))
}
