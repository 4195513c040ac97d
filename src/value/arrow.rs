//! Values as Arrow arrays of the types that shards store.

use std::panic::AssertUnwindSafe;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_buffer::{Buffer as ArrowBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

use super::nested::{self, Item, Nested};
use super::{Buffer, Packed, Value};
use crate::error::{Error, Result};
use crate::schema::Column;
#[cfg(feature = "parquet")]
use crate::schema::Kind;

/// One column's buffers, in the layout that a shard stores. A nested column has its rows' encodings
/// here, laid out as bytes are.
pub(crate) struct Parts {
    pub(crate) rows: usize,
    /// `rows + 1` offsets that count items, for every kind but tensors.
    pub(crate) offsets: Option<ArrowBuffer>,
    pub(crate) values: ArrowBuffer,
    /// A sparse column's `i32` indices.
    pub(crate) indices: Option<ArrowBuffer>,
    pub(crate) nulls: Option<NullBuffer>,
}

impl Parts {
    /// Rows of a tensor column.
    #[cfg(feature = "ingest")]
    pub(crate) fn tensor(column: &Column, values: ArrowBuffer) -> Self {
        let rows = values.len() / column.item_bytes();
        Self { rows, offsets: None, values, indices: None, nulls: None }
    }

    /// Rows of any other kind of column; a sparse one also needs its `indices`.
    #[cfg(feature = "ingest")]
    pub(crate) fn list(offsets: Vec<i64>, values: ArrowBuffer) -> Self {
        let rows = offsets.len() - 1;
        Self { rows, offsets: Some(offsets.into()), values, indices: None, nulls: None }
    }

    /// The rows of a value, with no copy. `nulls` is true where a row is null.
    pub(crate) fn from_value(value: Value, nulls: Option<&[bool]>) -> Self {
        let rows = value.len();
        let (offsets, values, indices) = match value {
            Value::Tensor(tensor) => (None, tensor.buffer, None),
            Value::Ragged(ragged) => (Some(ragged.offsets), ragged.values.buffer, None),
            Value::Sparse(csr) => (Some(csr.indptr), csr.data.buffer, Some(csr.indices.buffer)),
            Value::Text(super::Text(blobs))
            | Value::Bytes(blobs)
            | Value::Nested(Nested { rows: blobs, .. }) => (Some(blobs.offsets), blobs.bytes, None),
        };
        Self {
            rows,
            offsets: offsets.map(ArrowBuffer::from_vec),
            values: values.into(),
            indices: indices.map(Into::into),
            nulls: nulls.map(|nulls| nulls.iter().map(|null| !null).collect()),
        }
    }

    /// The buffers of an array of the stored type of a column that is not nested. Its offsets need
    /// not start at 0.
    #[cfg(feature = "parquet")]
    pub(crate) fn from_array(column: &Column, array: &dyn arrow_array::Array) -> Self {
        // Arrow slices a fixed-size list's child along with it, so a leaf starts at its first item.
        fn leaf(data: &ArrayData) -> ArrowBuffer {
            data.child_data().first().map_or_else(|| data.buffers()[0].clone(), leaf)
        }
        let data = array.to_data();
        let (values, indices) = match column.kind {
            Kind::Text | Kind::Bytes => (data.buffers()[1].clone(), None),
            Kind::Sparse => {
                let entry = data.child_data()[0].child_data();
                (leaf(&entry[1]), Some(leaf(&entry[0])))
            }
            _ => (leaf(&data), None),
        };
        let offsets = (column.kind != Kind::Tensor).then(|| data.buffers()[0].clone());
        Self { rows: array.len(), offsets, values, indices, nulls: array.nulls().cloned() }
    }

    /// An array of the column's stored type, after Arrow's own validation.
    pub(crate) fn into_array(self, column: &Column) -> Result<ArrayRef> {
        if let (Some(r#type), Some(offsets)) = (&column.nested, &self.offsets) {
            let row = |ends: &[i64]| Item::of_row(&self.values[ends[0] as usize..ends[1] as usize]);
            let array = nested::arrays::from_rows(r#type, offsets.typed_data().windows(2).map(row));
            return array.map_err(|problem| type_mismatch(&column.name, problem));
        }
        let build = || {
            let builder =
                self.array_builder(&column.arrow_type(), self.rows, column.item_bytes())?;
            builder.nulls(self.nulls.clone().filter(|nulls| nulls.null_count() > 0)).build()
        };
        build().map(make_array).map_err(|problem| type_mismatch(&column.name, problem))
    }

    fn array_builder(
        &self,
        data_type: &DataType,
        len: usize,
        item_bytes: usize,
    ) -> Result<arrow_data::ArrayDataBuilder, ArrowError> {
        let builder = ArrayData::builder(data_type.clone()).len(len).align_buffers(true);
        let child = |data_type, len| self.array_builder(data_type, len, item_bytes)?.build();
        Ok(match data_type {
            DataType::LargeUtf8 | DataType::LargeBinary => {
                builder.buffers(self.offsets.iter().chain([&self.values]).cloned().collect())
            }
            DataType::LargeList(item) => builder
                .buffers(self.offsets.iter().cloned().collect())
                .add_child_data(child(item.data_type(), self.values.len() / item_bytes)?),
            DataType::FixedSizeList(item, size) => {
                builder.add_child_data(child(item.data_type(), len * *size as usize)?)
            }
            DataType::Struct(entry) => {
                let indices = ArrayData::builder(DataType::Int32).len(len).align_buffers(true);
                builder
                    .add_child_data(
                        indices.buffers(self.indices.iter().cloned().collect()).build()?,
                    )
                    .add_child_data(child(entry[1].data_type(), len)?)
            }
            _ => builder.add_buffer(self.values.clone()),
        })
    }
}

impl From<Packed> for Parts {
    fn from(Packed { rows, offsets, values, indices }: Packed) -> Self {
        let offsets = (!offsets.is_empty()).then(|| offsets.into());
        Self { rows, offsets, values: values.into(), indices: indices.map(Into::into), nulls: None }
    }
}

impl From<Buffer<'static>> for ArrowBuffer {
    fn from(buffer: Buffer<'static>) -> Self {
        struct BufferOwner(AssertUnwindSafe<Buffer<'static>>);
        impl AsRef<[u8]> for BufferOwner {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        bytes::Bytes::from_owner(BufferOwner(AssertUnwindSafe(buffer))).into()
    }
}

/// A record batch of the columns' stored types, from one [`Parts`] a column.
pub(crate) fn record_batch(
    columns: &[Column],
    parts: impl IntoIterator<Item = Parts>,
) -> Result<RecordBatch> {
    let arrays = parts.into_iter().zip(columns).map(|(parts, column)| parts.into_array(column));
    batch_of(columns, arrays.collect::<Result<_>>()?)
}

/// A record batch from arrays that already have the columns' stored types.
pub(crate) fn batch_of(columns: &[Column], arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    RecordBatch::try_new(Column::arrow_schema(columns), arrays)
        .map_err(|problem| type_mismatch("a batch", problem))
}

fn type_mismatch(what: &str, problem: ArrowError) -> Error {
    Error::mismatch(what, "rows of the declared type", problem)
}
