//! Boxes and keypoints that follow an image, and the labels that go with the boxes.

use super::{BoxFormat, Follow, coordinate_type, retyped};
use crate::decode::Size;
use crate::error::{Count, Result};
use crate::schema::{Column, DType, Kind};
use crate::transform::image::{Geometries, Geometry, Move};
use crate::transform::rows::{Row, Rows};
use crate::transform::run::Run;
use crate::value::{Buffer, Tensor};

/// Which of a row's boxes are still there. A null or bad row has none.
pub(in crate::transform) type Kept = Option<Vec<bool>>;

const BOX_SHAPE: &str = "boxes need the shape [4] or [count, 4]";
const POINT_SHAPE: &str = "keypoints need a last axis of x, y and perhaps a visibility";

pub(super) fn output(follow: &Follow, input: &Column) -> Result<Column, String> {
    let dtype = coordinate_type(input.dtype);
    match (input.kind, &input.shape[..], follow.keypoints) {
        (Kind::Tensor | Kind::Ragged, [.., 2 | 3], true) => {
            Ok(retyped(input, input.kind, dtype, &input.shape))
        }
        (Kind::Tensor, [4], false) if follow.labels.is_empty() => {
            Ok(retyped(input, Kind::Tensor, dtype, &[4]))
        }
        (Kind::Tensor, [4], false) => {
            Err("a row's one box is never dropped, so give no labels".into())
        }
        (Kind::Ragged, [4], false) | (Kind::Tensor, [_, 4], false) => {
            Ok(retyped(input, Kind::Ragged, dtype, &[4]))
        }
        (.., true) => Err(format!("it is {input}, and {POINT_SHAPE}; a Lambda can reshape it")),
        (.., false) => Err(format!("it is {input}, and {BOX_SHAPE}; a Lambda can reshape it")),
    }
}

pub(super) fn follow(
    follow: &Follow,
    rows: &Rows<'_>,
    output: Option<&Column>,
    leader: &Geometries,
    run: &mut Run<'_>,
) -> Result<(Rows<'static>, Vec<Kept>)> {
    let is_ragged = match output {
        Some(column) => column.kind == Kind::Ragged,
        None => follow.boxes.is_some() || rows.is_ragged,
    };
    let mut kept = vec![None; rows.rows.len()];
    let moved = run.each_row(rows, |slot, row| {
        let Some(geometry) = &leader[slot] else { return Ok(Ok(None)) };
        let wrong_shape = |rule| Ok(Err(format!("it is {}, and {rule}", row.described())));
        let Row::Array(stored) = row else { return wrong_shape("Follow takes numbers") };
        let wide = stored.cast(DType::F64)?;
        let (mut numbers, mut shape) =
            (wide.buffer.cast::<f64>().to_vec(), stored.shape().to_vec());
        let outcome = match (follow.boxes, &shape[..]) {
            (Some(format), [0] | [4] | [_, 4]) => {
                move_boxes(&mut numbers, format, follow.min_size, geometry).map(|is_kept| {
                    if is_ragged {
                        numbers = kept_items(&numbers, &is_kept);
                        shape = vec![numbers.len() / 4, 4];
                    }
                    kept[slot] = Some(is_kept);
                })
            }
            (Some(_), _) => return wrong_shape(BOX_SHAPE),
            (None, [0]) => Ok(()),
            (None, [.., 2 | 3]) => move_keypoints(&mut numbers, &shape, follow, geometry),
            (None, _) => return wrong_shape(POINT_SHAPE),
        };
        let numbers = Buffer::copy_of(bytemuck::cast_slice(&numbers));
        let moved =
            Tensor::new(DType::F64, shape, numbers).cast(coordinate_type(stored.dtype()))?;
        Ok(outcome.map(|()| Some(Row::Array(moved))))
    })?;
    Ok((Rows { rows: moved, layout: None, is_ragged }, kept))
}

/// Drops the items of the boxes that the column `boxes` dropped.
pub(in crate::transform) fn keep(
    rows: &Rows<'_>,
    boxes: &str,
    kept: &[Kept],
    run: &mut Run<'_>,
) -> Result<Rows<'static>> {
    let mismatch = |found: &str, kept: &[bool]| {
        format!("it has {found}, but {boxes:?} has {}", Count(kept.len(), "item"))
    };
    for (slot, (row, kept)) in rows.rows.iter().zip(kept).enumerate() {
        if let (None, Some(kept @ [_, ..])) = (row, kept.as_deref())
            && !run.is_bad(slot)
        {
            run.reject(slot, mismatch("no value", kept))?;
        }
    }
    let rows = run.each_row(rows, |slot, row| {
        Ok(match (row, &kept[slot]) {
            (_, None) => Ok(None),
            (Row::Array(items), Some(kept)) if items.shape().first() == Some(&kept.len()) => {
                let mut shape = items.shape().to_vec();
                shape[0] = kept.iter().filter(|&&it| it).count();
                let bytes = Buffer::copy_of(&kept_items(items.as_bytes(), kept));
                Ok(Some(Row::Array(Tensor::new(items.dtype(), shape, bytes))))
            }
            (_, Some(kept)) => Err(mismatch(&format!("a row of {}", row.described()), kept)),
        })
    })?;
    Ok(Rows { rows, layout: None, is_ragged: true })
}

