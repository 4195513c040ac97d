//! Finds the masks and boxes of a batch, and gives each row's in the form in which they are drawn.

use std::collections::BTreeMap;

use super::pictures;
use crate::decode::{self, Pixels};
use crate::error::{Error, Result};
use crate::load::Batch;
use crate::schema::{Column, DType, Kind, Layout};
use crate::transform::{BoxFormat, Compose, Follow, Transform};
use crate::value::{Tensor, Value};

/// Colours that are easy to tell apart. Ids take them in turn.
const COLORS: [[u8; 3]; 11] = [
    [255, 225, 25],
    [230, 25, 75],
    [60, 200, 75],
    [0, 130, 255],
    [245, 130, 48],
    [170, 60, 220],
    [70, 240, 240],
    [240, 50, 230],
    [190, 255, 60],
    [250, 170, 200],
    [0, 160, 150],
];
/// The colour of 255 and of negative ids, which a loss usually ignores.
const IGNORED: [u8; 3] = [255; 3];
/// The column of the boxes' classes, unless a step names another.
pub(super) const BOX_LABELS: &str = "box_labels";

fn color(id: f64) -> [u8; 3] {
    if id < 0.0 || id == 255.0 { IGNORED } else { COLORS[id as usize % COLORS.len()] }
}

/// The `Follow` step of the batch's column that has this name, which may be a view.
fn follow_of(name: &str, transforms: &BTreeMap<String, Vec<Transform>>) -> Option<Follow> {
    fn find(name: &str, list: (&String, &Vec<Transform>)) -> Option<Follow> {
        Compose::flatten(list.1).into_iter().find_map(|step| match step {
            Transform::Follow(follow) if list.0 == name => Some(follow),
            Transform::Views(it) => it.views.iter().find_map(|view| find(name, (&view.0, &view.1))),
            _ => None,
        })
    }
    transforms.iter().find_map(|list| find(name, list))
}

/// A column that is drawn over an image.
pub(super) struct Overlay {
    pub(super) column: Column,
    pub(super) is_mask: bool,
    /// With no such step, it has the defaults and names no column.
    follows: Follow,
}

/// A box to draw: its left, top, right and bottom, in pixels of its image.
pub(super) struct Outline {
    pub(super) edges: [f64; 4],
    pub(super) color: [u8; 3],
    pub(super) label: String,
}

/// The masks, and then the boxes. They are known by a `Follow` step, or by their names.
pub(super) fn find(
    columns: &[Column],
    transforms: &BTreeMap<String, Vec<Transform>>,
) -> Vec<Overlay> {
    let overlay = |column: &Column| {
        let follows = follow_of(&column.name, transforms);
        let (follows, name) =
            (follows.unwrap_or_else(|| Follow::new("")), column.name.to_lowercase());
        let is_grid = column.kind == Kind::Tensor && column.shape.len() >= 2;
        let has_ids = is_grid && !column.dtype.is_float() && follows.interpolation.is_none();
        let is_boxes = (follows.boxes.is_some() || name.contains("box"))
            && matches!(column.kind, Kind::Tensor | Kind::Ragged)
            && matches!(column.shape[..], [4] | [_, 4]);
        let is_mask = !is_boxes
            && (column.image || is_grid && pictures::axes(column).is_some())
            && (name.contains("mask")
                || has_ids && column.shape.len() == 2 && !follows.column.is_empty());
        (is_boxes || is_mask).then(|| Overlay { column: column.clone(), is_mask, follows })
    };
    let mut overlays = Vec::from_iter(columns.iter().filter_map(overlay));
    overlays.sort_by_key(|overlay| !overlay.is_mask);
    overlays
}

impl Overlay {
    /// Whether it belongs over the image at `index`: the one that it follows, or else the first.
    pub(super) fn covers(&self, images: &[&Column], index: usize) -> bool {
        let leader = images.iter().position(|it| it.name == self.follows.column);
        leader.unwrap_or(0) == index && images[index].name != self.column.name
    }

