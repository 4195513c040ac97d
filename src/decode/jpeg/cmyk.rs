//! CMYK and YCCK JPEGs. The library's own conversion fails when black is subsampled.

use libjpeg_turbo_rs::FrameHeader;

use super::planes::{Plane, factors, max_factors, sampled_size};
use crate::decode::color::from_ycbcr;
use crate::decode::{Axis, Filter, Resampler, Size, Target, View, image_buffer};
use crate::schema::Layout;

/// Writes interleaved RGB.
pub(super) fn to_rgb(
    planes: &[Plane],
    frame: &FrameHeader,
    is_ycck: bool,
    rgb: &mut [u8],
) -> Result<(), String> {
    let size = Size { width: frame.width(), height: frame.height() };
    let (mut resampler, mut inks) = (Resampler::default(), Vec::new());
    for (ink, full) in image_buffer(&mut inks, size, 4)?.chunks_exact_mut(size.area()).enumerate() {
        let (own, most) = (factors(&frame.components[ink]), max_factors(&frame.components));
        let axis = |axis: usize, len: usize| {
            let from = sampled_size(frame, own)[axis];
            Axis {
                filter: Filter::Bilinear,
                from,
                to: from * most[axis] / own[axis],
                window: 0..len,
            }
        };
        let needed = resampler.prepare(&axis(0, size.width), &axis(1, size.height));
        let Plane { samples, padded } = &planes[ink];
        let subsampled = View::new(samples, *padded, 1, Layout::Chw).crop(needed);
        resampler.run(subsampled, Target::new(full, size, 1, Layout::Chw))?;
    }
    for (at, pixel) in rgb.as_chunks_mut().0.iter_mut().enumerate() {
        let [a, b, c, black] = [0, 1, 2, 3].map(|ink| inks[ink * size.area() + at]);
        // Adobe's files hold each ink inverted, so 255 is bare paper.
        let colours = if is_ycck { from_ycbcr([a, b, c]).map(|it| !it) } else { [a, b, c] };
        *pixel = colours.map(|ink| ((u32::from(ink) * u32::from(black) + 127) / 255) as u8);
    }
    Ok(())
}
