//! Writing a Parquet shard: one small zstd row group for each chunk.

use std::io;

use arrow_array::{Array, RecordBatch};
use arrow_schema::{ArrowError, DataType, Schema};
use arrow_select::concat::concat;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};

use super::encoder::Encoder;
use super::hashed::HashedFile;
use crate::format::sidecar::{Chunk, Extents, MAX_DECODED_BYTES};
use crate::schema::{Column, Kind};
use crate::value::arrow::Parts;

/// Room for all the values of a byte, and little to lose on a column that has many more.
const DICTIONARY_BYTES: usize = 4096;

/// How rowmap compresses columns of this schema, in shards and in exports.
pub(crate) fn parquet_properties(schema: &Schema) -> Result<WriterPropertiesBuilder, ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_1_0)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    for leaf in ArrowSchemaConverter::new().convert(schema)?.columns() {
        let path = leaf.path().clone();
        properties = match leaf.physical_type() {
            Type::FLOAT | Type::DOUBLE => {
                properties.set_column_encoding(path, Encoding::BYTE_STREAM_SPLIT)
            }
            Type::BYTE_ARRAY => properties.set_column_dictionary_enabled(path, false),
            _ => properties,
        };
    }
    Ok(properties)
}

/// The system's own error, if that is what a writer met.
pub(crate) fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}

pub(super) struct Parquet {
    writer: ArrowWriter<HashedFile>,
    columns: Vec<Column>,
    chunks: Vec<Chunk>,
}

impl Parquet {
    pub(super) fn new(file: HashedFile, columns: &[Column]) -> io::Result<Self> {
        let schema = Column::arrow_schema(columns);
        // Statistics and page indexes of such small groups would only swell the footer.
        let properties = parquet_properties(&schema)
            .map_err(io_error)?
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(None)
            .set_data_page_row_count_limit(usize::MAX)
            .build();
        let writer = ArrowWriter::try_new(file, schema, Some(properties)).map_err(io_error)?;
        Ok(Self { writer, columns: columns.to_vec(), chunks: Vec::new() })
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

/// The writer widens all of a list's values, even those outside a slice, so this copies the slice.
fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let arrays = batch.columns().iter().map(|array| match array.data_type() {
        DataType::LargeList(_) => concat(&[array, &array.slice(0, 0)]),
        _ => Ok(array.clone()),
    });
    RecordBatch::try_new(batch.schema(), arrays.collect::<Result<_, _>>()?)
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
        let batch = &compact(batch).map_err(io::Error::other)?;
        self.writer.write(batch).and_then(|()| self.writer.flush()).map_err(io_error)?;
        let columns = match &self.writer.flushed_row_groups()[self.chunks.len()..] {
            [group] => {
                let mut leaves = group.columns().iter();
                let each = self.columns.iter().zip(batch.columns());
                each.map(|(column, array)| extents(column, array, &mut leaves)).collect()
            }
            _ => None,
        };
        let columns =
            columns.ok_or_else(|| io::Error::other("Parquet wrote an unexpected row group"))?;
        self.chunks.push(Chunk { rows: batch.num_rows() as u64, columns });
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<(HashedFile, Vec<Chunk>)> {
        Ok((self.writer.into_inner().map_err(io_error)?, self.chunks))
    }
}
