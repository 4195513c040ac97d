//! Masks and other arrays of any type that follow an image.
//!
//! Crops, borders, flips and nearest resizes treat the two axes apart. So any run of them comes to
//! one list of source columns and one of source rows, and the pixels are copied once.

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::{Follow, retyped};
use crate::decode::{self, Axis, Filter, Ids, Size};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind, Layout, with_number};
use crate::transform::PaddingMode;
use crate::transform::image::{Geometries, Geometry, Move, Warp, padding_sources};
use crate::transform::rows::{Row, Rows};
use crate::transform::run::Run;
use crate::value::{Buffer, Number, Pool, Rounding, Tensor, convert_all};

/// In a list of sources, a pixel of the fill.
const OUTSIDE: usize = usize::MAX;
const NEEDS_AXES: &str =
    "so it has no height and width; say boxes=\"xyxy\" or keypoints=True if it holds those";

/// The type that an image file's numbers are given in.
fn file_type(follow: &Follow) -> DType {
    if follow.is_smooth() { DType::F32 } else { DType::I32 }
}

/// Which axis is the height. The width is the next.
fn height_axis(shape: &[usize], layout: Option<Layout>) -> Option<usize> {
    let is_interleaved = shape.len() == 3 && layout == Some(Layout::Hwc);
    shape.len().checked_sub(if is_interleaved { 3 } else { 2 })
}

pub(super) fn output(
    follow: &Follow,
    input: &Column,
    size: Option<Size>,
) -> Result<Column, String> {
    let Size { width, height } = size.unwrap_or_default();
    let output = match (input.kind, height_axis(&input.shape, input.layout)) {
        (Kind::Bytes, _) => retyped(input, Kind::Tensor, file_type(follow), &[height, width]),
        (Kind::Tensor | Kind::Ragged, Some(at)) => {
            let mut output = input.clone();
            output.shape[at..at + 2].copy_from_slice(&[height, width]);
            output
        }
        _ => return Err(format!("it is {input}, {NEEDS_AXES}")),
    };
    fill_of(follow, output.dtype).map_err(|error| error.to_string())?;
    Ok(output)
}

/// The fill as one element.
fn fill_of(follow: &Follow, dtype: DType) -> Result<Buffer<'static>> {
    let fill = bytemuck::bytes_of(&follow.fill);
    convert_all(DType::F64, fill, dtype, Rounding::FloatsOnly)?.map_err(|error| {
        Error::usage(format!("Follow's fill {error}; give another, or put a Cast before Follow"))
    })
}

pub(super) fn follow(
    follow: &Follow,
    rows: &Rows<'_>,
    output: Option<&Column>,
    leader: &Geometries,
    pool: &Pool,
    run: &mut Run<'_>,
) -> Result<Rows<'static>> {
    let mut layout = output.and_then(|column| column.layout);
    let mut moved = run.each_row(rows, |slot, row| {
        let Some(geometry) = &leader[slot] else { return Ok(Ok(None)) };
        let moved = match row {
            Row::Bytes(file) => follow_file(follow, file, geometry, pool)?,
            Row::Array(array) => {
                if output.is_none() {
                    // Three axes from a function are planes, unless only the first two fit.
                    let Size { width, height } = follow.sampling().size(geometry.source);
                    let fits = |at: usize| array.shape().get(at..at + 2) == Some(&[height, width]);
                    layout =
                        (array.shape().len() == 3 && fits(0) && !fits(1)).then_some(Layout::Hwc);
                }
                follow_array(follow, array, layout, geometry, pool)?
            }
            _ => Err(format!("it is {}, {NEEDS_AXES}", row.described())),
        };
        Ok(moved.map(|array| Some(Row::Array(array))))
    })?;
    if !rows.is_ragged && follow.fill != 0.0 && moved.contains(&None) {
        // A null mask is all fill, so that a loss ignores it.
        let like = moved.iter().flatten().find_map(|row| match row {
            Row::Array(array) => Some((array.dtype(), array.shape().to_vec())),
            _ => None,
        });
        let like = like.or_else(|| output.map(|it| (it.dtype, shape_for(follow, it, leader))));
        if let Some((dtype, shape)) = like {
            let all = fill_of(follow, dtype)?.repeat(shape.iter().product());
            let blank = Row::Array(Tensor::new(dtype, shape, Buffer::copy_of(&all)));
            moved.iter_mut().filter(|row| row.is_none()).for_each(|row| *row = Some(blank.clone()));
        }
    }
    Ok(Rows { rows: moved, layout, is_ragged: rows.is_ragged })
}

