//! Additions to the format that a program must know before it reads a cache, or changes one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::schema::{Column, Kind};

/// The read feature of a cache that has a nested column.
const NESTED: &str = "nested";

/// The features that an index names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Features {
    read: Vec<String>,
    write: Vec<String>,
}

impl Features {
    /// Those that a cache with these columns needs.
    pub(super) fn of(columns: &[Column]) -> Self {
        let has_nested = columns.iter().any(|column| column.kind == Kind::Nested);
        Self { read: Vec::from_iter(has_nested.then(|| NESTED.into())), write: Vec::new() }
    }

    pub(super) fn includes(&self, needed: &Self) -> bool {
        needed.read.iter().all(|feature| self.read.contains(feature))
    }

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
    match features.iter().find(|feature| *feature != NESTED) {
        Some(feature) => Err(Error::cache(
            path,
            format!("to {action} it needs the feature {feature:.80}; upgrade rowmap"),
        )),
        None => Ok(()),
    }
}
