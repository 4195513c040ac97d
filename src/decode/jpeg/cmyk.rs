//! CMYK and YCCK JPEGs. The library's own conversion fails when black is subsampled.

use libjpeg_turbo_rs::{ColorSpace, Decoder};

use super::problem;
use crate::decode::color::from_ycbcr;
use crate::decode::{Axis, Filter, Resampler, Size, Target, View, image_buffer};
use crate::schema::Layout;

/// Writes interleaved RGB.
pub(super) fn decode(file: &[u8], size: Size, rgb: &mut [u8]) -> Result<(), String> {
    let decoder = Decoder::new(file).map_err(problem)?;
    let is_ycck = decoder.jpeg_color_space() == ColorSpace::Ycck;
    let components = &decoder.header().components;
    let across: Vec<usize> = components.iter().map(|it| it.horizontal_sampling.into()).collect();
    let down: Vec<usize> = components.iter().map(|it| it.vertical_sampling.into()).collect();
    let raw = decoder.decode_raw().map_err(problem)?;

    let (mut resampler, mut inks) = (Resampler::default(), Vec::new());
    for (ink, full) in image_buffer(&mut inks, size, 4)?.chunks_exact_mut(size.area()).enumerate() {
        let axis = |len: usize, factors: &[usize]| {
            let max_factor = factors.iter().fold(1, |most, &factor| factor.max(most));
            let from = (len * factors[ink]).div_ceil(max_factor);
            Axis {
                filter: Filter::Bilinear,
                from,
                to: from * max_factor / factors[ink],
                window: 0..len,
            }
        };
        let needed = resampler.prepare(&axis(size.width, &across), &axis(size.height, &down));
        let plane = Size { width: raw.plane_widths[ink], height: raw.plane_heights[ink] };
        let subsampled = View::new(&raw.planes[ink], plane, 1, Layout::Chw).crop(needed);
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