/// The shape of a row of `output`, with the size of this batch if the list fixes none.
fn shape_for(follow: &Follow, output: &Column, leader: &Geometries) -> Vec<usize> {
    let size = leader.iter().flatten().next().map(|it| follow.sampling().size(it.size()));
    let mut sides = size.map_or([1; 2], |size| [size.height, size.width]).into_iter();
    output.shape.iter().map(|&len| if len == 0 { sides.next().unwrap_or(1) } else { len }).collect()
}

fn follow_file(
    follow: &Follow,
    file: &[u8],
    geometry: &Geometry,
    pool: &Pool,
) -> Result<Result<Tensor<'static>, String>> {
    let opened = decode::ids(file, !geometry.ignores_exif)
        .and_then(|(size, ids)| Ok((size, ids, geometry.moves_for(size, follow.sampling())?)));
    let (size, ids, moves) = match opened {
        Ok(opened) => opened,
        Err(problem) => return Ok(Err(problem)),
    };
    let (dtype, to) = (file_type(follow), follow.sampling().size(geometry.size()));
    let (fill, mut values) = (fill_of(follow, dtype)?, pool.take(to.area() * dtype.size())?);
    match (&ids, follow.is_smooth()) {
        (Ids::Bytes(ids), false) => {
            nearest::<_, i32>(ids, size, &moves, fill.cast()[0], values.cast_mut())
        }
        (Ids::Wide(ids), false) => {
            nearest::<_, i32>(ids, size, &moves, fill.cast()[0], values.cast_mut())
        }
        (Ids::Bytes(ids), true) => smooth(ids, size, &moves, fill.cast()[0], values.cast_mut()),
        (Ids::Wide(ids), true) => smooth(ids, size, &moves, fill.cast()[0], values.cast_mut()),
    }
    Ok(Ok(Tensor::new(dtype, vec![to.height, to.width], values)))
}

fn follow_array(
    follow: &Follow,
    array: &Tensor<'_>,
    layout: Option<Layout>,
    geometry: &Geometry,
    pool: &Pool,
) -> Result<Result<Tensor<'static>, String>> {
    let (dtype, mut shape) = (array.dtype(), array.shape().to_vec());
    let Some(at) = height_axis(&shape, layout) else {
        return Ok(Err(format!("it is {dtype}{shape:?}, {NEEDS_AXES}")));
    };
    let size = Size { height: shape[at], width: shape[at + 1] };
    let moves = match geometry.moves_for(size, follow.sampling()) {
        Ok(moves) => moves,
        Err(problem) => return Ok(Err(problem)),
    };
    let to = follow.sampling().size(geometry.size());
    shape[at..at + 2].copy_from_slice(&[to.height, to.width]);
    let (fill, interleaved) = (fill_of(follow, dtype)?, shape.get(at + 2).copied().unwrap_or(1));
    let mut values =
        pool.take(shape.iter().fold(dtype.size(), |all, &len| all.saturating_mul(len)))?;
    let planes = Planes { from: array.as_bytes(), sizes: [size, to], interleaved };
    match dtype.size() {
        _ if values.is_empty() => {}
        _ if follow.is_smooth() => with_number!(dtype, T => {
            let mut mixed = vec![0.0; to.area()];
            planes.each::<T>(values.to_mut(), |from, to| {
                smooth(from, size, &moves, follow.fill as f32, &mut mixed);
                let rounded = |it: f32| if dtype.is_float() { it } else { it.round() };
                to.iter_mut().zip(&mixed).for_each(|(to, &it)| *to = T::from_f64(rounded(it).into()));
            });
        }),
        1 => planes.nearest::<u8>(&moves, &fill, values.to_mut()),
        2 => planes.nearest::<u16>(&moves, &fill, values.to_mut()),
        4 => planes.nearest::<u32>(&moves, &fill, values.to_mut()),
        _ => planes.nearest::<u64>(&moves, &fill, values.to_mut()),
    }
    Ok(Ok(Tensor::new(dtype, shape, values)))
}

