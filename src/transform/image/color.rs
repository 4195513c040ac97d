//! Vector kernels that change the colours of planes in place.

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use crate::cpu;
use crate::decode::luma;

/// One colour adjustment. Results are clamped to 0–255 and rounded as in the library that defines
/// each.
#[derive(Clone, Copy)]
pub(super) enum ColorOp {
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// In whole turns.
    Hue(f32),
    /// Added to OpenCV's 8-bit hue, lightness and saturation.
    Hls([f32; 3]),
    /// Added to red, green and blue.
    Shift([f32; 3]),
    Grey,
    Invert,
    /// Inverts the samples from this one up.
    Solarize(u8),
    /// Keeps this many bits.
    Posterize(u8),
    Autocontrast,
    Equalize,
}

impl ColorOp {
    /// `planes` is grey, RGB or RGBA. Alpha stays, and grey has no hue or saturation to change.
    pub(super) fn apply(self, planes: &mut [u8], channels: usize) {
        let area = planes.len() / channels;
        let colours = &mut planes[..area * channels.min(3)];
        dispatch!(cpu::level(), simd => run(simd, self, colours, area));
    }
}

#[simd]
fn run<S: Simd>(_: S, op: ColorOp, planes: &mut [u8], area: usize) {
    let is_grey = planes.len() == area;
    match op {
        ColorOp::Brightness(factor) => scale(planes, factor, 0.0),
        ColorOp::Contrast(factor) => {
            let mean = sum_of_luma(planes, area) as f64 / area as f64;
            scale(planes, factor, (1.0 - factor) * mean as f32);
        }
        ColorOp::Hls([_, lightness, _]) if is_grey => scale(planes, 1.0, lightness),
        ColorOp::Shift(shifts) => {
            for (plane, shift) in planes.chunks_exact_mut(area).zip(shifts) {
                scale(plane, 1.0, shift);
            }
        }
        ColorOp::Invert => each_sample(planes, |sample| !sample),
        ColorOp::Solarize(from) => each_sample(planes, |it| if it < from { it } else { !it }),
        ColorOp::Posterize(bits) => {
            let kept = (0xff00u16 >> bits) as u8;
            each_sample(planes, |sample| sample & kept);
        }
        ColorOp::Autocontrast => {
            for plane in planes.chunks_exact_mut(area) {
                let (least, most) =
                    plane.iter().fold((255, 0), |(least, most), &it| (it.min(least), it.max(most)));
                if least < most {
                    let step = f32::from(most - least) * (1.0 / 255.0);
                    each_sample(plane, |sample| {
                        to_byte(f32::from(sample.wrapping_sub(least)) / step)
                    });
                }
            }
        }
        ColorOp::Equalize => planes.chunks_exact_mut(area).for_each(equalize),
        _ if is_grey => {}
        ColorOp::Grey => each_pixel(
            planes,
            #[inline(always)]
            |rgb| [luma(rgb); 3],
        ),
        ColorOp::Saturation(factor) => each_pixel(
            planes,
            #[inline(always)]
            |rgb| {
                let grey = (1.0 - factor) * f32::from(luma(rgb));
                rgb.map(|value| to_byte(f32::from(value) * factor + grey))
            },
        ),
        ColorOp::Hue(turns) => each_pixel(
            planes,
            #[inline(always)]
            |rgb| {
                let (hue, least, most) = to_hue(rgb);
                from_hue(hue + turns * 6.0, least, most)
            },
        ),
        ColorOp::Hls([more_hue, more_light, more_colour]) => each_pixel(
            planes,
            #[inline(always)]
            |rgb| {
                let (hue, least, most) = to_hue(rgb);
                let (sum, round_and_add) =
                    (most + least, |value: f32, by: f32| (value + 0.5).floor() + by);
                let saturation = (most - least) * 255.0 / fast_min(sum, 510.0 - sum).max(1.0);
                let hue = clamp(round_and_add(hue * 30.0, more_hue), 180.0) / 30.0;
                let light = clamp(round_and_add(sum / 2.0, more_light), 255.0);
                let saturation = clamp(round_and_add(saturation, more_colour), 255.0) / 255.0;
                let half = saturation * fast_min(light, 255.0 - light);
                from_hue(hue, light - half, light + half)
            },
        ),
    }
}

/// `f32::min` without its NaN handling, which costs two more instructions.
#[inline(always)]
fn fast_min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn clamp(value: f32, most: f32) -> f32 {
    fast_min(if value > 0.0 { value } else { 0.0 }, most)
}

