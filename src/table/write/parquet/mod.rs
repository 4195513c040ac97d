//! Writing a Parquet shard: one small zstd row group for each chunk.

mod file;
mod lists;
mod split;

use std::io;

use arrow_array::{Array, RecordBatch};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::EnabledStatistics;

pub(crate) use self::file::{Paging, ParquetFile};
use super::encoder::Encoder;
use super::hashed::HashedFile;
use super::nested;
use crate::format::Tree;
use crate::format::sidecar::{Chunk, Extents, MAX_DECODED_BYTES};
use crate::schema::{Column, Kind};
use crate::value::arrow::Parts;

pub(super) struct Parquet {
    file: ParquetFile<HashedFile>,
    paging: Paging,
    columns: Vec<Column>,
    chunks: Vec<Chunk>,
}

impl Parquet {
    pub(super) fn new(file: HashedFile, columns: &[Column], paging: Paging) -> io::Result<Self> {
        // Statistics and page indexes of such small groups would only swell the footer.
        let file = ParquetFile::new(file, Column::arrow_schema(columns), |properties| {
            properties
                .set_statistics_enabled(EnabledStatistics::None)
                .set_offset_index_disabled(true)
                .set_data_page_row_count_limit(usize::MAX)
        })?;
        Ok(Self { file, paging, columns: columns.to_vec(), chunks: Vec::new() })
    }
}

/// What is known of a chunk before it is written: its items, and where a nested column's buffers
/// will lie once they are decoded.
fn decoded(column: &Column, array: &dyn Array) -> Extents {
    if let Some(tree) = column.nested.as_deref().map(Tree::new) {
        let mut end = 0;
        let place = |_: &_, lens| Some(nested::lay_out(&mut end, lens));
        return nested::extents(&tree, array, place).unwrap_or_default();
    }
    let items = Parts::from_array(column, array).offsets.map_or(array.len() as u64, |offsets| {
        (offsets.typed_data::<i64>()[array.len()] - offsets.typed_data::<i64>()[0]) as u64
    });
    Extents { items, ..Extents::default() }
}

/// Each part's extent is the column chunk that it is decoded from; in a nested column, all of them.
fn extents<'a>(
    column: &Column,
    array: &dyn Array,
    mut decoded: Extents,
    leaves: &mut impl Iterator<Item = &'a ColumnChunkMetaData>,
) -> Option<Extents> {
    let mut next = || {
        let (start, len) = leaves.next()?.byte_range();
        Some(start as usize..(start + len) as usize)
    };
    let indices = if column.kind == Kind::Sparse { next()? } else { 0..0 };
    let mut values = next()?;
    let nodes = column.nested.as_ref().map(|nested| nested.nodes()).unwrap_or_default();
    let own_leaves = nodes.iter().zip(&mut decoded.arrays).filter(|(node, _)| node.is_leaf());
    for (number, (_, array)) in own_leaves.enumerate() {
        let pages = if number == 0 { values.clone() } else { next()? };
        (array.pages, values.end) =
            (pages.start - values.start..pages.end - values.start, pages.end);
    }
    let only_if = |present: bool| if present { values.clone() } else { 0..0 };
    let parts = [only_if(array.null_count() > 0), only_if(column.has_offsets()), values, indices];
    Some(Extents { parts, ..decoded })
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let each = self.columns.iter().zip(batch.columns());
        let each =
            Vec::from_iter(each.map(|(column, array)| (column, array, decoded(column, array))));
        for (column, array, extents) in &each {
            let entries = extents.arrays.iter().map(|array| array.len).sum();
            file::expect_room(entries, "writing a row group of nested rows", "use --store arrow")?;
            if extents.decoded_bytes(column, array.len() as u64) > MAX_DECODED_BYTES {
                return Err(io::Error::other(format!(
                    "a row of {:?} reaches the Parquet store's limit of 1 GiB; use --store arrow",
                    column.name
                )));
            }
        }
        let mut leaves = self.file.write_group(batch, self.paging)?.columns().iter();
        let columns: Option<_> = (each.into_iter())
            .map(|(column, array, decoded)| extents(column, array, decoded, &mut leaves))
            .collect();
        let columns =
            columns.ok_or_else(|| io::Error::other("Parquet wrote an unexpected row group"))?;
        self.chunks.push(Chunk { rows: batch.num_rows() as u64, columns });
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<(HashedFile, Vec<Chunk>)> {
        Ok((self.file.finish()?, self.chunks))
    }
}
