//! Adding columns from a function over batches, or from values that a program has.

use std::ops::Range;

use super::job::{AddColumns, WithColumns};
use super::options::AddColumnsOptions;
use super::recipe::Recipe;
use super::request::Request;
use crate::error::{Error, FunctionError, Result, require};
use crate::ingest::map::{MapOutput, MapPart};
use crate::ingest::writer::Rows;
use crate::load::{Batch, Dataset, LoaderOptions};
use crate::version::RowNumbers;

/// Given values are converted about this many bytes at a time, as judged by this many rows.
const PIECE_BYTES: usize = 32 << 20;
const SAMPLED_ROWS: u64 = 256;

/// What [`Dataset::add_columns`] and [`Dataset::add_values`] give.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AddedColumns {
    /// The dataset or view that they were called on, with the columns.
    pub dataset: Dataset,
    /// What the user should know, such as that the columns were stale and have been replaced.
    pub warnings: Vec<String>,
}

impl Dataset {
    /// Runs a function over the batches of these rows, and adds its results to their cache as new
    /// columns. Returns this dataset or view with them. No shard of the cache is rewritten.
    ///
    /// The function gives named columns with the batch's rows. A view must have distinct rows of
    /// one cache, whose other rows are left null. Under a [`key`](AddColumnsOptions::key), only the
    /// rows that no earlier call has computed are, so the key must change with the function. Many
    /// processes may call this together: one computes, and the rest wait.
    ///
    /// ```
    /// use rowmap::ndarray::Axis;
    /// use rowmap::{AddColumnsOptions, Batch};
    /// # let folder = tempfile::tempdir()?;
    /// # let csv = folder.path().join("points.csv");
    /// # std::fs::write(&csv, "x,y\n1,2\n4,3\n")?;
    /// # let points = rowmap::ingest([csv], folder.path().join("points"), &Default::default())?;
    ///
    /// let sum = |batch: Batch| Ok([("sum", batch.view::<f32>("data")?.sum_axis(Axis(1)))]);
    /// let points = points.add_columns(sum, &AddColumnsOptions::default().key("sum"))?.dataset;
    /// assert_eq!(points.head(2)?.view::<f32>("sum")?[1], 7.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_columns<C, N, R>(
        &self,
        function: impl Fn(Batch) -> Result<C, FunctionError> + Sync,
        options: &AddColumnsOptions,
    ) -> Result<AddedColumns>
    where
        C: IntoIterator<Item = (N, R)>,
        N: AsRef<str>,
        R: Into<Rows<'static>>,
    {
        let job = AddColumns::plan(self, options)?;
        let stale = job.stale();
        if let Some((columns, missing)) = job.input() {
            let (view, transforms) = (self.select(columns)?, options.transforms.clone());
            let loader =
                view.loader(&LoaderOptions { transforms, ..LoaderOptions::new(1).threads(1) })?;
            job.run(|rows| {
                let batch = match missing {
                    RowNumbers::Range(all) if options.transforms.is_empty() => {
                        view.slice(all.start + rows.start..all.start + rows.end)?
                    }
                    // With its first row for an epoch, each batch has draws of its own.
                    _ => loader.take(
                        &Vec::from_iter(rows.clone().map(|at| missing.get(at))),
                        rows.start,
                    )?,
                };
                let columns =
                    function(batch).map_err(|source| Error::function(rows.clone(), source))?;
                MapOutput::new(&rows, columns)
            })?;
        }
        self.added_columns_of(job.commit()?, stale)
    }

    /// As [`Self::add_columns`], for columns that are given whole, with a value for each row.
    pub fn add_values<'a, N: AsRef<str>, R: Into<Rows<'a>>>(
        &self,
        columns: impl IntoIterator<Item = (N, R)>,
        options: &AddColumnsOptions,
    ) -> Result<AddedColumns> {
        let columns = Vec::from_iter(columns.into_iter().map(|(name, rows)| (name, rows.into())));
        if let Some((name, rows)) = columns.iter().find(|(_, rows)| rows.len() as u64 != self.len())
        {
            return Err(Error::mismatch(
                format!("the rows of {:?}", name.as_ref()),
                self.len(),
                rows.len(),
            ));
        }
        let piece = &mut |rows: Range<u64>| {
            MapOutput::sliced(&columns, rows.start as usize..rows.end as usize)
        };
        self.added_columns_of(self.add_pieces(piece, options)?, None)
    }

    fn added_columns_of(&self, done: WithColumns, stale: Option<String>) -> Result<AddedColumns> {
        let dataset = self.on_version(&done.cache, &done.names)?;
        Ok(AddedColumns { dataset, warnings: stale.into_iter().chain(done.warnings).collect() })
    }

    /// As [`Self::add_values`], where `piece` gives those of any range of rows, on this thread.
    #[doc(hidden)]
    pub fn add_pieces(
        &self,
        piece: &mut dyn FnMut(Range<u64>) -> Result<MapOutput>,
        options: &AddColumnsOptions,
    ) -> Result<WithColumns> {
        require(options.transforms.is_empty(), "transforms are for a function's batches")?;
        let sample = piece(0..self.len().min(SAMPLED_ROWS))?;
        require(!sample.arrays.is_empty(), "there is no column to add")?;
        let names = Vec::from_iter(sample.arrays.iter().map(|(field, _)| field.name()));
        let bytes =
            sample.arrays.iter().map(|(_, it)| it.to_data().get_slice_memory_size().unwrap_or(0));
        let batch_size = (PIECE_BYTES / (bytes.sum::<usize>() / sample.rows.max(1)).max(32)).max(1);

        let request = Request::new(self, |_| Recipe::of_values(options.key.clone(), names))?;
        let job =
            AddColumns::plan_request(request, &options.clone().batch_size(batch_size as u64))?;
        if let Some((_, missing)) = job.input() {
            let compute = &mut |places: Range<u64>| {
                options.progress.advance(places.end - places.start)?;
                match missing {
                    RowNumbers::Range(rows) => {
                        piece(rows.start + places.start..rows.start + places.end)
                    }
                    RowNumbers::List(rows) => {
                        let rows = &rows[places.start as usize..places.end as usize];
                        piece(rows[0]..rows[rows.len() - 1] + 1)?
                            .take(rows.iter().map(|row| row - rows[0]))
                    }
                }
            };
            while let parts @ [_, ..] = &job.parts()?[..] {
                MapPart::run_all(parts, compute, &mut |part| job.collect(part))?;
            }
        }
        job.commit()
    }
}
