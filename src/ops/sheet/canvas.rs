//! A grid of square tiles, each with two lines of text under it.

use std::io::Cursor;

use font8x8::{BASIC_FONTS, GREEK_FONTS, HIRAGANA_FONTS, LATIN_FONTS, UnicodeFonts};
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ExtendedColorType, ImageEncoder, ImageFormat, Rgb, RgbImage};

use super::overlays::Outline;
use crate::decode::Pixels;
use crate::error::{Error, Result};

const TILE: usize = 160;
const GAP: usize = 8;
const GLYPH: usize = 8;
/// The label's line is twice as high as the row number's.
const CAPTION: usize = 3 * GLYPH + GAP;
const BACKGROUND: [u8; 3] = [232; 3];
const TEXT_COLOR: [u8; 3] = [0; 3];
const NOTE_COLOR: [u8; 3] = [96; 3];

pub(super) struct Canvas {
    image: RgbImage,
    across: usize,
}

/// Where a picture lies in its tile.
pub(super) struct Frame {
    tile: usize,
    /// Each is across and then down. The picture's own size, and its corner and size as drawn.
    given: [usize; 2],
    corner: [usize; 2],
    size: [usize; 2],
}

impl Canvas {
    /// A sheet for at least one row, about twice as wide as high. A row's tiles stand together.
    pub(super) fn new(rows: usize, tiles_each: usize) -> Self {
        let tiles = rows * tiles_each;
        let down = (tiles / 2).isqrt().max(1);
        let across = rows.div_ceil(down) * tiles_each;
        let (width, height) =
            (across * (TILE + GAP), tiles.div_ceil(across) * (TILE + CAPTION + GAP));
        let image =
            RgbImage::from_pixel((width + GAP) as u32, (height + GAP) as u32, Rgb(BACKGROUND));
        Self { image, across }
    }

    /// A pixel, counted from the corner of a tile.
    fn pixel(&mut self, tile: usize, x: usize, y: usize) -> &mut [u8; 3] {
        let left = GAP + tile % self.across * (TILE + GAP);
        let top = GAP + tile / self.across * (TILE + CAPTION + GAP);
        &mut self.image.get_pixel_mut((left + x) as u32, (top + y) as u32).0
    }

    fn put(&mut self, tile: usize, x: usize, y: usize, color: [u8; 3]) {
        *self.pixel(tile, x, y) = color;
    }

    /// Fits a grey or RGB picture into its tile. A small one grows by whole pixels, to stay sharp.
    pub(super) fn picture(&mut self, tile: usize, picture: &Pixels) -> Result<Frame, String> {
        let longer = picture.width.max(picture.height);
        let fitted = |side: usize| (side * TILE / longer).max(1);
        let shrunk =
            (longer > TILE).then(|| picture.resized(fitted(picture.width), fitted(picture.height)));
        let shrunk = shrunk.transpose()?;
        let Pixels { width, height, channels, ref data } = *shrunk.as_ref().unwrap_or(picture);
        let zoom = (TILE / longer).max(1);
        let (left, top) = ((TILE - width * zoom) / 2, TILE - height * zoom);
        for y in 0..height * zoom {
            for x in 0..width * zoom {
                let pixel = &data[(y / zoom * width + x / zoom) * channels..];
                self.put(tile, left + x, top + y, [0, 1, 2].map(|at| pixel[at % channels]));
            }
        }
        let (given, size) = ([picture.width, picture.height], [width * zoom, height * zoom]);
        Ok(Frame { tile, given, corner: [left, top], size })
    }

    /// Stretches an RGB mask over a picture. Black leaves it clear.
    pub(super) fn tint(&mut self, frame: &Frame, mask: &Pixels) {
        let &Frame { tile, corner: [left, top], size: [width, height], .. } = frame;
        let nearest = |at: usize, drawn: usize, given: usize| (2 * at + 1) * given / (2 * drawn);
        for y in 0..height {
            for x in 0..width {
                let at =
                    nearest(y, height, mask.height) * mask.width + nearest(x, width, mask.width);
                let color = &mask.data[at * 3..][..3];
                if color != [0; 3] {
                    let pixel = self.pixel(tile, left + x, top + y);
                    pixel.iter_mut().zip(color).for_each(|(it, &color)| *it = it.midpoint(color));
                }
            }
        }
    }

