//! Rows that differ in length: ragged lists, sparse rows, text and bytes.

use std::ops::Range;

use super::{Buffer, Rounding, Tensor, convert_all};
use crate::error::{Error, Result};
use crate::schema::DType;

fn spans(offsets: &[i64]) -> impl ExactSizeIterator<Item = Range<usize>> {
    offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

/// Lists of any length, laid end to end.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ragged {
    /// All rows' items.
    pub values: Tensor<'static>,
    /// Row `i` is items `offsets[i]..offsets[i + 1]`.
    pub offsets: Vec<i64>,
}

impl Ragged {
    /// Checks that `offsets` rise from 0 to the number of items.
    pub fn new(values: Tensor<'_>, offsets: Vec<i64>) -> Result<Self> {
        check_offsets(&offsets, values.len())?;
        Ok(Self { values: values.cast(values.dtype())?, offsets })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each row's items.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Tensor<'_>> {
        spans(&self.offsets).map(|items| self.values.rows(items))
    }

    /// Each row's number of items.
    pub fn lengths(&self) -> Vec<i64> {
        spans(&self.offsets).map(|items| items.len() as i64).collect()
    }

    /// One array of rows × `length` items, with `fill` after each row's end.
    ///
    /// `length` defaults to the longest row's; longer rows are cut to it.
    pub fn padded(&self, fill: f64, length: Option<usize>) -> Result<Tensor<'static>> {
        let dtype = self.values.dtype();
        let longest = || spans(&self.offsets).map(|items| items.len()).max().unwrap_or(0);
        let length = length.unwrap_or_else(longest);
        let fill = convert_all(DType::F64, bytemuck::bytes_of(&fill), dtype, Rounding::Any)?
            .map_err(|error| Error::usage(format!("the fill value {error}")))?;
        let shape = [&[self.len(), length], self.values.shape().get(1..).unwrap_or(&[])].concat();
        let row_bytes = shape[1..].iter().fold(dtype.size(), |all, &size| all.saturating_mul(size));
        let mut padded = Buffer::zeroed(row_bytes.saturating_mul(self.len()))?;
        for (to, row) in padded.to_mut().chunks_exact_mut(row_bytes.max(1)).zip(self.iter()) {
            let (items, rest) = to.split_at_mut(row.as_bytes().len().min(row_bytes));
            items.copy_from_slice(&row.as_bytes()[..items.len()]);
            if fill.iter().any(|&byte| byte != 0) {
                rest.chunks_exact_mut(fill.len()).for_each(|to| to.copy_from_slice(&fill));
            }
        }
        Ok(Tensor::new(dtype, shape, padded))
    }
}

fn check_offsets(offsets: &[i64], items: usize) -> Result<()> {
    if offsets.first() == Some(&0) && offsets.last() == Some(&(items as i64)) && offsets.is_sorted()
    {
        return Ok(());
    }
    Err(Error::usage(format!("offsets must rise from 0 to the number of items, {items}")))
}

/// Sparse rows in CSR form.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sparse {
    /// The stored values.
    pub data: Tensor<'static>,
    /// Each stored value's place in its row, as `i32`.
    pub indices: Tensor<'static>,
    /// Row `i` is entries `indptr[i]..indptr[i + 1]`.
    pub indptr: Vec<i64>,
    /// The number of places in a row.
    pub width: usize,
}

impl Sparse {
    /// Checks that the three arrays describe rows of this `width`.
    pub fn new(data: Tensor<'_>, indices: &[i32], indptr: Vec<i64>, width: usize) -> Result<Self> {
        check_offsets(&indptr, indices.len())?;
        if data.shape() != [indices.len()] || indices.iter().any(|&index| index as usize >= width) {
            return Err(Error::usage(format!(
                "each value needs one index below the width, {width}"
            )));
        }
        let indices = Tensor::from(indices).cast(DType::I32)?;
        Ok(Self { data: data.cast(data.dtype())?, indices, indptr, width })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.indptr.len() - 1
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each row's indices and values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[i32], Tensor<'_>)> {
        let indices = self.indices.buffer.cast::<i32>();
        spans(&self.indptr).map(|entries| (&indices[entries.clone()], self.data.rows(entries)))
    }

    /// The rows as one dense array of rows × width.
    #[doc(alias = "toarray")]
    pub fn to_dense(&self) -> Result<Tensor<'static>> {
        let (dtype, size) = (self.data.dtype(), self.data.dtype().size());
        let row_bytes = self.width.saturating_mul(size);
        let mut dense = Buffer::zeroed(self.len().saturating_mul(row_bytes))?;
        let mut rows = dense.to_mut().chunks_mut(row_bytes.max(1)).zip(self.iter());
        for span in super::spans(self.len(), row_bytes) {
            for (to, (indices, values)) in rows.by_ref().take(span?.len()) {
                for (&index, value) in indices.iter().zip(values.as_bytes().chunks_exact(size)) {
                    to[index as usize * size..][..size].copy_from_slice(value);
                }
            }
        }
        Ok(Tensor::new(dtype, vec![self.len(), self.width], dense))
    }
}

/// Byte strings, one a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Blobs {
    pub(crate) bytes: Buffer<'static>,
    pub(crate) offsets: Vec<i64>,
}

impl Blobs {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of all rows together.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// One row's bytes, or `None` past the end.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        spans(self.offsets.get(row..)?).next().map(|bytes| &self.bytes[bytes])
    }

    /// Each row's bytes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        spans(&self.offsets).map(|bytes| &self.bytes[bytes])
    }
}

/// Strings, one a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Text(pub(crate) Blobs);

impl Text {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes of all rows together.
    pub fn byte_len(&self) -> usize {
        self.0.byte_len()
    }

    /// One row's text, or `None` past the end.
    pub fn get(&self, row: usize) -> Option<&str> {
        self.0.get(row).map(checked_text)
    }

    /// Each row's text.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(checked_text)
    }
}

fn checked_text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("text is checked when it is gathered")
}
