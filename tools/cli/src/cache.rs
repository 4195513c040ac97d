//! The arguments that say which rows a reading command reads.

use std::path::PathBuf;

use rowmap::{Dataset, OpenOptions};

use crate::output::Result;

/// A cache's folder, and the `--tag` flag.
#[derive(clap::Args)]
pub(crate) struct Cache {
    /// The cache's folder or URL
    pub(crate) cache: PathBuf,
    /// Read the rows that this tag names [default: the current version]
    #[arg(long, value_name = "NAME")]
    pub(crate) tag: Option<String>,
}

impl Cache {
    pub(crate) fn open(&self) -> Result<Dataset> {
        self.open_with(OpenOptions::default())
    }

    pub(crate) fn open_with(&self, mut options: OpenOptions) -> Result<Dataset> {
        options.tag.clone_from(&self.tag);
        Ok(options.open(&self.cache)?)
    }
}
