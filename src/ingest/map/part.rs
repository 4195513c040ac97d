//! A part of a map: some batches whose results become shards by themselves, in any process.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::options::Settings;
use super::output::{MapOutput, in_result, stored};
use super::receipt::{Receipt, batches};
use crate::any_path;
use crate::error::{Error, FunctionError, Result};
use crate::format::Digest;
use crate::ingest::Rows;
use crate::load::{Batch, Dataset};
use crate::storage::Folder;
use crate::table::write::ShardWriter;

/// Gives the result for the batch of these rows.
pub(super) type Compute<'a> = dyn FnMut(Range<u64>) -> Result<MapOutput> + 'a;
/// A batch's result, and its rows in the input.
pub(super) type BatchResult = (MapOutput, Range<u64>);

/// A share of a [`Map`](crate::Map) that any process can run, given the same version of rowmap, the
/// input, the function, and the same path to the cache. Serde carries it there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapPart {
    #[serde(with = "any_path")]
    pub(super) cache: PathBuf,
    pub(super) settings: Settings,
    /// The digest of everything that decides its shards.
    pub(super) key: Digest,
    pub(super) rows: Range<u64>,
    /// If its results are added to the input's rows, the names that they must not have.
    pub(super) beside: Option<Arc<Vec<String>>>,
}

impl MapPart {
    /// The input's rows that it covers, which are whole batches.
    pub fn rows(&self) -> Range<u64> {
        self.rows.clone()
    }

    /// Writes its shards on this thread, and leaves a receipt for the commit. It goes on from the
    /// last shard of any earlier run.
    pub fn run<C, N, R>(
        &self,
        input: &Dataset,
        mut function: impl FnMut(Batch) -> Result<C, FunctionError>,
    ) -> Result<()>
    where
        C: IntoIterator<Item = (N, R)>,
        N: AsRef<str>,
        R: Into<Rows<'static>>,
    {
        self.run_with(&mut |rows| call(input, rows, &mut function))
    }

    /// [`run`](Self::run) for a caller that reads each batch itself, given its rows.
    pub(super) fn run_with(&self, compute: &mut Compute<'_>) -> Result<()> {
        let receipt = self.receipt()?;
        let results = self.results(receipt.batches, compute);
        self.write(receipt, results)
    }

    /// What earlier runs have written.
    pub(super) fn receipt(&self) -> Result<Receipt> {
        let folder = Folder::new(&self.cache)?;
        folder.job(|| Ok(Receipt::find(&folder, self.key, self.settings.store).unwrap_or_default()))
    }

    /// Computes the batches after the first `done`, each when it is asked for.
    pub(super) fn results(
        &self,
        done: u64,
        compute: &mut Compute<'_>,
    ) -> impl Iterator<Item = Result<BatchResult>> {
        batches(&self.rows, self.settings.batch_size).skip(done as usize).map(|rows| {
            let output = compute(rows.clone())?;
            self.beside.iter().try_for_each(|ingested| output.check_beside(&rows, ingested))?;
            Ok((output, rows))
        })
    }

    /// Writes the results of the batches that `receipt` lacks.
    pub(super) fn write(
        &self,
        mut receipt: Receipt,
        mut results: impl Iterator<Item = Result<BatchResult>>,
    ) -> Result<()> {
        let (folder, settings) = (&Folder::new(&self.cache)?, &self.settings);
        let mut next = results.next().transpose()?;
        // A shard ends with a batch: the last that fits it, or the last before the types widen.
        while let Some((first, rows)) = &next {
            receipt.types.merge(&first.types(rows.clone()))?;
            let columns = receipt.types.to_columns();
            receipt.widen(folder, settings, columns.clone()).map_err(|it| in_result(rows, it))?;
            let mut writer =
                ShardWriter::new(folder, &columns, settings.store, settings.shard_size);
            let mut bytes = 0;
            while let Some((output, rows)) = &next {
                let mut types = receipt.types.clone();
                types.merge(&output.types(rows.clone()))?;
                if !types.columns.iter().map(|it| &it.column).eq(&columns) {
                    break;
                }
                if output.rows > 0 {
                    let batch =
                        stored(&columns, &output.arrays).map_err(|it| in_result(rows, it))?;
                    let is_first = bytes == 0;
                    bytes += writer.size_of(&batch);
                    if bytes > settings.shard_size && !is_first {
                        break;
                    }
                    for (column, array) in receipt.columns.iter_mut().zip(batch.columns()) {
                        column.nullable |= array.null_count() > 0;
                    }
                    writer.write(&batch)?;
                }
                (receipt.types, receipt.batches) = (types, receipt.batches + 1);
                // A full shard is recorded before the function has another chance to fail.
                next = if bytes < settings.shard_size { results.next().transpose()? } else { None };
            }
            receipt.shards.extend(writer.finish()?);
            receipt.put(folder, self.key)?;
            if next.is_none() {
                next = results.next().transpose()?;
            }
        }
        Ok(())
    }

    pub(super) fn batch_count(&self) -> u64 {
        (self.rows.end - self.rows.start).div_ceil(self.settings.batch_size).max(1)
    }
}

/// The function's result for these rows.
pub(crate) fn call<C, N, R>(
    input: &Dataset,
    rows: Range<u64>,
    function: impl FnOnce(Batch) -> Result<C, FunctionError>,
) -> Result<MapOutput>
where
    C: IntoIterator<Item = (N, R)>,
    N: AsRef<str>,
    R: Into<Rows<'static>>,
{
    match function(input.slice(rows.clone())?) {
        Ok(columns) => MapOutput::new(&rows, columns),
        Err(source) => Err(Error::function(rows, source)),
    }
}
