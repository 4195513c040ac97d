//! Converts a column's rows to pictures.

use crate::decode::{self, ImageFile, Pixels, Size, View};
use crate::error::{Error, Result};
use crate::load::Batch;
use crate::schema::{Column, DType, Kind, Layout};
use crate::value::Value;

/// A shorter flat row is taken for a table's fields, even if its length is a square.
const MIN_FLAT_SIDE: usize = 8;

/// The height, width and channels of a tensor's rows, and their layout.
pub(super) fn axes(column: &Column) -> Option<([usize; 3], Layout)> {
    let is_channels = |size| (1..=4).contains(&size);
    let layout = column.layout.or(match column.shape[..] {
        [a, _, c] if is_channels(a) != is_channels(c) => {
            Some(if a < c { Layout::Chw } else { Layout::Hwc })
        }
        _ => None,
    });
    let found = match (&column.shape[..], layout) {
        (&[all], _) if all.isqrt().pow(2) == all && all.isqrt() >= MIN_FLAT_SIDE => {
            ([all.isqrt(), all.isqrt(), 1], Layout::Hwc)
        }
        (&[height, width], _) => ([height, width, 1], Layout::Hwc),
        (&[channels, height, width], Some(Layout::Chw)) => ([height, width, channels], Layout::Chw),
        (&[height, width, channels], Some(Layout::Hwc)) => ([height, width, channels], Layout::Hwc),
        _ => return None,
    };
    (matches!(column.kind, Kind::Tensor | Kind::Sparse) && is_channels(found.0[2])).then_some(found)
}

/// The column of this name. Or else the image files and tensors that are plainly images, or the
/// first of image-like tensors, or of bytes. One that `is_overlay` is taken only if no other is.
pub(super) fn columns<'a>(
    all: &'a [Column],
    name: Option<&str>,
    is_overlay: impl Fn(&Column) -> bool,
) -> Result<Vec<&'a Column>> {
    let candidates =
        Vec::from_iter(all.iter().filter(|it| name.is_none_or(|name| it.name == name)));
    if let (Some(name), []) = (name, &candidates[..]) {
        let known = all.iter().map(|it| it.name.clone()).collect();
        return Err(Error::NoColumn { name: name.into(), known });
    }
    let tests: [&dyn Fn(&Column) -> bool; 5] = [
        &|it| !is_overlay(it) && (it.image || it.name == "data" && axes(it).is_some()),
        &|it| !is_overlay(it) && axes(it).is_some(),
        &|it| it.image,
        &|it| axes(it).is_some(),
        &|it| it.kind == Kind::Bytes,
    ];
    let first = tests.iter().find_map(|test| candidates.iter().copied().find(|it| test(it)));
    let with_others = |first: &'a Column| {
        let is_image = |it: &Column| it.image || it.layout.is_some() && axes(it).is_some();
        let others = candidates.iter().copied().filter(|it| it.name != first.name);
        std::iter::once(first).chain(others.filter(|it| is_image(it) && !is_overlay(it))).collect()
    };
    first.map(with_others).ok_or_else(|| {
        let found = Vec::from_iter(candidates.iter().map(|it| format!("{:?} is {it}", it.name)));
        Error::usage(format!(
            "there are no images to draw: {}; if rows are images, ingest them with --shape and --layout",
            found.join(", ")
        ))
    })
}

/// Gives the picture in a slot of the batch, or `None` where the row is null.
type Pictures<'a> = Box<dyn Fn(usize) -> Result<Option<Pixels>, String> + 'a>;

pub(super) fn of<'a>(batch: &'a Batch, column: &Column) -> Result<Pictures<'a>> {
    let nulls = batch.nulls(&column.name)?;
    let is_null = move |slot: usize| nulls.is_some_and(|nulls| nulls[slot]);
    let (numbers, ([height, width, channels], layout)) =
        match (batch.get(&column.name)?, axes(column)) {
            (Value::Tensor(tensor), Some(axes)) => (tensor.cast(DType::F32)?, axes),
            (Value::Sparse(sparse), Some(axes)) => (sparse.to_dense()?.cast(DType::F32)?, axes),
            (Value::Bytes(files), _) => {
                let file = move |slot| files.get(slot).filter(|_| !is_null(slot));
                return Ok(Box::new(move |slot| {
                    file(slot).map(|it| decode::pixels(it, None, true)).transpose()
                }));
            }
            _ => {
                return Err(Error::mismatch(format!("column {:?}", column.name), "images", column));
            }
        };
    let levels = levels(numbers.as_slice()?, column.dtype);
    let size = Size { width, height };
    Ok(Box::new(move |slot| {
        let row = View::new(&levels[slot * size.area() * channels..], size, channels, layout);
        (!is_null(slot)).then(|| Pixels::read(ImageFile::from_view(row), None)).transpose()
    }))
}

/// Maps numbers to brightness. Bytes are used as they are, unless they are a mask of 0 and 1. Other
/// types are rescaled by the whole batch's range, so that pictures can be compared.
fn levels(numbers: &[f32], dtype: DType) -> Vec<u8> {
    let finite = numbers.iter().filter(|number| number.is_finite());
    let (black, most) =
        finite.fold((0.0, f32::MIN), |(least, most), it| (it.min(least), it.max(most)));
    let white = if dtype == DType::U8 && most > 1.0 { 255.0 } else { most };
    numbers
        .iter()
        .map(|number| ((number - black) / (white - black) * 255.0).round() as u8)
        .collect()
}
