//! Vector kernels that reduce each row of a tile to one number.
//!
//! A row's last vector is read past its end and masked, so a narrow row needs no scalar loop.

use std::f64::consts::{LN_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{SimdFloatElement, dispatch, f32x16, f64x8};
use fearless_simd_macros::simd;

use crate::cpu;
use crate::value::Number;

/// How far ahead of the kernel its input is asked for.
const PREFETCH_BYTES: usize = 2048;
/// Exponentials that are computed together, in the first-level cache.
const GROUP_ELEMENTS: usize = 1024;
/// Larger exponents could overflow a sum.
const MAX_EXPONENT: f64 = 64.0;

/// Rows end to end. More elements may follow the last row.
#[derive(Clone, Copy)]
pub(super) enum Floats<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

macro_rules! run {
    ($floats:expr, $kernel:ident($($argument:expr),*)) => {
        match $floats {
            Floats::F32(values) => dispatch!(cpu::level(), simd => $kernel(simd, values, $($argument),*)),
            Floats::F64(values) => dispatch!(cpu::level(), simd => $kernel(simd, values, $($argument),*)),
        }
    };
}

impl Floats<'_> {
    #[inline(always)]
    pub(super) fn get(self, element: usize) -> f64 {
        match self {
            Self::F32(values) => values[element].into(),
            Self::F64(values) => values[element],
        }
    }

    /// The rows from `row` on.
    pub(super) fn skip(self, row: usize, width: usize) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[row * width..]),
            Self::F64(values) => Self::F64(&values[row * width..]),
        }
    }

    /// The place of each row's first NaN, or else of its first maximum.
    pub(super) fn argmax(self, width: usize, places: &mut [i64]) {
        run!(self, argmax(width, places));
    }

    /// How many of each row's elements come before the one at its id, in the order of
    /// [`Self::argmax`]. A row with a negative id is skipped.
    pub(super) fn ranks(self, width: usize, ids: &[i64], into: &mut [i64]) {
        run!(self, ranks(width, ids, into));
    }

    /// Each row's sum of `exp(x - row[id])` over its other elements. A negative id counts as 0.
    /// The sum is NaN where a difference is NaN or large enough to risk overflow.
    pub(super) fn odds_against(self, width: usize, ids: &[i64], sums: &mut [f64]) {
        run!(self, odds_against(width, ids, sums));
    }

    /// Each row's sum of squares, or else of magnitudes, computed in `f64`.
    pub(super) fn magnitudes(self, width: usize, squared: bool, sums: &mut [f64]) {
        run!(self, magnitudes(width, squared, sums));
    }
}

trait Float: Number + SimdFloatElement {
    /// One cache line of them.
    type Lanes<S: Simd>: SimdFloat<S, Element = Self>;
    const FRACTION_BITS: u32;
    const EXPONENT_BIAS: f64;
    /// An odd number of terms of the series in [`exp`] that reaches this type's precision.
    const TERMS: usize;

    /// Maps the lanes to `f64` and adds them into eight.
    fn widened<S: Simd>(lanes: Self::Lanes<S>, map: impl Fn(f64x8<S>) -> f64x8<S>) -> f64x8<S>;
}

impl Float for f32 {
    type Lanes<S: Simd> = f32x16<S>;
    const FRACTION_BITS: u32 = 23;
    const EXPONENT_BIAS: f64 = 127.0;
    const TERMS: usize = 7;

    #[inline(always)]
    fn widened<S: Simd>(lanes: f32x16<S>, map: impl Fn(f64x8<S>) -> f64x8<S>) -> f64x8<S> {
        let (low, high) = lanes.widen();
        map(low) + map(high)
    }
}

impl Float for f64 {
    type Lanes<S: Simd> = f64x8<S>;
    const FRACTION_BITS: u32 = 52;
    const EXPONENT_BIAS: f64 = 1023.0;
    const TERMS: usize = 13;

    #[inline(always)]
    fn widened<S: Simd>(lanes: f64x8<S>, map: impl Fn(f64x8<S>) -> f64x8<S>) -> f64x8<S> {
        map(lanes)
    }
}

