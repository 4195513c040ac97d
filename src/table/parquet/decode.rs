//! Decoding one column of one row group.
//!
//! The sidecar says where its pages lie and the index says what they hold, so a shard's footer is
//! never read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use arrow_array::{Array as _, ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, Buffer as ArrowBuffer};
use arrow_schema::Field;
use bytes::Bytes;
use parquet::errors::{ParquetError, Result as ParquetResult};

use super::levels::{self, Rows};
use super::pages::{self, DISAGREEMENT, Leaf, Strip, disagreement, malformed};
use crate::error::{Error, Result};
use crate::format::sidecar::Part;
use crate::format::{ArrayExtents, Tree};
use crate::schema::{Column, DType, Kind};
use crate::table::shard::Place;
use crate::value::Buffer;
use crate::value::arrow::Parts;
use crate::value::nested::arrays::Array;
use crate::{memory, progress};

/// The decoder widens small integers, so it gets this many elements at a time.
const BATCH_ELEMENTS: usize = 1 << 20;
/// It takes about this many bytes for each entry of a nested column's arrays.
const BYTES_AN_ENTRY: usize = 20;

/// One buffer for each [`Part`], of the length that the sidecar gives it.
pub(super) type Decoded = [ArrowBuffer; 4];

impl Place<'_> {
    /// Verifies and decodes this chunk of a column.
    pub(super) fn decode(&self, column: usize) -> Result<Decoded> {
        let (about, extents) = (&self.shard.index.columns[column], self.extents(column));
        let rows = self.chunk_rows().end - self.chunk_rows().start;
        let stored = |part: &Part| {
            let len = extents.parts[*part as usize].len();
            self.share(column, *part, 0..len).map(Bytes::from_owner)
        };
        let leaves = &[Part::Indices, Part::Values][usize::from(about.kind != Kind::Sparse)..];
        let leaves: Vec<_> = leaves.iter().map(stored).collect::<Result<_>>()?;

        // Pages that pass their CRCs can still be forged, and the decoder panics on some.
        let decode = || {
            if about.kind == Kind::Nested {
                let len = extents.len_of(Part::Values, about, rows).unwrap_or(0);
                return nested(self.tree(column), &extents.arrays, len, &leaves[0]);
            }
            buffers(
                about,
                [rows, extents.items].map(|it| it as usize),
                self.has_nulls(column),
                leaves,
            )
        };
        let decoded = catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err(malformed()))
            .map_err(|problem| match problem {
            ParquetError::External(cause) => match cause.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(theirs) => self.damaged_chunk(column, theirs),
            },
            _ => self.damaged_chunk(column, problem),
        })?;
        let fits = |part: Part| {
            let absent = part == Part::Validity && !self.has_nulls(column);
            let len = if absent { Some(0) } else { extents.len_of(part, about, rows) };
            len == Some(decoded[part as usize].len())
        };
        if Part::ALL.into_iter().all(fits) {
            return Ok(decoded);
        }
        Err(self.damaged_chunk(column, DISAGREEMENT))
    }
}

/// Carries an error that is no damage, such as a lack of memory, past the decoder.
fn not_damage(error: Error) -> ParquetError {
    ParquetError::External(error.into())
}

fn buffers(
    column: &Column,
    [rows, items]: [usize; 2],
    has_nulls: bool,
    mut leaves: Vec<Bytes>,
) -> ParquetResult<Decoded> {
    let (pages, count) = (leaves.pop().ok_or_else(malformed)?, items * column.item_elements());
    match column.kind {
        // The levels of such a column say nothing.
        Kind::Tensor if !has_nulls => {
            let kinds = if column.shape.is_empty() { 1 } else { 2 };
            let strip: Strip = Arc::new(move |page, entries| {
                (0..kinds).try_for_each(|_| levels::split_off(page).map(drop)).map(|()| entries)
            });
            let leaf = Leaf { pages, entries: count..=count, strip: Some(strip) };
            let values = elements(leaf, column.dtype, count)?;
            Ok([None, None, Some(values), None].map(Option::unwrap_or_default))
        }
        Kind::Tensor if column.shape.is_empty() => flat(column, rows, pages),
        Kind::Text | Kind::Bytes => flat(column, rows, pages),
        _ => lists(column, [rows, count], leaves.pop(), pages),
    }
}

