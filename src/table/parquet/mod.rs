//! Parquet chunks: row groups are decoded into the buffers that an aligned chunk holds.

mod decode;
pub(crate) mod levels;
mod pages;
mod slot;

use std::ops::Range;
use std::sync::Arc;

use self::decode::Decoded;
use self::slot::Slot;
use super::advice::Advice;
use super::chunks::{Buffers, Chunks, MemoryUse, Wanted};
use super::options::OpenOptions;
use super::scratch::Scratch;
use super::shard::Place;
use crate::error::Result;
use crate::format::Index;
use crate::format::sidecar::Part;
use crate::schema::Kind;
use crate::storage::Urgency;
use crate::storage::budget::{Cache, Key};
use crate::value::{Buffer, for_each_prefetched};

/// A gather holds this many row groups at a time, so it stays within the cache's bound.
const GROUPS_AT_ONCE: usize = 64;
/// It holds fewer where a very large row would make them more than this.
const BYTES_AT_ONCE: u64 = 64 << 20;

impl Place<'_> {
    /// The column, and the table's row at which the row group begins.
    fn key(&self, column: usize) -> Key {
        (column, self.chunk_rows().start)
    }

    /// The size of this chunk of a column once it is decoded.
    fn decoded_bytes(&self, column: usize) -> u64 {
        let (about, rows) = (&self.shard.index.columns[column], self.chunk_rows());
        self.extents(column).decoded_bytes(about, rows.end - rows.start)
    }

    /// Takes advice on the compressed bytes of this chunk of a column.
    fn advise_pages(&self, column: usize, advice: Advice<'_>) -> Result<()> {
        [Part::Indices, Part::Values].into_iter().try_for_each(|part| {
            self.advise(column, part, 0..self.extents(column).parts[part as usize].len(), advice)
        })
    }

    /// This chunk of a column, from its slot. Remote bytes are waited for first, since a wait for
    /// the thread that fills the slot cannot be interrupted.
    fn decode_once<'s>(&self, column: usize, slot: &'s Slot) -> Result<&'s Decoded> {
        if self.shard.bytes.file.is_remote && !slot.is_filled() {
            self.advise_pages(column, Advice::Fetch(Urgency::Now))?;
        }
        slot.fill(|| self.decode(column))
    }
}

pub(super) struct Parquet {
    groups: Cache<Slot>,
    /// The decoded size of a usual row group, and of the whole table.
    group_bytes: u64,
    table_bytes: u64,
}

impl Parquet {
    pub(super) fn new(index: &Index, table_bytes: u64, options: &OpenOptions) -> Self {
        let group_bytes = index.store.chunk_bytes(index.columns.len());
        Self { groups: Cache::new(options.cache_size), group_bytes, table_bytes }
    }

    fn slots(&self, column: usize, places: &[&Place<'_>]) -> Vec<Arc<Slot>> {
        let wanted = places.iter().map(|place| (place.key(column), || place.decoded_bytes(column)));
        self.groups.get_or_insert_all(wanted)
    }

    /// A row group is decoded whole, so advice on any of its rows applies to all.
    fn advise_group(&self, place: Place<'_>, column: usize, advice: Advice<'_>) -> Result<()> {
        let key = place.key(column);
        match advice {
            Advice::Fetch(_) | Advice::Prefetch | Advice::Populate | Advice::Hold(_) => {
                if self.groups.get(key).is_some() {
                    return Ok(());
                }
            }
            Advice::VerifyAhead => {
                let slot = self.groups.insert_if_room(key, place.decoded_bytes(column));
                let slot = slot.filter(|slot| slot.claim());
                return slot.map_or(Ok(()), |slot| place.decode_once(column, &slot).map(drop));
            }
            // A table that fits is worth keeping for the next epoch, unless others need the room.
            Advice::DropDecoded | Advice::Evict if self.table_bytes <= self.groups.bound() => {
                self.groups.release(key);
            }
            Advice::DropDecoded | Advice::Evict => self.groups.remove(key),
        }
        place.advise_pages(column, advice)
    }
}

impl Chunks for Parquet {
    /// The bytes are copies, so that the row groups can be evicted while a batch is made.
    fn fetch<'a>(&self, wanted: Wanted<'_, 'a>, scratch: &'a Scratch) -> Result<Vec<&'a [u8]>> {
        let Wanted { column, part, places, .. } = wanted;
        let ranges =
            Vec::from_iter(places.iter().enumerate().map(|(at, place)| wanted.range(at, place)));
        let mut by_group = Vec::from_iter(
            (0..places.len())
                .filter(|&at| !ranges[at].is_empty())
                .map(|at| (places[at].chunk_rows().start, at)),
        );
        by_group.sort_unstable_by_key(|&(group, _)| group);
        let mut room =
            scratch.room(ranges.iter().map(Range::len).fold(0, usize::saturating_add))?;
        let mut cells = vec![&[][..]; places.len()];

