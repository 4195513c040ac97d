//! One ingest, from the test for freshness to the commit.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;

use super::clock::wait_for_clock_tick;
use super::compare::add_digests;
use super::current::{Current, inherited_choices};
use super::freshness::Stale;
use super::inputs::{self, Listed};
use super::outlook::{Outlook, is_unwritable, with_reason};
use super::part::{self, Part, Receipt};
use super::place::Place;
use super::plan::IngestPlan;
use super::provenance::{Inputs, Provenance, Record};
use super::skipped::SkippedRow;
use super::source::Source;
use super::work::Work;
use super::{carry, categories};
use crate::error::{Count, Error, Result};
use crate::format::{CacheFile, Digest, Index};
use crate::load::Dataset;
use crate::schema::{Column, Kind};
use crate::source::{FormatId, IngestOptions, IngestSource, MAX_RECORDED_SKIPS, SourceFile};
use crate::storage::{ArchiveScope, Folder, JobScope};
use crate::table::OpenOptions;
use crate::threads;
use crate::version::{Lock, Version, check_destination};

/// Turns source files into a cache, and opens it.
///
/// A source is a file, a folder, a pattern or another cache. When the cache is already what these
/// sources and options would give, this returns at once. Otherwise the cache changes all at once
/// or not at all. Many processes may call this together: one builds, and the rest wait.
pub fn ingest(
    sources: impl IntoIterator<Item = impl AsRef<Path>>,
    cache: impl AsRef<Path>,
    options: &IngestOptions,
) -> Result<Dataset> {
    Ok(Ingest::plan(sources, cache, options)?.commit()?.dataset)
}

/// What an ingest did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ingested {
    /// The cache, opened.
    pub dataset: Dataset,
    /// Whether the cache already held these sources, so that nothing was written.
    pub fresh: bool,
    /// How many parts were written by this commit.
    pub parts_written: usize,
    /// How many parts were found finished.
    pub parts_reused: usize,
    /// What the user should know, such as that rows were skipped.
    pub warnings: Vec<String>,
}

/// An ingest in steps, so that its parts can run elsewhere. It holds the cache's lock until it
/// is committed or dropped.
pub struct Ingest {
    state: State,
    warnings: Vec<String>,
    /// That in which the sources were listed, unless the commit is in it anyway.
    scope: Option<JobScope>,
}

// A public type keeps its auto traits, and the `dyn Storage` inside this one lacks these two.
impl std::panic::UnwindSafe for Ingest {}
impl std::panic::RefUnwindSafe for Ingest {}

enum State {
    Fresh(Box<Version>),
    Planned(Box<Planned>),
}

struct Planned {
    plan: IngestPlan,
    inputs: Inputs,
    options: IngestOptions,
    /// What is appended to.
    base: Option<Current>,
    /// The index that the commit replaces, even if its provenance is damaged.
    replaced: Option<Index>,
    /// The parts of the version that is replaced.
    earlier: HashMap<Digest, Receipt>,
    stale: Option<Stale>,
    archives: ArchiveScope,
    /// Last, so that it outlives the plan's temporary files.
    lock: Lock,
}

impl fmt::Debug for Ingest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ingest").finish_non_exhaustive()
    }
}

impl Ingest {
    /// Waits for any other writer, surveys the sources, and cuts them into parts.
    pub fn plan(
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
        cache: impl AsRef<Path>,
        options: &IngestOptions,
    ) -> Result<Self> {
        let sources = sources.into_iter().map(|path| IngestSource::Path(path.as_ref().into()));
        Self::plan_sources(&Vec::from_iter(sources), cache, options)
    }

    /// Like [`plan`](Self::plan), for sources that may be open datasets. Each gives the rows of the
    /// version that it has, whatever has become of its cache, which may also be the destination.
    pub fn plan_sources(
        sources: &[IngestSource],
        cache: impl AsRef<Path>,
        options: &IngestOptions,
    ) -> Result<Self> {
        if options.key.is_some() {
            return Err(Error::usage(
                "a key is for rows from a program; leave it out, since a cache of files is fresh \
                 for as long as they are unchanged",
            ));
        }
        let (folder, options) = (Folder::new(cache.as_ref())?, &options.with_absolute_paths()?);
        let scope = JobScope::new(folder.path());
        let plan =
            scope.run(|| options.progress.scope(|| Self::plan_in(sources, folder, options)))?;
        Ok(Self { scope: Some(scope), ..plan })
    }

