//! From a dataset to the parts of a map, and from their receipts to columns and shards.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use serde_json::json;

use super::options::Settings;
use super::output::{MapOutput, Types, in_result};
use super::part::MapPart;
use super::receipt::{Receipt, batches};
use crate::error::{Error, InputRows, Result};
use crate::format::{CacheFile, Digest, ShardEntry};
use crate::ingest::in_order::{Outcome, run_in_order};
use crate::ingest::part::are_present;
use crate::load::Dataset;
use crate::progress::Progress;
use crate::schema::Column;
use crate::source::Choices;
use crate::storage::Folder;
use crate::value::arrow::Parts;
use crate::version::copy_vocabularies;
use crate::{random, threads};

/// The input is hashed in waves of about this many bytes, and of no more batches than this.
const WAVE_BYTES: f64 = (256 << 20) as f64;
const WAVE_BATCHES: usize = 4096;

/// The parts of one function over one dataset. Whoever runs them holds the cache's lock.
pub(crate) struct MapPlan {
    folder: Folder,
    pub(crate) input: Dataset,
    pub(crate) settings: Settings,
    parts: Vec<MapPart>,
    /// The types of results that the parts' are to follow.
    earlier: Types,
    finished: Mutex<Finished>,
    threads: Option<usize>,
    pub(crate) progress: Progress,
}

#[derive(Default)]
struct Finished {
    /// By the parts' keys.
    receipts: HashMap<Digest, Receipt>,
    /// Those of the receipts in the order of their arrival, which shows a mismatch early.
    types: Types,
}

/// What results are added to, if they become further columns of their input's rows.
pub(crate) struct Beside {
    /// The names that they must not have.
    pub(crate) ingested: Vec<String>,
    /// The types that they have in other rows.
    pub(crate) earlier: Types,
}

/// What all the parts of a plan have written.
pub(crate) struct Computed {
    pub(crate) columns: Vec<Column>,
    pub(crate) shards: Vec<ShardEntry>,
    /// The units of the columns that hold dates, times or durations, by their names.
    pub(crate) units: Choices,
    /// The receipts, as text for a later [`MapPlan::new`].
    pub(crate) work: String,
    pub(crate) types: Types,
}

fn finished_receipt(folder: &Folder, part: &MapPart) -> Option<Receipt> {
    let receipt = Receipt::find(folder, part.key, part.settings.store);
    receipt.filter(|receipt| receipt.batches == part.batch_count())
}

impl MapPlan {
    /// Reads the input once to cut and key its parts, and finds those that are finished: in the
    /// folder, or in the `earlier` [`Computed::work`].
    pub(crate) fn new(
        folder: &Folder,
        input: &Dataset,
        settings: Settings,
        earlier: &str,
        (threads, progress): (Option<usize>, &Progress),
    ) -> Result<Self> {
        let groups = threads::install_for(progress, threads, || cut(input, &settings, progress))?;
        // An append may bring classes, nulls and nested members, none of which changes earlier rows.
        let seen = |it: &Column| {
            let classes = it.nested.as_ref().map(|nested| nested.classes());
            json!([it.name, it.kind, it.dtype, it.shape, it.layout, it.image, classes])
        };
        let salt = settings.key.is_none().then(random::unique);
        let common = json!([settings, salt, Vec::from_iter(input.columns().iter().map(seen))]);
        let common = Digest::of(common.to_string().as_bytes());
        let parts = Vec::from_iter(groups.into_iter().map(|Group { rows, digest, .. }| {
            let key = Digest::of(json!([common, rows, digest]).to_string().as_bytes());
            MapPart {
                cache: folder.path().into(),
                settings: settings.clone(),
                key,
                rows,
                beside: None,
            }
        }));
        let (folder, input, progress) = (folder.clone(), input.clone(), progress.clone());
        let (finished, none) = Default::default();
        let plan =
            Self { folder, input, settings, parts, earlier: none, finished, threads, progress };

        let earlier: Vec<(Digest, Receipt)> = serde_json::from_str(earlier).unwrap_or_default();
        let (earlier, listed) = (HashMap::<_, _>::from_iter(earlier), &plan.folder.listed()?);
        let found = listed.each(&plan.parts, |part| {
            plan.progress.advance(0)?;
            let is_there = |it: &&Receipt| are_present(listed, part.settings.store, &it.shards);
            let recorded = earlier.get(&part.key).filter(is_there).cloned();
            Ok(recorded.or_else(|| finished_receipt(listed, part)))
        })?;
        for (part, receipt) in plan.parts.iter().zip(found) {
            receipt.map_or(Ok(()), |receipt| plan.add(part, receipt))?;
        }
        Ok(plan)
    }

