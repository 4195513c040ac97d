//! From luma and coarser colour to planes of RGB, with libjpeg's smoothing and rounding.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

/// Rows are padded to whole runs, so that no loop ends in a scalar tail.
pub(super) const RUN: usize = 32;

/// Doubles a row of colour in width, and mixes a quarter of `far` into it.
///
/// Each row has one more sample at either end than `to` has pairs.
#[simd]
pub(super) fn widen<S: Simd>(_: S, near: &[u8], far: &[u8], round: [u16; 2], to: &mut [u8]) {
    for (run, to) in to.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let start = run * RUN / 2;
        let (near, far) = (&near[start..][..RUN / 2 + 2], &far[start..][..RUN / 2 + 2]);
        let mixed = |x: usize| 3 * u16::from(near[x]) + u16::from(far[x]);
        let mut pairs = [0; RUN / 2];
        for (x, pair) in pairs.iter_mut().enumerate() {
            let own = 3 * mixed(x + 1);
            let (left, right) = (own + mixed(x) + round[0], own + mixed(x + 2) + round[1]);
            *pair = (left >> 4 | right >> 4 << 8).to_le();
        }
        *to = bytemuck::cast(pairs);
    }
}

/// The JFIF conversion, with 16 bits after the point. Whole multiples are taken out of the factors
/// (1.402, 1.772 and −0.71414), so that most of it fits 16-bit lanes.
#[simd]
pub(super) fn to_rgb<S: Simd>(
    _: S,
    [luma, cb, cr]: [&[u8]; 3],
    [red, green, blue]: [&mut [u8]; 3],
) {
    let len = red.len();
    let (luma, cb, cr) = (&luma[..len], &cb[..len], &cr[..len]);
    let (green, blue) = (&mut green[..len], &mut blue[..len]);
    let times = |value: i16, factor: i32| (((i32::from(2 * value) * factor) >> 16) as i16 + 1) >> 1;
    for x in 0..len {
        let (luma, cb, cr) = (i16::from(luma[x]), i16::from(cb[x]) - 128, i16::from(cr[x]) - 128);
        let tint = (i32::from(cb) * -22554 + i32::from(cr) * 18734 + (1 << 15)) >> 16;
        red[x] = (luma + cr + times(cr, 26345)).clamp(0, 255) as u8;
        green[x] = (luma - cr + tint as i16).clamp(0, 255) as u8;
        blue[x] = (luma + 2 * cb + times(cb, -14942)).clamp(0, 255) as u8;
    }
}
