//! What a remote table does so that its requests overlap, where no loader has asked for its rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::advice::Advice;
use super::chunks::scaled;
use super::reader::Table;
use super::shard::Place;
use super::shards::OpenShards;
use crate::error::Result;
use crate::format::OFFSET_BYTES;
use crate::format::sidecar::Part;
use crate::schema::Kind;
use crate::storage::{Hint, Room, Urgency};
use crate::threads;

/// A scan asks for its columns in this much of the following shards.
const SCANNED_AHEAD: u64 = 128 << 20;
/// It opens this many shards at a time.
const OPENED_AHEAD: usize = 32;

impl Table {
    /// How much of it can be kept on this machine, if it is remote.
    pub(crate) fn room(&self) -> Option<Room> {
        self.shards.folder.room().ok()?
    }

    /// What keeps the shards that are open now from closing, if any remote one can.
    pub(crate) fn keep_open(&self) -> Option<Arc<dyn Send + Sync>> {
        (self.is_remote && !self.keeps_shards_open()).then(|| self.shards.open(|| false) as _)
    }

    /// Opens the shards from a row's on, if it is the first closed one after an open one.
    pub(super) fn open_following(&self, row: u64) {
        if !self.is_remote {
            return;
        }
        let (open, (number, _)) = (self.shards.open(|| true), self.shards.rows.find(row));
        let is_open = |number| self.shards.get_if_open(&open, number).is_some();
        if number > 0 && is_open(number - 1) && !is_open(number) {
            // A shard that cannot be opened is reported when its rows are read.
            let _ =
                self.open_together(&open, (number..self.index().shards.len()).take(OPENED_AHEAD));
        }
    }

    /// Asks for all of a gather's columns at once, as far as their bytes can be found without others.
    pub(super) fn ask_for_cells(&self, columns: &[usize], places: &[Place<'_>]) {
        let first_bytes = |place: &Place<'_>, column: usize| {
            let (about, row) = (&self.index().columns[column], place.row as usize);
            let parts = &place.extents(column).parts;
            let (part, range) = match about.kind {
                _ if !self.index().store.is_read_in_place() => {
                    return [Part::Values, Part::Indices].map(|part| parts[part as usize].clone());
                }
                Kind::Tensor => (Part::Values, scaled(&(row..row + 1), about.item_bytes())),
                Kind::Nested => return [0..0, 0..0],
                _ => (Part::Offsets, scaled(&(row..row + 2), OFFSET_BYTES)),
            };
            let bit = row / 8..row / 8 + usize::from(place.has_nulls(column));
            [place.in_file(column, part, range), place.in_file(column, Part::Validity, bit)]
        };
        let mut wanted = Vec::new();
        for &column in columns {
            let is_new =
                |place: &Place<'_>| !place.shard.bytes.is_verified(&first_bytes(place, column)[0]);
            // Where these two have been read before, most others have.
            if places.first().into_iter().chain(places.last()).any(is_new) {
                for place in places {
                    let shard = &place.shard.bytes;
                    let new =
                        first_bytes(place, column).into_iter().filter(|it| !shard.is_verified(it));
                    wanted.extend(new.map(|bytes| (shard, shard.blocks(&bytes))));
                }
            }
        }
        // Neighbours make one request.
        wanted.sort_unstable_by_key(|(shard, blocks)| (std::ptr::from_ref(*shard), blocks.start));
        wanted.dedup_by(|(shard, next), (last_shard, last)| {
            let joins = std::ptr::eq(*shard, *last_shard) && next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        for (shard, blocks) in wanted {
            shard.file.hint(shard.byte_range(blocks), Hint::Fetch(Urgency::Now));
        }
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
