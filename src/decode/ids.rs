//! An image file as one number for each pixel.

use super::{ImageFile, Pixels, Reorientation, Size};

/// The numbers, row by row.
pub(crate) enum Ids {
    Bytes(Vec<u8>),
    Wide(Vec<u16>),
}

/// Reads a palette's indices, or grey of any depth. With `exif`, the image is turned upright.
pub(crate) fn ids(bytes: &[u8], exif: bool) -> Result<(Size, Ids), String> {
    let turn = ImageFile::open(bytes, exif)?.reorientation();
    let mut pixels = stored_numbers(bytes)?;
    let size = turn.size(pixels.view().size);
    if turn != Reorientation::default() {
        let mut upright = vec![0; pixels.data.len()];
        match pixels.channels {
            1 => turn.apply::<1>(pixels.view(), &mut upright),
            2 => turn.apply::<2>(pixels.view(), &mut upright),
            _ => turn.apply::<3>(pixels.view(), &mut upright),
        }
        pixels.data = upright;
    }
    let ids = match pixels.channels {
        1 => Ids::Bytes(pixels.data),
        2 => Ids::Wide(bytemuck::pod_collect_to_vec(&pixels.data)),
        _ => {
            let colours = pixels.data.as_chunks::<3>().0;
            if colours.iter().fold(0, |all, [r, g, b]| all | (r ^ g) | (r ^ b)) != 0 {
                let problem = "it has colours, and not one number for each pixel; put Decode() \
                               before Follow to move it as a picture";
                return Err(problem.into());
            }
            Ids::Bytes(colours.iter().map(|colour| colour[0]).collect())
        }
    };
    Ok((size, ids))
}

#[cfg(feature = "image")]
fn stored_numbers(bytes: &[u8]) -> Result<Pixels, String> {
    super::mask::mask(bytes).map(|mask| mask.pixels)
}

#[cfg(not(feature = "image"))]
fn stored_numbers(bytes: &[u8]) -> Result<Pixels, String> {
    super::stored::Stored::open(bytes)?.check_ids()?;
    super::pixels(bytes, None, false)
}
