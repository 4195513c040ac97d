//! Moves an image's boxes and its mask as storing moves its pixels.

use image::ImageEncoder;
use image::codecs::png::PngEncoder;
use serde::{Deserialize, Serialize};

use super::storing::{ImageEncoding, encode, image_column};
use crate::decode::{self, ImageFile, Pixels, Rect, Reorientation, Size};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::{Span, Survey};

/// A box's left, top, right and bottom; its class; and whether it outlines a crowd.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::source) struct Object(pub(crate) [f64; 4], pub(crate) i64, pub(crate) bool);

/// The objects in one image.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::source) struct Objects {
    pub(crate) boxes: Vec<Object>,
    /// Whether the corners are fractions of the image's sides, and not pixels.
    pub(crate) is_relative: bool,
    /// The width and height of the image that they were drawn on, if that is known.
    pub(crate) size: Option<[usize; 2]>,
    pub(crate) image_id: String,
}

/// Puts an image's objects in its span, as text, which takes a tenth of the memory of JSON values.
pub(in crate::source) fn annotate(span: &mut Span, objects: &Objects) -> Result<()> {
    span.detail = serde_json::to_string(objects).map_err(Error::usage)?.into();
    Ok(())
}

/// The column `mask` for a survey of images: a tensor if they are one, and otherwise image files.
pub(in crate::source) fn mask_column(survey: &Survey) -> Result<Column> {
    let storing = ImageEncoding::deserialize(&survey.settings).map_err(Error::usage)?;
    let tensor = |size: Size| Column::tensor("mask", DType::U8, &[size.height, size.width]);
    Ok(storing.tensor_size().map_or_else(|| image_column("mask"), tensor))
}

/// Where an image's pixels go: they are turned upright, shrunk, and cropped.
pub(super) struct Geometry {
    storing: ImageEncoding,
    stored: Size,
    turn: Reorientation,
    upright: Size,
    shrunk: Size,
    kept: Rect,
}

impl Geometry {
    pub(super) fn of(image: &[u8], storing: ImageEncoding) -> Result<Self, String> {
        let file = ImageFile::open(image, storing.turns_upright())?;
        let (turn, upright) = (file.reorientation(), file.size());
        let (stored, shrunk) = (turn.size(upright), storing.shrunk(upright));
        let size = storing.tensor_size().unwrap_or(shrunk);
        let left = shrunk.width.saturating_sub(size.width) / 2;
        let top = shrunk.height.saturating_sub(size.height) / 2;
        Ok(Self { storing, stored, turn, upright, shrunk, kept: Rect { left, top, size } })
    }

    /// How to turn what was drawn at `size`. Tools show an image upright, so only a size that
    /// fits the stored pixels alone says that it was drawn on those.
    fn turn_for(&self, size: Size, what: &str) -> Result<Reorientation, String> {
        if size == self.upright {
            Ok(Reorientation::default())
        } else if size == self.stored {
            Ok(self.turn)
        } else {
            Err(format!(
                "the image is {}, but {what} {size}; mend that, or leave it out with --on-error skip",
                self.upright
            ))
        }
    }

    /// The objects, in pixels of the image that is stored. Those that a crop leaves out are dropped.
    pub(super) fn boxes(&self, objects: &Objects) -> Result<Vec<Object>, String> {
        let size = objects.size.map_or(self.upright, |[width, height]| Size { width, height });
        let turn = self.turn_for(size, "its annotations are for one that is")?;
        let sides = |size: Size| [size.width as f64, size.height as f64];
        let from = if objects.is_relative { [1.0; 2] } else { sides(self.upright) };
        let (to, kept) = (sides(self.shrunk), sides(self.kept.size));
        let (start, is_cropped) = ([self.kept.left, self.kept.top], self.kept.size != self.shrunk);
        let moved = |&Object([left, top, right, bottom], class, is_crowd): &Object| {
            let [a, b] =
                [[left, top], [right, bottom]].map(|it| turn.upright_point(it, self.stored));
            let mut corners = [a[0].min(b[0]), a[1].min(b[1]), a[0].max(b[0]), a[1].max(b[1])];
            for (corner, axis) in corners.iter_mut().zip([0, 1, 0, 1]) {
                *corner = *corner * to[axis] / from[axis] - start[axis] as f64;
                *corner = if is_cropped { corner.clamp(0.0, kept[axis]) } else { *corner };
            }
            let is_inside = corners[0] < corners[2] && corners[1] < corners[3];
            (is_inside || !is_cropped).then_some(Object(corners, class, is_crowd))
        };
        Ok(objects.boxes.iter().filter_map(moved).collect())
    }

