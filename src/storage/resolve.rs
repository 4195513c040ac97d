//! Which storage a path lies in. A new kind of storage is one more case in [`keeping`].

use std::path::Path;
use std::sync::Arc;

use super::backend::Storage;
use super::local::Local;
use super::options::LocalOptions;
use super::url::Url;
use crate::error::Result;

/// The storage that holds `path`.
#[cfg(feature = "ingest")]
pub(crate) fn at(path: &Path) -> Result<Arc<dyn Storage>> {
    keeping(path, &LocalOptions::default())
}

/// The same, which keeps what it fetches as `local` says.
#[cfg_attr(not(feature = "remote"), expect(unused_variables))]
pub(super) fn keeping(path: &Path, local: &LocalOptions) -> Result<Arc<dyn Storage>> {
    #[cfg(all(test, feature = "ingest"))]
    if let Some(memory) = super::memory::InMemory::at(path) {
        return Ok(Arc::new(memory));
    }
    match Url::parse(path)? {
        None => Ok(Arc::new(Local)),
        #[cfg(feature = "remote")]
        Some(url) => Ok(Arc::new(super::remote::Remote::new(&url, local)?)),
        #[cfg(not(feature = "remote"))]
        Some(url) => Err(crate::Error::usage(format!(
            "{url}: this rowmap was built without the `remote` feature; turn that on"
        ))),
    }
}

#[cfg(feature = "ingest")]
pub(crate) fn absolute(path: &Path) -> Result<std::path::PathBuf> {
    at(path)?.absolute(path)
}
