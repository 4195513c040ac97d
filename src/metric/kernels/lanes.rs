//! SIMD vectors of `f32` or `f64`, and loops over rows that use them.
//!
//! A row's last vector is read past its end and masked, so no row needs a scalar loop.

use std::f64::consts::{LN_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{SimdFloatElement, f32x16, f64x8};

use crate::value::Number;

pub(super) trait Float: Number + SimdFloatElement {
    /// One cache line of them.
    type Lanes<S: Simd>: SimdFloat<S, Element = Self>;
    const FRACTION_BITS: u32;
    const EXPONENT_BIAS: f64;
    /// An odd number of terms of the series in [`exp`] that reaches this type's precision.
    const TERMS: usize;

    /// The lanes as `f64`, with zeros to make up sixteen.
    fn widened<S: Simd>(lanes: Self::Lanes<S>) -> (f64x8<S>, f64x8<S>);
}

impl Float for f32 {
    type Lanes<S: Simd> = f32x16<S>;
    const FRACTION_BITS: u32 = 23;
    const EXPONENT_BIAS: f64 = 127.0;
    const TERMS: usize = 7;

    #[inline(always)]
    fn widened<S: Simd>(lanes: f32x16<S>) -> (f64x8<S>, f64x8<S>) {
        lanes.widen()
    }
}

impl Float for f64 {
    type Lanes<S: Simd> = f64x8<S>;
    const FRACTION_BITS: u32 = 52;
    const EXPONENT_BIAS: f64 = 1023.0;
    const TERMS: usize = 13;

    #[inline(always)]
    fn widened<S: Simd>(lanes: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
        (lanes, f64x8::splat(lanes.token(), 0.0))
    }
}

#[inline(always)]
pub(super) fn splat<S: Simd, T: Float>(simd: S, value: f64) -> T::Lanes<S> {
    T::Lanes::splat(simd, T::from_f64(value))
}

/// The vector `[0, 1, 2, ..]`.
#[inline(always)]
pub(super) fn lane_indices<S: Simd, T: Float>(simd: S) -> T::Lanes<S> {
    T::Lanes::from_fn(simd, |lane| T::from(lane as u8))
}

#[inline(always)]
pub(super) fn load<S: Simd, T: Float>(simd: S, values: &[T]) -> T::Lanes<S> {
    #[cold]
    #[inline(never)]
    fn padded<T: Float>(values: &[T]) -> [T; 16] {
        std::array::from_fn(|lane| values.get(lane).copied().unwrap_or_default())
    }
    match values.get(..T::Lanes::<S>::LEN) {
        Some(lanes) => T::Lanes::from_slice(simd, lanes),
        None => T::Lanes::from_slice(simd, &padded(values)[..T::Lanes::<S>::LEN]),
    }
}

/// Reduces rows that each fit in one vector, with `fill` in the lanes past their ends.
#[inline(always)]
pub(super) fn reduce_narrow_rows<S: Simd, T: Float, R>(
    simd: S,
    mut values: &[T],
    width: usize,
    fill: f64,
    results: &mut [R],
    reduce: impl Fn(T::Lanes<S>) -> R,
) {
    let inside = lane_indices::<S, T>(simd).simd_lt(T::from(width as u8));
    for result in results {
        *result = reduce(inside.select(load(simd, values), splat::<S, T>(simd, fill)));
        values = &values[width..];
    }
}

/// Pairs each row in the first half with one in the second. With an odd count, the middle row is in
/// two pairs.
///
/// Reading two distant rows side by side keeps more of memory's bandwidth busy than reading one.
#[inline(always)]
pub(super) fn row_pairs(rows: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..rows.div_ceil(2)).map(move |row| [row, row + rows / 2])
}

/// Folds two rows a vector at a time, with `fill` in the lanes past their ends.
#[inline(always)]
pub(super) fn fold_row_pair<S: Simd, T: Float, A>(
    simd: S,
    [first, second]: [&[T]; 2],
    width: usize,
    fill: f64,
    [mut first_state, mut second_state]: [A; 2],
    step: impl Fn(&mut A, T::Lanes<S>),
) -> [A; 2] {
    let len = T::Lanes::<S>::LEN;
    let full_len = (width - 1) / len * len;
    let ((first, first_tail), (second, second_tail)) =
        (first.split_at(full_len), second.split_at(full_len));
    for (first, second) in first.chunks_exact(len).zip(second.chunks_exact(len)) {
        step(&mut first_state, T::Lanes::from_slice(simd, first));
        step(&mut second_state, T::Lanes::from_slice(simd, second));
    }
    let inside = lane_indices::<S, T>(simd).simd_lt(T::from((width - full_len) as u8));
    step(&mut first_state, inside.select(load(simd, first_tail), splat::<S, T>(simd, fill)));
    step(&mut second_state, inside.select(load(simd, second_tail), splat::<S, T>(simd, fill)));
    [first_state, second_state]
}

/// For each row of a pair, the slice from its start to the end of `values`.
#[inline(always)]
pub(super) fn row_tails<T>(values: &[T], width: usize, [first, second]: [usize; 2]) -> [&[T]; 2] {
    [&values[first * width..], &values[second * width..]]
}

/// `exp(x)`, for `x` whose result is a normal number.
#[inline(always)]
pub(super) fn exp<S: Simd, T: Float>(simd: S, x: T::Lanes<S>) -> T::Lanes<S> {
    /// The Taylor series of `2^x`.
    const SERIES: [f64; 13] = {
        let (mut terms, mut n) = ([1.0; 13], 1);
        while n < terms.len() {
            terms[n] = terms[n - 1] * LN_2 / n as f64;
            n += 1;
        }
        terms
    };
    // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
    let rounder = 1.5 * (1u64 << T::FRACTION_BITS) as f64 + T::EXPONENT_BIAS;
    let biased = x.mul_add(T::from_f64(LOG2_E), T::from_f64(rounder));
    let rest = x.mul_sub(T::from_f64(LOG2_E), biased - T::from_f64(rounder));
    // Two terms a step halve the chain of dependent multiplications, which is what limits speed.
    let (square, mut series) = (rest * rest, splat::<S, T>(simd, SERIES[T::TERMS - 1]));
    for pair in SERIES[..T::TERMS - 1].rchunks_exact(2) {
        series = series.mul_add(square, rest.mul_add(T::from_f64(pair[1]), T::from_f64(pair[0])));
    }
    series * T::Lanes::from_bits(biased.to_bits() << T::FRACTION_BITS)
}