    fn plan_in(sources: &[IngestSource], folder: Folder, options: &IngestOptions) -> Result<Self> {
        let listed = inputs::list(sources, &folder, options)?;
        // A fresh cache needs no lock, and so may be read-only.
        let mut new_inputs = listed.inputs.clone();
        let Outlook { current, stale, twins, mut warnings } =
            Outlook::new(&folder, &mut new_inputs, options)?;
        warnings.extend(listed.warnings.iter().cloned());
        let version = match current.map(|current| current.version) {
            Some(version) if stale.is_none() && twins.is_none() => {
                return Ok(Self::fresh(version, warnings));
            }
            version => version,
        };
        // A source that is not recognised should leave no folder behind.
        Source::new(&new_inputs.files, options)?;
        check_destination(&folder)?;
        wait_for_clock_tick(
            new_inputs.files.iter().chain(&new_inputs.label_files),
            &options.progress,
        )?;
        drop((new_inputs, twins));
        let lock = Lock::acquire(&folder, &options.progress);
        match (lock.and_then(|lock| Self::plan_locked(lock, listed, options)), version, stale) {
            // Only its record was to be written, and its rows are right without that.
            (Err(error), Some(version), None) if !matches!(error, Error::Interrupted) => {
                Ok(Self::fresh(version, warnings))
            }
            // A cache that can be written is made again, which leaves no doubt.
            (Err(error), Some(version), Some(stale))
                if stale.is_unproven && is_unwritable(&error, &folder) =>
            {
                warnings.push(format!(
                    "{}; the cache cannot be written, so it is used as it stands",
                    stale.reason
                ));
                Ok(Self::fresh(version, warnings))
            }
            (planned, _, stale) => {
                planned.map_err(|error| with_reason(error, &folder, stale.as_ref()))
            }
        }
    }

    pub(super) fn fresh(version: Version, warnings: Vec<String>) -> Self {
        Self { state: State::Fresh(Box::new(version)), warnings, scope: None }
    }

    /// Plans an ingest of the folder that a program's rows were written to, which is not recorded.
    /// `complete` gives each file the bytes that it leaves out.
    pub(super) fn plan_spooled(
        lock: Lock,
        spool: &Path,
        complete: impl FnMut(&mut SourceFile),
        options: &IngestOptions,
    ) -> Result<Self> {
        let listed = inputs::list(&[IngestSource::Path(spool.into())], &lock.folder, options);
        let mut listed = listed.map_err(|error| lock.explain(error))?;
        listed.inputs.sources.clear();
        listed.inputs.files.iter_mut().for_each(complete);
        Self::plan_locked(lock, listed, options)
    }

    fn plan_locked(lock: Lock, listed: Listed, options: &IngestOptions) -> Result<Self> {
        let (folder, Listed { mut inputs, like, warnings: of_listing, archives }) =
            (&lock.folder, listed);
        let Outlook { current, stale, twins, mut warnings } =
            Outlook::new(folder, &mut inputs, options)?;
        warnings.extend(of_listing);
        let current = match current {
            Some(mut current) if stale.is_none() => {
                if let Some(twins) = twins {
                    current.record_twins(inputs, &twins)?;
                }
                return Ok(Self::fresh(current.version, warnings));
            }
            current => current,
        };
        let replaced = carry::replaced_index(&lock)?;
        let records =
            current.iter().filter(|_| !options.append).flat_map(|it| &it.provenance.ingests);
        let earlier =
            records.flat_map(Work::parts).map(|(task, receipt)| (task.key, receipt)).collect();

        let base = current.filter(|_| options.append);
        let store = match (base.as_ref().map(|base| base.version.index.store), options.store) {
            (Some(kept), Some(asked)) if kept != asked => {
                return Err(Error::mismatch("the store to append to", kept, asked));
            }
            (kept, asked) => kept.or(asked).unwrap_or_default(),
        };
        let like = base.as_ref().map(Current::like).or(like).unwrap_or_default();
        let mut plan = threads::install_for(&options.progress, options.threads, || {
            IngestPlan::new(folder, &inputs, options, &like, store)
        })
        .map_err(|error| lock.explain(error))?;
        if plan.format == FormatId::Cache {
            plan.choices.extend(inherited_choices(&inputs.files));
        }
        let names = |columns: &[Column]| {
            format!("{:?}", Vec::from_iter(columns.iter().map(|column| &column.name)))
        };
        if base.is_some() && names(&like.columns) != names(&plan.shared.columns) {
            return Err(Error::mismatch(
                "the columns to append",
                names(&like.columns),
                names(&plan.shared.columns),
            ));
        }
        wait_for_clock_tick(plan.companions.iter(), &options.progress)?;
        let planned = Planned {
            plan,
            inputs,
            options: options.clone(),
            base,
            replaced,
            earlier,
            stale,
            archives,
            lock,
        };
        Ok(Self { state: State::Planned(Box::new(planned)), warnings, scope: None })
    }

