//! Conversion between element types that never changes a value silently.

use std::fmt;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Buffer;
use crate::cpu;
use crate::error::Result;
use crate::schema::{DType, Element, with_number};

/// Which values may be rounded on conversion to a float type. Conversion to an integer type is
/// always exact, or an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// Round anything, as IEEE 754 does.
    Any,
    /// Round floats, but refuse an integer that would change and a number that would overflow.
    FloatsOnly,
}

/// An element that the new type cannot hold.
#[derive(Debug)]
pub(crate) struct CastError {
    pub(crate) at: usize,
    value: String,
    dtype: DType,
}

impl fmt::Display for CastError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} does not fit {}", self.value, self.dtype)
    }
}

/// The conversions that all element types share.
pub(crate) trait Number: Element + Pod + fmt::Display + PartialOrd {
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    /// The value, if it is a whole number.
    fn to_whole(self) -> Option<i128>;
    /// Rounds to a float type; truncates and saturates to an integer type.
    fn from_f64(value: f64) -> Self;
    /// Rounds to a float type; wraps to an integer type.
    fn from_whole(value: i128) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*: |$x:ident| $f32:expr, $f64:expr, $whole:expr, $from_f64:expr, $from_whole:expr) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Number for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 { let $x = self; $f32 }
            #[inline(always)]
            fn to_f64(self) -> f64 { let $x = self; $f64 }
            #[inline(always)]
            fn to_whole(self) -> Option<i128> { let $x = self; $whole }
            #[inline(always)]
            fn from_f64($x: f64) -> Self { $from_f64 }
            #[inline(always)]
            fn from_whole($x: i128) -> Self { $from_whole }
        }
    )*};
}

fn whole(x: f64) -> Option<i128> {
    (x.fract() == 0.0).then_some(x as i128)
}

numbers!(u8, i8, u16, i16, u32, i32, u64, i64: |x| x as f32, x as f64, Some(x as i128), x as _, x as _);
numbers!(f32, f64: |x| x as f32, x as f64, whole(x as f64), x as _, x as _);
numbers!(f16, bf16: |x| x.into(), x.into(), whole(x.into()), Self::from_f64(x), Self::from_f64(x as f64));

/// Converts the elements of `source` into `target`, which has room for exactly as many.
pub(crate) fn convert(
    from: DType,
    source: &[u8],
    to: DType,
    target: &mut [u8],
    rounding: Rounding,
) -> Result<(), CastError> {
    let narrow = from.size() <= 2;
    match (from, to) {
        _ if source.is_empty() => {}
        _ if from == to => target.copy_from_slice(source),
        (DType::F16, DType::F32) => {
            cast_slice::<_, f16>(source).convert_to_f32_slice(cast_slice_mut(target))
        }
        (DType::F32, DType::F16) if rounding == Rounding::Any => {
            cast_slice_mut::<_, f16>(target).convert_from_f32_slice(cast_slice(source));
        }
        (DType::F32, DType::BF16) if rounding == Rounding::Any => {
            cast_slice_mut::<_, bf16>(target).convert_from_f32_slice(cast_slice(source));
        }
        (_, DType::F32) if narrow || rounding == Rounding::Any => with_number!(from, T => {
            let (source, target) = (cast_slice::<_, T>(source), cast_slice_mut(target));
            dispatch!(cpu::level(), simd => to_f32(simd, source, target));
        }),
        (DType::U8, DType::I64) => widen::<u8>(source, target),
        (DType::U16, DType::I64) => widen::<u16>(source, target),
        (DType::U32, DType::I64) => widen::<u32>(source, target),
        (DType::I32, DType::I64) => widen::<i32>(source, target),
        _ => with_number!(from, A => with_number!(to, B => {
            convert_checked::<A, B>(cast_slice(source), cast_slice_mut(target), to, rounding)?
        })),
    }
    Ok(())
}

