//! Giving the Parquet crate's decoder the pages of one field, with no footer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ArrowSchemaConverter, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;

pub(super) const DISAGREEMENT: &str = "its pages do not hold what the sidecar says";

pub(super) fn malformed() -> ParquetError {
    ParquetError::General("a page is malformed".into())
}

pub(super) fn disagreement() -> ParquetError {
    ParquetError::General(DISAGREEMENT.into())
}

/// Takes the levels off a page that has so many entries, and says how many values are left.
pub(super) type Strip = Arc<dyn Fn(&mut &[u8], usize) -> Option<usize> + Send + Sync>;

/// The pages of one leaf.
pub(super) struct Leaf {
    pub(super) pages: Bytes,
    /// How many entries the pages may have.
    pub(super) entries: RangeInclusive<usize>,
    /// With this the values are read as a flat column that has no nulls.
    pub(super) strip: Option<Strip>,
}

impl Leaf {
    /// A reader of `batch_size` values at a time, of a type that is no list.
    pub(super) fn read(
        self,
        data_type: DataType,
        batch_size: usize,
    ) -> Result<ParquetRecordBatchReader> {
        read(Field::new("", data_type, self.strip.is_none()), vec![self], batch_size)
    }
}

/// A reader of `batch_size` values at a time of a field that has these leaves.
pub(super) fn read(
    field: Field,
    leaves: Vec<Leaf>,
    batch_size: usize,
) -> Result<ParquetRecordBatchReader> {
    let schema = Schema::new([Arc::new(field)]);
    let stored = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
    let levels =
        parquet_to_arrow_field_levels(&stored, ProjectionMask::all(), Some(schema.fields()))?;
    let entries = leaves.iter().map(|leaf| *leaf.entries.end()).max().unwrap_or(0);
    let file = FileMetaData::new(1, entries as i64, None, None, stored, None);
    let group = Group { metadata: ParquetMetaData::new(file, Vec::new()), leaves };
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &group, batch_size, None)
}

/// A row group with the leaves of one field.
struct Group {
    metadata: ParquetMetaData,
    leaves: Vec<Leaf>,
}

impl RowGroups for Group {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let (bytes, schema) =
            (&self.leaves[leaf].pages, self.metadata.file_metadata().schema_descr());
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
        if !self.leaves[leaf].entries.contains(&entries) {
            return Err(disagreement());
        }
        let pages = Pages { all: open()?, strip: self.leaves[leaf].strip.clone() };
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
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

struct Pages {
    all: SerializedPageReader<Bytes>,
    strip: Option<Strip>,
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        loop {
            let mut page = self.all.get_next_page()?;
            match (&mut page, &self.strip) {
                (Some(Page::DictionaryPage { buf, num_values, .. }), _)
                    if *num_values as usize <= buf.len() => {}
                (Some(Page::DataPage { buf, num_values, .. }), Some(strip)) => {
                    let mut rest = &buf[..];
                    *num_values =
                        strip(&mut rest, *num_values as usize).ok_or_else(malformed)? as u32;
                    *buf = buf.slice_ref(rest);
                    // The decoder would take a page with no values for the end.
                    if *num_values == 0 {
                        continue;
                    }
                }
                (Some(Page::DataPage { .. }) | None, _) => {}
                _ => return Err(malformed()),
            }
            return Ok(page);
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.all.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.all.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
