//! Additions to the format that a program must know before it reads a cache, or changes one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The features that an index names. This release knows none, and writes none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Features {
    read: Vec<String>,
    write: Vec<String>,
}

impl Features {
    /// Fails if reading the cache needs a feature that this release lacks. `path` is for messages.
    pub(super) fn check_readable(&self, path: &Path) -> Result<()> {
        refuse_unknown(&self.read, "read", path)
    }

    /// Fails if changing the cache needs a feature that this release lacks.
    #[cfg(feature = "ingest")]
    pub(crate) fn check_writable(&self, path: &Path) -> Result<()> {
        refuse_unknown(&self.write, "change", path)
    }
}

fn refuse_unknown(features: &[String], action: &str, path: &Path) -> Result<()> {
    match features.first() {
        Some(feature) => Err(Error::cache(
            path,
            format!("to {action} it needs the feature {feature:.80}; upgrade rowmap"),
        )),
        None => Ok(()),
    }
}
