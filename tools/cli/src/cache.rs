//! The arguments that say which rows a command reads, and how.

use std::path::{Path, PathBuf};

use rowmap::{Access, Dataset, OpenOptions};

use crate::help::URLS;
use crate::output::Result;
use crate::values::size;

const READING: &str = "Reading";

/// A cache's folder, and the `--tag` flag.
#[derive(clap::Args)]
pub(crate) struct Cache {
    /// The cache's folder or URL
    pub(crate) cache: PathBuf,
    /// Read this tag instead of the current version
    #[arg(long, value_name = "NAME")]
    pub(crate) tag: Option<String>,
}

impl Cache {
    /// Opens it for a command that reads no rows.
    pub(crate) fn open(&self) -> Result<Dataset> {
        Reading::default().open(&self.cache, self.tag.as_ref(), &[])
    }
}

/// The arguments of a command that reads one cache's rows.
#[derive(clap::Args)]
pub(crate) struct Rows {
    #[command(flatten)]
    pub(crate) of: Cache,
    /// Read only these columns, in this order
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    select: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

impl Rows {
    pub(crate) fn open(&self) -> Result<Dataset> {
        self.reading.open(&self.of.cache, self.of.tag.as_ref(), &self.select)
    }

    /// See [`Reading::once`].
    pub(crate) fn once(self) -> Self {
        Self { reading: self.reading.once(), ..self }
    }
}

/// The flags that fill in [`OpenOptions`].
#[derive(clap::Args, Default)]
pub(crate) struct Reading {
    /// mmap, or pread for a file system on which a map is slow or unsafe [default: mmap]
    #[arg(long, value_name = "MODE", hide_short_help = true, help_heading = READING)]
    access: Option<Access>,
    /// The most bytes of decoded or fetched rows to keep in memory, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    #[arg(hide_short_help = true, help_heading = READING)]
    cache_size: Option<u64>,
    /// The folder that keeps what is fetched [default: ROWMAP_LOCAL, or ~/.cache/rowmap/local]
    #[arg(long, value_name = "DIR", hide_short_help = true, help_heading = URLS)]
    local: Option<PathBuf>,
    /// The most bytes in that folder; 0 keeps nothing on disk [default: ROWMAP_LOCAL_SIZE, or half
    /// of what the folder holds and its disk has free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    #[arg(hide_short_help = true, help_heading = URLS)]
    local_size: Option<u64>,
}

impl Reading {
    /// For a command that reads each row once, so that few decoded ones are worth keeping.
    pub(crate) fn once(self) -> Self {
        Self { cache_size: self.cache_size.or(Some(64 << 20)), ..self }
    }

    /// Opens these columns of a cache, or all if none is named.
    pub(crate) fn open(
        &self,
        cache: &Path,
        tag: Option<&String>,
        select: &[String],
    ) -> Result<Dataset> {
        let mut options = OpenOptions::default();
        options.tag = tag.cloned();
        options.access = self.access.unwrap_or(options.access);
        options.cache_size = self.cache_size.unwrap_or(options.cache_size);
        options.local.clone_from(&self.local);
        options.local_size = self.local_size;
        let dataset = options.open(cache)?;
        Ok(if select.is_empty() { dataset } else { dataset.select(select)? })
    }
}
