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

fn aspect_ratios(params: &ImageRecordIter) -> [f64; 2] {
    let most = params.max_aspect_ratio;
    params.min_aspect_ratio.map_or([1.0 - most, 1.0 + most], |least| [least, most])
}

/// The affine step, unless it would change nothing.
fn warp(params: &ImageRecordIter, method: Interpolation) -> Result<Option<RandomWarp>> {
    let most = i32::from(params.max_rotate_angle);
    let angles: Vec<f64> = match &params.rotate_list[..] {
        "" if params.rotate > 0 => vec![params.rotate.into()],
        "" => (-most..=most).map(f64::from).collect(),
        list => {
            let angles =
                list.split(',').map(|angle| angle.trim().parse()).collect::<Result<_, _>>();
            angles.map_err(|_| {
                Error::usage(format!("rotate_list is angles and commas, not {list:?}"))
            })?
        }
    };
    let (scales, ratios) = match params.random_resized_crop {
        true => ([1.0; 2], [1.0; 2]),
        false => ([params.min_random_scale, params.max_random_scale], aspect_ratios(params)),
    };
    let is_identity =
        angles == [0.0] && params.max_shear_ratio == 0.0 && [scales, ratios] == [[1.0; 2]; 2];
    if is_identity && params.min_img_size <= 0.0 && params.max_img_size >= LONGEST_SIDE {
        return Ok(None);
    }
    let warp = RandomWarp::default()
        .angles(angles)
        .shear(params.max_shear_ratio)
        .scale(scales)
        .ratio(ratios);
    let warp =
        warp.min_size(params.min_img_size as usize).fill([params.fill_value]).interpolation(method);
    Ok(Some(warp.max_size(params.max_img_size.min(LONGEST_SIDE) as usize)))
}

fn crop(params: &ImageRecordIter, size: [usize; 2], method: Interpolation) -> Result<Transform> {
    let (areas, ratios) = ([params.min_random_area, params.max_random_area], aspect_ratios(params));
    let sides = [params.min_crop_size, params.max_crop_size];
    if params.random_resized_crop {
        let has_no_other_crop = !params.rand_crop
            && sides == [-1; 2]
            && [params.min_random_scale, params.max_random_scale] == [1.0; 2];
        require(
            has_no_other_crop,
            "random_resized_crop cannot be used with rand_crop, crop sizes or random scales",
        )?;
        if [areas, ratios] != [[1.0; 2]; 2] {
            let crop = RandomAreaCrop::new(size).scale(areas).ratio(ratios);
            return Ok(crop.interpolation(method).antialias(false).into());
        }
    } else if sides != [-1; 2] {
        require(sides[0] > 0 && sides[0] <= sides[1], "min_crop_size must be 1 to max_crop_size")?;
        let crop =
            RandomSquareCrop::new(size, sides.map(|side| side as usize)).anywhere(params.rand_crop);
        return Ok(crop.interpolation(method).antialias(false).into());
    }
    Ok(FitCrop::new(size).anywhere(params.rand_crop).interpolation(method).antialias(false).into())
}

/// The transforms from an image file to bytes of `data_shape`.
pub(super) fn pixel_transforms(params: &ImageRecordIter) -> Result<Vec<Transform>> {
    let (color, size) = match params.data_shape[..] {
        [1, height, width] => (Color::Grey, [height, width]),
        [3, height, width] => (Color::Rgb, [height, width]),
        [4, height, width] => (Color::Rgba, [height, width]),
        _ => {
            return Err(Error::usage(
                "data_shape is required: 1, 3 or 4 channels, a height and a width",
            ));
        }
    };
    require(params.aug_seq == "aug_default", "aug_seq can only be \"aug_default\"")?;
    let method = interpolation(params.inter_method)?;
    let side = usize::try_from(params.resize).ok().filter(|&side| side > 0);
    let &ImageRecordIter {
        brightness,
        contrast,
        saturation,
        random_h,
        random_l,
        random_s,
        pca_noise,
        ..
    } = params;
    let steps = [
        Some(Decode::default().mode(color).into()),
        side.map(|side| Resize::new(side).interpolation(method).antialias(false).into()),
        warp(params, method)?.map(Into::into),
        (params.pad > 0).then(|| Pad::new([params.pad]).fill([params.fill_value]).into()),
        Some(crop(params, size, method)?),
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

/// The transforms from those bytes to the batch's values. `mean_image` replaces the channels'
/// means.
pub(super) fn numeric_transforms(
    params: &ImageRecordIter,
    mean_image: Option<Vec<f64>>,
    dtype: DType,
) -> Result<Vec<Transform>> {
    let channels = params.data_shape[0];
    let mean = mean_image
        .unwrap_or([params.mean_r, params.mean_g, params.mean_b, params.mean_a][..channels].into());
    let std = [params.std_r, params.std_g, params.std_b, params.std_a]
        .map(|std| std / params.scale)[..channels]
        .to_vec();
    require(
        std.iter().all(|std| std.is_finite() && *std > 0.0),
        "scale and each std must be positive",
    )?;
    let centre = |mean: Vec<f64>| Normalize::new(mean, [1.0]).into();
    let (contrast, illumination) = (params.max_random_contrast, params.max_random_illumination);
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
    if params.mirror || params.rand_mirror {
        steps.push(RandomHorizontalFlip::new(if params.mirror { 1.0 } else { 0.5 }).into());
    }
    Ok(steps)
}