/// An array as planes of height × width.
struct Planes<'a> {
    from: &'a [u8],
    /// Before and after.
    sizes: [Size; 2],
    /// How many planes are interleaved. With 1, they lie one after another.
    interleaved: usize,
}

impl Planes<'_> {
    fn each<T: Pod>(&self, to: &mut [u8], mut op: impl FnMut(&[T], &mut [T])) {
        let (from, to): (&[T], &mut [T]) = (cast_slice(self.from), cast_slice_mut(to));
        let ([before, after], step) = (self.sizes.map(Size::area), self.interleaved);
        if step == 1 {
            return from
                .chunks(before)
                .zip(to.chunks_mut(after))
                .for_each(|(from, to)| op(from, to));
        }
        let mut moved = vec![T::zeroed(); after];
        for channel in 0..step {
            op(&Vec::from_iter(from[channel..].iter().step_by(step).copied()), &mut moved);
            to[channel..].iter_mut().step_by(step).zip(&moved).for_each(|(to, it)| *to = *it);
        }
    }

    fn nearest<T: Pod>(&self, moves: &[Move], fill: &[u8], to: &mut [u8]) {
        let fill = pod_read_unaligned(fill);
        self.each::<T>(to, |from, to| nearest::<T, T>(from, self.sizes[0], moves, fill, to));
    }
}

/// For each column and row of a plane, the one of its source that it shows.
struct Sources {
    columns: Vec<usize>,
    rows: Vec<usize>,
}

impl Sources {
    /// After `moves`, which have no warp.
    fn new(size: Size, moves: &[Move]) -> Self {
        let [mut columns, mut rows] = [size.width, size.height].map(|len| Vec::from_iter(0..len));
        for it in moves {
            match *it {
                Move::Crop(rect) => {
                    columns = columns[rect.left..][..rect.size.width].to_vec();
                    rows = rows[rect.top..][..rect.size.height].to_vec();
                }
                Move::Pad(border, mode) => {
                    columns = padded(&columns, border.left, border.right, mode);
                    rows = padded(&rows, border.top, border.bottom, mode);
                }
                Move::Resize(to, filter) => {
                    let resized = |line: &[usize], to| {
                        let axis = Axis { filter, from: line.len(), to, window: 0..to };
                        Vec::from_iter(axis.nearest().map(|source| line[source]))
                    };
                    (columns, rows) = (resized(&columns, to.width), resized(&rows, to.height));
                }
                Move::Mirror => columns.reverse(),
                Move::UpsideDown => rows.reverse(),
                Move::Warp(..) => unreachable!("a list of moves is cut at each warp"),
            }
        }
        Self { columns, rows }
    }

    fn size(&self) -> Size {
        Size { width: self.columns.len(), height: self.rows.len() }
    }

    fn gather<T: Copy, U: Copy>(
        &self,
        from: &[T],
        width: usize,
        fill: U,
        to: &mut [U],
        widen: impl Fn(T) -> U,
    ) {
        let len = self.columns.len();
        for (y, &source) in self.rows.iter().enumerate() {
            if y > 0 && source == self.rows[y - 1] {
                to.copy_within((y - 1) * len..y * len, y * len);
                continue;
            }
            let line = if source == OUTSIDE { &[] } else { &from[source * width..][..width] };
            for (to, &x) in to[y * len..][..len].iter_mut().zip(&self.columns) {
                *to = line.get(x).map_or(fill, |&it| widen(it));
            }
        }
    }
}

fn padded(line: &[usize], before: usize, after: usize, mode: PaddingMode) -> Vec<usize> {
    let mut padded = [&vec![OUTSIDE; before], line, &vec![OUTSIDE; after]].concat();
    if mode != PaddingMode::Constant {
        for (to, from) in padding_sources(mode, before, line.len(), padded.len()) {
            padded[to] = padded[from];
        }
    }
    padded
}

