//! Chroma upsampling and YCbCr to RGB conversion, with libjpeg's interpolation and rounding.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::decode::color::from_ycbcr;

/// Rows are padded to whole runs, so that no loop ends in a scalar tail.
pub(super) const RUN: usize = 32;

/// Upsamples a chroma row to twice its width, weighting `near` by 3/4 and `far` by 1/4.
///
/// Each row has one more sample at either end than `to` has pairs.
#[simd]
pub(super) fn upsample<S: Simd>(_: S, near: &[u8], far: &[u8], round: [u16; 2], to: &mut [u8]) {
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

#[simd]
pub(super) fn to_rgb<S: Simd>(
    _: S,
    [luma, cb, cr]: [&[u8]; 3],
    [red, green, blue]: [&mut [u8]; 3],
) {
    let len = red.len();
    let (luma, cb, cr) = (&luma[..len], &cb[..len], &cr[..len]);
    let (green, blue) = (&mut green[..len], &mut blue[..len]);
    for x in 0..len {
        [red[x], green[x], blue[x]] = from_ycbcr([luma[x], cb[x], cr[x]]);
    }
}
