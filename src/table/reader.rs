//! An open table: its shards, and the reader of their kind of chunks.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::aligned::Aligned;
use super::chunks::{Chunks, MemoryUse};
use super::options::OpenOptions;
use super::shards::Shards;
use crate::error::{Damage, Result};
use crate::format::{Digest, Index, StoreKind};
use crate::progress::Progress;
use crate::storage::Folder;

pub(crate) struct Table {
    pub(super) shards: Shards,
    pub(super) chunks: Box<dyn Chunks>,
    /// The identity of the version that it was opened from, which names its provenance.
    #[cfg_attr(not(feature = "ingest"), expect(dead_code, reason = "only provenance needs it"))]
    pub(crate) version: Digest,
    /// The size in memory of each column, and of them all.
    pub(crate) column_bytes: Vec<f64>,
    pub(crate) decoded_bytes: u64,
    pub(crate) is_remote: bool,
}

impl Table {
    /// No shard is touched until its rows are read.
    pub(crate) fn open(
        folder: &Folder,
        index: &Arc<Index>,
        version: Digest,
        options: &OpenOptions,
    ) -> Result<Self> {
        let column_bytes =
            Vec::from_iter((0..index.columns.len()).map(|at| index.column_bytes(at)));
        let decoded_bytes = column_bytes.iter().sum::<f64>() as u64;
        let chunks: Box<dyn Chunks> = match index.store {
            StoreKind::Arrow => Box::new(Aligned::new(index, options)),
            #[cfg(feature = "parquet")]
            StoreKind::Parquet => {
                Box::new(super::parquet::Parquet::new(index, decoded_bytes, options))
            }
            #[cfg(not(feature = "parquet"))]
            StoreKind::Parquet => {
                let problem = "it is a Parquet store, and this rowmap was built without the \
                    `parquet` feature; turn that on, or convert the cache with \
                    `rowmap ingest --store arrow`";
                return Err(crate::Error::cache(folder.path(), problem));
            }
        };
        let shards = Shards::new(folder.clone(), index.clone(), options);
        Ok(Self {
            shards,
            chunks,
            version,
            column_bytes,
            decoded_bytes,
            is_remote: folder.is_remote(),
        })
    }

    pub(crate) fn index(&self) -> &Index {
        &self.shards.index
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.shards.folder
    }

    /// The digest of the shard that holds `row`, and all the rows that it holds.
    pub(crate) fn shard_at(&self, row: u64) -> (Digest, Range<u64>) {
        let (number, _) = self.shards.rows.find(row);
        (self.index().shards[number].name, self.shards.rows.range(number))
    }

    /// Whether it has so few shards that reading them in order closes none.
    pub(crate) fn keeps_shards_open(&self) -> bool {
        self.shards.always_open().is_some()
    }

    pub(crate) fn memory_use(&self) -> MemoryUse {
        self.chunks.memory_use()
    }

    /// Verifies every byte of the shards and their sidecars, on the current thread pool, and
    /// returns each shard's damage.
    pub(crate) fn verify(&self, progress: &Progress) -> Result<Vec<Vec<Damage>>> {
        progress.begin("verifying", self.index().bytes());
        let numbers = (0..self.index().shards.len()).into_par_iter();
        numbers.map(|number| self.shards.verify(number, progress)).collect()
    }
}
