//! Lazy evaluation gives the same pixels as applying each step at once.

use super::canvas::{Scratch, Source};
use super::options::up_to;
use super::*;
use crate::cpu;
use crate::decode::View;
use crate::random::Purpose;
use crate::schema::Layout;

fn any_step(draws: &mut Stream) -> Box<dyn Step> {
    use PaddingMode::{Constant, Edge, Reflect, Symmetric};
    let mut pick = |most| up_to(draws, most);
    let (size, fill) = ([1 + pick(40), 1 + pick(40)], [pick(1) as u8 * 200]);
    let (padding, mode) =
        ([(); 4].map(|()| pick(9)), [Edge, Reflect, Symmetric, Constant][pick(3)]);
    let interpolation = Interpolation::Random;
    match pick(16) {
        0 => Box::new(Resize::new(size).interpolation(interpolation).antialias(pick(1) == 0)),
        1 => Box::new(CenterCrop::new(size)),
        2 => Box::new(RandomCrop::new(size).padding(padding).pad_if_needed(true).fill(fill)),
        3 => Box::new(RandomResizedCrop::new(size)),
        4 => Box::new(RandomHorizontalFlip::new(0.9)),
        5 => Box::new(RandomVerticalFlip::new(0.9)),
        6 => Box::new(Pad::new(padding).fill(fill)),
        7 => Box::new(Pad::new(padding).padding_mode(mode)),
        8 => Box::new(FitCrop::new(size).anywhere(true)),
        9 => Box::new(RandomAffine::new(40.0).interpolation(interpolation).fill(fill)),
        10 => Box::new(RandomWarp::default().angles([30.0]).scale([0.5, 1.5]).fill(fill)),
        11 => Box::new(RandAugment::default().num_ops(1).magnitude(pick(30)).fill(fill)),
        12 => Box::new(RandomRotation::new(90.0).expand(true).fill(fill)),
        13 => Box::new(Letterbox::new(size).fill(fill)),
        14 => Box::new(GaussianBlur::new(5)),
        15 => Box::new(Grayscale::new(1 + 2 * pick(1))),
        _ => Box::new(HlsJitter::default().lightness(40.0)),
    }
}

/// The result as planes. With `eager`, each step's pixels are worked out before the next.
fn planes(view: View<'_>, steps: &[Box<dyn Step>], eager: bool, layout: Layout) -> Vec<u8> {
    let mut scratch = Scratch::default();
    let mut canvas = Canvas::new(Source::Tensor(view), view.channels, &mut scratch);
    for (index, step) in steps.iter().enumerate() {
        let expected = step.output_size(Some(canvas.size()), 3).unwrap();
        step.apply(&mut canvas, &mut Stream::new(Purpose::Augment, &[index as u64])).unwrap();
        assert!(expected.is_none_or(|size| size == canvas.size()));
        if eager {
            canvas.planes().unwrap();
        }
    }
    let (size, channels) = (canvas.size(), canvas.channels());
    let mut pixels = vec![77; size.area() * channels];
    canvas.write(&mut pixels, layout).unwrap();
    let area = size.area();
    match layout {
        Layout::Chw => pixels,
        Layout::Hwc => (0..pixels.len()).map(|i| pixels[i % area * channels + i / area]).collect(),
    }
}

#[test]
fn a_fused_list_gives_what_its_steps_give_one_by_one() {
    let mut draws = Stream::new(Purpose::Augment, &[]);
    cpu::at_every_level(|| {
        for case in 0..150 {
            let size = Size { width: 8 + up_to(&mut draws, 30), height: 8 + up_to(&mut draws, 30) };
            let channels = [1, 3, 3, 4][case % 4];
            let pixels: Vec<u8> = (0..size.area() * channels).map(|_| draws.next() as u8).collect();
            let steps: Vec<_> = (0..=up_to(&mut draws, 4)).map(|_| any_step(&mut draws)).collect();
            let [from, to] = [(); 2].map(|()| [Layout::Chw, Layout::Hwc][up_to(&mut draws, 1)]);
            let view = View::new(&pixels, size, channels, from);
            let one_by_one = planes(view, &steps, true, Layout::Chw);
            assert_eq!(planes(view, &steps, false, to), one_by_one, "case {case}");
        }
    });
}
