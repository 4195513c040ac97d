//! Palette, YCbCr and premultiplied TIFF, which the library can unpack but does not convert to RGB.
//!
//! A copy of the file has its photometric tag set to grey or RGB, and its samples are converted
//! after decoding.

const BITS: usize = 258;
const COMPRESSION: usize = 259;
const PHOTOMETRIC: usize = 262;
const FILL_ORDER: usize = 266;
const COLOR_MAP: usize = 320;
const EXTRA_SAMPLES: usize = 338;
const SUBSAMPLING: usize = 530;

const ASSOCIATED_ALPHA: usize = 1;
const LOWEST_BIT_FIRST: usize = 2;
const JPEG: usize = 7;
const GREY: u16 = 1;
const RGB: u16 = 2;
const PALETTE: usize = 3;
const YCBCR: usize = 6;

/// What the samples of a retagged file really are.
pub(super) enum Samples {
    Palette(Vec<[u8; 3]>),
    YCbCr,
    Premultiplied,
}

struct File<'a>(&'a [u8]);

impl File<'_> {
    fn is_big_endian(&self) -> bool {
        self.0.starts_with(b"MM")
    }

    fn number(&self, at: usize, len: usize) -> Option<usize> {
        let (bytes, push) =
            (self.0.get(at..at + len)?.iter(), |high, &low| high << 8 | usize::from(low));
        Some(if self.is_big_endian() { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    /// Where the first image's `tag` has its value, or the offset of its values.
    fn field(&self, tag: usize) -> Option<usize> {
        let directory = self.number(4, 4)?;
        let mut entries = (0..self.number(directory, 2)?).map(|i| directory + 2 + 12 * i);
        entries.find(|&entry| self.number(entry, 2) == Some(tag)).map(|entry| entry + 8)
    }

    fn short(&self, tag: usize) -> Option<usize> {
        self.number(self.field(tag)?, 2)
    }
}

/// Whether each byte's bits are stored backwards, which the library does not notice.
pub(super) fn has_reversed_bits(bytes: &[u8]) -> bool {
    File(bytes).short(FILL_ORDER) == Some(LOWEST_BIT_FIRST)
}

/// A copy that the library can unpack, and what its samples are. `None` for any other TIFF.
pub(super) fn retagged(bytes: &[u8]) -> Option<(Vec<u8>, Samples)> {
    let file = File(bytes);
    let is_not_subsampled = || Some(file.number(file.field(SUBSAMPLING)?, 4)? == 0x0001_0001);
    let (photometric, samples) = match file.short(PHOTOMETRIC)? {
        PALETTE if file.short(BITS)? == 8 => {
            let map = file.number(file.field(COLOR_MAP)?, 4)?;
            let level = |index: usize| Some((file.number(map + 2 * index, 2)? >> 8) as u8);
            let colours = (0..256).map(|i| Some([level(i)?, level(256 + i)?, level(512 + i)?]));
            (GREY, Samples::Palette(colours.collect::<Option<_>>()?))
        }
        YCBCR if file.short(COMPRESSION)? == JPEG || is_not_subsampled()? => (RGB, Samples::YCbCr),
        kind if kind == usize::from(RGB) && file.short(EXTRA_SAMPLES)? == ASSOCIATED_ALPHA => {
            (RGB, Samples::Premultiplied)
        }
        _ => return None,
    };
    let photometric =
        if file.is_big_endian() { photometric.to_be_bytes() } else { photometric.to_le_bytes() };
    let mut copy = bytes.to_vec();
    copy[file.field(PHOTOMETRIC)?..][..2].copy_from_slice(&photometric);
    Some((copy, samples))
}

impl Samples {
    /// How many channels there are before [`Self::convert`], and after it.
    pub(super) fn channels(&self) -> (usize, usize) {
        match self {
            Self::Palette(_) => (1, 3),
            Self::YCbCr => (3, 3),
            Self::Premultiplied => (4, 4),
        }
    }

    /// Converts the samples at the front of `pixels` to RGB or RGBA, in place.
    pub(super) fn convert(&self, pixels: &mut [u8]) {
        match self {
            Self::Palette(colours) => {
                for at in (0..pixels.len() / 3).rev() {
                    let colour = colours[usize::from(pixels[at])];
                    pixels[3 * at..][..3].copy_from_slice(&colour);
                }
            }
            Self::Premultiplied => {
                for [colours @ .., alpha] in pixels.as_chunks_mut::<4>().0 {
                    let plain = |value| (u32::from(value) * 255).checked_div(u32::from(*alpha));
                    *colours = colours.map(|value| plain(value).unwrap_or(0).min(255) as u8);
                }
            }
            Self::YCbCr => {
                for pixel in pixels.as_chunks_mut().0 {
                    *pixel = super::color::from_ycbcr(*pixel);
                }
            }
        }
    }
}
