//! Erasing a random rectangle, of pixels or of the numbers that they have become.

use std::f32::consts::TAU;

use bytemuck::cast_slice;
use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::decode::{Rect, Size};
use crate::random::Stream;
use crate::schema::{DType, Layout};
use crate::transform::image::options::{RATIOS, check_amount, check_range, place_crop, uniform};
use crate::transform::image::{Canvas, Step};
use crate::value::{Rounding, convert_all};

const TRIES: usize = 10;

/// Fills a random rectangle of some images.
///
/// It may stand among the steps on pixels, or after all the arithmetic, where 0 is a normalised
/// image's mean colour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RandomErasing {
    /// The chance that an image has one. 0.5 by default.
    pub p: f64,
    /// Its least and most share of the area. 0.02 to 0.33 by default.
    pub scale: [f64; 2],
    /// Its least and most height ÷ width. 0.3 to 3.3 by default.
    pub ratio: [f64; 2],
    /// One value, or one for each channel; 0 by default. With `None`, standard normal noise.
    pub value: Option<Vec<f64>>,
}

impl Default for RandomErasing {
    fn default() -> Self {
        Self { p: 0.5, scale: [0.02, 0.33], ratio: [0.3, 3.3], value: Some(vec![0.0]) }
    }
}

impl RandomErasing {
    /// Fails unless it can erase images that have these channels, of this type.
    pub(in crate::transform) fn check(&self, channels: usize, dtype: DType) -> Result<(), String> {
        check_amount("p", self.p, 1.0)?;
        check_range("scale", self.scale, [0.0, 1.0])?;
        check_range("ratio", self.ratio, RATIOS)?;
        match &self.value {
            None if !dtype.is_float() => Err(format!(
                "its noise is floats, and the image is {dtype}; put it after Normalize"
            )),
            None => Ok(()),
            Some(value) if value.len() != 1 && value.len() != channels => {
                Err(format!("value needs 1 number or {channels}, not {}", value.len()))
            }
            Some(value) => converted(DType::F64, cast_slice(value), dtype).map(drop),
        }
    }

    fn rectangle(&self, whole: Size, draws: &mut Stream) -> Option<Rect> {
        let tries = if draws.unit() < self.p { TRIES } else { 0 };
        let size = (0..tries).find_map(|_| {
            let area = whole.area() as f64 * uniform(draws, self.scale);
            let ratio = uniform(draws, self.ratio.map(f64::ln)).exp();
            let [height, width] = [area * ratio, area / ratio].map(|it| it.sqrt().round() as usize);
            (height < whole.height && width < whole.width).then_some(Size { width, height })
        })?;
        Some(place_crop(size, whole, Some(draws)))
    }

    /// Applies to an image that has this size, layout and type.
    pub(in crate::transform::image) fn apply_to(
        &self,
        image: &mut [u8],
        (size, layout, dtype): (Size, Layout, DType),
        draws: &mut Stream,
    ) -> Result<(), String> {
        let Some(rect) = self.rectangle(size, draws) else { return Ok(()) };
        self.fill(image, (size, layout, dtype), rect, draws)
    }

    fn fill(
        &self,
        image: &mut [u8],
        (size, layout, dtype): (Size, Layout, DType),
        rect: Rect,
        draws: &mut Stream,
    ) -> Result<(), String> {
        let channels = image.len() / size.area() / dtype.size();
        let interleaved = if layout == Layout::Hwc { channels } else { 1 };
        let (pixel, samples) = (interleaved * dtype.size(), interleaved * rect.size.width);
        for (number, plane) in image.chunks_exact_mut(size.area() * pixel).enumerate() {
            let mut line = Vec::new();
            if let Some(value) = &self.value {
                let colours =
                    (0..samples).map(|at| value[(number + at % interleaved) % value.len()]);
                line = converted(DType::F64, cast_slice(&Vec::from_iter(colours)), dtype)?;
            }
            for y in rect.top..rect.top + rect.size.height {
                if self.value.is_none() {
                    line = converted(DType::F32, cast_slice(&noise(samples, draws)), dtype)?;
                }
                plane[(y * size.width + rect.left) * pixel..][..line.len()].copy_from_slice(&line);
            }
        }
        Ok(())
    }
}

fn converted(from: DType, values: &[u8], to: DType) -> Result<Vec<u8>, String> {
    match convert_all(from, values, to, Rounding::FloatsOnly).map_err(|it| it.to_string())? {
        Ok(values) => Ok(values.to_vec()),
        Err(problem) => Err(format!("the value {problem}")),
    }
}

/// Standard normal numbers, two from each draw.
fn noise(count: usize, draws: &mut Stream) -> Vec<f32> {
    let pairs = std::iter::repeat_with(|| {
        let bits = draws.next();
        let [far, turns] = [bits >> 40, bits & 0xff_ffff].map(|it| it as f32 / (1 << 24) as f32);
        let (radius, (sin, cos)) = ((-2.0 * (1.0 - far).ln()).sqrt(), (TAU * turns).sin_cos());
        [radius * cos, radius * sin]
    });
    pairs.flatten().take(count).collect()
}

impl Step for RandomErasing {
    fn output_size(&self, size: Option<Size>, channels: usize) -> Result<Option<Size>, String> {
        self.check(channels, DType::U8).map(|()| size)
    }

    fn apply(&self, canvas: &mut Canvas<'_>, draws: &mut Stream) -> Result<(), String> {
        let size = canvas.size();
        let Some(rect) = self.rectangle(size, draws) else { return Ok(()) };
        self.fill(canvas.planes()?, (size, Layout::Chw, DType::U8), rect, draws)
    }
}