/// Clamps and rounds down. `as u8` would do the same, but one element at a time.
#[inline(always)]
pub(super) fn to_byte(value: f32) -> u8 {
    (clamp(value, 255.0).floor() + (1 << 23) as f32).to_bits() as u8
}

#[inline(always)]
fn scale(samples: &mut [u8], factor: f32, offset: f32) {
    for sample in samples {
        *sample = to_byte(f32::from(*sample) * factor + offset);
    }
}

#[inline(always)]
fn each_sample(samples: &mut [u8], op: impl Fn(u8) -> u8) {
    for sample in samples {
        *sample = op(*sample);
    }
}

/// Gives each level its share of the darker samples, as Pillow does. The brightest do not count.
fn equalize(plane: &mut [u8]) {
    // Neighbours are often equal, and would wait for each other's count in one table.
    let (mut tables, (fours, rest)) = ([[0u32; 256]; 4], plane.as_chunks::<4>());
    for four in fours {
        tables.iter_mut().zip(four).for_each(|(counts, &it)| counts[usize::from(it)] += 1);
    }
    rest.iter().for_each(|&it| tables[0][usize::from(it)] += 1);
    let counts: [u32; 256] = std::array::from_fn(|level| tables.iter().map(|it| it[level]).sum());
    let brightest = counts.iter().rfind(|&&count| count > 0).unwrap_or(&0);
    let step = (plane.len() as u32 - brightest) / 255;
    if step > 0 {
        let mut darker = step / 2;
        let levels = counts.map(|count| {
            darker += count;
            ((darker - count) / step).min(255) as u8
        });
        each_sample(plane, |sample| levels[usize::from(sample)]);
    }
}

#[inline(always)]
fn each_pixel(planes: &mut [u8], op: impl Fn([u8; 3]) -> [u8; 3]) {
    let (red, rest) = planes.split_at_mut(planes.len() / 3);
    let (green, blue) = rest.split_at_mut(red.len());
    for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
        [*red, *green, *blue] = op([*red, *green, *blue]);
    }
}

#[inline(always)]
fn sum_of_luma(planes: &[u8], area: usize) -> u64 {
    // One grey plane stands for all three.
    let [red, green, blue] = [0, 1, 2].map(|plane| &planes[plane * area % planes.len()..][..area]);
    let mut sum = 0;
    for at in 0..area {
        sum += u64::from(luma([red[at], green[at], blue[at]]));
    }
    sum
}

/// The hue in sixths of a turn, and the least and most of the channels.
#[inline(always)]
fn to_hue([red, green, blue]: [u8; 3]) -> (f32, f32, f32) {
    let (least, most) = (red.min(green).min(blue), red.max(green).max(blue));
    let (start, rising, falling) = if most == red {
        (if green < blue { 6.0 } else { 0.0 }, green, blue)
    } else if most == green {
        (2.0, blue, red)
    } else {
        (4.0, red, green)
    };
    let along = (f32::from(rising) - f32::from(falling)) / f32::from((most - least).max(1));
    (start + along, least.into(), most.into())
}

#[inline(always)]
fn from_hue(hue: f32, least: f32, most: f32) -> [u8; 3] {
    let channel = |lead: f32| {
        let at = hue + lead;
        let at = at - 6.0 * (at * (1.0 / 6.0)).floor();
        to_byte(most - (most - least) * clamp(fast_min(at, 4.0 - at), 1.0) + 0.5)
    };
    [channel(5.0), channel(3.0), channel(1.0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(op: ColorOp, channels: usize) -> Vec<u8> {
        let mut planes: Vec<u8> = (0..channels * 333).map(|i| (i * i / 7) as u8).collect();
        op.apply(&mut planes, channels);
        planes
    }

    #[test]
    fn every_vector_path_gives_the_same_colours() {
        use ColorOp::{Brightness, Contrast, Hls, Hue, Saturation, Shift};
        let (hls, shift) = (Hls([20.0, -9.0, 40.0]), Shift([3.5, -70.0, 0.0]));
        let factors = [Brightness(1.3), Contrast(0.6), Saturation(1.8), Hue(-0.3)];
        for op in factors.into_iter().chain([hls, shift, ColorOp::Grey, ColorOp::Autocontrast]) {
            for channels in [1, 3, 4] {
                let expected = changed(op, channels);
                cpu::at_every_level(|| assert_eq!(changed(op, channels), expected));
            }
        }
    }

    #[test]
    fn a_whole_turn_of_hue_changes_nothing() {
        assert_eq!(changed(ColorOp::Hue(1.0), 3), changed(ColorOp::Brightness(1.0), 3));
    }
}