fn kept_items<T: Copy>(all: &[T], is_kept: &[bool]) -> Vec<T> {
    let items = all.chunks((all.len() / is_kept.len().max(1)).max(1)).zip(is_kept);
    items.filter(|item| *item.1).flat_map(|item| item.0).copied().collect()
}

fn sides(size: Size) -> [f64; 2] {
    [size.width as f64, size.height as f64]
}

/// Where a move takes a point of an image that has this size.
fn moved_point(it: &Move, from: Size, [x, y]: [f64; 2]) -> [f64; 2] {
    let [width, height] = sides(from);
    match it {
        Move::Crop(rect) => [x - rect.left as f64, y - rect.top as f64],
        Move::Pad(border, _) => [x + border.left as f64, y + border.top as f64],
        Move::Resize(to, _) => [x * to.width as f64 / width, y * to.height as f64 / height],
        Move::Warp(_, warp) => warp.forward([x - 0.5, y - 0.5]).map(|it| it + 0.5),
        Move::Mirror => [width - x, y],
        Move::UpsideDown => [x, height - y],
    }
}

/// Moves the boxes in place, and says which are left. One that is not becomes zeros.
fn move_boxes(
    numbers: &mut [f64],
    format: BoxFormat,
    min_size: f64,
    geometry: &Geometry,
) -> Result<Vec<bool>, String> {
    let moved = numbers.as_chunks_mut::<4>().0.iter_mut().map(|stored| {
        let corners = format.corners(*stored);
        let [left, top, right, bottom] = corners;
        if !(corners.iter().all(|it| it.is_finite()) && left <= right && top <= bottom) {
            let format = format!("{format:?}").to_lowercase();
            return Err(format!(
                "{stored:?} is no box in the format {format:?}; is it in another?"
            ));
        }
        let corners = moved_box(corners, geometry)
            .filter(|[left, top, right, bottom]| (right - left).min(bottom - top) >= min_size);
        let [left, top, right, bottom] = corners.unwrap_or_default();
        let (width, height) = (right - left, bottom - top);
        *stored = match format {
            BoxFormat::Xyxy => [left, top, right, bottom],
            BoxFormat::Xywh => [left, top, width, height],
            BoxFormat::Cxcywh => [left + width / 2.0, top + height / 2.0, width, height],
        };
        Ok(corners.is_some())
    });
    moved.collect()
}

/// It is clipped after each move, since what a crop has cut off does not come back.
fn moved_box(corners: [f64; 4], geometry: &Geometry) -> Option<[f64; 4]> {
    let clipped = |corners: [f64; 4], size| {
        let [left, top, right, bottom] =
            std::array::from_fn(|at| corners[at].max(0.0).min(sides(size)[at % 2]));
        (left < right && top < bottom).then_some([left, top, right, bottom])
    };
    let (mut size, mut corners) = (geometry.source, clipped(corners, geometry.source)?);
    for it in &geometry.moves {
        let [left, top, right, bottom] = corners;
        let points = [[left, top], [right, top], [left, bottom], [right, bottom]]
            .map(|point| moved_point(it, size, point));
        let hull = std::array::from_fn(|at| {
            let values = points.map(|point| point[at % 2]).into_iter();
            values.reduce(if at < 2 { f64::min } else { f64::max }).unwrap_or(0.0)
        });
        size = it.size(size);
        corners = clipped(hull, size)?;
    }
    Some(corners)
}

fn move_keypoints(
    numbers: &mut [f64],
    shape: &[usize],
    follow: &Follow,
    geometry: &Geometry,
) -> Result<(), String> {
    let (count, width) = match *shape {
        [.., count, width] => (count, width),
        _ => (1, numbers.len()),
    };
    for point in numbers.chunks_exact_mut(width) {
        let (mut size, mut at, mut is_inside) = (geometry.source, [point[0], point[1]], true);
        for it in &geometry.moves {
            (at, size) = (moved_point(it, size, at), it.size(size));
            is_inside &= at.iter().zip(sides(size)).all(|(at, side)| (0.0..=side).contains(at));
        }
        point[..2].copy_from_slice(&at);
        if point.get(2).is_some_and(|&visibility| visibility == 0.0 || !is_inside) {
            point.fill(0.0);
        }
    }
    if numbers.is_empty() {
        return Ok(());
    } else if let Some(past) = follow.flip_pairs.iter().flatten().find(|&&at| at >= count) {
        return Err(format!("flip_pairs names {past}, but there are {}", Count(count, "keypoint")));
    }
    let flips = geometry.moves.iter().filter(|it| matches!(it, Move::Mirror | Move::UpsideDown));
    if flips.count() % 2 == 1 {
        for object in numbers.chunks_exact_mut(count * width) {
            for [a, b] in &follow.flip_pairs {
                (0..width).for_each(|at| object.swap(a * width + at, b * width + at));
            }
        }
    }
    Ok(())
}
