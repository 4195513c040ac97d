//! Decoding one column of one row group.
//!
//! The sidecar says where its pages lie and the index says what they hold, so a shard's footer is
//! never read.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::Buffer as ArrowBuffer;
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ArrowSchemaConverter, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::error::Result;
use crate::format::sidecar::Part;
use crate::schema::{Column, Kind};
use crate::table::shard::Place;
use crate::value::Buffer;
use crate::value::arrow::Parts;

const DISAGREEMENT: &str = "its pages do not hold what the sidecar says";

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
        let leaves = leaves.iter().map(stored).collect::<Result<_>>()?;

        // Pages that pass their CRCs can still be forged, and the decoder panics on some.
        let decode = || {
            buffers(
                about,
                [rows, extents.items].map(|it| it as usize),
                self.has_nulls(column),
                leaves,
            )
        };
        let decoded = catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err(malformed()))
            .map_err(|problem| self.damaged_chunk(column, problem))?;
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

fn malformed() -> ParquetError {
    ParquetError::General("a page is malformed".into())
}

fn buffers(
    column: &Column,
    [rows, items]: [usize; 2],
    has_nulls: bool,
    leaves: Vec<Bytes>,
) -> ParquetResult<Decoded> {
    // The levels of such a column say nothing, and would take most of the time.
    let is_dense = column.kind == Kind::Tensor && !has_nulls;
    let elements = items * column.item_elements();
    let array = if is_dense {
        let levels = if column.shape.is_empty() { 1 } else { 2 };
        read(column.dtype.arrow_type(), elements..=elements, leaves, levels)?
    } else {
        read(column.arrow_type(), rows..=rows + elements, leaves, 0)?
    };
    let Parts { offsets, mut values, indices, nulls, .. } = Parts::from_array(column, &array);
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    if let (Kind::Tensor, Some(nulls)) = (column.kind, &nulls) {
        // The decoder leaves anything under a null.
        let mut zeroed = Buffer::copy_of(&values);
        let each = zeroed.to_mut().chunks_exact_mut(column.item_bytes()).zip(nulls);
        each.filter(|(_, valid)| !valid).for_each(|(row, _)| row.fill(0));
        values = zeroed.into();
    }
    Ok([nulls.map(|nulls| nulls.inner().sliced()), offsets, Some(values), indices]
        .map(Option::unwrap_or_default))
}

/// Reads an array of this type, after taking `skipped_levels` runs of levels off each page. The
/// start of `entries` is its length, and each leaf's pages must have a number within them.
fn read(
    data_type: DataType,
    entries: RangeInclusive<usize>,
    leaves: Vec<Bytes>,
    skipped_levels: usize,
) -> ParquetResult<ArrayRef> {
    let len = *entries.start();
    let schema = Schema::new([Arc::new(Field::new("", data_type, skipped_levels == 0))]);
    let stored = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
    let levels =
        parquet_to_arrow_field_levels(&stored, ProjectionMask::all(), Some(schema.fields()))?;
    let file = FileMetaData::new(1, len as i64, None, None, stored, None);
    let group =
        Group { metadata: ParquetMetaData::new(file, Vec::new()), leaves, entries, skipped_levels };
    let batch =
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, &group, len, None)?.next();
    let mut array = batch.ok_or_else(malformed)??.into_parts().1.remove(0);
    array.shrink_to_fit();
    Ok(array)
}

/// A row group with one column.
struct Group {
    metadata: ParquetMetaData,
    /// The pages of each of the column's leaves.
    leaves: Vec<Bytes>,
    entries: RangeInclusive<usize>,
    skipped_levels: usize,
}

impl RowGroups for Group {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let (bytes, schema) = (&self.leaves[leaf], self.metadata.file_metadata().schema_descr());
        let chunk = ColumnChunkMetaData::builder(schema.column(leaf))
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_offset(0)
            .set_total_compressed_size(bytes.len() as i64)
            .build()?;
        let open =
            || SerializedPageReader::new(bytes.clone().into(), &chunk, self.num_rows(), None);
        // The decoder allocates what it is told to expect, so the pages' headers must agree first.
        let (mut headers, mut entries) = (open()?, 0);
        while let Some(header) = headers.peek_next_page()? {
            entries = header.num_levels.unwrap_or(0).saturating_add(entries);
            headers.skip_next_page()?;
        }
        if !self.entries.contains(&entries) {
            return Err(ParquetError::General(DISAGREEMENT.into()));
        }
        let pages = Pages { all: open()?, skipped_levels: self.skipped_levels };
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// A column chunk's pages, less the first runs of levels in each.
struct Pages {
    all: SerializedPageReader<Bytes>,
    skipped_levels: usize,
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        let mut page = self.all.get_next_page()?;
        match &mut page {
            Some(Page::DictionaryPage { buf, num_values, .. })
                if *num_values as usize <= buf.len() => {}
            Some(Page::DataPage { buf, .. }) => {
                for _ in 0..self.skipped_levels {
                    let (&len, rest) = buf.split_first_chunk().ok_or_else(malformed)?;
                    let rest =
                        rest.get(u32::from_le_bytes(len) as usize..).ok_or_else(malformed)?;
                    *buf = buf.slice_ref(rest);
                }
            }
            Some(_) => return Err(malformed()),
            None => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.all.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.all.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
