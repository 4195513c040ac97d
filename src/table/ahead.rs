//! What a remote table does so that its requests overlap, where no loader has asked for its rows.

use std::collections::BTreeSet;

use super::advice::Advice;
use super::reader::Table;
use super::shard::Place;
use super::shards::OpenShards;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::storage::{Room, Urgency};
use crate::threads;

/// A scan asks for its columns in this much of the following shards.
const SCANNED_AHEAD: u64 = 128 << 20;

impl Table {
    /// How much of it can be kept on this machine, if it is remote.
    pub(crate) fn room(&self) -> Option<Room> {
        self.shards.folder.room().ok()?
    }

    /// Opens these shards side by side, since each waits for its sidecar.
    pub(super) fn open_together(
        &self,
        open: &OpenShards,
        numbers: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let shards = &self.shards;
        if !self.is_remote {
            return Ok(());
        }
        let closed = numbers.filter(|&number| shards.get_if_open(open, number).is_none());
        let closed = Vec::from_iter(BTreeSet::from_iter(closed));
        threads::overlap(&closed, |&number| shards.get(open, number).map(drop))
    }

    /// A read of consecutive rows that ends with its chunk is taken for a scan, so this asks for
    /// these parts of the column in the chunks that follow.
    pub(super) fn scan_ahead(&self, place: Place<'_>, end: u64, column: usize, parts: &[Part]) {
        let is_scan = self.is_remote && end == place.chunk_rows().end;
        let Some(room) = is_scan.then(|| self.room()).flatten() else { return };
        let bytes = SCANNED_AHEAD.min(room.memory / 2 / threads::cores() as u64);
        let chunk_bytes = place.shard.bytes.file.len / place.shard.head.chunks.len();
        let chunks = (bytes as usize / chunk_bytes.max(1)).clamp(1, 1024);
        if !(place.chunk as usize).is_multiple_of(chunks.div_ceil(4)) {
            return;
        }
        let (open, mut row) = (self.shards.open(|| true), end);
        for _ in 0..chunks {
            // A shard that cannot be opened is reported when its rows are read.
            let next = (row < self.index().rows).then(|| self.shards.place(&open, row).ok());
            let Some(Some(place)) = next else { return };
            for &part in parts {
                let all = 0..place.extents(column).parts[part as usize].len();
                let _ = place.advise(column, part, all, Advice::Fetch(Urgency::Later));
            }
            row = place.chunk_rows().end;
        }
    }
}