    /// The parts that are not finished. Running them before the commit is optional. Those that
    /// read an open dataset's earlier version are left to the commit, since no path leads to it.
    pub fn parts(&self) -> Vec<Part> {
        let State::Planned(planned) = &self.state else { return Vec::new() };
        let is_portable =
            |part: &&Part| !part.task.spans.iter().any(|it| it.file.is_replaced_index());
        // If the receipts cannot be read, no part is known to be finished.
        let found = planned.lock.folder.job(|| planned.receipts()).unwrap_or_default();
        let parts = planned.plan.parts.iter().enumerate();
        let parts = parts.filter(|(at, _)| found.get(*at).is_none_or(Option::is_none));
        parts.map(|(_, part)| part).filter(is_portable).cloned().collect()
    }

    /// Runs any parts that are not finished, and makes the result the cache's current version.
    pub fn commit(self) -> Result<Ingested> {
        match self.state {
            State::Planned(mut planned) => {
                let (folder, stale) = (planned.lock.folder.clone(), planned.stale.take());
                let progress = planned.options.progress.clone();
                let commit = || progress.scope(|| planned.commit(self.warnings));
                let done = match &self.scope {
                    Some(scope) => scope.run(commit),
                    None => commit(),
                };
                done.map_err(|it| with_reason(it, &folder, stale.as_ref()))
            }
            State::Fresh(version) => {
                let dataset = Dataset::from_version(*version);
                Ok(Ingested {
                    dataset,
                    fresh: true,
                    parts_written: 0,
                    parts_reused: 0,
                    warnings: self.warnings,
                })
            }
        }
    }
}

impl Planned {
    /// That of each part which is finished.
    fn receipts(&self) -> Result<Vec<Option<Receipt>>> {
        let (folder, earlier) = (&self.lock.folder.listed()?, &self.earlier);
        folder.each(&self.plan.parts, |Part { task, shared, .. }| {
            let receipt =
                Receipt::find(folder, task.key).or_else(|| earlier.get(&task.key).cloned());
            Ok(receipt.filter(|receipt| part::are_present(folder, shared.store, &receipt.shards)))
        })
    }

    fn commit(mut self, mut warnings: Vec<String>) -> Result<Ingested> {
        let provenance = self.base.as_mut().map(|base| std::mem::take(&mut base.provenance));
        let mut provenance: Provenance = provenance.unwrap_or_default();
        let (folder, progress, parts) =
            (&self.lock.folder, &self.options.progress, &self.plan.parts);
        let found = self.receipts()?;
        let unfinished = Vec::from_iter(
            parts.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(part, _)| part),
        );
        let write = || part::write_all(&unfinished, progress);
        let mut written = threads::install_for(progress, self.options.threads, write)
            .map_err(|error| self.lock.explain(error))?
            .into_iter();
        let receipts =
            Vec::from_iter(found.into_iter().filter_map(|found| found.or_else(|| written.next())));

        let mut columns = self.plan.shared.columns.clone();
        let mut shards =
            self.base.as_ref().map_or(Vec::new(), |it| it.version.index.shards.clone());
        for (at, column) in columns.iter_mut().enumerate() {
            column.nullable = receipts.iter().any(|receipt| receipt.nulls[at])
                || self.base.as_ref().is_some_and(|base| base.version.index.columns[at].nullable);
        }
        shards.extend(receipts.iter().flat_map(|receipt| receipt.shards.iter().cloned()));
        let record = self.record(receipts, &provenance.ingests)?;
        warnings.extend(record.warnings.iter().cloned());
        self.archives.save(record.files().map(|file| &*file.path), &mut provenance.archives);
        provenance.ingests.push(record);
        let superseded = provenance.superseded();

