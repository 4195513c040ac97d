//! Scattered ranges of aligned buffers: from a held window, from a map, or by copies.

use std::ops::Range;

use super::cold::Streaks;
use crate::cpu::prefetch_line;
use crate::error::Result;
use crate::format::sidecar::Part;
use crate::storage::{Hint, Urgency};
use crate::table::chunks::{Ranges, Wanted};
use crate::table::held::Held;
use crate::table::scratch::Scratch;
use crate::table::shard::Place;

/// Of the cells whose buffers are not marked, one in this many asks whether its own can be.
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
    // The slots that need verifying or copying. After the first epoch over a map there are none.
    let mut pending = Vec::new();
    // Each arm gets a loop of its own, with no branch on the kind of range.
    let mut cells = match wanted.ranges {
        ranges @ Ranges::Rows { .. } => in_place(Wanted { ranges, ..wanted }, &mut pending),
        ranges @ Ranges::Items { .. } => in_place(Wanted { ranges, ..wanted }, &mut pending),
        ranges @ Ranges::ValidityByte => in_place(Wanted { ranges, ..wanted }, &mut pending),
    };
    streaks.prefetch_if_cold(&wanted, scratch);
    verify_pending(wanted.column, wanted.places, &pending, &mut cells, scratch)?;
    Ok(cells)
}

/// The cells that are mapped and verified. The others are left empty, and join `pending`.
#[inline(always)]
fn in_place<'a>(wanted: Wanted<'_, 'a>, pending: &mut Vec<(usize, Range<usize>)>) -> Vec<&'a [u8]> {
    let Wanted { column, part, places, .. } = wanted;
    let (mut cells, mut unmarked) = (vec![&[][..]; places.len()], 0usize);
    for (slot, (cell, place)) in cells.iter_mut().zip(places).enumerate() {
        let range = wanted.range(slot, place);
        *cell = match place.shard.bytes.verified_buffer(place.chunk, column, part) {
            Some(buffer) => &buffer[range],
            None => {
                unmarked += 1;
                locate(column, part, place, (slot, range), unmarked % MARKING_STRIDE == 1, pending)
            }
        };
        // These are read next. Values are prefetched by whoever reads them, nearer to their use.
        if matches!(part, Part::Offsets | Part::Validity) {
            prefetch_line(cell.as_ptr());
        }
    }
    cells
}

/// A cell of a buffer that is not known to be wholly verified. It joins `pending` unless its own
/// blocks are mapped and verified.
#[inline]
fn locate<'a>(
    column: usize,
    part: Part,
    place: &Place<'a>,
    (slot, range): (usize, Range<usize>),
    tries_marking: bool,
    pending: &mut Vec<(usize, Range<usize>)>,
) -> &'a [u8] {
    let (file, bytes) = (&place.shard.bytes, place.in_file(column, part, range));
    let Some(mapped) = file.file.mapped().filter(|_| file.is_verified(&bytes)) else {
        pending.push((slot, bytes));
        return &[];
    };
    if tries_marking {
        let buffer = &place.extents(column).parts[part as usize];
        file.mark_buffer_if_verified(place.chunk, column, part, buffer);
    }
    &mapped[bytes]
}

/// Verifies the pending cells, and takes them from their maps or copies them.
fn verify_pending<'a>(
    column: usize,
    places: &[Place<'a>],
    pending: &[(usize, Range<usize>)],
    cells: &mut [&'a [u8]],
    scratch: &'a Scratch,
) -> Result<()> {
    // Any block that is not verified may still be remote, so all are asked for together.
    for (slot, bytes) in pending {
        let shard = &places[*slot].shard.bytes;
        if shard.file.is_remote {
            shard.file.hint(shard.byte_range(shard.blocks(bytes)), Hint::Fetch(Urgency::Now));
        }
    }
    for (at, (slot, bytes)) in pending.iter().enumerate() {
        let next = pending.get(at + 1);
        let next = next.and_then(|(slot, bytes)| places[*slot].shard.bytes.first_unverified(bytes));
        let copy = places[*slot].verify(column, bytes, next.unwrap_or_default())?;
        let file = &places[*slot].shard.bytes.file;
        cells[*slot] = match (copy, file.mapped()) {
            (Some(copy), _) => {
                let room = scratch.room(bytes.len())?;
                room.copy_from_slice(&copy);
                room
            }
            (None, Some(mapped)) => &mapped[bytes.clone()],
            (None, None) => {
                let room = scratch.room(bytes.len())?;
                file.copy(bytes.start, room).map(|()| room)?
            }
        };
    }
    Ok(())
}
