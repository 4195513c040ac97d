//! An open cache: its index, and shards that are opened when they are first read.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use derive_setters::Setters;
use once_cell::race::OnceBox;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::shard::{Place, Shard};
use super::{Digest, Folder, Index, Locator, StoreKind, memory_limit};
use crate::error::{Damage, Error, Result};
use crate::progress::Progress;

/// When a reader that moves through the shards has opened this many, it closes them all.
const MAX_OPEN_SHARDS: usize = 8192;

/// How shards are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Access {
    /// Map them, and read in place.
    #[default]
    Mmap,
    /// Copy from them with `pread`, for file systems on which a map is slow or unsafe.
    Pread,
}

crate::schema::named_by_serde!(Access);

/// How to open a cache.
#[derive(Clone, Debug, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Check each block against its CRC the first time that it is read. On by default, and always
    /// on for a Parquet store, where it costs nothing beside decoding.
    pub verify: bool,
    /// How shards are read.
    pub access: Access,
    /// The most bytes of rows to keep in the process's own memory: a Parquet store's decoded row
    /// groups, or a loader's windows of an aligned store that is larger than memory. 2 GiB by
    /// default, and less where memory is short.
    #[serde(deserialize_with = "crate::schema::byte_size")]
    pub cache_size: u64,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { verify: true, access: Access::default(), cache_size: 2 << 30 }
    }
}

/// The shards that are open. A reader holds it for as long as it borrows from them.
pub(super) struct OpenShards {
    slots: Box<[OnceBox<Shard>]>,
    opened: AtomicUsize,
    /// The rows of every shard's chunks, once all the shards are open.
    pub(super) chunks: OnceBox<Locator>,
}

impl OpenShards {
    fn new(slots: usize) -> Arc<Self> {
        Arc::new(Self {
            slots: (0..slots).map(|_| OnceBox::new()).collect(),
            opened: AtomicUsize::new(0),
            chunks: OnceBox::new(),
        })
    }
}

pub(crate) struct Store {
    pub(crate) folder: Folder,
    pub(crate) index: Arc<Index>,
    /// The index's file, from which this same version can be opened again.
    pub(crate) index_bytes: Vec<u8>,
    pub(crate) version: Digest,
    pub(crate) options: OpenOptions,
    pub(super) shards: Locator,
    /// Each entry's slot in [`OpenShards`]. Entries that name the same file share one.
    slots: Vec<u32>,
    pub(super) open: ArcSwap<OpenShards>,
    /// For each buffer of each column, how many reads in a row have found their pages in memory.
    /// A cold read sets it below zero.
    pub(super) streaks: Box<[[AtomicI64; 4]]>,
    /// The size in memory of each column, and of them all.
    pub(crate) column_bytes: Vec<f64>,
    pub(crate) decoded_bytes: u64,
    #[cfg(feature = "parquet")]
    pub(super) groups: crate::threads::PerProcess<super::parquet::GroupCache>,
}

impl Store {
    /// Opens the version that `index_bytes` describe, or else the current one. No shard is touched.
    pub(crate) fn open(
        path: &Path,
        index_bytes: Option<Vec<u8>>,
        options: &OpenOptions,
    ) -> Result<Self> {
        let folder = Folder::new(path)?;
        let index_bytes = index_bytes.map_or_else(|| folder.read_index(), Ok)?;
        let index = Index::parse(&index_bytes, &folder.index())?;
        if index.store == StoreKind::Parquet && cfg!(not(feature = "parquet")) {
            let problem = "it is a Parquet store, and this rowmap was built without the `parquet` \
                feature; turn that on, or convert the cache with `rowmap ingest --store arrow`";
            return Err(Error::cache(folder.path(), problem));
        }
        let column_bytes =
            Vec::from_iter((0..index.columns.len()).map(|at| index.column_bytes(at)));
        let mut distinct = HashMap::new();
        let slot_of = |entry| {
            let next = distinct.len() as u32;
            *distinct.entry(entry).or_insert(next)
        };
        let slots = index.shards.iter().map(slot_of).collect();
        Ok(Self {
            folder,
            version: Digest::of(&index_bytes),
            index_bytes,
            options: options.clone(),
            shards: Locator::new(index.shards.iter().map(|shard| shard.rows)),
            slots,
            open: ArcSwap::new(OpenShards::new(distinct.len())),
            streaks: index.columns.iter().map(|_| Default::default()).collect(),
            decoded_bytes: column_bytes.iter().sum::<f64>() as u64,
            column_bytes,
            #[cfg(feature = "parquet")]
            groups: crate::threads::PerProcess::new(),
            index: Arc::new(index),
        })
    }

