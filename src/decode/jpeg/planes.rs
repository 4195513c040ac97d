//! Layouts that the library cannot turn into RGB, from the planes of their components.

use libjpeg_turbo_rs::{ColorSpace, ComponentInfo, FrameHeader};

use super::markers::{self, DHT, DQT, DRI, EOI, SOF0, SOF1, SOI, SOS, Segment, segments};
use super::{TRUNCATED, cmyk, open, problem};
use crate::decode::Size;
use crate::decode::color::from_ycbcr;

/// One component's samples, padded to whole blocks.
pub(super) struct Plane {
    pub(super) samples: Vec<u8>,
    pub(super) padded: Size,
}

/// A component's sampling factors, across and down.
pub(super) fn factors(component: &ComponentInfo) -> [usize; 2] {
    [component.horizontal_sampling.into(), component.vertical_sampling.into()]
}

pub(super) fn max_factors(components: &[ComponentInfo]) -> [usize; 2] {
    [0, 1].map(|axis| components.iter().fold(1, |most, it| factors(it)[axis].max(most)))
}

/// The width and height, in samples, of a component of `frame` that has these sampling factors.
pub(super) fn sampled_size(frame: &FrameHeader, factors: [usize; 2]) -> [usize; 2] {
    let (whole, most) = ([frame.width(), frame.height()], max_factors(&frame.components));
    [0, 1].map(|axis| (whole[axis] * factors[axis]).div_ceil(most[axis]))
}

/// Whether the file is CMYK, has chroma that is finer than its luma, or is partly interleaved.
pub(super) fn are_needed(file: &[u8], frame: &FrameHeader) -> bool {
    match &frame.components[..] {
        [_, _, _, _] => true,
        all @ [luma, _, _] if !frame.is_lossless => {
            factors(luma) != max_factors(all) || is_partly_interleaved(file, frame)
        }
        _ => false,
    }
}

/// Whether a sequential Huffman-coded file has a scan of several components, but not of all.
fn is_partly_interleaved(file: &[u8], frame: &FrameHeader) -> bool {
    let mut segments = segments(file);
    !frame.is_progressive
        && segments.any(|it| matches!(it.marker, SOF0 | SOF1))
        && segments
            .filter(|it| it.marker == SOS)
            .map_while(|it| it.body.first().filter(|&&n| usize::from(n) < frame.components.len()))
            .any(|&count| count > 1)
}

/// Writes interleaved RGB.
pub(super) fn decode(
    file: &[u8],
    frame: &FrameHeader,
    colours: ColorSpace,
    rgb: &mut [u8],
) -> Result<(), String> {
    let planes =
        if is_partly_interleaved(file, frame) { scan_by_scan(file, frame) } else { read(file) }?;
    if planes.len() == 4 {
        return cmyk::to_rgb(&planes, frame, colours == ColorSpace::Ycck, rgb);
    }
    let most = max_factors(&frame.components);
    for (channel, (plane, component)) in planes.iter().zip(&frame.components).enumerate() {
        let own = factors(component);
        if most[0] % own[0] + most[1] % own[1] != 0 {
            return Err("cannot decode the JPEG: its sampling factors do not divide".into());
        }
        let sample =
            upsampler(plane, sampled_size(frame, own), [0, 1].map(|it| most[it] / own[it]));
        for (at, pixel) in rgb.as_chunks_mut::<3>().0.iter_mut().enumerate() {
            pixel[channel] = sample([at % frame.width(), at / frame.width()]);
        }
    }
    if colours != ColorSpace::Rgb {
        rgb.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = from_ycbcr(*pixel));
    }
    Ok(())
}

fn read(file: &[u8]) -> Result<Vec<Plane>, String> {
    let raw = open(file)?.decode_raw().map_err(problem)?;
    let sizes = raw.plane_widths.into_iter().zip(raw.plane_heights);
    let plane = |(samples, (width, height))| Plane { samples, padded: Size { width, height } };
    Ok(raw.planes.into_iter().zip(sizes).map(plane).collect())
}

/// Reads each scan as a file of its own, which has only that scan's components.
fn scan_by_scan(file: &[u8], frame: &FrameHeader) -> Result<Vec<Plane>, String> {
    let mut planes = Vec::from_iter(frame.components.iter().map(|_| None));
    let (mut tables, mut unread) = (vec![0xff, SOI], Vec::from_iter(0..planes.len()));
    for Segment { marker, body, coded } in segments(file) {
        if matches!(marker, DQT | DHT | DRI) {
            markers::write(&mut tables, marker, body);
        }
        let (SOS, [_, selectors @ .., _, _, _]) = (marker, body) else { continue };
        let take = |&id: &u8| {
            let at = unread.iter().position(|&it| frame.components[it].id == id)?;
            Some(unread.remove(at))
        };
        let indices: Option<Vec<usize>> = selectors.iter().step_by(2).map(take).collect();
        let indices = indices.ok_or("cannot decode the JPEG: two scans hold one component")?;
        let components = Vec::from_iter(indices.iter().map(|&it| frame.components[it]));

        let [width, height] = sampled_size(frame, max_factors(&components)).map(|it| it as u16);
        let mut header =
            [&[frame.precision][..], &height.to_be_bytes(), &width.to_be_bytes()].concat();
        header.push(components.len() as u8);
        for it in &components {
            let sampling = it.horizontal_sampling << 4 | it.vertical_sampling;
            header.extend([it.id, sampling, it.quant_table_index]);
        }
        let mut alone = tables.clone();
        markers::write(&mut alone, SOF1, &header);
        markers::write(&mut alone, SOS, body);
        alone.extend([coded, &[0xff, EOI]].concat());
        for (index, plane) in indices.into_iter().zip(read(&alone)?) {
            planes[index] = Some(plane);
        }
    }
    planes.into_iter().collect::<Option<_>>().ok_or_else(|| TRUNCATED.into())
}

/// The sample at a pixel, for a plane that is enlarged `by` these factors as libjpeg does it: a
/// doubling interpolates, and any other ratio repeats samples.
fn upsampler(plane: &Plane, size: [usize; 2], by: [usize; 2]) -> impl Fn([usize; 2]) -> u8 {
    let interpolates = by == [1, 2] || (matches!(by, [2, 1 | 2]) && size[0] > 2);
    move |pixel| {
        let [(x, far_x), (y, far_y)] = [0, 1].map(|axis| {
            let near = pixel[axis] / by[axis];
            match (interpolates && by[axis] == 2, pixel[axis] % 2) {
                (false, _) => (near, near),
                (true, 0) => (near, near.saturating_sub(1)),
                (true, _) => (near, (near + 1).min(size[axis] - 1)),
            }
        });
        let round = match by {
            [2, 2] => [8, 7][pixel[0] % 2],
            [2, 1] => [4, 8][pixel[0] % 2],
            _ => [4, 8][pixel[1] % 2],
        };
        let at = |x: usize, y: usize| u16::from(plane.samples[y * plane.padded.width + x]);
        let column = |x| 3 * at(x, y) + at(x, far_y);
        ((3 * column(x) + column(far_x) + round) >> 4) as u8
    }
}
