//! One ingest, from the test for freshness to the commit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::clock::wait_for_clock_tick;
use super::current::{Current, inherited_choices};
use super::part::{self, Part, Receipt};
use super::plan::{IngestPlan, Source};
use super::provenance::{Inputs, Provenance, Record, Work};
use super::skipped::MAX_RECORDED_SKIPS;
use crate::error::{Error, Result};
use crate::format::{CacheFile, Digest, Index};
use crate::load::Dataset;
use crate::schema::{Column, Kind};
use crate::source::{self, FormatId, IngestOptions, Like};
use crate::storage::{Folder, absolute};
use crate::table::OpenOptions;
use crate::threads;
use crate::version::{Lock, Version};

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
#[derive(Debug)]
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
    /// The parts of the version that is replaced.
    earlier: HashMap<Digest, Receipt>,
    /// Last, so that it outlives the plan's temporary files.
    lock: Lock,
}

/// Checks the options, and lists what they and `sources` stand for.
fn inputs(sources: Vec<PathBuf>, options: &IngestOptions) -> Result<(Inputs, Option<Like>)> {
    threads::count(options.threads)?;
    if options.shard_size == Some(0) {
        return Err(Error::usage("--shard-size must be at least 1 byte"));
    }
    if options.labels.is_some() && options.label.is_some() {
        return Err(Error::usage("give --label or --labels, not both"));
    }
    let labels = options.labels.as_deref().map(absolute).transpose()?;
    options.progress.begin("listing files", 0);
    let files = source::list(&sources, &options.progress)?;
    let label_files = source::list(labels.as_slice(), &options.progress)?;
    let like = options
        .like
        .as_deref()
        .map(|cache| Current::read(&Folder::new(cache)?))
        .transpose()?
        .map(|it| it.like());
    let digest = like
        .as_ref()
        .map(|like| Digest::of(json!([like.columns, like.choices]).to_string().as_bytes()));
    let root = options.root.as_deref().map(absolute).transpose()?;
    let recorded = IngestOptions { labels, root, like: None, append: false, ..options.clone() };
    Ok((Inputs { sources, options: recorded.given(), files, label_files, like: digest }, like))
}

impl Ingest {
    /// Waits for any other writer, surveys the sources, and cuts them into parts.
    pub fn plan(
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
        cache: impl AsRef<Path>,
        options: &IngestOptions,
    ) -> Result<Self> {
        let sources =
            sources.into_iter().map(|source| absolute(source.as_ref())).collect::<Result<_>>()?;
        let (inputs, like) = inputs(sources, options)?;
        let folder = Folder::new(cache.as_ref())?;
        // A fresh cache needs no lock, and so may be read-only.
        let mut new_inputs = inputs.clone();
        if let (Some(current), warnings, true) =
            Self::check_freshness(&folder, &mut new_inputs, options)?
        {
            return Ok(Self { state: State::Fresh(Box::new(current.version)), warnings });
        }
        // A source that is not recognised should leave no folder behind.
        Source::new(&new_inputs.files, options)?;
        wait_for_clock_tick(inputs.files.iter().chain(&inputs.label_files), &options.progress)?;
        Self::plan_locked(Lock::acquire(&folder, &options.progress)?, inputs, like, options)
    }

    /// Plans an ingest of a file that a program's rows were written to, which is not recorded.
    pub(super) fn plan_spooled(lock: Lock, spool: &Path, options: &IngestOptions) -> Result<Self> {
        let (inputs, like) = inputs(vec![absolute(spool)?], options)?;
        Self::plan_locked(lock, Inputs { sources: Vec::new(), ..inputs }, like, options)
    }

    /// The cache's present version, and whether it leaves nothing to do.
    fn check_freshness(
        folder: &Folder,
        inputs: &mut Inputs,
        options: &IngestOptions,
    ) -> Result<(Option<Current>, Vec<String>, bool)> {
        let Some(current) = Current::before(folder, options.append)? else {
            return Ok((None, Vec::new(), false));
        };
        let warnings = if options.append {
            current.skip_known_files(inputs)
        } else {
            Vec::from_iter(current.lost_appends(inputs))
        };
        let fresh =
            if options.append { inputs.files.is_empty() } else { current.is_made_of(inputs) };
        Ok((Some(current), warnings, fresh))
    }

