//! The fast path gives the library's pixels, or falls back to the library.

use libjpeg_turbo_rs::{Encoder, Subsampling};

use super::*;
use crate::cpu;
use crate::decode::Pixels;
use crate::random::{Purpose, Stream};

/// A file of any size, sampling, quality, tables and restarts, part smooth and part noise.
fn any_file(draws: &mut Stream) -> Vec<u8> {
    let mut below = |bound: usize| draws.below(bound as u64) as usize;
    let (width, height) = (5 + below(110), 1 + below(110));
    let format = [PixelFormat::Grayscale, PixelFormat::Rgb][below(4).min(1)];
    let samples = 0..width * height * format.bytes_per_pixel();
    let pixels: Vec<u8> = samples.map(|i| (i / 97 + below(1 + i / 20 % 256)) as u8).collect();
    Encoder::new(&pixels, width, height, format)
        .quality([30, 75, 90, 100][below(4)])
        .subsampling([Subsampling::S444, Subsampling::S422, Subsampling::S420][below(3)])
        .optimize_huffman(below(2) == 0)
        .restart_blocks([0, 0, 1, 5][below(4)])
        .encode()
        .unwrap()
}

fn any_part(whole: Size, draws: &mut Stream) -> Rect {
    let [(left, width), (top, height)] = [whole.width, whole.height].map(|side| {
        let start = (draws.below(2) * draws.below(side as u64)) as usize;
        (start, (side - start).min(1 + draws.below(side as u64 * 2) as usize))
    });
    Rect { left, top, size: Size { width, height } }
}

#[test]
fn every_vector_path_decodes_any_part_as_the_library_does() {
    let (mut draws, mut scratch) = (Stream::new(Purpose::Augment, &[]), Scratch::default());
    cpu::at_every_level(|| {
        for _ in 0..40 {
            let (file, mut whole, mut planes) = (any_file(&mut draws), Vec::new(), Vec::new());
            let jpeg = Jpeg::open(&file).unwrap().0;
            let (whole, luma) =
                (jpeg.read_whole(&mut whole).unwrap(), jpeg.common_sampling.unwrap());
            for part in [(); 4].map(|()| any_part(jpeg.size, &mut draws)) {
                let (size, at) =
                    part::decode(&file, jpeg.size, luma, part, &mut scratch, &mut planes).unwrap();
                let ours = View::new(&planes, size, whole.channels, Layout::Chw).crop(at);
                assert!(Pixels::of(ours) == Pixels::of(whole.crop(part)), "{part:?}, {luma:?}");
            }
        }
    });
}

#[test]
fn the_fast_path_survives_damage_and_refuses_truncated_files() {
    let (mut draws, mut scratch) = (Stream::new(Purpose::Augment, &[1]), Scratch::default());
    for _ in 0..30 {
        let file = any_file(&mut draws);
        let jpeg = Jpeg::open(&file).unwrap().0;
        let (luma, part) = (jpeg.common_sampling.unwrap(), any_part(jpeg.size, &mut draws));
        let mut passes = |file: &[u8]| {
            part::decode(file, jpeg.size, luma, part, &mut scratch, &mut Vec::new()).is_some()
        };
        for _ in 0..30 {
            let (mut damaged, at) =
                (file.clone(), draws.below(file.len().min(900) as u64) as usize);
            damaged[at] = draws.next() as u8;
            passes(&damaged);
        }
        assert!(!passes(&file[..file.len() - 3]));
    }
}

#[test]
fn no_kept_fuzz_input_panics_or_disagrees() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/kept/jpeg")).unwrap();
    let inputs = Vec::from_iter(folder.map(|it| std::fs::read(it.unwrap().path()).unwrap()));
    assert!(!inputs.is_empty());
    cpu::at_every_level(|| inputs.iter().for_each(|input| fuzz::fuzz_jpeg(input)));
}