/// A nested column, whose values are `len` bytes with each array's buffers where `arrays` puts them.
fn nested(
    tree: &Tree,
    arrays: &[ArrayExtents],
    len: usize,
    pages: &Bytes,
) -> ParquetResult<Decoded> {
    let (rows, most) = (arrays[0].len, arrays.iter().map(|array| array.len).sum());
    let needed = len.saturating_add(BYTES_AN_ENTRY.saturating_mul(most)) as u64;
    memory::require(needed, "decoding a row group of nested rows", "use --store arrow")
        .map_err(not_damage)?;
    let leaves = tree.nodes.iter().zip(arrays).filter(|(node, _)| node.is_leaf());
    let leaves = leaves.map(|(_, array)| Leaf {
        pages: pages.slice(array.pages.clone()),
        entries: rows..=most,
        strip: None,
    });
    let mut batches =
        pages::read(Field::new("", tree.r#type.arrow_type(), true), leaves.collect(), rows)?;
    let found = Array::tree(&tree.nodes, &only_column(batches.next().ok_or_else(malformed)??));
    let mut values = Buffer::zeroed(len).map_err(not_damage)?;
    for (found, expected) in found.iter().zip(arrays) {
        for (buffer, range) in found.buffers.iter().zip(expected.buffers()) {
            if found.len != expected.len || buffer.len() != range.len() {
                return Err(disagreement());
            }
            values.to_mut()[range.clone()].copy_from_slice(buffer);
        }
    }
    let validity = found[0].buffers[0].clone();
    Ok([Some(validity), None, Some(values.into()), None].map(Option::unwrap_or_default))
}

/// A column that has one value, or a null, for each row.
fn flat(column: &Column, rows: usize, pages: Bytes) -> ParquetResult<Decoded> {
    let leaf = Leaf { pages, entries: rows..=rows, strip: None };
    let mut array =
        only_column(leaf.read(column.arrow_type(), rows)?.next().ok_or_else(malformed)??);
    array.shrink_to_fit();
    let Parts { offsets, mut values, nulls, .. } = Parts::from_array(column, &array);
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    if let (Kind::Tensor, Some(nulls)) = (column.kind, &nulls) {
        // The decoder leaves anything under a null.
        let mut zeroed = Buffer::copy_of(&values);
        let each = zeroed.to_mut().chunks_exact_mut(column.item_bytes()).zip(nulls);
        each.filter(|(_, valid)| !valid).for_each(|(row, _)| row.fill(0));
        values = zeroed.into();
    }
    Ok([nulls.map(|nulls| nulls.inner().sliced()), offsets, Some(values), None]
        .map(Option::unwrap_or_default))
}

/// A column whose rows are lists, with at most `count` elements in all.
fn lists(
    column: &Column,
    [rows, count]: [usize; 2],
    indices: Option<Bytes>,
    values: Bytes,
) -> ParquetResult<Decoded> {
    let is_nested = column.kind == Kind::Ragged && !column.shape.is_empty();
    let max_levels = if is_nested { [2, 5] } else { [1, 3] };
    let read = |pages, dtype| -> ParquetResult<(ArrowBuffer, Rows)> {
        let found = Arc::new(Mutex::new(Rows::default()));
        let shared = found.clone();
        let strip: Strip = Arc::new(move |page, entries| {
            shared.lock().ok()?.read(page, entries, max_levels, rows)
        });
        let leaf = Leaf { pages, entries: rows..=rows + count, strip: Some(strip) };
        let elements = elements(leaf, dtype, count)?;
        let found = std::mem::take(&mut *found.lock().map_err(|_| malformed())?);
        let is_whole =
            found.starts.len() == rows && elements.len() == found.elements * dtype.size();
        is_whole.then_some((elements, found)).ok_or_else(disagreement)
    };
    let (mut values, found) = read(values, column.dtype)?;
    let indices = indices.map(|pages| read(pages, DType::I32)).transpose()?;
    let (width, starts) = (column.item_elements(), found.starts.iter().chain([&found.elements]));
    if indices.as_ref().is_some_and(|(_, theirs)| *theirs != found)
        || starts.clone().any(|start| !start.is_multiple_of(width))
    {
        return Err(disagreement());
    }
    let mut offsets = Some(Vec::from_iter(starts.map(|start| (start / width) as i64)));
    if let Some(offsets) = offsets.take_if(|_| column.kind == Kind::Tensor) {
        values = with_zeros_for_nulls(&values, &offsets, &found.valid, column.item_bytes())?;
    }
    let validity = found.valid.contains(&false).then(|| BooleanBuffer::from(found.valid).sliced());
    Ok([validity, offsets.map(ArrowBuffer::from_vec), Some(values), indices.map(|it| it.0)]
        .map(Option::unwrap_or_default))
}

/// A tensor's rows, from those that are valid.
fn with_zeros_for_nulls(
    present: &[u8],
    offsets: &[i64],
    valid: &[bool],
    row_bytes: usize,
) -> ParquetResult<ArrowBuffer> {
    if offsets.windows(2).zip(valid).any(|(ends, &valid)| ends[1] - ends[0] != i64::from(valid)) {
        return Err(disagreement());
    }
    let mut all = Buffer::zeroed(valid.len() * row_bytes).map_err(not_damage)?;
    let rows = all.to_mut().chunks_exact_mut(row_bytes).zip(valid).filter(|(_, valid)| **valid);
    rows.zip(present.chunks_exact(row_bytes)).for_each(|((to, _), row)| to.copy_from_slice(row));
    Ok(all.into())
}

/// All the values of a leaf whose levels are stripped, which are at most `count`.
fn elements(leaf: Leaf, dtype: DType, count: usize) -> ParquetResult<ArrowBuffer> {
    let bytes = |array: ArrayRef| array.to_data().buffers()[0].clone();
    // With room for one more, the first batch of a small leaf has seen every page.
    let mut batches = leaf.read(dtype.arrow_type(), (count + 1).min(BATCH_ELEMENTS))?;
    let Some(mut first) = batches.next().transpose()?.map(only_column) else {
        return Ok(ArrowBuffer::default());
    };
    if first.len() < BATCH_ELEMENTS {
        first.shrink_to_fit();
        return Ok(bytes(first));
    }
    let (mut all, mut len) = (Buffer::zeroed(count * dtype.size()).map_err(not_damage)?, 0);
    for array in [Ok(first)].into_iter().chain(batches.map(|batch| batch.map(only_column))) {
        // Other readers wait for this chunk, so no signal handler may run here.
        progress::with_polling(|| false, progress::check).map_err(not_damage)?;
        let some = bytes(array?);
        all.to_mut()
            .get_mut(len..len + some.len())
            .ok_or_else(disagreement)?
            .copy_from_slice(&some);
        len += some.len();
    }
    Ok(ArrowBuffer::from(all).slice_with_length(0, len))
}

fn only_column(batch: RecordBatch) -> ArrayRef {
    batch.into_parts().1.remove(0)
}