    /// Draws what lies within the picture of a box, with its label inside its top edge.
    pub(super) fn outline(&mut self, frame: &Frame, Outline { edges, color, label }: &Outline) {
        let &Frame { tile, given, corner, size } = frame;
        let [across, down] = [0, 1].map(|axis| {
            let scaled = |edge: f64| edge * size[axis] as f64 / given[axis] as f64;
            let place = |edge: f64| corner[axis] + (edge as usize).min(size[axis]);
            place(scaled(edges[axis]).floor())..place(scaled(edges[axis + 2]).ceil())
        });
        let letters = label.chars().count().min(across.len() / GLYPH);
        let letters = if down.len() >= 2 * GLYPH { letters } else { 0 };
        for y in down.clone() {
            for x in across.clone() {
                let is_edge = [(x, &across), (y, &down)]
                    .iter()
                    .any(|(at, range)| *at == range.start || at + 1 == range.end);
                if is_edge || (x < across.start + letters * GLYPH && y <= down.start + GLYPH) {
                    self.put(tile, x, y, *color);
                }
            }
        }
        let corner = [across.start, down.start + 1];
        self.text(tile, corner, label.chars().take(letters), [1, 1], TEXT_COLOR);
    }

    pub(super) fn caption(&mut self, tile: usize, label: &str, note: &str) {
        let wide = if label.chars().count() * GLYPH * 2 <= TILE { 2 } else { 1 };
        self.line(tile, TILE + GAP / 2, label, [wide, 2], TEXT_COLOR);
        self.line(tile, TILE + CAPTION - GLYPH, note, [1, 1], NOTE_COLOR);
    }

    /// Centres text, which is cut to the tile's width.
    fn line(
        &mut self,
        tile: usize,
        top: usize,
        text: &str,
        [wide, high]: [usize; 2],
        color: [u8; 3],
    ) {
        let max_letters = TILE / (GLYPH * wide);
        let mut letters = Vec::from_iter(text.chars().take(max_letters + 1));
        if letters.len() > max_letters {
            letters.splice(max_letters - 2.., ['.'; 2]);
        }
        let left = (TILE - letters.len() * GLYPH * wide) / 2;
        self.text(tile, [left, top], letters.into_iter(), [wide, high], color);
    }

    /// A letter that the font lacks shows as `?`.
    fn text(
        &mut self,
        tile: usize,
        [left, top]: [usize; 2],
        letters: impl Iterator<Item = char>,
        [wide, high]: [usize; 2],
        color: [u8; 3],
    ) {
        for (index, letter) in letters.enumerate() {
            let glyphs = [
                BASIC_FONTS.get(letter),
                LATIN_FONTS.get(letter),
                GREEK_FONTS.get(letter),
                HIRAGANA_FONTS.get(letter),
                BASIC_FONTS.get('?'),
            ];
            let glyph = glyphs.into_iter().flatten().next().unwrap_or_default();
            for y in 0..GLYPH * high {
                for x in (0..GLYPH * wide).filter(|x| glyph[y / high] >> (x / wide) & 1 == 1) {
                    self.put(tile, left + index * GLYPH * wide + x, top + y, color);
                }
            }
        }
    }

    /// What has been drawn in a frame, as RGB.
    pub(super) fn cut_out(&mut self, frame: &Frame) -> Pixels {
        let &Frame { tile, corner: [left, top], size: [width, height], .. } = frame;
        let pixel = |at: usize| *self.pixel(tile, left + at % width, top + at / width);
        Pixels { width, height, channels: 3, data: (0..width * height).flat_map(pixel).collect() }
    }

    pub(super) fn into_png(self) -> Result<Vec<u8>> {
        let mut file = Cursor::new(Vec::new());
        self.image.write_to(&mut file, ImageFormat::Png).map_err(Error::usage)?;
        Ok(file.into_inner())
    }
}

/// A small RGB picture as a well compressed PNG file.
pub(super) fn png(pixels: &Pixels) -> Result<Vec<u8>, String> {
    let (mut file, [width, height]) = (Vec::new(), [pixels.width as u32, pixels.height as u32]);
    PngEncoder::new_with_quality(&mut file, CompressionType::Default, FilterType::Up)
        .write_image(&pixels.data, width, height, ExtendedColorType::Rgb8)
        .map_err(|problem| problem.to_string())?;
    Ok(file)
}