#[inline(always)]
fn splat<S: Simd, T: Float>(simd: S, value: f64) -> T::Lanes<S> {
    T::Lanes::splat(simd, T::from_f64(value))
}

/// Each lane's number.
#[inline(always)]
fn numbers<S: Simd, T: Float>(simd: S) -> T::Lanes<S> {
    T::Lanes::from_fn(simd, |lane| T::from(lane as u8))
}

#[inline(always)]
fn load<S: Simd, T: Float>(simd: S, values: &[T]) -> T::Lanes<S> {
    #[cold]
    fn padded<T: Float>(values: &[T]) -> [T; 16] {
        std::array::from_fn(|lane| values.get(lane).copied().unwrap_or_default())
    }
    match values.get(..T::Lanes::<S>::LEN) {
        Some(lanes) => T::Lanes::from_slice(simd, lanes),
        None => T::Lanes::from_slice(simd, &padded(values)[..T::Lanes::<S>::LEN]),
    }
}

/// Visits the first `width` of `values` a vector at a time, with `fill` in the lanes past them.
#[inline(always)]
fn visit<S: Simd, T: Float>(
    simd: S,
    values: &[T],
    width: usize,
    fill: f64,
    mut each: impl FnMut(T::Lanes<S>),
) {
    let len = T::Lanes::<S>::LEN;
    let fetch =
        |lanes: &[T]| cpu::prefetch_line(lanes.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES));
    let (wholes, last) = values.split_at((width - 1) / len * len);
    for lanes in wholes.chunks_exact(len) {
        fetch(lanes);
        each(T::Lanes::from_slice(simd, lanes));
    }
    fetch(last);
    let inside = numbers::<S, T>(simd).simd_lt(T::from((width - wholes.len()) as u8));
    each(inside.select(load(simd, last), splat::<S, T>(simd, fill)));
}

fn is_nan<T: Float>(value: &T) -> bool {
    value.to_f64().is_nan()
}

#[simd]
fn argmax<S: Simd, T: Float>(simd: S, values: &[T], width: usize, places: &mut [i64]) {
    for (row, place) in places.iter_mut().enumerate() {
        let row = &values[row * width..];
        let mut largest = splat::<S, T>(simd, f64::NEG_INFINITY);
        let mut nans = largest.is_nan();
        visit(
            simd,
            row,
            width,
            f64::NEG_INFINITY,
            #[inline(always)]
            |lanes| {
                largest = largest.max(lanes);
                nans |= lanes.is_nan();
            },
        );
        if nans.any_true() {
            *place = row.iter().position(is_nan).unwrap_or(0) as i64;
            continue;
        }
        // The maximum lies in the row, so it is found before any lane past the end.
        let (largest, mut start) = (largest.reduce_max(), 0);
        *place = loop {
            let found = load(simd, &row[start..]).simd_eq(largest).to_bitmask();
            if found != 0 {
                break start as i64 + i64::from(found.trailing_zeros());
            }
            start += T::Lanes::<S>::LEN;
        };
    }
}

#[simd]
fn ranks<S: Simd, T: Float>(simd: S, values: &[T], width: usize, ids: &[i64], into: &mut [i64]) {
    for (row, (&id, rank)) in ids.iter().zip(into).enumerate() {
        let Ok(id) = usize::try_from(id) else { continue };
        let row = &values[row * width..];
        let own = row[id];
        if is_nan(&own) {
            *rank = row[..id].iter().filter(|value| is_nan(*value)).count() as i64;
            continue;
        }
        // Counting the losers makes a NaN win, and leaves out the lanes past the end.
        let (mut losers, mut start) = (0, 0);
        visit(
            simd,
            row,
            width,
            f64::NAN,
            #[inline(always)]
            |lanes| {
                let later = !0 << id.saturating_sub(start).min(T::Lanes::<S>::LEN);
                let lost =
                    lanes.simd_lt(own).to_bitmask() | lanes.simd_eq(own).to_bitmask() & later;
                losers += i64::from(lost.count_ones());
                start += T::Lanes::<S>::LEN;
            },
        );
        *rank = width as i64 - losers;
    }
}