    /// The same plan for results that must have their batches' rows.
    pub(crate) fn beside(mut self, Beside { ingested, earlier }: Beside) -> Result<Self> {
        let ingested = Arc::new(ingested);
        self.parts.iter_mut().for_each(|part| part.beside = Some(ingested.clone()));
        let start = Finished { types: earlier.clone(), ..Finished::default() };
        let mut found = std::mem::replace(&mut *self.finished(), start).receipts;
        for part in &self.parts {
            found.remove(&part.key).map_or(Ok(()), |receipt| self.add(part, receipt))?;
        }
        Ok(Self { earlier, ..self })
    }

    /// An earlier shard that has the columns `from`, with the types of `to`, which hold its rows.
    pub(crate) fn widened(
        &self,
        shard: &ShardEntry,
        from: &[Column],
        to: &[Column],
    ) -> Result<ShardEntry> {
        let (columns, shards) = (from.into(), vec![shard.clone()]);
        let mut receipt = Receipt { columns, shards, ..Receipt::default() };
        if !receipt.suits(to) {
            let one_shard = Settings { shard_size: u64::MAX, ..self.settings.clone() };
            receipt.widen(&self.folder, &one_shard, to.into())?;
        }
        Ok(receipt.shards.swap_remove(0))
    }

    fn finished(&self) -> MutexGuard<'_, Finished> {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, part: &MapPart, receipt: Receipt) -> Result<()> {
        let mut finished = self.finished();
        // The fault may lie in something that the key does not cover, and be mended there.
        let forget = |_: &Error| _ = self.folder.remove(CacheFile::Receipt(part.key));
        finished.types.merge(&receipt.types).inspect_err(forget)?;
        finished.receipts.insert(part.key, receipt);
        Ok(())
    }

    pub(crate) fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// The types of the finished parts, merged in the parts' order.
    fn types(&self, finished: &Finished) -> Result<Types> {
        let mut types = self.earlier.clone();
        let mut receipts = self.parts.iter().filter_map(|part| finished.receipts.get(&part.key));
        receipts.try_for_each(|receipt| types.merge(&receipt.types)).map(|()| types)
    }

    /// The parts that are left to run. Ask again when they have been, until there are none.
    pub(crate) fn unfinished(&self) -> Result<Vec<MapPart>> {
        let mut finished = self.finished();
        if finished.receipts.len() == self.parts.len() {
            // Shards that were widened for rows which have gone are not those of a clean run.
            let columns = self.types(&finished)?.to_columns();
            finished
                .receipts
                .retain(|_, it| it.suits(&columns) || it.suits(&it.types.to_columns()));
        }
        let left = self.parts.iter().filter(|part| !finished.receipts.contains_key(&part.key));
        let left = Vec::from_iter(left.cloned());
        self.progress.begin("mapping", left.iter().map(|it| it.rows.end - it.rows.start).sum());
        Ok(left)
    }

    /// Takes the receipt of a part that has been run. Fails if its columns are unlike the others'.
    pub(crate) fn collect(&self, part: &MapPart) -> Result<()> {
        let receipt = self.folder.job(|| Ok(finished_receipt(&self.folder, part)))?;
        let receipt = receipt.ok_or_else(|| {
            let problem = format!(
                "what was written for {} cannot be seen from here; every worker must share this folder",
                InputRows(&part.rows)
            );
            Error::cache(self.folder.path(), problem)
        })?;
        self.add(part, receipt)
    }

    /// Runs the unfinished parts on this process's threads. `compute` is given each batch's rows.
    pub(crate) fn run(
        &self,
        compute: impl Fn(Range<u64>) -> Result<MapOutput> + Sync,
    ) -> Result<()> {
        let run = |part: &MapPart, is_abandoned: &dyn Fn() -> bool| {
            part.run_with(&mut |rows| match is_abandoned() {
                true => Err(Error::Interrupted),
                false => self.progress.advance(rows.end - rows.start).and_then(|()| compute(rows)),
            })?;
            self.collect(part).map(Outcome::Done)
        };
        loop {
            let parts = self.unfinished()?;
            if parts.is_empty() {
                return Ok(());
            }
            threads::install_for(&self.progress, self.threads, || run_in_order(&parts, run))?;
        }
    }

    /// Joins what the parts wrote, once all are finished. Shards of narrower types are written again.
    pub(crate) fn finish(&self) -> Result<Computed> {
        if let Some(part) = self.unfinished()?.first() {
            return Err(Error::usage(format!("{} have not been computed", InputRows(&part.rows))));
        }
        self.progress.begin("committing", 0);
        let mut finished = self.finished();
        let types = self.types(&finished)?;
        if types.columns.is_empty() {
            return Err(Error::usage("the function gave no column for any batch"));
        }
        let (mut columns, mut shards, mut receipts) = (types.to_columns(), Vec::new(), Vec::new());
        for part in &self.parts {
            let mut receipt = finished.receipts.remove(&part.key).unwrap_or_default();
            if !receipt.suits(&columns) {
                let widened = receipt.widen(&self.folder, &self.settings, types.to_columns());
                widened.map_err(|error| in_result(&part.rows, error))?;
            }
            let stored = receipt.columns.iter().filter(|_| !receipt.shards.is_empty());
            for (column, own) in columns.iter_mut().zip(stored) {
                column.nullable |= own.nullable;
                column.widen_to(own);
            }
            shards.extend(receipt.shards.iter().cloned());
            receipts.push((part.key, receipt));
        }
        let mut units = Choices::new();
        for (column, r#type) in columns.iter_mut().zip(types.columns.clone()) {
            units.extend(r#type.unit.map(|unit| (column.name.clone(), unit.into())));
            if let Some(passed) = r#type.passed.and_then(|name| self.input.column(&name).ok())
                && passed.to_string() == column.to_string()
            {
                (column.classes, column.fields) = (passed.classes.clone(), passed.fields.clone());
                column.categories = passed.stored_categories();
            }
        }
        copy_vocabularies(&columns, &self.folder)?;
        let work = serde_json::to_string(&receipts).map_err(Error::usage)?;
        Ok(Computed { columns, shards, units, work, types })
    }

    /// Removes the parts' receipts, once a commit has recorded them. `gc` removes any that stay.
    pub(crate) fn remove_receipts(&self) {
        self.folder.tidy(self.parts.iter().map(|part| CacheFile::Receipt(part.key)));
    }
}