    /// A row's mask as RGB, which is black where the id is 0.
    pub(super) fn mask(&self, batch: &Batch, slot: usize) -> Result<Option<Pixels>> {
        let name = &self.column.name;
        if batch.nulls(name)?.is_some_and(|nulls| nulls[slot]) {
            return Ok(None);
        }
        let (ids, ([height, width, channels], layout)): (Vec<f64>, _) =
            match (batch.get(name)?, pictures::axes(&self.column)) {
                (Value::Tensor(tensor), Some(axes)) => {
                    (numbers(&tensor.rows(slot..slot + 1))?, axes)
                }
                (Value::Bytes(files), _) => {
                    let mask = decode::mask(files.get(slot).unwrap_or_default());
                    let mask = mask.map_err(|it| Error::row(name, batch.indices()[slot], it))?;
                    let Pixels { width, height, channels, data } = mask.pixels;
                    let wide = |id: &[u8]| f64::from(u16::from_le_bytes([id[0], id[1]]));
                    let (ids, channels) = match channels {
                        2 => (data.chunks_exact(2).map(wide).collect(), 1),
                        _ => (data.into_iter().map(f64::from).collect(), channels),
                    };
                    (ids, ([height, width, channels], Layout::Hwc))
                }
                _ => return Ok(None),
            };
        let area = height * width;
        let [pixel_step, channel_step] =
            if layout == Layout::Chw { [1, area] } else { [channels, 1] };
        let paint = |pixel: usize| {
            match [0, 1, 2].map(|it| ids[pixel * pixel_step + it % channels * channel_step]) {
                [0.0, 0.0, 0.0] => [0; 3],
                // `ZeroToOne` leaves a colour, or an id, as a fraction.
                [id, green, blue] if id == green && id == blue => {
                    color(if id.fract() == 0.0 { id } else { (id * 255.0).round() })
                }
                rgb => rgb.map(|it| if it <= 1.0 { (it * 255.0) as u8 } else { it as u8 }),
            }
        };
        let data = (0..area).flat_map(paint).collect();
        Ok((area > 0).then_some(Pixels { width, height, channels: 3, data }))
    }

    /// A row's boxes, each with the colour and the name of its class if there are labels.
    pub(super) fn outlines(&self, batch: &Batch, slot: usize) -> Result<Vec<Outline>> {
        let boxes = row_numbers(batch.get(&self.column.name)?, slot)?;
        let name = self.follows.labels.first().map_or(BOX_LABELS, String::as_str);
        let (mut ids, mut classes) = (Vec::new(), &[][..]);
        if let Some(column) = batch.columns().iter().find(|it| it.name == name) {
            (ids, classes) = (row_numbers(batch.get(name)?, slot)?, &column.classes);
        }
        let has_labels = ids.len() == boxes.len() / 4;
        let outline = |(at, &numbers): (usize, &[f64; 4])| {
            let edges = self.follows.boxes.unwrap_or(BoxFormat::Xyxy).corners(numbers);
            let id = has_labels.then(|| ids[at]);
            let class = id.filter(|&id| id >= 0.0).and_then(|id| classes.get(id as usize));
            let label = class.cloned().or(id.map(|id| id.to_string())).unwrap_or_default();
            // Padding is a box with no area.
            (edges[0] < edges[2] && edges[1] < edges[3]).then(|| Outline {
                edges,
                color: color(id.unwrap_or(0.0)),
                label,
            })
        };
        Ok(boxes.as_chunks().0.iter().enumerate().filter_map(outline).collect())
    }
}

fn numbers(tensor: &Tensor<'_>) -> Result<Vec<f64>> {
    Ok(tensor.cast(DType::F64)?.as_slice()?.to_vec())
}

fn row_numbers(value: &Value, slot: usize) -> Result<Vec<f64>> {
    match value {
        Value::Tensor(tensor) => numbers(&tensor.rows(slot..slot + 1)),
        Value::Ragged(ragged) => ragged.iter().nth(slot).map_or(Ok(Vec::new()), |it| numbers(&it)),
        _ => Ok(Vec::new()),
    }
}
