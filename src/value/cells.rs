//! Rows where they lie, and the copy that lays them end to end.

use super::{Buffer, Packed, Pool};
use crate::cpu::{prefetch, prefetch_line};
use crate::error::Result;
use crate::schema::{Column, Kind};

/// The size of a sparse index.
pub(crate) const INDEX_BYTES: usize = size_of::<i32>();

/// About this many bytes are on their way from memory while a row is copied.
const PREFETCH_BYTES: usize = 8192;
/// Past this many bytes of a row, the processor's own prefetcher has caught on.
const PREFETCH_ROW_BYTES: usize = 2048;
/// A row's first line is asked for this many rows early, so that its page is looked up by then.
const PREFETCH_ROWS: usize = 40;

/// Each row's bytes in one column of a batch. Every slice is aligned for its elements.
#[derive(Default)]
pub(crate) struct Cells<'a> {
    pub(crate) values: Vec<&'a [u8]>,
    /// Empty unless the column is sparse.
    pub(crate) indices: Vec<&'a [u8]>,
    /// Empty unless the column is nullable.
    pub(crate) nulls: Vec<bool>,
}

impl Cells<'_> {
    /// Copies the rows into buffers of the pool.
    pub(crate) fn pack(&self, column: &Column, pool: &Pool) -> Result<Packed> {
        let (rows, item) = (self.values.len(), column.item_bytes());
        if column.kind == Kind::Tensor {
            let mut values = pool.take(rows.saturating_mul(item))?;
            copy_equal(&self.values, item, values.to_mut());
            return Ok(Packed { rows, offsets: Vec::new(), values, indices: None });
        }
        let mut end = 0;
        let ends = self.values.iter().map(|cell| {
            end += cell.len();
            (end / item) as i64
        });
        let offsets = std::iter::once(0).chain(ends).collect();
        let sparse = column.kind == Kind::Sparse;
        let indices = sparse.then(|| concatenate(&self.indices, pool)).transpose()?;
        Ok(Packed { rows, offsets, values: concatenate(&self.values, pool)?, indices })
    }
}

/// Visits each cell while later ones are fetched, which hides most of a shuffle's cache misses.
#[inline(always)]
pub(crate) fn for_each_prefetched(
    cells: &[&[u8]],
    typical: usize,
    mut visit: impl FnMut(usize, &[u8]),
) {
    let ahead = (PREFETCH_BYTES / typical.clamp(1, PREFETCH_ROW_BYTES)).min(12);
    cells.iter().take(PREFETCH_ROWS).for_each(|cell| prefetch_line(cell.as_ptr()));
    let fetch = |cell: &[u8]| prefetch(&cell[..cell.len().min(PREFETCH_ROW_BYTES)]);
    cells.iter().take(ahead).for_each(|cell| fetch(cell));
    for (slot, cell) in cells.iter().enumerate() {
        if let Some(later) = cells.get(slot + PREFETCH_ROWS) {
            prefetch_line(later.as_ptr());
        }
        if let Some(coming) = cells.get(slot + ahead) {
            fetch(coming);
        }
        visit(slot, cell);
    }
}

fn copy_equal(cells: &[&[u8]], size: usize, to: &mut [u8]) {
    // A narrow row is one load, from one line.
    fn narrow<const SIZE: usize>(cells: &[&[u8]], to: &mut [u8]) {
        for (slot, (to, cell)) in to.as_chunks_mut::<SIZE>().0.iter_mut().zip(cells).enumerate() {
            if let Some(later) = cells.get(slot + PREFETCH_ROWS) {
                prefetch_line(later.as_ptr());
            }
            to.copy_from_slice(&cell[..SIZE]);
        }
    }
    match size {
        1 => narrow::<1>(cells, to),
        2 => narrow::<2>(cells, to),
        4 => narrow::<4>(cells, to),
        8 => narrow::<8>(cells, to),
        16 => narrow::<16>(cells, to),
        _ => for_each_prefetched(cells, size, |slot, cell| {
            to[slot * size..][..size].copy_from_slice(cell);
        }),
    }
}

fn concatenate(cells: &[&[u8]], pool: &Pool) -> Result<Buffer<'static>> {
    let len = cells.iter().map(|cell| cell.len()).sum();
    let mut all = pool.take(len)?;
    let (to, mut end) = (all.to_mut(), 0);
    for_each_prefetched(cells, len / cells.len().max(1), |_, cell| {
        to[end..][..cell.len()].copy_from_slice(cell);
        end += cell.len();
    });
    Ok(all)
}
