//! Reading the Parquet store: row groups are decoded into the buffers that an aligned shard holds.

mod cache;
mod decode;
#[cfg(test)]
#[cfg(feature = "ingest")]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub(super) use cache::GroupCache;
use cache::{Key, Slot};
use decode::Decoded;

use super::advice::Advice;
use super::gather::Scratch;
use super::reader::Store;
use super::shard::Place;
use super::sidecar::Part;
use crate::error::Result;
use crate::value::{Buffer, for_each_prefetched};

/// A gather holds this many row groups at a time, so it stays within the cache's bound.
const HELD_GROUPS: usize = 64;

impl Place<'_> {
    fn key(&self, column: usize) -> Key {
        (column, self.chunk_rows().start)
    }

    /// The size of this chunk of a column once it is decoded.
    fn decoded_bytes(&self, column: usize) -> u64 {
        let (about, rows) = (&self.shard.index.columns[column], self.chunk_rows());
        self.extents(column).decoded_bytes(about, rows.end - rows.start)
    }

    /// Says what is about to happen to the compressed bytes of this chunk of a column.
    fn advise_pages(&self, column: usize, advice: Advice<'_>) {
        for part in [Part::Indices, Part::Values] {
            self.advise(column, part, 0..self.extents(column).parts[part as usize].len(), advice);
        }
    }
}

impl Store {
    fn groups(&self) -> Result<&GroupCache> {
        self.groups.get_or_try_init(|| Ok(GroupCache::new(self.cache_bound())))
    }

    fn slots(&self, column: usize, places: &[&Place<'_>]) -> Result<Vec<Arc<Slot>>> {
        let wanted = places.iter().map(|place| (place.key(column), || place.decoded_bytes(column)));
        Ok(self.groups()?.slots(wanted))
    }

    /// For each place, a copy of the bytes at `range` of one of its chunk's decoded buffers.
    #[inline(never)]
    pub(super) fn fetch_decoded<'a>(
        &self,
        column: usize,
        part: Part,
        places: &[Place<'a>],
        scratch: &'a Scratch,
        range: &dyn Fn(usize, &Place<'a>) -> Range<usize>,
    ) -> Result<Vec<&'a [u8]>> {
        let ranges = Vec::from_iter(places.iter().enumerate().map(|(at, place)| range(at, place)));
        let mut wanted = Vec::from_iter(
            (0..places.len())
                .filter(|&at| !ranges[at].is_empty())
                .map(|at| (places[at].chunk_rows().start, at)),
        );
        wanted.sort_unstable_by_key(|&(group, _)| group);
        let mut room =
            scratch.room(ranges.iter().map(Range::len).fold(0, usize::saturating_add))?;
        let mut cells = vec![&[][..]; places.len()];

        for groups in Vec::from_iter(wanted.chunk_by(|a, b| a.0 == b.0)).chunks(HELD_GROUPS) {
            let firsts = Vec::from_iter(groups.iter().map(|rows| &places[rows[0].1]));
            let slots = self.slots(column, &firsts)?;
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

    /// Gives bytes from the chunk's decoded buffers, which they keep alive.
    pub(super) fn decoded(
        &self,
        place: &Place<'_>,
        column: usize,
        keep: bool,
    ) -> Result<impl Fn(Part, Range<usize>) -> Result<Buffer<'static>> + use<>> {
        let slot = match keep {
            false => self.groups()?.find(place.key(column)).unwrap_or_default(),
            true => self.slots(column, &[place])?.remove(0),
        };
        let decoded = slot.fill(|| place.decode(column))?.clone();
        Ok(move |part: Part, range| {
            let bytes: bytes::Bytes = decoded[part as usize].clone().into();
            Ok(Buffer::Shared(Arc::new(bytes), range))
        })
    }

    /// Says what is about to happen to this chunk of a column.
    pub(super) fn advise_group(
        &self,
        place: &Place<'_>,
        column: usize,
        advice: Advice<'_>,
    ) -> Result<()> {
        let groups = self.groups()?;
        match advice {
            Advice::Prefetch | Advice::Populate | Advice::Hold(_) => {
                if groups.find(place.key(column)).is_some() {
                    return Ok(());
                }
            }
            Advice::VerifyAhead => {
                let slot = groups.spare_slot(place.key(column), place.decoded_bytes(column));
                let slot = slot.filter(|slot| slot.claim());
                return slot.map_or(Ok(()), |slot| slot.fill(|| place.decode(column)).map(drop));
            }
            // A store that fits is worth keeping for the next epoch.
            Advice::DropDecoded | Advice::Evict if self.decoded_bytes <= groups.bound => {}
            Advice::DropDecoded | Advice::Evict => groups.forget(place.key(column)),
        }
        place.advise_pages(column, advice);
        Ok(())
    }
}

/// The row groups of these places, whose slots these are.
fn decode_all<'s>(
    column: usize,
    places: &[&Place<'_>],
    slots: &'s [Arc<Slot>],
) -> Result<Vec<&'s Decoded>> {
    let missing = || places.iter().zip(slots).filter(|(_, slot)| !slot.is_claimed());
    if missing().count() > 1 {
        missing().for_each(|(place, _)| place.advise_pages(column, Advice::Prefetch));
    }
    // Threads that need the same groups share the work, and wait only when none is left.
    for (place, slot) in missing().filter(|(_, slot)| slot.claim()) {
        slot.fill(|| place.decode(column))?;
    }
    places.iter().zip(slots).map(|(place, slot)| slot.fill(|| place.decode(column))).collect()
}
