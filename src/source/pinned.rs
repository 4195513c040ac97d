//! An open dataset as an input of an ingest.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::load::Dataset;
use crate::version::Version;

/// A whole cache on the version that was opened, whatever its path leads to now.
// Public types hold this, and keep their auto traits.
#[derive(Clone, Debug)]
pub(crate) struct Pinned(Arc<AssertUnwindSafe<Dataset>>);

impl Pinned {
    pub(crate) fn new(dataset: &Dataset) -> Result<Self> {
        dataset.whole_cache("a list of sources, `labels` or `like`")?;
        Ok(Self(Arc::new(AssertUnwindSafe(dataset.clone()))))
    }

    pub(crate) fn version(&self) -> &Version {
        self.0.whole_cache("ingest").expect("`new` refuses a view")
    }

    pub(crate) fn path(&self) -> &Path {
        self.version().folder.path()
    }

    /// Its path if that still leads to its folder, and else where the folder has gone.
    pub(crate) fn location(&self) -> PathBuf {
        let located = self.version().folder.located();
        if located.is_at(self.path()) { self.path() } else { located.path() }.into()
    }

    /// The dataset with its checks on, since damage that is copied gets new checksums.
    pub(super) fn verifying(&self) -> Result<Dataset> {
        let Version { folder, index_bytes, options, .. } = self.version();
        if options.verify {
            return Ok(Dataset::clone(&self.0));
        }
        let options = options.clone().verify(true);
        Version::open(folder, index_bytes.clone(), &options).map(Dataset::from_version)
    }
}