/// Converts into a new buffer. The outer error is a failed allocation.
pub(crate) fn convert_all(
    from: DType,
    source: &[u8],
    to: DType,
    rounding: Rounding,
) -> Result<Result<Buffer<'static>, CastError>> {
    let mut target = Buffer::zeroed(source.len() / from.size() * to.size())?;
    Ok(convert(from, source, to, target.to_mut(), rounding).map(|()| target))
}

#[simd]
fn to_f32<S: Simd, T: Number>(_: S, source: &[T], target: &mut [f32]) {
    for (to, from) in target.iter_mut().zip(source) {
        *to = from.to_f32();
    }
}

fn widen<T: Pod + Into<i64>>(source: &[u8], target: &mut [u8]) {
    #[simd]
    fn run<S: Simd, T: Copy + Into<i64>>(_: S, source: &[T], target: &mut [i64]) {
        for (to, &from) in target.iter_mut().zip(source) {
            *to = from.into();
        }
    }
    dispatch!(cpu::level(), simd => run::<_, T>(simd, cast_slice(source), cast_slice_mut(target)));
}

fn convert_checked<A: Number, B: Number>(
    source: &[A],
    target: &mut [B],
    dtype: DType,
    rounding: Rounding,
) -> Result<(), CastError> {
    for (at, (to, &from)) in target.iter_mut().zip(source).enumerate() {
        let fits = if B::DTYPE.is_float() && (A::DTYPE.is_float() || rounding == Rounding::Any) {
            *to = B::from_f64(from.to_f64());
            rounding == Rounding::Any || to.to_f64().is_finite() || !from.to_f64().is_finite()
        } else {
            from.to_whole().is_some_and(|whole| {
                *to = B::from_whole(whole);
                to.to_whole() == Some(whole) && (dtype != DType::Bool || whole <= 1)
            })
        };
        if !fits {
            return Err(CastError { at, value: from.to_string(), dtype });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cast<A: Number, B: Number>(values: &[A], rounding: Rounding) -> Result<Vec<B>, String> {
        let converted = convert_all(A::DTYPE, cast_slice(values), B::DTYPE, rounding).unwrap();
        converted.map(|buffer| buffer.cast().to_vec()).map_err(|error| error.to_string())
    }

    #[test]
    fn integer_types_take_only_what_they_hold() {
        assert_eq!(cast::<i64, u8>(&[0, 255], Rounding::Any), Ok(vec![0, 255]));
        assert_eq!(cast::<i64, u8>(&[256], Rounding::Any).unwrap_err(), "256 does not fit u8");
        assert_eq!(cast::<i8, u64>(&[-1], Rounding::Any).unwrap_err(), "-1 does not fit u64");
        assert_eq!(cast::<f32, i32>(&[1.5], Rounding::Any).unwrap_err(), "1.5 does not fit i32");
        assert!(cast::<f32, i32>(&[f32::NAN], Rounding::Any).is_err());
        assert!(cast::<f64, i64>(&[1e300], Rounding::Any).is_err());
    }

    #[test]
    fn floats_round_but_integers_and_overflows_are_refused() {
        assert_eq!(cast::<f64, f32>(&[0.1], Rounding::FloatsOnly), Ok(vec![0.1]));
        assert!(cast::<f64, f32>(&[1e300], Rounding::FloatsOnly).is_err());
        assert!(cast::<i64, f32>(&[25_130_987], Rounding::FloatsOnly).is_err());
        assert_eq!(cast::<i64, f32>(&[25_130_987], Rounding::Any), Ok(vec![25_130_988.0]));
    }

    #[test]
    fn every_vector_path_agrees_with_the_scalar_one() {
        cpu::at_every_level(|| {
            for len in 0..200 {
                let values: Vec<i32> = (0..len).map(|i| (i - 90) * 1_000_003).collect();
                let floats = values.iter().map(|&value| value as f32).collect();
                assert_eq!(cast::<i32, f32>(&values, Rounding::Any), Ok(floats));
                let wide = values.iter().map(|&value| i64::from(value)).collect();
                assert_eq!(cast::<i32, i64>(&values, Rounding::Any), Ok(wide));
            }
        });
    }
}
