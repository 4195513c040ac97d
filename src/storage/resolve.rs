//! Which storage a path lies in. A new kind of storage is one more case in [`at`].

use std::path::Path;
use std::sync::Arc;

use super::backend::Storage;
use super::local::Local;
use crate::error::Result;

/// The storage that holds `path`.
#[cfg_attr(not(all(test, feature = "ingest")), expect(unused_variables))]
pub(crate) fn at(path: &Path) -> Result<Arc<dyn Storage>> {
    #[cfg(all(test, feature = "ingest"))]
    if let Some(memory) = super::memory::InMemory::at(path) {
        return Ok(Arc::new(memory));
    }
    Ok(Arc::new(Local))
}

#[cfg(feature = "ingest")]
pub(crate) fn absolute(path: &Path) -> Result<std::path::PathBuf> {
    at(path)?.absolute(path)
}

#[cfg(feature = "ingest")]
pub(crate) fn stat(path: &Path) -> Result<super::Stat> {
    at(path)?.stat(path)
}

#[cfg(feature = "ingest")]
pub(crate) fn exists(path: &Path) -> bool {
    stat(path).is_ok()
}

/// A folder's entries, in the byte order of their names.
#[cfg(feature = "ingest")]
pub(crate) fn list_by_name(folder: &Path) -> Result<Vec<(std::path::PathBuf, super::FileKind)>> {
    let mut entries = at(folder)?.list(folder)?;
    entries.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    Ok(entries)
}
