//! `ImageRecordIter`'s parameters as a list of ordinary transforms.

use super::ImageRecordIter;
use crate::DType;
use crate::error::{Error, Result, require};
use crate::transform::{
    Color, ColorJitter, Decode, FitCrop, HlsJitter, Interpolation, Normalize, Pad, PcaNoise,
    RandomAreaCrop, RandomGain, RandomHorizontalFlip, RandomSquareCrop, RandomWarp, Resize,
    Transform,
};

/// No image has a longer side, so a larger `max_img_size` limits nothing.
const LONGEST_SIDE: f64 = (1 << 27) as f64;

fn interpolation(method: u8) -> Result<Interpolation> {
    Ok(match method {
        0 => Interpolation::Nearest,
        1 => Interpolation::Bilinear,
        2 => Interpolation::Bicubic,
        3 => Interpolation::Area,
        4 => Interpolation::Lanczos,
        9 => Interpolation::Auto,
        10 => Interpolation::Random,
        _ => return Err(Error::usage(format!("inter_method is 0 to 4, 9 or 10, not {method}"))),
    })
}

fn aspect_ratios(given: &ImageRecordIter) -> [f64; 2] {
    let most = given.max_aspect_ratio;
    given.min_aspect_ratio.map_or([1.0 - most, 1.0 + most], |least| [least, most])
}

/// The affine step, unless it would change nothing.
fn warp(given: &ImageRecordIter, method: Interpolation) -> Result<Option<RandomWarp>> {
    let most = i32::from(given.max_rotate_angle);
    let angles: Vec<f64> = match &given.rotate_list[..] {
        "" if given.rotate > 0 => vec![given.rotate.into()],
        "" => (-most..=most).map(f64::from).collect(),
        list => {
            let angles =
                list.split(',').map(|angle| angle.trim().parse()).collect::<Result<_, _>>();
            angles.map_err(|_| {
                Error::usage(format!("rotate_list is angles and commas, not {list:?}"))
            })?
        }
    };
    let (scales, ratios) = match given.random_resized_crop {
        true => ([1.0; 2], [1.0; 2]),
        false => ([given.min_random_scale, given.max_random_scale], aspect_ratios(given)),
    };
    let is_still =
        angles == [0.0] && given.max_shear_ratio == 0.0 && [scales, ratios] == [[1.0; 2]; 2];
    if is_still && given.min_img_size <= 0.0 && given.max_img_size >= LONGEST_SIDE {
        return Ok(None);
    }
    let warp = RandomWarp::default()
        .angles(angles)
        .shear(given.max_shear_ratio)
        .scale(scales)
        .ratio(ratios);
    let warp =
        warp.min_size(given.min_img_size as usize).fill([given.fill_value]).interpolation(method);
    Ok(Some(warp.max_size(given.max_img_size.min(LONGEST_SIDE) as usize)))
}

fn crop(given: &ImageRecordIter, size: [usize; 2], method: Interpolation) -> Result<Transform> {
    let (areas, ratios) = ([given.min_random_area, given.max_random_area], aspect_ratios(given));
    let sides = [given.min_crop_size, given.max_crop_size];
    if given.random_resized_crop {
        let is_alone = !given.rand_crop
            && sides == [-1; 2]
            && [given.min_random_scale, given.max_random_scale] == [1.0; 2];
        require(
            is_alone,
            "random_resized_crop cannot be used with rand_crop, crop sizes or random scales",
        )?;
        if [areas, ratios] != [[1.0; 2]; 2] {
            let crop = RandomAreaCrop::new(size).scale(areas).ratio(ratios);
            return Ok(crop.interpolation(method).antialias(false).into());
        }
    } else if sides != [-1; 2] {
        require(sides[0] > 0 && sides[0] <= sides[1], "min_crop_size must be 1 to max_crop_size")?;
        let crop =
            RandomSquareCrop::new(size, sides.map(|side| side as usize)).anywhere(given.rand_crop);
        return Ok(crop.interpolation(method).antialias(false).into());
    }
    Ok(FitCrop::new(size).anywhere(given.rand_crop).interpolation(method).antialias(false).into())
}

/// From a file to bytes of `data_shape`.
pub(super) fn pixels(given: &ImageRecordIter) -> Result<Vec<Transform>> {
    let (color, size) = match given.data_shape[..] {
        [1, height, width] => (Color::Grey, [height, width]),
        [3, height, width] => (Color::Rgb, [height, width]),
        [4, height, width] => (Color::Rgba, [height, width]),
        _ => {
            return Err(Error::usage(
                "data_shape is required: 1, 3 or 4 channels, a height and a width",
            ));
        }
    };
    require(given.aug_seq == "aug_default", "aug_seq can only be \"aug_default\"")?;
    let method = interpolation(given.inter_method)?;
    let side = usize::try_from(given.resize).ok().filter(|&side| side > 0);
    let &ImageRecordIter {
        brightness,
        contrast,
        saturation,
        random_h,
        random_l,
        random_s,
        pca_noise,
        ..
    } = given;
    let steps = [
        Some(Decode::default().mode(color).into()),
        side.map(|side| Resize::new(side).interpolation(method).antialias(false).into()),
        warp(given, method)?.map(Into::into),
        (given.pad > 0).then(|| Pad::new([given.pad]).fill([given.fill_value]).into()),
        Some(crop(given, size, method)?),
        ([brightness, contrast, saturation] != [0.0; 3]).then(|| {
            ColorJitter::default()
                .brightness(brightness)
                .contrast(contrast)
                .saturation(saturation)
                .into()
        }),
        ([random_h, random_l, random_s] != [0.0; 3]).then(|| {
            HlsJitter::default().hue(random_h).lightness(random_l).saturation(random_s).into()
        }),
        (pca_noise != 0.0).then(|| PcaNoise::new(pca_noise).into()),
        Some(Transform::ChannelsFirst),
    ];
    Ok(steps.into_iter().flatten().collect())
}

/// From those bytes to the batch's values. `mean_image` takes the place of the channels' means.
pub(super) fn numbers(
    given: &ImageRecordIter,
    mean_image: Option<Vec<f64>>,
    dtype: DType,
) -> Result<Vec<Transform>> {
    let channels = given.data_shape[0];
    let mean = mean_image
        .unwrap_or([given.mean_r, given.mean_g, given.mean_b, given.mean_a][..channels].into());
    let std = [given.std_r, given.std_g, given.std_b, given.std_a].map(|std| std / given.scale)
        [..channels]
        .to_vec();
    require(
        std.iter().all(|std| std.is_finite() && *std > 0.0),
        "scale and each std must be positive",
    )?;
    let centre = |mean: Vec<f64>| Normalize::new(mean, [1.0]).into();
    let (contrast, illumination) = (given.max_random_contrast, given.max_random_illumination);
    let mut steps = match dtype {
        DType::U8 => Vec::new(),
        DType::I8 => vec![
            centre(mean.iter().map(|mean| mean.round()).collect()),
            Transform::Clamp { min: -128.0, max: 127.0 },
        ],
        _ if [contrast, illumination] == [0.0; 2] && mean.len() == channels => {
            vec![Normalize::new(mean, std).into()]
        }
        _ => {
            let gain = RandomGain::default().contrast(contrast).illumination(illumination);
            vec![centre(mean), gain.into(), Normalize::new([0.0], std).into()]
        }
    };
    if given.mirror || given.rand_mirror {
        steps.push(RandomHorizontalFlip::new(if given.mirror { 1.0 } else { 0.5 }).into());
    }
    Ok(steps)
}