    fn plan_locked(
        lock: Lock,
        mut inputs: Inputs,
        like: Option<Like>,
        options: &IngestOptions,
    ) -> Result<Self> {
        let folder = &lock.folder;
        let (current, warnings) = match Self::check_freshness(folder, &mut inputs, options)? {
            (Some(current), warnings, true) => {
                return Ok(Self { state: State::Fresh(Box::new(current.version)), warnings });
            }
            (current, warnings, _) => (current, warnings),
        };
        current.iter().try_for_each(|current| current.version.check_writable())?;
        let records = current.iter().flat_map(|current| &current.provenance.ingests);
        let earlier = records.filter_map(Record::work).flat_map(|work| work.parts);
        let earlier = earlier.map(|(task, receipt)| (task.key, receipt)).collect();

        let base = current.filter(|_| options.append);
        let store = match (base.as_ref().map(|base| base.version.index.store), options.store) {
            (Some(kept), Some(asked)) if kept != asked => {
                return Err(Error::mismatch("the store to append to", kept, asked));
            }
            (kept, asked) => kept.or(asked).unwrap_or_default(),
        };
        let like = base.as_ref().map(Current::like).or(like).unwrap_or_default();
        let mut plan = threads::install_for(&options.progress, options.threads, || {
            let labels = options
                .labels
                .as_ref()
                .map(|_| Source::labels(&inputs.label_files, options))
                .transpose()?;
            IngestPlan::new(
                folder,
                &Source::new(&inputs.files, options)?,
                labels.as_ref(),
                &like,
                store,
            )
        })?;
        if plan.shared.recipe.format == FormatId::Cache {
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
        let planned = Planned { plan, inputs, options: options.clone(), base, earlier, lock };
        Ok(Self { state: State::Planned(Box::new(planned)), warnings })
    }

    /// The parts that are not finished. Running them before the commit is optional.
    pub fn parts(&self) -> Vec<Part> {
        let State::Planned(planned) = &self.state else { return Vec::new() };
        planned.plan.parts.iter().filter(|part| planned.receipt(part).is_none()).cloned().collect()
    }

    /// Runs any parts that are not finished, and makes the result the cache's current version.
    pub fn commit(self) -> Result<Ingested> {
        match self.state {
            State::Planned(planned) => planned.commit(self.warnings),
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
    fn receipt(&self, part: &Part) -> Option<Receipt> {
        let (folder, key) = (&self.lock.folder, part.task.key);
        let receipt = Receipt::find(folder, key).or_else(|| self.earlier.get(&key).cloned());
        receipt.filter(|receipt| part::are_present(folder, part.shared.store, &receipt.shards))
    }

    fn commit(self, mut warnings: Vec<String>) -> Result<Ingested> {
        let (folder, progress, parts) =
            (&self.lock.folder, &self.options.progress, &self.plan.parts);
        let found = Vec::from_iter(parts.iter().map(|part| self.receipt(part)));
        let unfinished = Vec::from_iter(
            parts.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(part, _)| part),
        );
        let write = || part::write_all(&unfinished, progress);
        let mut written = threads::install_for(progress, self.options.threads, write)
            .map_err(|error| self.lock.explain(error))?
            .into_iter();
        let receipts =
            Vec::from_iter(found.into_iter().filter_map(|found| found.or_else(|| written.next())));

        let (mut columns, mut shards, mut provenance) =
            (self.plan.shared.columns.clone(), Vec::new(), Provenance::default());
        if let Some(base) = &self.base {
            (shards, provenance) = (base.version.index.shards.clone(), base.provenance.clone());
        }
        for (at, column) in columns.iter_mut().enumerate() {
            column.nullable = receipts.iter().any(|receipt| receipt.nulls[at])
                || self.base.as_ref().is_some_and(|base| base.version.index.columns[at].nullable);
        }
        shards.extend(receipts.iter().flat_map(|receipt| receipt.shards.iter().cloned()));
        let record = self.record(receipts)?;
        warnings.extend(record.warnings.iter().cloned());
        provenance.ingests.push(record);

        progress.begin("committing", 0);
        progress.advance(0)?;
        let index = Index::new(self.plan.shared.store, columns, shards);
        let bytes =
            self.lock.commit(&index, |version| provenance.write(folder, version, &index))?;
        warnings.extend(self.lock.warning());
        for part in parts {
            // The provenance now says the same. One that stays is only clutter, which `gc` removes.
            let _ = folder.remove(CacheFile::Receipt(part.task.key));
        }
        let dataset = Dataset::from_version(Version::open(folder, bytes, &OpenOptions::default())?);
        let (parts_written, parts_reused) = (unfinished.len(), parts.len() - unfinished.len());
        Ok(Ingested { dataset, fresh: false, parts_written, parts_reused, warnings })
    }

    fn record(&self, receipts: Vec<Receipt>) -> Result<Record> {
        let IngestPlan { shared, parts, choices, warnings, companions, spool, labels } = &self.plan;
        let rows =
            receipts.iter().flat_map(|receipt| &receipt.shards).map(|shard| shard.rows).sum();
        let skipped = receipts
            .iter()
            .map(|receipt| receipt.skipped)
            .chain(spool.iter().map(|it| it.skipped()))
            .sum();
        let places = receipts
            .iter()
            .flat_map(|it| &it.skipped_rows)
            .chain(spool.iter().flat_map(|it| &it.skipped_rows));
        let skipped_rows = Vec::from_iter(places.take(MAX_RECORDED_SKIPS).cloned());
        let mut warnings = warnings.clone();
        if let Some(first) = skipped_rows.first() {
            if rows == 0 {
                return Err(first
                    .at
                    .clone()
                    .error(format!("{}; all {skipped} rows are bad", first.problem)));
            }
            warnings.push(format!(
                "{skipped} bad rows were skipped; the first is at {}: {}",
                first.at, first.problem
            ));
        }
        let label =
            shared.columns.iter().position(|it| it.name == "label" && it.kind == Kind::Tensor);
        if label.is_some_and(|at| receipts.iter().any(|receipt| receipt.nulls[at])) {
            let warning = "some rows have no label; a batch gives 0 for those, so leave out the rows \
                           that its nulls[\"label\"] marks";
            warnings.push(warning.into());
        }
        let (mut inputs, mut work) = (self.inputs.clone(), String::new());
        if inputs.sources.is_empty() {
            inputs.files.clear();
        } else {
            let parts = parts.iter().map(|part| part.task.clone()).zip(receipts).collect();
            let done = Work { shared: shared.clone(), labels: labels.clone(), parts };
            work = serde_json::to_string(&done).map_err(Error::usage)?;
        }
        Ok(Record {
            rowmap: env!("CARGO_PKG_VERSION").into(),
            inputs,
            companions: companions.clone(),
            format: shared.recipe.format.name().into(),
            choices: choices.clone(),
            warnings,
            rows,
            skipped,
            skipped_rows,
            work,
        })
    }
}