        let groups = Vec::from_iter(by_group.chunk_by(|a, b| a.0 == b.0));
        let uneven = groups.iter().map(|rows| &places[rows[0].1]);
        let uneven =
            uneven.take_while(|place| place.shard.index.columns[column].kind != Kind::Tensor);
        let largest = uneven.map(|place| place.decoded_bytes(column)).fold(1, u64::max);
        for groups in groups.chunks(((BYTES_AT_ONCE / largest) as usize).clamp(1, GROUPS_AT_ONCE)) {
            let firsts = Vec::from_iter(groups.iter().map(|rows| &places[rows[0].1]));
            let slots = self.slots(column, &firsts);
            let decoded = decode_all(column, &firsts, &slots)?;
            let (targets, sources): (Vec<usize>, Vec<&[u8]>) = (groups.iter().zip(decoded))
                .flat_map(|(rows, group)| rows.iter().map(move |&(_, at)| (at, group)))
                .map(|(at, group)| (at, &group[part as usize][ranges[at].clone()]))
                .unzip();
            for_each_prefetched(&sources, sources[0].len(), |number, source| {
                let (copy, rest) = std::mem::take(&mut room).split_at_mut(source.len());
                copy.copy_from_slice(source);
                (cells[targets[number]], room) = (copy, rest);
            });
        }
        Ok(cells)
    }

    fn buffers<'a>(&self, place: Place<'a>, column: usize, keep: bool) -> Result<Buffers<'a>> {
        let slot = match keep {
            false => self.groups.get(place.key(column)).unwrap_or_default(),
            true => self.slots(column, &[&place]).remove(0),
        };
        let decoded = place.decode_once(column, &slot)?.clone();
        Ok(Box::new(move |part, range| {
            let bytes: bytes::Bytes = decoded[part as usize].clone().into();
            Ok(Buffer::Shared(Arc::new(bytes), range))
        }))
    }

    fn advise_rows(
        &self,
        place: Place<'_>,
        column: usize,
        _: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        self.advise_group(place, column, advice)
    }

    fn advise_items(
        &self,
        place: Place<'_>,
        column: usize,
        _: Range<usize>,
        advice: Advice<'_>,
    ) -> Result<()> {
        self.advise_group(place, column, advice)
    }

    fn is_warm(&self, _: Place<'_>, _: usize) -> bool {
        false
    }

    fn memory_use(&self) -> MemoryUse {
        let max_decoded = self.groups.bound();
        MemoryUse { decoded_together: Some(self.group_bytes), max_decoded, max_held: 0 }
    }
}

/// The decoded row group of each place, given each one's slot.
fn decode_all<'s>(
    column: usize,
    places: &[&Place<'_>],
    slots: &'s [Arc<Slot>],
) -> Result<Vec<&'s Decoded>> {
    let missing = || places.iter().zip(slots).filter(|(_, slot)| !slot.is_claimed());
    if missing().count() > 1 {
        missing().try_for_each(|(place, _)| place.advise_pages(column, Advice::Prefetch))?;
    }
    // Threads that need the same groups share the work, and wait only when none is left.
    for (place, slot) in missing().filter(|(_, slot)| slot.claim()) {
        place.decode_once(column, slot)?;
    }
    places.iter().zip(slots).map(|(place, slot)| place.decode_once(column, slot)).collect()
}
