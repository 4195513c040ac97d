//! Where each file of a cache lives.

use std::path::{Path, PathBuf};

use super::{Digest, Index, StoreKind, sealed};
use crate::error::{At, Error, Result};

/// A cache's folder.
#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    /// The path is made absolute, since shards are opened long after the working folder may change.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        std::path::absolute(path).at(path).map(Self)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn index(&self) -> PathBuf {
        self.0.join("rowmap.index")
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.0.join("rowmap.lock")
    }

    pub(crate) fn shards(&self) -> PathBuf {
        self.0.join("shards")
    }

    pub(crate) fn shard(&self, name: Digest, store: StoreKind) -> PathBuf {
        self.shards().join(format!("{name}.{store}"))
    }

    /// The folder of sidecars, provenance and receipts.
    pub(crate) fn meta(&self) -> PathBuf {
        self.0.join("meta")
    }

    pub(crate) fn meta_file(&self, name: Digest, kind: &str) -> PathBuf {
        self.meta().join(format!("{name}.{kind}"))
    }

    pub(crate) fn sidecar(&self, name: Digest) -> PathBuf {
        self.meta_file(name, "sidecar")
    }

    /// Whether it holds a cache, finished or not. The lock is a cache's first file.
    #[cfg(feature = "ingest")]
    pub(crate) fn is_cache(&self) -> bool {
        self.lock().exists() || self.index().exists()
    }

    /// The bytes of the current index.
    pub(crate) fn read_index(&self) -> Result<Vec<u8>> {
        let problem = if self.0.is_file() {
            "this is a file, and a cache is a folder; make one with `rowmap ingest`"
        } else if let Some(bytes) = sealed::read(&self.index())? {
            return Ok(bytes);
        } else if self.lock().exists() {
            "its ingest has not finished; run it again"
        } else {
            std::fs::metadata(&self.0).at(&self.0)?;
            "this is not a rowmap cache; make one with `rowmap ingest`"
        };
        Err(Error::cache(&self.0, problem))
    }

    /// The current index and its version, which is the digest of its file.
    pub(crate) fn current(&self) -> Result<(Index, Digest)> {
        let bytes = self.read_index()?;
        Ok((Index::parse(&bytes, &self.index())?, Digest::of(&bytes)))
    }
}
