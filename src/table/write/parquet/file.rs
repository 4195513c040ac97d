//! A Parquet file of the types that shards store, written in a few times a row of memory.

use std::io::{self, Write};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_select::concat::concat;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{
    WriterProperties, WriterPropertiesBuilder, WriterPropertiesPtr, WriterVersion,
};
use parquet::file::writer::SerializedFileWriter;

use super::lists::Lists;
use super::split;
use crate::memory;

/// Room for all the values of a byte, and little to lose on a column that has many more.
const DICTIONARY_BYTES: usize = 4096;
/// The Arrow writer takes about this many bytes for each element of a list that it is given.
const BYTES_AN_ELEMENT: usize = 32;
/// So it is given no more of one column's elements than this at a time.
const MAX_ELEMENTS: usize = 1 << 20;
/// A row group that [`ParquetFile::append`] fills waits in memory until it is this large.
const GROUP_BYTES: usize = 64 << 20;
const GROUP_ROWS: usize = 1 << 20;
/// What the writer of one leaf may use besides.
const LEAF_BYTES: usize = 256 << 10;

/// Where the pages of a list with very many elements may end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Paging {
    /// Within a row, which keeps memory small.
    #[default]
    SplitRows,
    /// Only between rows. Release 1 wrote shards so, and `repair` must make the same bytes.
    WholeRows,
}

/// The system's own error, if that is what a writer met.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}

