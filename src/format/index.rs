//! The index: the one file that says what a cache holds.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::amendments::Amendments;
use super::digest::Digest;
use super::features::{Features, NESTED};
use super::group::Group;
use super::sealed::{self, Sealed};
use super::tag::Tag;
use crate::error::{Count, Error, Result};
use crate::schema::{Column, Kind};
use crate::value::INDEX_BYTES;

/// The size of one offset of a ragged, sparse, text or bytes column.
pub(crate) const OFFSET_BYTES: usize = size_of::<i64>();
/// A larger index is refused without being read.
pub(crate) const MAX_INDEX_BYTES: u64 = 1 << 30;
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) features: Features,
    pub(crate) store: StoreKind,
    pub(crate) rows: u64,
    pub(crate) columns: Vec<Column>,
    pub(crate) shards: Vec<ShardEntry>,
    /// The digest that it would have without its amendments, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) identity: Option<Digest>,
    #[serde(flatten)]
    pub(crate) amendments: Amendments,
    /// In the table of a group, the cache's row at which each shard begins, if it has a run of them.
    #[serde(skip)]
    pub(crate) first_rows: Option<Vec<Option<u64>>>,
}

impl Index {
    pub(crate) fn new(store: StoreKind, columns: Vec<Column>, shards: Vec<ShardEntry>) -> Self {
        let rows = shards.iter().fold(0, |rows, shard| shard.rows.saturating_add(rows));
        let (features, identity, amendments, first_rows) = Default::default();
        Self { features, store, rows, columns, shards, identity, amendments, first_rows }
            .with_features()
    }

    /// The same index, naming exactly the features that it needs.
    pub(crate) fn with_features(self) -> Self {
        Self { features: self.needed_features(), ..self }
    }

    /// Its file, where its rows have this identity. That names the identity unless it is the file's
    /// own digest.
    pub(crate) fn sealed_as(self, identity: Digest) -> Result<Vec<u8>> {
        let index = Self { identity: None, ..self }.with_features();
        match sealed::seal(Sealed::Index, &index)? {
            bytes if Digest::of(&bytes) == identity => Ok(bytes),
            _ => sealed::seal(Sealed::Index, &Self { identity: Some(identity), ..index }),
        }
    }

    /// The same, with no tags.
    pub(crate) fn sealed_without_tags(&self, identity: Digest) -> Result<Vec<u8>> {
        let mut index = self.clone();
        index.amendments.tags.clear();
        index.sealed_as(identity)
    }

    fn needed_features(&self) -> Features {
        let has_nested = self.columns.iter().any(|column| column.kind == Kind::Nested);
        Features::of(has_nested.then_some(NESTED).into_iter().chain(self.amendments.features()))
    }

    /// The shards' total size.
    pub(crate) fn bytes(&self) -> u64 {
        self.shards.iter().fold(0, |bytes, shard| shard.bytes.saturating_add(bytes))
    }

    pub(crate) fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            features: Features,
        }
        let index = sealed::unseal::<Self>(Sealed::Index, bytes, path);
        // A feature that is unknown here explains whatever else does not parse.
        let features = match &index {
            Ok(index) => index.features.clone(),
            Err(_) => sealed::unseal::<Head>(Sealed::Index, bytes, path)?.features,
        };
        features.check_readable(path)?;
        let index = index?;
        index.check().map_err(|problem| Error::corrupt(path, problem))?;
        Ok(index)
    }

    /// The size of a column's values, offsets and indices, whichever store holds them.
    pub(crate) fn column_bytes(&self, column: usize) -> f64 {
        self.column_bytes_in(column, &self.shards)
    }

    /// The same, in some of its shards.
    pub(crate) fn column_bytes_in(&self, column: usize, shards: &[ShardEntry]) -> f64 {
        let items: u64 = shards.iter().map(|shard| shard.items[column]).sum();
        let rows: u64 = shards.iter().map(|shard| shard.rows).sum();
        let about = &self.columns[column];
        let index = if about.kind == Kind::Sparse { INDEX_BYTES } else { 0 };
        let offset = if about.has_offsets() { OFFSET_BYTES } else { 0 };
        items as f64 * (about.item_bytes() + index) as f64 + rows as f64 * offset as f64
    }

    /// The cache's numbers for some rows of one shard, if they are consecutive there.
    pub(crate) fn cache_rows(&self, rows: Range<u64>) -> Option<Range<u64>> {
        let Some(first_rows) = &self.first_rows else { return Some(rows) };
        let mut start = 0;
        for (shard, first) in self.shards.iter().zip(first_rows) {
            if rows.start < start + shard.rows {
                return first.map(|first| first + (rows.start - start)..first + (rows.end - start));
            }
            start += shard.rows;
        }
        None
    }

    /// The number and the total size of its shards, with those of added columns.
    pub(crate) fn all_shards(&self) -> (usize, u64) {
        let all = self.shards.iter().chain(self.amendments.groups.iter().flat_map(Group::entries));
        all.fold((0, 0), |(count, bytes), shard| (count + 1, shard.bytes.saturating_add(bytes)))
    }

    /// Fails, with the reason, if its counts contradict each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        Column::check_all(&self.columns)?;
        if !self.amendments.groups.is_empty() {
            let all = Vec::from_iter(self.columns.iter().chain(self.amendments.added_columns()));
            Column::check_each(all.into_iter())?;
        }
        for group in &self.amendments.groups {
            group
                .check(self.rows)
                .map_err(|problem| format!("in a group of added columns, {problem}"))?;
        }
        Tag::check_all(&self.amendments.tags)?;
        if !self.features.includes(&self.needed_features()) {
            return Err("it does not name a feature that it needs".into());
        }
        let total = |count: &dyn Fn(&ShardEntry) -> u64| {
            self.shards
                .iter()
                .try_fold(0u64, |sum, shard| sum.checked_add(count(shard)))
                .filter(|&sum| sum <= MAX_ROWS)
        };
        if total(&|shard| shard.rows) != Some(self.rows) {
            return Err(format!(
                "its shards do not add up to {}, or to at most 2^53",
                Count(self.rows, "row")
            ));
        }
        if let Some(shard) = self
            .shards
            .iter()
            .find(|shard| shard.rows == 0 || shard.items.len() != self.columns.len())
        {
            return Err(format!(
                "shard {} needs at least one row, and an item count for each column",
                shard.name
            ));
        }
        for (at, column) in self.columns.iter().enumerate() {
            let fixed = column.kind == Kind::Tensor;
            if total(&|shard| shard.items[at]).is_none()
                || self.shards.iter().any(|shard| fixed && shard.items[at] != shard.rows)
            {
                return Err(format!("column {:?} has impossible item counts", column.name));
            }
        }
        Ok(())
    }
}