/// `exp(x)`, for `x` whose result is a normal number.
#[inline(always)]
fn exp<S: Simd, T: Float>(simd: S, x: T::Lanes<S>) -> T::Lanes<S> {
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

/// Works on a few rows at a time in three short loops, so that the exponentials fill whole vectors
/// however narrow the rows are.
#[simd]
fn odds_against<S: Simd, T: Float>(
    simd: S,
    values: &[T],
    width: usize,
    ids: &[i64],
    sums: &mut [f64],
) {
    let (len, group) = (T::Lanes::<S>::LEN, (GROUP_ELEMENTS / width).clamp(1, ids.len().max(1)));
    let negligible = T::from_f64((2.0 - T::EXPONENT_BIAS) * LN_2);
    let (wholes, mut terms) = ((width - 1) / len * len, vec![T::default(); group * width + len]);
    for (number, (ids, sums)) in ids.chunks(group).zip(sums.chunks_mut(group)).enumerate() {
        let rows = &values[number * group * width..];
        for (row, &id) in ids.iter().enumerate() {
            let own = row * width + id.max(0) as usize;
            let (logit, last) = (rows[own], row * width + wholes);
            let pairs = (terms[row * width..last].chunks_exact_mut(len))
                .zip(rows[row * width..last].chunks_exact(len));
            for (to, from) in pairs {
                (T::Lanes::from_slice(simd, from) - logit).store_slice(to);
            }
            (load(simd, &rows[last..]) - logit).store_slice(&mut terms[last..last + len]);
            // The label adds nothing, unless it is infinite or NaN.
            terms[own] = logit * T::default() + T::from_f64(f64::NEG_INFINITY);
        }
        let used = (ids.len() * width).next_multiple_of(len);
        for (at, lanes) in terms[..used].chunks_exact_mut(len).enumerate() {
            cpu::prefetch_line(rows.as_ptr().wrapping_add(used + at * len).cast());
            let x = T::Lanes::from_slice(simd, lanes);
            let too_large = x.simd_gt(T::from_f64(MAX_EXPONENT));
            let outside = too_large.select(splat::<S, T>(simd, f64::NAN), splat::<S, T>(simd, 0.0));
            (too_large | x.simd_lt(negligible))
                .select(outside, exp::<S, T>(simd, x))
                .store_slice(lanes);
        }
        if width > GROUP_ELEMENTS {
            magnitudes(simd, &terms, width, false, sums);
        } else {
            short_sums(simd, &terms, width, sums);
        }
    }
}

/// Sums rows that are short enough to lose nothing much in their own type.
#[simd]
fn short_sums<S: Simd, T: Float>(simd: S, values: &[T], width: usize, sums: &mut [f64]) {
    for (row, sum) in sums.iter_mut().enumerate() {
        let mut total = splat::<S, T>(simd, 0.0);
        visit(
            simd,
            &values[row * width..],
            width,
            0.0,
            #[inline(always)]
            |lanes| total += lanes,
        );
        *sum = total.reduce_sum().to_f64();
    }
}

#[simd]
fn magnitudes<S: Simd, T: Float>(
    simd: S,
    values: &[T],
    width: usize,
    squared: bool,
    sums: &mut [f64],
) {
    for (row, sum) in sums.iter_mut().enumerate() {
        let (row, mut total) = (&values[row * width..], f64x8::splat(simd, 0.0));
        if squared {
            visit(
                simd,
                row,
                width,
                0.0,
                #[inline(always)]
                |lanes| {
                    total += T::widened(
                        lanes,
                        #[inline(always)]
                        |x| x * x,
                    );
                },
            );
        } else {
            visit(
                simd,
                row,
                width,
                0.0,
                #[inline(always)]
                |lanes| {
                    total += T::widened(
                        lanes.abs(),
                        #[inline(always)]
                        |x| x,
                    );
                },
            );
        }
        *sum = total.reduce_sum();
    }
}

#[cfg(test)]
mod tests;
