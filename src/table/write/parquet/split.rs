//! Encoding lists into pages that may end within a row.
//!
//! The Parquet crate holds levels and indices for every element of a row at once. So here it only
//! encodes the elements, as a flat column, and each page that it makes gets its levels afterwards.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::lists::Lists;
use crate::progress;
use crate::table::levels::{EMPTY_ROW, NULL_ROW, RunWriter};

const PAGE_ELEMENTS: usize = 1 << 18;

/// The column chunk of one leaf, whose elements are `values`. Some row must have one.
pub(super) fn encode(
    lists: &Lists<'_>,
    values: &ArrayRef,
    leaf: ColumnDescPtr,
    properties: &WriterProperties,
) -> Result<(Bytes, ColumnCloseResult)> {
    let flat = ColumnDescriptor::new(leaf.self_type_ptr(), 0, 0, leaf.path().clone());
    let properties = (properties.clone().into_builder())
        .set_compression(Compression::UNCOMPRESSED)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_data_page_row_count_limit(PAGE_ELEMENTS)
        .build();
    let mut bytes = TrackedWrite::new(Vec::new());
    let pages =
        Pages { to: SerializedPageWriter::new(&mut bytes), lists, leaf: &leaf, row: 0, done: 0 };
    let mut writer = get_column_writer(Arc::new(flat), Arc::new(properties), Box::new(pages));
    let present = match lists.nulls {
        Some(nulls) => Vec::from_iter(nulls.valid_slices()),
        None => vec![(0, lists.rows)],
    };
    for elements in present.into_iter().map(|(start, end)| lists.elements(start..end)) {
        for start in elements.clone().step_by(PAGE_ELEMENTS) {
            progress::check_io()?;
            write(&mut writer, &values.slice(start, PAGE_ELEMENTS.min(elements.end - start)))?;
        }
    }
    let flat = writer.close()?.metadata;
    let metadata = ColumnChunkMetaData::builder(leaf)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_encodings_mask(*flat.encodings_mask())
        .set_num_values(flat.num_values())
        .set_total_compressed_size(flat.compressed_size())
        .set_total_uncompressed_size(flat.uncompressed_size())
        .set_dictionary_page_offset(flat.dictionary_page_offset())
        .set_data_page_offset(flat.data_page_offset())
        .build()?;
    let chunk = ColumnCloseResult {
        bytes_written: bytes.bytes_written() as u64,
        rows_written: lists.rows as u64,
        metadata,
        // A page index would promise that each page begins a row.
        column_index: None,
        offset_index: None,
        bloom_filter: None,
    };
    Ok((bytes.into_inner()?.into(), chunk))
}

/// Writes elements as the type that Parquet has for them.
fn write(writer: &mut ColumnWriter<'_>, values: &ArrayRef) -> Result<usize> {
    fn bits<T: ArrowNativeType>(values: &ArrayRef) -> Vec<T> {
        values.to_data().buffer(0)[..values.len()].to_vec()
    }
    match writer {
        ColumnWriter::BoolColumnWriter(to) => {
            to.write_batch(&Vec::from_iter(values.as_boolean().values()), None, None)
        }
        ColumnWriter::Int32ColumnWriter(to) if values.data_type().primitive_width() != Some(4) => {
            to.write_batch(&bits(&arrow_cast::cast(values, &DataType::Int32)?), None, None)
        }
        ColumnWriter::Int32ColumnWriter(to) => to.write_batch(&bits(values), None, None),
        ColumnWriter::Int64ColumnWriter(to) => to.write_batch(&bits(values), None, None),
        ColumnWriter::FloatColumnWriter(to) => to.write_batch(&bits(values), None, None),
        ColumnWriter::DoubleColumnWriter(to) => to.write_batch(&bits(values), None, None),
        ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
            let all = Bytes::copy_from_slice(bytemuck::cast_slice(&bits::<u16>(values)));
            let half = |at: usize| ByteArray::from(all.slice(2 * at..2 * at + 2)).into();
            to.write_batch(&Vec::from_iter((0..values.len()).map(half)), None, None)
        }
        _ => Err(ParquetError::NYI(format!("a list of {}", values.data_type()))),
    }
}

/// Takes pages of bare elements, puts their levels before them, and compresses them.
struct Pages<'a> {
    to: SerializedPageWriter<'a, Vec<u8>>,
    lists: &'a Lists<'a>,
    leaf: &'a ColumnDescriptor,
    /// The next element's row, and how many of that row's elements come before it.
    row: usize,
    done: usize,
}

impl Pages<'_> {
    /// The repetition and definition levels of the next `elements`, and of any null or empty rows
    /// around them.
    fn levels(&mut self, mut elements: usize) -> [RunWriter; 2] {
        let (lists, mut levels) = (self.lists, <[RunWriter; 2]>::default());
        let mut push = |repetition, definition, count| {
            levels[0].push(repetition, count);
            levels[1].push(definition, count);
        };
        let (deepest, present) = (self.leaf.max_rep_level() as u8, self.leaf.max_def_level() as u8);
        while self.row < lists.rows {
            let is_null = lists.nulls.is_some_and(|nulls| nulls.is_null(self.row));
            let len = if is_null { 0 } else { lists.elements(self.row..self.row + 1).len() };
            if len == 0 {
                push(0, if is_null { NULL_ROW } else { EMPTY_ROW }, 1);
            } else if elements == 0 {
                break;
            } else {
                let (repetition, run) = match (self.done, self.done % lists.width) {
                    (0, _) => (0, 1),
                    _ if deepest == 1 => (1, len - self.done),
                    (_, 0) => (1, 1),
                    (_, in_item) => (2, lists.width - in_item),
                };
                let run = run.min(elements);
                push(repetition, present, run);
                (self.done, elements) = (self.done + run, elements - run);
            }
            if self.done == len {
                (self.row, self.done) = (self.row + 1, 0);
            }
        }
        levels
    }
}

impl PageWriter for Pages<'_> {
    fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec> {
        let mut page = page.compressed_page().clone();
        if let Page::DataPage { buf, num_values, def_level_encoding, rep_level_encoding, .. } =
            &mut page
        {
            let (levels, mut whole) = (self.levels(*num_values as usize), Vec::new());
            for bytes in levels.iter().map(RunWriter::bytes) {
                whole.extend((bytes.len() as u32).to_le_bytes().into_iter().chain(bytes));
            }
            whole.extend_from_slice(buf);
            (*buf, *num_values) = (whole.into(), levels[0].entries() as u32);
            (*def_level_encoding, *rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        }
        let (Page::DataPage { buf, .. }
        | Page::DataPageV2 { buf, .. }
        | Page::DictionaryPage { buf, .. }) = &mut page;
        let len = buf.len();
        *buf = zstd::bulk::compress(buf, ZstdLevel::default().compression_level())?.into();
        self.to.write_page(CompressedPage::new(page, len))
    }

    fn close(&mut self) -> Result<()> {
        self.to.close()
    }
}