        progress.begin("committing", 0);
        progress.advance(0)?;
        let index = Index::new(self.plan.shared.store, columns, shards);
        let replaced = self.replaced.take();
        let amendments = progress
            .run(|| carry::amendments(folder, replaced, &index, "ingest", &mut warnings))?;
        let record = |identity| provenance.write(folder, identity, &index);
        let bytes = self.lock.commit(&index, amendments, record)?;
        let version = Version::open(folder, bytes, &OpenOptions::default())?;
        warnings.extend(self.lock.warning());
        // The provenance now says the same.
        folder.tidy(parts.iter().map(|part| CacheFile::Receipt(part.task.key)));
        let tagged = version.index.amendments.tags.iter().map(|tag| tag.identity);
        let kept = Vec::from_iter(tagged.chain([version.identity]));
        if let Some(earlier) = superseded.filter(|earlier| !kept.contains(earlier)) {
            let _ = self.lock.remove(&folder.path_of(CacheFile::Provenance(earlier)));
        }
        let dataset = Dataset::from_version(version);
        let (parts_written, parts_reused) = (unfinished.len(), parts.len() - unfinished.len());
        Ok(Ingested { dataset, fresh: false, parts_written, parts_reused, warnings })
    }

    fn record(&self, receipts: Vec<Receipt>, earlier: &[Record]) -> Result<Record> {
        let IngestPlan {
            format,
            shared,
            left_out,
            parts,
            choices,
            warnings,
            companions,
            spool,
            labels,
        } = &self.plan;
        let rows =
            receipts.iter().flat_map(|receipt| &receipt.shards).map(|shard| shard.rows).sum();
        let skipped = receipts
            .iter()
            .map(|receipt| receipt.skipped)
            .chain(spool.iter().map(|it| it.skipped()))
            .chain([left_out.count])
            .sum();
        let places = receipts
            .iter()
            .flat_map(|it| &it.skipped_rows)
            .chain(spool.iter().flat_map(|it| &it.skipped_rows));
        let unjoined =
            left_out.rows.iter().cloned().map(|(at, problem)| SkippedRow { at, problem });
        let skipped_rows = Vec::from_iter(places.cloned().chain(unjoined).take(MAX_RECORDED_SKIPS));
        let mut warnings = warnings.clone();
        if let Some(first) = skipped_rows.first() {
            if rows == 0 {
                return Err(first.at.clone().error(match skipped {
                    1 => format!("{}; it is the only row", first.problem),
                    _ => format!("{}; all {skipped} rows are bad", first.problem),
                }));
            }
            let bad = Count(skipped, "bad row");
            warnings.push(format!(
                "{bad} {} at {}: {}",
                bad.agree("was skipped,", "were skipped; the first is"),
                first.at,
                first.problem
            ));
        }
        let label =
            shared.columns.iter().position(|it| it.name == "label" && it.kind == Kind::Tensor);
        if label.is_some_and(|at| receipts.iter().any(|receipt| receipt.nulls[at])) {
            let warning = "some rows have no label; a batch gives 0 for those, so leave out the rows \
                           that its nulls[\"label\"] marks";
            warnings.push(warning.into());
        }
        let unlabelled = BTreeSet::from_iter(receipts.iter().flat_map(|it| &it.unlabelled));
        warnings.extend(unlabelled.into_iter().map(|&at| {
            format!(
                "{:?} has the id -1, which marks a missing label and names no class; it stays -1, \
                 so leave it out of a loss or a metric, as balance does",
                shared.columns[at].name
            )
        }));
        warnings.extend(shared.coding.as_ref().and_then(|coding| {
            let unseen = receipts.iter().map(|receipt| &receipt.unseen);
            categories::unseen_warning(coding, unseen, rows, self.base.is_some())
        }));
        let (mut inputs, mut companions) = (self.inputs.clone(), companions.clone());
        let (mut work, mut place) = (String::new(), None);
        if inputs.sources.is_empty() {
            inputs.files.clear();
        } else {
            let parts = parts.iter().map(|part| part.task.clone()).zip(receipts).collect();
            let done = Work { shared: shared.clone(), labels: labels.clone(), parts };
            work = done.encode(earlier, &shared.columns)?;
            place =
                Some(Place::new(&self.lock.folder, inputs.files.iter().chain(&inputs.label_files)));
            let files =
                inputs.files.iter_mut().chain(&mut inputs.label_files).chain(&mut companions);
            threads::install(self.options.threads, || add_digests(files, &self.options.progress))?;
        }
        Ok(Record {
            rowmap: env!("CARGO_PKG_VERSION").into(),
            inputs,
            companions,
            format: format.name().into(),
            choices: choices.clone(),
            warnings,
            rows,
            skipped,
            skipped_rows,
            work,
            place,
            rules: Some(shared.recipe.rules),
            base: self.base.as_ref().map(|base| base.version.identity),
            map: None,
        })
    }
}