    /// The most bytes of decoded row groups that are kept.
    pub(crate) fn cache_bound(&self) -> u64 {
        self.options.cache_size.min(memory_limit() / 4 * 3)
    }

    /// The most bytes that a pass may read past the page cache, and hold itself.
    pub(crate) fn holding_bound(&self) -> u64 {
        match (self.index.store, self.options.access) {
            (StoreKind::Arrow, Access::Mmap) => self.options.cache_size,
            _ => 0,
        }
    }

    /// The store's rows that a shard holds.
    pub(crate) fn shard_rows(&self, number: usize) -> Range<u64> {
        self.shards.range(number)
    }

    #[inline(always)]
    pub(super) fn shard<'a>(&self, open: &'a OpenShards, number: usize) -> Result<&'a Shard> {
        let slot = &open.slots[self.slots[number] as usize];
        match slot.get() {
            Some(shard) => Ok(shard),
            None => slot.get_or_try_init(|| {
                open.opened.fetch_add(1, Relaxed);
                self.open_shard(number).map(Box::new)
            }),
        }
    }

    pub(super) fn shard_if_open<'a>(
        &self,
        open: &'a OpenShards,
        number: usize,
    ) -> Option<&'a Shard> {
        open.slots[self.slots[number] as usize].get()
    }

    #[cold]
    fn open_shard(&self, number: usize) -> Result<Shard> {
        let shard =
            Shard::open(&self.folder, &self.index, &self.index.shards[number], &self.options);
        shard.map_err(|error| self.blame(number, error))
    }

    /// Damage to a whole file costs all of its shard's rows.
    fn blame(&self, number: usize, mut error: Error) -> Error {
        if let Error::Corrupt(damage) = &mut error {
            damage.rows.get_or_insert_with(|| self.shard_rows(number));
        }
        error
    }

    /// `row` is below the row count.
    #[inline(always)]
    pub(super) fn place<'a>(&self, open: &'a OpenShards, row: u64) -> Result<Place<'a>> {
        let (number, within) = self.shards.find(row);
        Ok(self.shard(open, number)?.place(row - within, within))
    }

    /// The open shards, after closing them all if there are too many and `is_local` says that the
    /// caller will not need most of them again at once. A shuffle keeps them, and the shards that
    /// it cannot map are read with `pread`.
    pub(super) fn open_shards(&self, is_local: impl FnOnce() -> bool) -> Arc<OpenShards> {
        let open = self.open.load_full();
        if open.opened.load(Relaxed) < MAX_OPEN_SHARDS || !is_local() {
            return open;
        }
        let fresh = OpenShards::new(open.slots.len());
        self.open.store(fresh.clone());
        fresh
    }

    /// Checks every byte of one shard and its sidecar, on the current thread pool.
    pub(crate) fn verify_shard(&self, number: usize, progress: &Progress) -> Result<Vec<Damage>> {
        let check = || {
            let shard = self.open_shard(number)?;
            shard.check_table()?;
            let found = shard.strides().collect::<Vec<_>>().into_par_iter().map(|blocks| {
                progress.advance(shard.bytes.bytes(blocks.clone()).len() as u64)?;
                shard.damage_in(self.shard_rows(number).start, blocks)
            });
            Ok(found.collect::<Result<Vec<_>>>()?.concat())
        };
        match check().map_err(|error| self.blame(number, error)) {
            Err(Error::Corrupt(damage)) => Ok(vec![*damage]),
            found => found,
        }
    }
}
