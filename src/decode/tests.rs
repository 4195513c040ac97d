use super::*;
use crate::cpu;
use crate::random::{Purpose, Stream};

fn noise(width: usize, height: usize, channels: usize) -> Pixels {
    let mut stream = Stream::new(Purpose::Augment, &[width as u64, height as u64]);
    let data = (0..width * height * channels).map(|_| stream.next() as u8).collect();
    Pixels { width, height, channels, data }
}

#[test]
fn stored_pixels_come_back_and_are_read_in_place() {
    for color in [Color::Grey, Color::Rgb, Color::Rgba] {
        let image = noise(7, 5, color.channels());
        let stored = image.to_stored();
        assert!(is_image(&stored));
        assert_eq!(pixels(&stored, Some(color), true), Ok(image.clone()));
        let (mut file, mut buffers) = (ImageFile::open(&stored, true).unwrap(), Default::default());
        let view = file.read(file.size().into(), color, &mut buffers).unwrap();
        assert_eq!(view.data.as_ptr_range().end, stored.as_ptr_range().end);
        assert_eq!(check(&stored[..stored.len() - 1]), Err(header::TRUNCATED.into()));
    }
}

#[test]
fn a_header_may_have_comments_and_any_maxval() {
    let image = pixels(b"P5 # by a scanner\n2 1\n#\n1023\n\x03\xff\x02\x00", None, true).unwrap();
    assert_eq!(image.data, [255, 128]);
}

#[test]
fn text_and_huge_images_are_refused() {
    assert!(!is_image(b"BMI,age,height,weight\n21.5,30,1.8,70\n"));
    assert!(check(b"").unwrap_err().contains("empty"));
    assert!(check(b"P5 20000 20000 255 ").unwrap_err().contains("limit"));
    assert!(check(b"P5 0 1 255 ").unwrap_err().contains("limit"));
}

/// One pass of a resize, in plain arithmetic, which also swaps the axes.
fn plain_pass(image: &Pixels, to: usize) -> Pixels {
    let (&Pixels { width, height, channels, .. }, mut taps) = (image, filter::Taps::default());
    taps.compute(&Axis { filter: Filter::Bilinear, from: width, to, window: 0..to });
    let mut data = Vec::new();
    for (span, weights) in taps.spans.iter().zip(taps.weights.chunks(taps.stride)) {
        for (y, c) in (0..height).flat_map(|y| (0..channels).map(move |c| (y, c))) {
            let sample = |x| i32::from(image.data[(y * width + x) * channels + c]);
            let sum: i32 = span.clone().zip(weights).map(|(x, &w)| sample(x) * i32::from(w)).sum();
            data.push(((sum + (1 << 13)) >> 14) as u8);
        }
    }
    Pixels { width: height, height: to, channels, data }
}

#[test]
fn every_vector_path_resizes_as_plain_arithmetic_does() {
    cpu::at_every_level(|| {
        for channels in 1..=5 {
            for [from, to] in [[[1, 1], [9, 2]], [[37, 11], [33, 20]], [[90, 50], [7, 3]]] {
                let image = noise(from[0], from[1], channels);
                let plain = plain_pass(&plain_pass(&image, to[0]), to[1]);
                assert_eq!(image.resized(to[0], to[1]), Ok(plain));
            }
        }
    });
}

#[cfg(feature = "image")]
#[test]
fn whole_files_pass_the_check_and_cut_ones_do_not() {
    use image::ImageFormat::{Bmp, Gif, Png, Tiff, WebP};
    use libjpeg_turbo_rs::{PixelFormat, Subsampling, compress, compress_progressive};

    let data = noise(40, 24, 3).data;
    let mut files = [compress, compress_progressive]
        .map(|encode| encode(&data, 40, 24, PixelFormat::Rgb, 90, Subsampling::S420).unwrap())
        .to_vec();
    let image = image::RgbImage::from_raw(40, 24, data).unwrap();
    for format in [Png, WebP, Bmp, Gif, Tiff] {
        let mut file = std::io::Cursor::new(Vec::new());
        image.write_to(&mut file, format).unwrap();
        files.push(file.into_inner());
    }
    for (kind, file) in files.iter().enumerate() {
        assert!(is_image(&file[..32]));
        assert_eq!(check(file), Ok(()));
        assert_eq!(check(&[file, &b"trailing bytes"[..]].concat()), Ok(()));
        assert_eq!(pixels(file, None, true).unwrap().data.len(), 40 * 24 * 3);
        for len in (0..file.len() - 40).step_by(23) {
            assert!(check(&file[..len]).is_err(), "file {kind} passes at {len} bytes");
        }
    }
}