/// Consecutive batches of the input.
struct Group {
    rows: Range<u64>,
    batches: u64,
    bytes: u64,
    /// Of their values.
    digest: Digest,
}

/// Groups the batches into parts. Each cut depends only on the rows before it, so an append moves none.
///
/// Parts have 1, 1, 2, 2, 3... batches, until they would fill a shard. So n batches make about 2√n
/// parts: enough for the workers when they are few, and not too many when they are millions.
fn cut(input: &Dataset, settings: &Settings, progress: &Progress) -> Result<Vec<Group>> {
    let wave = (WAVE_BYTES / (input.row_bytes() * settings.batch_size as f64)) as usize;
    let mut all = batches(&(0..input.len()), settings.batch_size).peekable();
    let mut groups = Vec::<Group>::new();
    progress.begin("reading", input.len());
    while all.peek().is_some() {
        let some = Vec::from_iter(all.by_ref().take(wave.clamp(1, WAVE_BATCHES)));
        let hashed: Vec<_> = some.into_par_iter().map(|rows| hash(input, rows, progress)).collect();
        for batch in hashed {
            let (batch, most) = (batch?, groups.len().div_ceil(2) as u64);
            match groups.last_mut() {
                Some(last)
                    if last.batches < most && last.bytes + batch.bytes <= settings.shard_size =>
                {
                    last.digest = Digest::of(format!("{}{}", last.digest, batch.digest).as_bytes());
                    last.bytes += batch.bytes;
                    (last.rows.end, last.batches) = (batch.rows.end, last.batches + 1);
                }
                _ => groups.push(batch),
            }
        }
    }
    Ok(groups)
}

/// One batch, whose size and digest do not depend on how it is stored.
fn hash(input: &Dataset, rows: Range<u64>, progress: &Progress) -> Result<Group> {
    progress.advance(rows.end - rows.start)?;
    let (mut hasher, mut bytes) = (blake3::Hasher::new(), 0);
    for (value, nulls) in input.slice(rows.clone())?.into_values() {
        let nulls = nulls.filter(|nulls| nulls.contains(&true)).unwrap_or_default();
        hasher.update(blake3::hash(bytemuck::cast_slice(&nulls)).as_bytes());
        let Parts { offsets, values, indices, .. } = Parts::from_value(value, None);
        for buffer in offsets.iter().chain(&indices).chain([&values]) {
            hasher.update(blake3::hash(buffer).as_bytes());
            bytes += buffer.len() as u64;
        }
    }
    Ok(Group { rows, batches: 1, bytes, digest: hasher.finalize().into() })
}
