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

fn items(column: &Column, array: &dyn Array) -> u64 {
    Parts::from_array(column, array).offsets.map_or(array.len() as u64, |offsets| {
        (offsets.typed_data::<i64>()[array.len()] - offsets.typed_data::<i64>()[0]) as u64
    })
}

/// Each part's extent is the column chunk that it is decoded from.
fn extents<'a>(
    column: &Column,
    array: &dyn Array,
    leaves: &mut impl Iterator<Item = &'a ColumnChunkMetaData>,
) -> Option<Extents> {
    let mut next = || {
        let (start, len) = leaves.next()?.byte_range();
        Some(start as usize..(start + len) as usize)
    };
    let indices = if column.kind == Kind::Sparse { next()? } else { 0..0 };
    let values = next()?;
    let only_if = |present: bool| if present { values.clone() } else { 0..0 };
    let parts =
        [only_if(array.null_count() > 0), only_if(column.kind != Kind::Tensor), values, indices];
    Some(Extents { items: items(column, array), parts })
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        for (column, array) in self.columns.iter().zip(batch.columns()) {
            let extents = Extents { items: items(column, array), ..Extents::default() };
            if extents.decoded_bytes(column, array.len() as u64) > MAX_DECODED_BYTES {
                return Err(io::Error::other(format!(
                    "a row of {:?} reaches the Parquet store's limit of 1 GiB; use --store arrow",
                    column.name
                )));
            }
        }
        let mut leaves = self.file.write_group(batch, self.paging)?.columns().iter();
        let each = self.columns.iter().zip(batch.columns());
        let columns: Option<_> =
            each.map(|(column, array)| extents(column, array, &mut leaves)).collect();
        let columns =
            columns.ok_or_else(|| io::Error::other("Parquet wrote an unexpected row group"))?;
        self.chunks.push(Chunk { rows: batch.num_rows() as u64, columns });
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<(HashedFile, Vec<Chunk>)> {
        Ok((self.file.finish()?, self.chunks))
    }
}
