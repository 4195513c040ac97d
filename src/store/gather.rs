//! Finding the bytes of scattered rows: the store's half of the hot path.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bumpalo::Bump;

use super::held::Held;
use super::reader::{OpenShards, Store};
use super::shard::{Place, lane};
use super::sidecar::{OFFSET_BYTES, Part};
use crate::cpu::prefetch_line;
use crate::error::{Error, Result};
use crate::schema::Kind;
use crate::value::{Cells, INDEX_BYTES};

/// One cell in this many asks whether the rest of its buffer has been checked too.
const MARKING_STRIDE: usize = 256;

/// Owns whatever the cells of one gather borrow.
#[derive(Default)]
pub(crate) struct Scratch {
    copies: Bump,
    kept: Kept,
    held: Option<Arc<Held>>,
}

#[derive(Default)]
struct Kept(OnceCell<(Arc<OpenShards>, Box<Kept>)>);

impl Scratch {
    /// For a gather that looks for its rows in `held` first.
    pub(crate) fn over(held: Option<Arc<Held>>) -> Self {
        Self { held, ..Self::default() }
    }

    pub(super) fn keep(&self, open: Arc<OpenShards>) -> &OpenShards {
        let mut link = &self.kept;
        loop {
            let (kept, next) = link.0.get_or_init(|| (open.clone(), Box::default()));
            if Arc::ptr_eq(kept, &open) {
                return kept;
            }
            link = next;
        }
    }

    /// Room for a cell that has to be copied, aligned for any element.
    pub(crate) fn room(&self, len: usize) -> Result<&mut [u8]> {
        let words = self.copies.try_alloc_slice_fill_copy(len.div_ceil(8), 0u64);
        let words = words.map_err(|_| {
            Error::usage(format!("cannot allocate {len} bytes; ask for fewer rows"))
        })?;
        Ok(&mut bytemuck::cast_slice_mut(words)[..len])
    }
}

pub(super) fn scaled(items: &Range<usize>, size: usize) -> Range<usize> {
    items.start * size..items.end * size
}