/// How rowmap compresses columns of this schema.
fn properties(schema: &Schema) -> Result<WriterPropertiesBuilder> {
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

pub(crate) struct ParquetFile<W: Write + Send> {
    file: SerializedFileWriter<W>,
    /// One for each field, since a leaf's writer takes 80 KB and a row may have thousands.
    factories: Vec<ArrowRowGroupWriterFactory>,
    schema: SchemaRef,
    /// The leaves of the row group that is being filled, if it has rows.
    open: Vec<ArrowColumnWriter>,
    open_rows: usize,
}

impl<W: Write + Send> ParquetFile<W> {
    pub(crate) fn new(
        file: W,
        schema: SchemaRef,
        adjust: impl FnOnce(WriterPropertiesBuilder) -> WriterPropertiesBuilder,
    ) -> io::Result<Self> {
        let begin = || {
            let properties = adjust(properties(&schema)?).build();
            let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties))?;
            let (file, _) = writer.into_serialized_writer()?;
            let fields = schema.fields().iter().map(|field| factory(field, file.properties()));
            Ok((fields.collect::<Result<_>>()?, file))
        };
        let (factories, file) = begin().map_err(io_error)?;
        Ok(Self { file, factories, schema, open: Vec::new(), open_rows: 0 })
    }

    /// Writes these rows as a row group of their own.
    pub(super) fn write_group(
        &mut self,
        batch: &RecordBatch,
        paging: Paging,
    ) -> io::Result<&RowGroupMetaData> {
        self.end_group().and_then(|()| self.write_columns(batch, paging)).map_err(io_error)?;
        self.file.flushed_row_groups().last().ok_or_else(|| io::Error::other("no row group"))
    }

    fn write_columns(&mut self, batch: &RecordBatch, paging: Paging) -> Result<()> {
        let (leaves, properties) = (self.file.schema_descr(), self.file.properties().clone());
        let mut leaves = leaves.columns().to_vec().into_iter();
        let mut group = self.file.next_row_group()?;
        let fields = self.schema.fields().iter().zip(&self.factories);
        for ((field, factory), array) in fields.zip(batch.columns()) {
            let mut leaves = factory.create_column_writers(0)?.into_iter().zip(&mut leaves);
            match Lists::of(array).filter(|lists| lists.len() > MAX_ELEMENTS) {
                Some(lists) if paging == Paging::SplitRows => {
                    for (values, (_, leaf)) in lists.leaves.iter().zip(&mut leaves) {
                        let (pages, chunk) = split::encode(&lists, values, leaf, &properties)?;
                        group.append_column(&pages, chunk)?;
                    }
                }
                large => {
                    let what = "rebuilding a shard of very wide rows as release 1 wrote it";
                    let remedy = "remove the cache, and run the ingest again";
                    large.map_or(Ok(()), |lists| expect_room(lists.len(), what, remedy))?;
                    for (values, (mut writer, _)) in
                        leaves_of(field, array)?.iter().zip(&mut leaves)
                    {
                        writer.write(values)?;
                        writer.close()?.append_to_row_group(&mut group)?;
                    }
                }
            }
        }
        group.close().map(drop)
    }

    /// Adds rows, and ends row groups where they are large. Very wide rows get groups of their own.
    pub(crate) fn append(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let lists = Vec::from_iter(batch.columns().iter().filter_map(Lists::of));
        let fits = |rows: std::ops::Range<usize>| {
            lists.iter().all(|lists| lists.elements(rows.clone()).len() <= MAX_ELEMENTS)
        };
        let mut start = 0;
        while start < batch.num_rows() {
            let mut rows = (batch.num_rows() - start).min(GROUP_ROWS - self.open_rows);
            while rows > 0 && !fits(start..start + rows) {
                rows /= 2;
            }
            if rows > 0 {
                self.add_to_group(&batch.slice(start, rows)).map_err(io_error)?;
            } else {
                rows = (start..batch.num_rows()).take_while(|&row| !fits(row..row + 1)).count();
                self.write_group(&batch.slice(start, rows), Paging::SplitRows)?;
            }
            start += rows;
        }
        Ok(())
    }

    fn add_to_group(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.open_rows == 0 {
            for factory in &self.factories {
                self.open.extend(factory.create_column_writers(0)?);
            }
        }
        self.open_rows += batch.num_rows();
        let mut writers = self.open.iter_mut();
        for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
            for (values, writer) in leaves_of(field, array)?.iter().zip(&mut writers) {
                writer.write(values)?;
            }
        }
        let sum = |size: fn(&ArrowColumnWriter) -> usize| self.open.iter().map(size).sum::<usize>();
        // Values that hardly vary take 8 bytes each until their page ends, and next to none then.
        let is_full = self.open_rows >= GROUP_ROWS
            || sum(ArrowColumnWriter::get_estimated_total_bytes) >= GROUP_BYTES
            || sum(ArrowColumnWriter::memory_size) >= GROUP_BYTES + self.open.len() * LEAF_BYTES;
        if is_full { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.open_rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for writer in self.open.drain(..) {
            writer.close()?.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }

    /// Writes the footer.
    pub(crate) fn finish(mut self) -> io::Result<W> {
        self.end_group().and_then(|()| self.file.into_inner()).map_err(io_error)
    }
}

/// What makes the writers of one field's leaves.
fn factory(
    field: &FieldRef,
    properties: &WriterPropertiesPtr,
) -> Result<ArrowRowGroupWriterFactory> {
    let schema = Schema::new([field.clone()]);
    let stored = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let file = SerializedFileWriter::new(io::sink(), stored, properties.clone())?;
    ArrowRowGroupWriterFactory::try_new(&file, schema.into())
}

fn leaves_of(field: &Field, array: &ArrayRef) -> Result<Vec<ArrowLeafColumn>> {
    match array.data_type() {
        // The writer widens all of a list's values, even those outside a slice, so this copies it.
        DataType::LargeList(_) => compute_leaves(field, &concat(&[array, &array.slice(0, 0)])?),
        _ => compute_leaves(field, array),
    }
}

/// Fails if the Arrow writer would run out of memory on so many elements, which ends the process.
pub(super) fn expect_room(elements: usize, what: &str, remedy: &str) -> io::Result<()> {
    memory::require(elements.saturating_mul(BYTES_AN_ELEMENT) as u64, what, remedy)
        .map_err(|problem| io::Error::new(io::ErrorKind::OutOfMemory, problem))
}
