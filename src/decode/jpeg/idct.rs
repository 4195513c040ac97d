//! The inverse DCT (IDCT) of Loeffler, Ligtenberg and Moschytz.
//!
//! Its constants and its rounding are those of libjpeg's accurate integer method, so that pixels
//! equal Pillow's and torchvision's.

use fearless_simd::prelude::*;
use fearless_simd::{i32x8, u8x32, u32x8};

use super::huffman::Block;
use crate::decode::lanes::{to_bytes, transposed};

/// The fractional bits of the constants.
const CONST_BITS: u32 = 13;
/// The fractional bits that are kept between the two passes.
const PASS1_BITS: u32 = 2;
/// The two passes also leave a factor of eight.
const LAST_SHIFT: u32 = CONST_BITS + PASS1_BITS + 3;

/// The most that the magnitudes in a column of coefficients may add up to. libjpeg's vector code
/// holds the sum of two results of the first pass in 16 bits, and that pass multiplies by up to 5.55.
const MAX_COLUMN: u32 = 2950;

const fn fixed(value: f64) -> i32 {
    (value * (1 << CONST_BITS) as f64 + 0.5) as i32
}

/// Eight transforms side by side, with `offset` added to every result.
#[inline(always)]
fn pass<S: Simd>(x: [i32x8<S>; 8], offset: i32) -> [i32x8<S>; 8] {
    let shared = (x[2] + x[6]) * fixed(0.541_196_100);
    let (wide, narrow) =
        (shared + x[2] * fixed(0.765_366_865), shared - x[6] * fixed(1.847_759_065));
    let (sum, difference) =
        (((x[0] + x[4]) << CONST_BITS) + offset, ((x[0] - x[4]) << CONST_BITS) + offset);
    let even = [sum + wide, difference + narrow, difference - narrow, sum - wide];

    let shared = (x[7] + x[3] + (x[5] + x[1])) * fixed(1.175_875_602);
    let (x73, x51) = (
        shared - (x[7] + x[3]) * fixed(1.961_570_560),
        shared - (x[5] + x[1]) * fixed(0.390_180_644),
    );
    let (x71, x53) = ((x[7] + x[1]) * fixed(0.899_976_223), (x[5] + x[3]) * fixed(2.562_915_447));
    let odd = [
        x[1] * fixed(1.501_321_110) - x71 + x51,
        x[3] * fixed(3.072_711_026) - x53 + x73,
        x[5] * fixed(2.053_119_869) - x53 + x51,
        x[7] * fixed(0.298_631_336) - x71 + x73,
    ];
    let mut result = x;
    for i in 0..4 {
        (result[i], result[7 - i]) = (even[i] + odd[i], even[i] - odd[i]);
    }
    result
}

/// Dequantises and transforms a block, and writes its pixels as eight rows that are `stride` apart.
///
/// `None` if the coefficients are so large that libjpeg may overflow, as in a damaged file.
#[inline(always)]
pub(super) fn write<S: Simd>(
    simd: S,
    block: &Block,
    quant_table: &Block,
    to: &mut [[u8; 8]],
    stride: usize,
) -> Option<()> {
    let (mut rows, mut columns) = ([i32x8::splat(simd, 0); 8], u32x8::splat(simd, 0));
    for (y, row) in rows.iter_mut().enumerate() {
        *row = i32x8::from_slice(simd, &block[8 * y..][..8])
            * i32x8::from_slice(simd, &quant_table[8 * y..][..8]);
        columns += row.abs().bitcast::<u32x8<S>>();
    }
    if columns.simd_gt(MAX_COLUMN).any_true() {
        return None;
    }
    rows = pass(rows, 1 << (CONST_BITS - PASS1_BITS - 1));
    for row in &mut rows {
        *row >>= CONST_BITS - PASS1_BITS;
    }
    let [a, b, c, d, e, f, g, h] =
        pass(transposed(rows), (128 << LAST_SHIFT) + (1 << (LAST_SHIFT - 1)));
    let left: u32x8<S> = to_bytes::<S, LAST_SHIFT>([a, b, c, d]).bitcast();
    let (upper, lower) =
        left.interleave(to_bytes::<S, LAST_SHIFT>([e, f, g, h]).bitcast::<u32x8<S>>());
    let halves = [upper.bitcast::<u8x32<S>>().to_array(), lower.bitcast::<u8x32<S>>().to_array()];
    let to = &mut to[..=7 * stride];
    for (y, row) in halves.as_flattened().as_chunks().0.iter().enumerate() {
        to[y * stride] = *row;
    }
    Some(())
}