impl Store {
    /// The checked cells of `rows`, which are all below the row count, in each of `columns`.
    pub(crate) fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let shards_touched =
            || rows.iter().map(|&row| self.shards.find(row).0).collect::<HashSet<_>>().len();
        let open = scratch.keep(self.open_shards(|| shards_touched() * 2 <= rows.len()));
        if scratch.held.is_none()
            && let Some(cells) = self.gather_direct(open, columns, rows)
        {
            return Ok(cells);
        }
        let mut places = Vec::with_capacity(rows.len());
        for &row in rows {
            places.push(self.place(open, row)?);
        }
        columns.iter().map(|&column| self.cells(column, &places, scratch)).collect()
    }

    fn cells<'a>(
        &self,
        column: usize,
        places: &[Place<'a>],
        scratch: &'a Scratch,
    ) -> Result<Cells<'a>> {
        let about = &self.index.columns[column];
        let (size, mut cells) = (about.item_bytes(), Cells::default());
        let own = |place: &Place<'_>, size: usize, more: usize| {
            scaled(&(place.row as usize..place.row as usize + more), size)
        };
        if about.kind == Kind::Tensor {
            cells.values =
                self.fetch(column, Part::Values, places, scratch, |_, place| own(place, size, 1))?;
        } else {
            let ends = self.fetch(column, Part::Offsets, places, scratch, |_, place| {
                own(place, OFFSET_BYTES, 2)
            })?;
            let mut items = Vec::with_capacity(places.len());
            for (place, ends) in places.iter().zip(ends) {
                let [start, end] = [0, 1].map(|at| i64::from_le_bytes(ends.as_chunks().0[at]));
                items.push(place.items_between(column, start, end)?);
            }
            cells.values = self.fetch(column, Part::Values, places, scratch, |slot, _| {
                scaled(&items[slot], size)
            })?;
            if about.kind == Kind::Sparse {
                cells.indices = self.fetch(column, Part::Indices, places, scratch, |slot, _| {
                    scaled(&items[slot], INDEX_BYTES)
                })?;
            }
        }
        if about.nullable {
            let byte = |place: &Place<'_>| place.row as usize / 8..place.row as usize / 8 + 1;
            let bits = self.fetch(column, Part::Validity, places, scratch, |_, place| {
                if place.has_nulls(column) { byte(place) } else { 0..0 }
            })?;
            let is_null = |(bits, place): (&&[u8], &Place<'_>)| {
                bits.first().is_some_and(|bits| bits >> (place.row % 8) & 1 == 0)
            };
            cells.nulls = bits.iter().zip(places).map(is_null).collect();
        }
        Ok(cells)
    }

    /// For each place, the checked bytes at `range` of one of its chunk's buffers.
    #[inline(always)]
    pub(super) fn fetch<'a>(
        &self,
        column: usize,
        part: Part,
        places: &[Place<'a>],
        scratch: &'a Scratch,
        range: impl Fn(usize, &Place<'a>) -> Range<usize>,
    ) -> Result<Vec<&'a [u8]>> {
        #[cfg(feature = "parquet")]
        if self.index.store == super::StoreKind::Parquet {
            return self.fetch_decoded(column, part, places, scratch, &range);
        }
        match &scratch.held {
            Some(held) => self.fetch_held(held, column, part, places, scratch, &range),
            None => self.fetch_stored(column, part, places, scratch, range),
        }
    }

    #[inline(never)]
    fn fetch_held<'a>(
        &self,
        held: &'a Held,
        column: usize,
        part: Part,
        places: &[Place<'a>],
        scratch: &'a Scratch,
        range: &dyn Fn(usize, &Place<'a>) -> Range<usize>,
    ) -> Result<Vec<&'a [u8]>> {
        let Some(find) = held.finder(lane(&self.index, column, part)) else {
            return self.fetch_stored(column, part, places, scratch, range);
        };
        let (mut cells, mut missed) = (vec![&[][..]; places.len()], Vec::new());
        for (slot, place) in places.iter().enumerate() {
            match find(place.base, place.in_file(column, part, range(slot, place))) {
                Some(cell) => cells[slot] = cell,
                None => missed.push(slot),
            }
        }
        let rest = Vec::from_iter(missed.iter().map(|&slot| places[slot]));
        let rest =
            self.fetch_stored(column, part, &rest, scratch, |at, place| range(missed[at], place))?;
        missed.iter().zip(rest).for_each(|(&slot, cell)| cells[slot] = cell);
        Ok(cells)
    }

    #[inline(always)]
    fn fetch_stored<'a>(
        &self,
        column: usize,
        part: Part,
        places: &[Place<'a>],
        scratch: &'a Scratch,
        range: impl Fn(usize, &Place<'a>) -> Range<usize>,
    ) -> Result<Vec<&'a [u8]>> {
        // The slots that need a check or a read. After the first epoch over a map there are none.
        let mut pending = Vec::new();
        let mut cells = vec![&[][..]; places.len()];
        for (slot, (cell, place)) in cells.iter_mut().zip(places).enumerate() {
            *cell = match place.shard.bytes.verified_buffer(place.chunk, column, part) {
                Some(buffer) => &buffer[range(slot, place)],
                None => locate(column, part, place, slot, range(slot, place), &mut pending),
            };
            // These are read next. Whoever reads values fetches them, nearer to their use.
            if matches!(part, Part::Offsets | Part::Validity) {
                prefetch_line(cell.as_ptr());
            }
        }
        self.request_if_cold(column, part, places, &range);
        verify_pending(column, places, &pending, &mut cells, scratch)?;
        Ok(cells)
    }
}

/// A cell of a buffer that is not known to be wholly checked. It is noted if it needs more work.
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
        file.mark_buffer_if_verified(
            place.chunk,
            column,
            part,
            &place.extents(column).parts[part as usize],
        );
    }
    mapped.map_or(&[][..], |mapped| &mapped[bytes])
}

/// Checks the pending cells, and reads those that no map holds.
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
        places[*slot].check(column, bytes, next.unwrap_or_default())?;
        let file = &places[*slot].shard.bytes.file;
        if file.mapped().is_none() {
            let room = scratch.room(bytes.len())?;
            file.read_into(bytes.start, room)?;
            cells[*slot] = room;
        }
    }
    Ok(())
}