/// Moves one plane, giving each pixel the value of one other or the fill.
fn nearest<T: Copy, U: Copy + From<T> + From<U>>(
    from: &[T],
    size: Size,
    moves: &[Move],
    fill: U,
    to: &mut [U],
) {
    let first_warp = moves.iter().position(|it| matches!(it, Move::Warp(..)));
    let (before, rest) = moves.split_at(first_warp.unwrap_or(moves.len()));
    let sources = Sources::new(size, before);
    let [Move::Warp(warped_size, warp), after @ ..] = rest else {
        return sources.gather(from, size.width, fill, to, U::from);
    };
    let mut warped = vec![fill; warped_size.area()];
    for (y, line) in warped.chunks_exact_mut(warped_size.width).enumerate() {
        for (to, [x, y]) in line.iter_mut().zip(warp.nearest_in_row(y)) {
            if let (Some(&x), Some(&y)) = (sources.columns.get(x), sources.rows.get(y))
                && x != OUTSIDE
                && y != OUTSIDE
            {
                *to = from[y * size.width + x].into();
            }
        }
    }
    nearest::<U, U>(&warped, *warped_size, after, fill, to);
}

/// Moves one plane with filters that mix pixels.
fn smooth<T: Number>(from: &[T], size: Size, moves: &[Move], fill: f32, to: &mut [f32]) {
    let first = moves.iter().position(|it| matches!(it, Move::Resize(..) | Move::Warp(..)));
    let (before, rest) = moves.split_at(first.unwrap_or(moves.len()));
    let sources = Sources::new(size, before);
    let [resampling, after @ ..] = rest else {
        return sources.gather(from, size.width, fill, to, T::to_f32);
    };
    let (part, mut plane) = (sources.size(), vec![0.0; sources.size().area()]);
    sources.gather(from, size.width, fill, &mut plane, T::to_f32);
    let plane = match *resampling {
        Move::Warp(size, warp) => warped(&plane, part, size, &warp, fill),
        Move::Resize(size, filter) => resized(&plane, part, size, filter),
        _ => plane,
    };
    smooth::<f32>(&plane, resampling.size(part), after, fill, to);
}

/// Down first, which weighs whole rows at once, and then across.
fn resized(plane: &[f32], from: Size, to: Size, filter: Filter) -> Vec<f32> {
    let weights = |from, to| Axis { filter, from, to, window: 0..to }.weights();
    let (across, down) = (weights(from.width, to.width), weights(from.height, to.height));
    let (mut line, mut resized) = (vec![0.0; from.width], Vec::with_capacity(to.area()));
    for (top, weights) in &down {
        line.fill(0.0);
        for (row, weight) in plane[top * from.width..].chunks(from.width).zip(weights) {
            line.iter_mut().zip(row).for_each(|(sum, it)| *sum += it * weight);
        }
        resized.extend(across.iter().map(|(left, weights)| {
            line[*left..].iter().zip(weights).map(|(it, weight)| it * weight).sum::<f32>()
        }));
    }
    resized
}

/// Bilinear, whatever the filter.
fn warped(plane: &[f32], from: Size, to: Size, warp: &Warp, fill: f32) -> Vec<f32> {
    let pixel = |x: i64, y: i64| match (x as usize) < from.width && (y as usize) < from.height {
        true => plane[y as usize * from.width + x as usize],
        false => fill,
    };
    let mix = |a: f32, b: f32, t: f64| if t == 0.0 { a } else { a + (b - a) * t as f32 };
    let places = (0..to.height).flat_map(|y| (0..to.width).map(move |x| [x as f64, y as f64]));
    let sample = |place| {
        let [(x, across), (y, down)] = warp.backward(place).map(|at| {
            let whole = at.clamp(-2.0, f64::from(i32::MAX)).floor();
            (whole as i64, at - at.floor())
        });
        let [upper, lower] = [y, y + 1].map(|y| mix(pixel(x, y), pixel(x + 1, y), across));
        mix(upper, lower, down)
    };
    places.map(sample).collect()
}
