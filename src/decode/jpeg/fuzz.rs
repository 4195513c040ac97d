//! The `jpeg` fuzz target. It is inside the crate, since it compares two private decoders.

use super::{Jpeg, Scratch, encode};
use crate::decode::{Pixels, Rect, Size};

/// A larger image reaches no new code, and is slow.
const MAX_AREA: usize = 1 << 16;

/// Decodes a file whole with the library, and in part as a loader does. Panics if they disagree.
///
/// The file follows five bytes: one of options, then the crop's left, top, width and height.
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub fn fuzz_jpeg(input: &[u8]) {
    let Some((&[options, left, top, width, height], file)) = input.split_first_chunk() else {
        return;
    };
    let Ok((jpeg, header)) = Jpeg::open(file) else { return };
    if !(1..=MAX_AREA).contains(&header.size.area()) {
        return;
    }
    let span = |start: u8, len: u8, side: usize| {
        let start = usize::from(start) * side / 256;
        (start, 1 + usize::from(len) * (side - start) / 256)
    };
    let (left, width) = span(left, width, header.size.width);
    let (top, height) = span(top, height, header.size.height);
    let part = Rect { left, top, size: Size { width, height } };

    // A loader's buffers hold the image before, which must not show through.
    let (mut ours, mut theirs) = (vec![1; 3 * header.size.area()], vec![2; 3 * header.size.area()]);
    let cropped = jpeg.read(part, &mut Scratch::default(), &mut ours).and_then(Pixels::of);
    // Damage after the crop is not seen, so the crop may be read where the whole is refused.
    let Ok(whole) = jpeg.read_whole(&mut theirs) else { return };
    assert!(cropped == Pixels::of(whole.crop(part)), "the decoders disagree on {part:?}");
    if options & 1 == 1 {
        assert!(cropped.and_then(|pixels| encode(&pixels)).is_ok());
    }
}