    /// The row of `column` that a mask's file becomes. Each pixel takes the id of the nearest.
    pub(super) fn mask(&self, file: Vec<u8>, column: &Column) -> Result<Vec<u8>, String> {
        let own_turn = ImageFile::open(&file, true)?.reorientation();
        let decode::Mask { pixels, is_plain } = decode::mask(&file)?;
        let size = pixels.view().size;
        let turn = match own_turn {
            turn if turn == Reorientation::default() || !self.storing.turns_upright() => {
                self.turn_for(size, "its mask is")?
            }
            turn => self.turn_for(turn.size(size), "its mask is").map(|_| turn)?,
        };
        let is_moved = turn != Reorientation::default() || self.kept.size != size;
        if is_plain && !is_moved && own_turn == turn && !self.storing.stores_pixels() {
            return Ok(file);
        }
        let upright = turn.size(size);
        let nearest =
            |at: usize, from: usize, to: usize| ((2 * at + 1) * from / (2 * to)).min(from - 1);
        let (Rect { left, top, size: Size { width, height } }, channels) =
            (self.kept, pixels.channels);
        let mut data = Vec::with_capacity(width * height * channels);
        for y in top..top + height {
            let top = nearest(y, upright.height, self.shrunk.height);
            for x in left..left + width {
                let left = nearest(x, upright.width, self.shrunk.width);
                let pixel = Rect { left, top, size: Size { width: 1, height: 1 } };
                let Rect { left, top, .. } = turn.stored_part(pixel, size);
                data.extend_from_slice(
                    &pixels.data[(top * size.width + left) * channels..][..channels],
                );
            }
        }
        let is_grey = |pixel: &[u8]| pixel.iter().all(|&it| it == pixel[0]);
        match channels {
            1 | 3 if column.kind == Kind::Tensor && data.chunks(channels).all(is_grey) => {
                Ok(data.into_iter().step_by(channels).collect())
            }
            _ if column.kind == Kind::Tensor => {
                Err("it has colours or ids above 255, and --shape makes one byte of each pixel; leave out --shape".into())
            }
            2 => {
                let (mut file, kind) = (Vec::new(), image::ExtendedColorType::L16);
                let written = PngEncoder::new(&mut file).write_image(&data, width as u32, height as u32, kind);
                written.map(|()| file).map_err(|problem| problem.to_string())
            }
            _ if self.storing.stores_pixels() => Ok(Pixels { width, height, channels, data }.to_stored()),
            _ => encode(&Pixels { width, height, channels, data }, false),
        }
    }

    /// The image without its EXIF orientation, if `--exif no` would otherwise store that, and so
    /// have a loader turn the image away from its boxes.
    pub(super) fn untagged(&self, image: Vec<u8>) -> Result<Vec<u8>, String> {
        let is_kept = !self.storing.stores_pixels() && self.shrunk == self.upright;
        if is_kept && ImageFile::open(&image, true)?.reorientation() != self.turn {
            return encode(&decode::pixels(&image, None, false)?, image.starts_with(&[0xff, 0xd8]));
        }
        Ok(image)
    }
}

/// A cell of one of the columns of a detection set, other than `image_id`.
pub(super) fn box_cell(column: &Column, boxes: &[Object]) -> Vec<u8> {
    match column.dtype {
        DType::F32 => {
            boxes.iter().flat_map(|it| it.0).flat_map(|it| (it as f32).to_le_bytes()).collect()
        }
        DType::Bool => boxes.iter().map(|it| u8::from(it.2)).collect(),
        _ => boxes.iter().flat_map(|it| it.1.to_le_bytes()).collect(),
    }
}
