//! Moving values between the lanes of vectors.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u8x32, u32x8};

/// Swaps the rows and columns of a square, whose side is a power of two.
#[inline(always)]
pub(super) fn transposed<S: Simd, V: SimdBase<S>, const SIDE: usize>(
    mut rows: [V; SIDE],
) -> [V; SIDE] {
    for _ in 0..SIDE.ilog2() {
        let before = rows;
        for i in 0..SIDE / 2 {
            (rows[2 * i], rows[2 * i + 1]) = before[i].interleave(before[i + SIDE / 2]);
        }
    }
    rows
}

/// The low half of each lane of `low`, and the high half of each of `high`.
#[inline(always)]
pub(super) fn join<S: Simd>(low: u32x8<S>, high: u32x8<S>) -> u32x8<S> {
    (low & 0xffff) | (high & 0xffff_0000)
}

/// Drops `SHIFT` bits and clamps. Byte `4 * i + j` of the result is from lane `i` of vector `j`.
///
/// It uses masks and shifts, since shuffles across a whole vector are slower.
#[inline(always)]
pub(super) fn to_bytes<S: Simd, const SHIFT: u32>([a, b, c, d]: [i32x8<S>; 4]) -> u8x32<S> {
    let (up, down) = (16u32.saturating_sub(SHIFT), SHIFT.saturating_sub(16));
    let even: i16x16<S> = join((a >> SHIFT).bitcast(), (c << up >> down).bitcast()).bitcast();
    let odd: i16x16<S> = join((b >> SHIFT).bitcast(), (d << up >> down).bitcast()).bitcast();
    (even.max(0).min(255) | (odd.max(0).min(255) << 8)).bitcast()
}
