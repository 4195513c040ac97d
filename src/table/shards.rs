//! A table's shards, each opened when it is first read.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::{ArcSwap, Guard};
use bytes::Bytes;
use once_cell::race::OnceBox;
use rayon::prelude::*;

use super::locator::Locator;
use super::options::{Access, OpenOptions};
use super::shard::{Place, Shard};
use crate::error::{Damage, Error, Result};
use crate::format::Index;
use crate::progress::Progress;
use crate::storage::{Folder, OpenMode};

/// When a reader that moves through the shards has opened this many, it closes them all.
const MAX_OPEN_SHARDS: usize = 8192;

/// The shards that are open. A reader holds it for as long as it borrows from them.
pub(super) struct OpenShards {
    slots: Box<[OnceBox<Shard>]>,
    opened: AtomicUsize,
    /// The rows of every shard's chunks, once all the shards are open.
    pub(super) chunks: OnceBox<Locator>,
    /// Each column's values in those chunks, once all of them are mapped and verified.
    pub(super) values: Box<[OnceBox<Vec<Bytes>>]>,
}

impl OpenShards {
    fn new(slots: usize, columns: usize) -> Arc<Self> {
        Arc::new(Self {
            slots: (0..slots).map(|_| OnceBox::new()).collect(),
            opened: AtomicUsize::new(0),
            chunks: OnceBox::new(),
            values: (0..columns).map(|_| OnceBox::new()).collect(),
        })
    }
}

pub(super) struct Shards {
    pub(super) folder: Folder,
    pub(super) index: Arc<Index>,
    options: OpenOptions,
    /// The table's rows that each shard holds.
    pub(super) rows: Locator,
    /// Each entry's slot in [`OpenShards`]. Entries that name the same file share one.
    slots: Vec<u32>,
    open: ArcSwap<OpenShards>,
}

impl Shards {
    pub(super) fn new(folder: Folder, index: Arc<Index>, options: &OpenOptions) -> Self {
        let mut distinct = HashMap::new();
        let slot_of = |entry| {
            let next = distinct.len() as u32;
            *distinct.entry(entry).or_insert(next)
        };
        let slots = index.shards.iter().map(slot_of).collect();
        let open = ArcSwap::new(OpenShards::new(distinct.len(), index.columns.len()));
        let rows = Locator::new(index.shards.iter().map(|shard| shard.rows));
        Self { folder, index, options: options.clone(), rows, slots, open }
    }

    /// The open shards, after closing them all if there are too many and `is_local` says that the
    /// caller will not need most of them again at once. A shuffle keeps them, and the shards that
    /// it cannot map are read with `pread`.
    pub(super) fn open(&self, is_local: impl FnOnce() -> bool) -> Arc<OpenShards> {
        let open = self.open.load_full();
        if open.opened.load(Relaxed) < MAX_OPEN_SHARDS || !is_local() {
            return open;
        }
        let fresh = OpenShards::new(open.slots.len(), open.values.len());
        self.open.store(fresh.clone());
        fresh
    }

    /// The open shards for a moment, with no write to their shared count.
    pub(super) fn peek(&self) -> Guard<Arc<OpenShards>> {
        self.open.load()
    }

    /// The open shards, if there are so few in all that none is ever closed.
    pub(super) fn always_open(&self) -> Option<Arc<OpenShards>> {
        Some(self.open.load_full()).filter(|open| open.slots.len() < MAX_OPEN_SHARDS)
    }

    #[inline(always)]
    pub(super) fn get<'a>(&self, open: &'a OpenShards, number: usize) -> Result<&'a Shard> {
        let slot = &open.slots[self.slots[number] as usize];
        match slot.get() {
            Some(shard) => Ok(shard),
            None => slot.get_or_try_init(|| {
                open.opened.fetch_add(1, Relaxed);
                self.open_shard(number, self.mode()).map(Box::new)
            }),
        }
    }

    pub(super) fn get_if_open<'a>(&self, open: &'a OpenShards, number: usize) -> Option<&'a Shard> {
        open.slots[self.slots[number] as usize].get()
    }

    fn mode(&self) -> OpenMode {
        match self.options.access {
            Access::Mmap => OpenMode::Mapped,
            Access::Pread => OpenMode::Unmapped,
        }
    }

    #[cold]
    fn open_shard(&self, number: usize, mode: OpenMode) -> Result<Shard> {
        let entry = &self.index.shards[number];
        let shard = Shard::open(&self.folder, &self.index, entry, mode, self.options.verify);
        shard.map_err(|error| self.with_rows(error, number))
    }

    /// `row` is below the row count.
    #[inline(always)]
    pub(super) fn place<'a>(&self, open: &'a OpenShards, row: u64) -> Result<Place<'a>> {
        let (number, within) = self.rows.find(row);
        Ok(self.get(open, number)?.place(row - within, within))
    }

    /// Verifies every byte of one shard and its sidecar, on the current thread pool.
    pub(super) fn verify(&self, number: usize, progress: &Progress) -> Result<Vec<Damage>> {
        let rows = self.rows.range(number);
        let verify = || {
            // It is the store's bytes that matter, and not a copy of them.
            let mode = if self.folder.is_remote() { OpenMode::Stream } else { self.mode() };
            let shard = self.open_shard(number, mode)?;
            shard.verify_crc_table()?;
            let found = shard.strides().collect::<Vec<_>>().into_par_iter().map(|blocks| {
                progress.advance(shard.bytes.byte_range(blocks.clone()).len() as u64)?;
                shard.damage_in(rows.start, blocks)
            });
            Ok(found.collect::<Result<Vec<_>>>()?.concat())
        };
        match verify().map_err(|error| self.with_rows(error, number)) {
            Err(Error::Corrupt(damage)) => Ok(vec![*damage]),
            found => found,
        }
    }

    /// Damage to a whole file makes all the rows of its shard unreadable.
    fn with_rows(&self, mut error: Error, number: usize) -> Error {
        if let Error::Corrupt(damage) = &mut error {
            damage.rows.get_or_insert_with(|| self.index.cache_rows(self.rows.range(number)));
        }
        error
    }
}
