//! A grid of square tiles, each with two lines of text under it.

use std::io::Cursor;

use font8x8::{BASIC_FONTS, GREEK_FONTS, HIRAGANA_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{ImageFormat, Rgb, RgbImage};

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

impl Canvas {
    /// A sheet for at least one tile, about twice as wide as high.
    pub(super) fn new(tiles: usize) -> Self {
        let down = (tiles / 2).isqrt().max(1);
        let across = tiles.div_ceil(down);
        let (width, height) =
            (across * (TILE + GAP), tiles.div_ceil(across) * (TILE + CAPTION + GAP));
        let image =
            RgbImage::from_pixel((width + GAP) as u32, (height + GAP) as u32, Rgb(BACKGROUND));
        Self { image, across }
    }

    /// Sets a pixel, counted from the corner of a tile.
    fn put(&mut self, tile: usize, x: usize, y: usize, color: [u8; 3]) {
        let left = GAP + tile % self.across * (TILE + GAP);
        let top = GAP + tile / self.across * (TILE + CAPTION + GAP);
        self.image.put_pixel((left + x) as u32, (top + y) as u32, Rgb(color));
    }

    /// Fits a grey or RGB picture into its tile. A small one grows by whole pixels, to stay sharp.
    pub(super) fn picture(&mut self, tile: usize, picture: &Pixels) -> Result<(), String> {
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
        Ok(())
    }

    pub(super) fn caption(&mut self, tile: usize, label: &str, note: &str) {
        let wide = if label.chars().count() * GLYPH * 2 <= TILE { 2 } else { 1 };
        self.line(tile, TILE + GAP / 2, label, [wide, 2], TEXT_COLOR);
        self.line(tile, TILE + CAPTION - GLYPH, note, [1, 1], NOTE_COLOR);
    }

    /// Centres text, which is cut to the tile's width. A letter that the font lacks shows as `?`.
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
        for (index, letter) in letters.into_iter().enumerate() {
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

    pub(super) fn into_png(self) -> Result<Vec<u8>> {
        let mut file = Cursor::new(Vec::new());
        self.image.write_to(&mut file, ImageFormat::Png).map_err(Error::usage)?;
        Ok(file.into_inner())
    }
}
