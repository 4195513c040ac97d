//! A tensor seen as vectors along one axis, and read as floats a tile at a time.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Floats;
use crate::error::{Error, Result};
use crate::schema::{DType, with_number};
use crate::value::{Number, Rounding, Tensor, convert};

/// An aligned buffer for a converted tile.
pub(super) type Scratch = Vec<u64>;

/// A vector's position is its flat index in the tensor's shape without that axis.
#[derive(Clone, Copy)]
pub(super) struct Vectors<'a> {
    dtype: DType,
    bytes: &'a [u8],
    /// Elements in a vector.
    pub(super) width: usize,
    /// The distance between consecutive elements of a vector, in elements.
    stride: usize,
}

impl<'a> Vectors<'a> {
    /// Each run of `width` elements.
    pub(super) fn runs(tensor: &'a Tensor<'_>, width: usize) -> Result<Self> {
        if tensor.as_bytes().is_empty() {
            return Err(Error::usage(format!("rows of shape {:?} hold nothing", tensor.shape())));
        }
        Ok(Self { dtype: tensor.dtype(), bytes: tensor.as_bytes(), width, stride: 1 })
    }

    /// The vectors along `axis`, and the shape of their positions.
    pub(super) fn along(tensor: &'a Tensor<'_>, axis: isize) -> Result<(Self, Vec<usize>)> {
        let mut shape = tensor.shape().to_vec();
        let at = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
        let at = at.filter(|&at| at < shape.len()).ok_or_else(|| {
            Error::usage(format!("predictions of shape {shape:?} have no axis {axis}"))
        })?;
        let vectors = Self::runs(tensor, shape.remove(at))?;
        Ok((Self { stride: shape[at..].iter().product(), ..vectors }, shape))
    }

    /// The same vectors of another tensor of this shape.
    pub(super) fn with_data_of(&self, tensor: &'a Tensor<'_>) -> Self {
        Self { dtype: tensor.dtype(), bytes: tensor.as_bytes(), ..*self }
    }

    pub(super) fn positions(&self) -> usize {
        self.bytes.len() / self.dtype.size() / self.width
    }

    /// The tile's vectors end to end, in the narrowest float type that holds them. Later elements
    /// may follow, which kernels use to read ahead.
    pub(super) fn floats<'s>(&'s self, tile: Range<usize>, scratch: &'s mut Scratch) -> Floats<'s> {
        if self.dtype == DType::F32 || self.dtype.size() <= 2 {
            Floats::F32(self.read(tile, scratch))
        } else {
            Floats::F64(self.read(tile, scratch))
        }
    }

    /// Exactly the tile's vectors, end to end.
    pub(super) fn doubles<'s>(&'s self, tile: Range<usize>, scratch: &'s mut Scratch) -> &'s [f64] {
        &self.read(tile.clone(), scratch)[..tile.len() * self.width]
    }

    fn read<'s, T: Number>(&'s self, tile: Range<usize>, scratch: &'s mut Scratch) -> &'s [T] {
        let (size, len) = (self.dtype.size(), tile.len() * self.width);
        let tail = &self.bytes[tile.start * self.width * size..];
        if self.stride == 1 && self.dtype == T::DTYPE {
            return cast_slice(tail);
        }
        scratch.resize((len * size_of::<T>()).div_ceil(size_of::<u64>()), 0);
        let target: &mut [T] = &mut cast_slice_mut(scratch)[..len];
        if self.stride == 1 {
            let source = &tail[..len * size];
            convert(self.dtype, source, T::DTYPE, cast_slice_mut(target), Rounding::Any)
                .expect("a float type takes any number");
        } else {
            with_number!(self.dtype, A => self.transpose::<A, T>(tile, target));
        }
        target
    }

    fn transpose<A: Number, T: Number>(&self, mut tile: Range<usize>, mut target: &mut [T]) {
        let Self { width, stride, .. } = *self;
        while !tile.is_empty() {
            let (block, first) = (tile.start / stride, tile.start % stride);
            let count = tile.len().min(stride - first);
            let source = &cast_slice::<_, A>(self.bytes)[block * width * stride + first..];
            for element in 0..width {
                let places = target[element..].iter_mut().step_by(width);
                for (to, from) in places.zip(&source[element * stride..][..count]) {
                    *to = T::from_f64(from.to_f64());
                }
            }
            tile.start += count;
            target = &mut target[count * width..];
        }
    }
}

/// A shape without its later axes of size 1, so that `[n, 1]` and `[n]` compare equal.
pub(super) fn squeezed(shape: &[usize]) -> Vec<usize> {
    let later = shape.iter().skip(1).filter(|&&size| size != 1);
    shape.first().or(Some(&1)).into_iter().chain(later).copied().collect()
}

/// `value` as a float type holds it, so that an `f32` 0.7 counts as at least 0.7.
pub(super) fn rounded(value: f64, dtype: DType) -> f64 {
    if dtype.is_float() { with_number!(dtype, T => T::from_f64(value).to_f64()) } else { value }
}
