//! Scattered ranges of aligned buffers: from a held window, from a map, or by copies.

use std::ops::Range;

use super::cold::Streaks;
use crate::cpu::prefetch_line;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::table::chunks::{Ranges, Wanted};
use crate::table::held::Held;
use crate::table::scratch::Scratch;
use crate::table::shard::Place;

/// One cell in this many asks whether the rest of its buffer has been verified too.
const MARKING_STRIDE: usize = 256;

/// Takes from a held window what it has, and the rest from the shards.
#[inline(never)]
pub(super) fn held<'a>(
    held: &'a Held,
    streaks: &Streaks,
    wanted: Wanted<'_, 'a>,
    scratch: &'a Scratch,
) -> Result<Vec<&'a [u8]>> {
    let Wanted { column, part, places, .. } = wanted;
    let Some(find) = places.first().and_then(|place| held.finder(place.lane(column, part))) else {
        return stored(streaks, wanted, scratch);
    };
    let (mut cells, mut missed) = (vec![&[][..]; places.len()], Vec::new());
    for (slot, place) in places.iter().enumerate() {
        match find(place.base, wanted.in_file(slot, place)) {
            Some(cell) => cells[slot] = cell,
            None => missed.push(slot),
        }
    }
    let (places, items): (Vec<_>, Vec<_>) =
        missed.iter().map(|&slot| (places[slot], wanted.range(slot, &places[slot]))).unzip();
    let ranges = Ranges::Items { items: &items, size: 1 };
    let rest = stored(streaks, Wanted { column, part, places: &places, ranges }, scratch)?;
    missed.iter().zip(rest).for_each(|(&slot, cell)| cells[slot] = cell);
    Ok(cells)
}

/// Takes everything from the shards.
pub(super) fn stored<'a>(
    streaks: &Streaks,
    wanted: Wanted<'_, 'a>,
    scratch: &'a Scratch,
) -> Result<Vec<&'a [u8]>> {
    let Wanted { column, part, places, .. } = wanted;
    // The slots that need verifying or copying. After the first epoch over a map there are none.
    let mut pending = Vec::new();
    let mut cells = vec![&[][..]; places.len()];
    for (slot, (cell, place)) in cells.iter_mut().zip(places).enumerate() {
        let range = wanted.range(slot, place);
        *cell = match place.shard.bytes.verified_buffer(place.chunk, column, part) {
            Some(buffer) => &buffer[range],
            None => locate(column, part, place, slot, range, &mut pending),
        };
        // These are read next. Values are prefetched by whoever reads them, nearer to their use.
        if matches!(part, Part::Offsets | Part::Validity) {
            prefetch_line(cell.as_ptr());
        }
    }
    streaks.prefetch_if_cold(&wanted);
    verify_pending(column, places, &pending, &mut cells, scratch)?;
    Ok(cells)
}

/// A cell of a buffer that is not known to be wholly verified. It joins `pending` unless its own
/// blocks are mapped and verified.
#[inline]
fn locate<'a>(
    column: usize,
    part: Part,
    place: &Place<'a>,
    slot: usize,
    range: Range<usize>,
    pending: &mut Vec<(usize, Range<usize>)>,
) -> &'a [u8] {
    let (file, bytes) = (&place.shard.bytes, place.in_file(column, part, range));
    let mapped = file.file.mapped();
    if mapped.is_none() || !file.is_verified(&bytes) {
        pending.push((slot, bytes.clone()));
    } else if slot.is_multiple_of(MARKING_STRIDE) {
        let buffer = &place.extents(column).parts[part as usize];
        file.mark_buffer_if_verified(place.chunk, column, part, buffer);
    }
    mapped.map_or(&[][..], |mapped| &mapped[bytes])
}

/// Verifies the pending cells, and copies those that no map holds.
fn verify_pending<'a>(
    column: usize,
    places: &[Place<'a>],
    pending: &[(usize, Range<usize>)],
    cells: &mut [&'a [u8]],
    scratch: &'a Scratch,
) -> Result<()> {
    for (at, (slot, bytes)) in pending.iter().enumerate() {
        let next = pending.get(at + 1);
        let next = next.and_then(|(slot, bytes)| places[*slot].shard.bytes.first_unverified(bytes));
        places[*slot].verify(column, bytes, next.unwrap_or_default())?;
        let file = &places[*slot].shard.bytes.file;
        if file.mapped().is_none() {
            let room = scratch.room(bytes.len())?;
            file.copy(bytes.start, room)?;
            cells[*slot] = room;
        }
    }
    Ok(())
}
