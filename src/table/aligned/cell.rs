//! The short way to one row's bytes in one column: no list, no copy and no wait for the storage.

use std::ops::Range;

use super::cold::Streaks;
use crate::format::OFFSET_BYTES;
use crate::format::sidecar::Part;
use crate::schema::Kind;
use crate::table::chunks::scaled;
use crate::table::shard::Place;

/// The caller cannot be interrupted meanwhile, so a longer value goes the long way.
const MAX_BYTES: usize = 1 << 20;

/// A row's verified values, which are `Some(None)` if it is null.
pub(super) fn read<'a>(
    streaks: &Streaks,
    place: Place<'a>,
    column: usize,
) -> Option<Option<&'a [u8]>> {
    let (about, row, shard) = (&place.shard.index.columns[column], place.row as usize, place.shard);
    let mapped = shard.bytes.file.mapped()?;
    let bytes = |part, range: Range<usize>| {
        let range = Some(place.in_file(column, part, range)).filter(|it| it.len() <= MAX_BYTES)?;
        let is_verified = shard.bytes.is_verified(&range);
        let is_good = (is_verified || !shard.bytes.file.is_remote)
            && streaks.is_cell_warm((column, part), &shard.bytes.file, &range, !is_verified)
            && (is_verified || matches!(shard.bytes.verify(&range, &[]), Ok(None)));
        is_good.then(|| &mapped[range])
    };
    if about.nullable
        && place.has_nulls(column)
        && bytes(Part::Validity, row / 8..row / 8 + 1)?[0] >> (row % 8) & 1 == 0
    {
        return Some(None);
    }
    let items = match about.kind {
        Kind::Tensor => row..row + 1,
        Kind::Ragged | Kind::Text | Kind::Bytes => {
            let ends = bytes(Part::Offsets, scaled(&(row..row + 2), OFFSET_BYTES))?.as_chunks().0;
            let [start, end] = [0, 1].map(|at| i64::from_le_bytes(ends[at]));
            place.items_between(column, start, end).ok()?
        }
        Kind::Sparse | Kind::Nested => return None,
    };
    bytes(Part::Values, scaled(&items, about.item_bytes())).map(Some)
}
