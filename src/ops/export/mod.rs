//! Writing a dataset's rows to one file that other programs read.

mod csv;
mod npz;
mod output;
mod table;

use std::fs::File;
use std::path::Path;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use self::output::Output;
use crate::error::{At, Error, Result};
use crate::load::{Batch, Dataset};
use crate::progress::Progress;
use crate::storage::budget::with_free_descriptor;
use crate::storage::sync_file;

/// About this many bytes of rows are in memory at a time.
const SEGMENT_BYTES: u64 = 8 << 20;

/// The kinds of file that [`Dataset::export`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ExportFormat {
    /// Parquet with zstd. It holds any column, and ingesting it gives the same columns back.
    Parquet,
    /// An uncompressed Arrow IPC file, which holds the same.
    #[serde(alias = "feather")]
    Arrow,
    /// NumPy's archive of arrays. It needs no pickle.
    Npz,
    /// Comma-separated text, for tensor and text columns, and for nested ones as JSON.
    Csv,
}

crate::schema::named_by_serde!(ExportFormat);

/// The options of [`Dataset::export`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The kind of file. By default its extension says.
    pub format: Option<ExportFormat>,
    /// A handle through which to watch or cancel the export.
    #[serde(skip)]
    pub progress: Progress,
}

impl Dataset {
    /// Writes the rows, in order, to one file. They are streamed, and the file appears whole or
    /// not at all, in place of any that had its name, unless that is one of the cache's sources
    /// or a part of any cache.
    pub fn export(&self, path: impl AsRef<Path>, options: &ExportOptions) -> Result<()> {
        let path = path.as_ref();
        let named = || path.extension()?.to_str()?.to_lowercase().parse().ok();
        let format = options.format.or_else(named).ok_or_else(|| {
            let path = path.display();
            Error::usage(format!("end {path} in .parquet, .arrow, .npz or .csv, or give --format"))
        })?;
        if path.metadata().is_ok_and(|about| !about.is_file()) {
            let path = path.display();
            return Err(Error::usage(format!("{path} is not a regular file; choose another name")));
        }
        self.check_output(path)?;
        let absolute = std::path::absolute(path).at(path)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        // Unlike a private temporary file, this one gets the permissions of any new file.
        let temporary = tempfile::Builder::new()
            .prefix(".rowmap-export-")
            .make_in(folder, |path| with_free_descriptor(|| File::create_new(path)))
            .at(folder)?;
        let file = &Output::new(temporary.as_file());
        let job = Job { dataset: self, path, file, progress: &options.progress };
        options.progress.begin("exporting", self.len());
        options.progress.run(|| match format {
            ExportFormat::Parquet => table::parquet(&job),
            ExportFormat::Arrow => table::arrow(&job),
            ExportFormat::Npz => npz::write(&job),
            ExportFormat::Csv => csv::write(&job),
        })?;
        sync_file(temporary.as_file()).at(path)?;
        options.progress.advance(0)?;
        temporary.persist(path).map(drop).map_err(|failed| failed.error).at(path)
    }
}

/// One export. `file` will become `path`.
#[derive(Clone, Copy)]
struct Job<'a> {
    dataset: &'a Dataset,
    path: &'a Path,
    file: &'a Output<'a>,
    progress: &'a Progress,
}

impl Job<'_> {
    /// Hands over all the rows, in order.
    fn scan(&self, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.dataset.scan(SEGMENT_BYTES, |batch| {
            let rows = batch.len() as u64;
            take(batch)?;
            self.progress.advance(rows)
        })
    }
}
