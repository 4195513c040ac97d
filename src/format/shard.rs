//! What an index says of a shard, and how shards are stored.

use serde::{Deserialize, Serialize};

use super::digest::Digest;

/// The size of one offset of a ragged, sparse, text or bytes column.
pub(crate) const OFFSET_BYTES: usize = size_of::<i64>();
/// Counts up to here survive any JSON reader.
pub(crate) const MAX_ROWS: u64 = 1 << 53;

/// How shards are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StoreKind {
    /// Aligned, uncompressed Arrow IPC files, which are read in place.
    #[default]
    Arrow,
    /// Compressed Parquet files, which are decoded as they are read.
    Parquet,
}

crate::schema::named_by_serde!(StoreKind);

impl StoreKind {
    /// Whether a shard holds the buffers themselves, and not pages that they are decoded from.
    pub(crate) fn is_read_in_place(self) -> bool {
        self == Self::Arrow
    }

    /// About how many bytes of rows a chunk holds. This bounds the memory of ingest.
    ///
    /// A row group is decoded whole, so it is a fraction of a block of the default block order,
    /// unless that would leave each of many columns too little to compress.
    #[cfg(feature = "parquet")]
    pub(crate) fn chunk_bytes(self, columns: usize) -> u64 {
        const LARGEST: u64 = 16 << 20;
        match self {
            Self::Arrow => LARGEST,
            Self::Parquet => (columns as u64 * 2048).clamp(256 << 10, LARGEST),
        }
    }
}

/// What the index says of one shard.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ShardEntry {
    /// The digest of the shard file.
    pub(crate) name: Digest,
    /// The digest of its sidecar's head.
    pub(crate) sidecar: Digest,
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    /// Each column's number of items.
    pub(crate) items: Vec<u64>,
}
