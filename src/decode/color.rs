//! The channels that an image is decoded to.

use serde::{Deserialize, Serialize};

use super::View;

/// The channels of a decoded image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Color {
    /// Red, green and blue. Alpha is dropped, not blended.
    #[default]
    Rgb,
    /// One channel: the ITU-R 601 luma of a colour image.
    #[serde(alias = "gray")]
    Grey,
    /// Red, green, blue and alpha, which is 255 where the file has none.
    #[serde(alias = "rgb-alpha")]
    Rgba,
}

crate::schema::named_by_serde!(Color);

impl Color {
    pub(crate) fn channels(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }
}

/// ITU-R 601 luma in 16-bit fixed point, which is how Pillow rounds it.
#[inline(always)]
pub(crate) fn luma(rgb: [u8; 3]) -> u8 {
    let [red, green, blue] = rgb.map(u32::from);
    ((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16) as u8
}

/// The JFIF conversion, rounded as libjpeg does, with 16 bits after the point.
///
/// The integer parts of the factors 1.402, 1.772 and −0.71414 are applied separately, so that the
/// rest fits 16 bits.
#[cfg(feature = "image")]
#[inline(always)]
pub(super) fn from_ycbcr([luma, cb, cr]: [u8; 3]) -> [u8; 3] {
    let times = |value: i16, factor: i32| (((i32::from(2 * value) * factor) >> 16) as i16 + 1) >> 1;
    let byte = |value: i16| value.clamp(0, 255) as u8;
    let (luma, cb, cr) = (i16::from(luma), i16::from(cb) - 128, i16::from(cr) - 128);
    let tint = ((i32::from(cb) * -22554 + i32::from(cr) * 18734 + (1 << 15)) >> 16) as i16;
    [
        byte(luma + cr + times(cr, 26345)),
        byte(luma - cr + tint),
        byte(luma + 2 * cb + times(cb, -14942)),
    ]
}

/// Converts interleaved grey or RGB, each with or without alpha.
pub(super) fn convert(from: View<'_>, color: Color, to: &mut [u8]) {
    fn map_pixels<const A: usize, const B: usize>(
        from: View<'_>,
        to: &mut [u8],
        convert: impl Fn([u8; A]) -> [u8; B],
    ) {
        for (y, row) in to.as_chunks_mut().0.chunks_exact_mut(from.size.width).enumerate() {
            for (to, &pixel) in row.iter_mut().zip(from.row(y).as_chunks().0) {
                *to = convert(pixel);
            }
        }
    }
    fn via_rgba<const A: usize>(
        from: View<'_>,
        color: Color,
        to: &mut [u8],
        rgba: impl Fn([u8; A]) -> [u8; 4],
    ) {
        let rgb = |pixel| {
            let [red, green, blue, _] = rgba(pixel);
            [red, green, blue]
        };
        match color {
            Color::Grey => map_pixels(from, to, |pixel| [luma(rgb(pixel))]),
            Color::Rgb => map_pixels(from, to, rgb),
            Color::Rgba => map_pixels(from, to, rgba),
        }
    }
    match from.channels {
        1 => via_rgba(from, color, to, |[grey]| [grey, grey, grey, u8::MAX]),
        2 => via_rgba(from, color, to, |[grey, alpha]| [grey, grey, grey, alpha]),
        3 => via_rgba(from, color, to, |[red, green, blue]| [red, green, blue, u8::MAX]),
        _ => via_rgba(from, color, to, |rgba| rgba),
    }
}
