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
