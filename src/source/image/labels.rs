//! MXNet's labels: any number of values for each image, which may encode bounding boxes.

use crate::error::Count;
use crate::schema::{Column, DType, Kind};
use crate::source::{Request, Survey};
use crate::value::{Rounding, convert_all};

/// The most labels that one image may have.
pub(super) const MAX_LABELS: usize = 1 << 20;
/// The column for the values of a detection label's header after its two lengths.
const HEADER: &str = "label_header";

/// The two lengths that begin a detection label: of its header, and of each object after that.
#[derive(Clone, Copy, PartialEq, Eq)]
struct DetectionLayout {
    header: usize,
    width: usize,
}

impl DetectionLayout {
    fn of(labels: &[f64]) -> Option<Self> {
        let length = |at: usize, least: f64| {
            let fits = |it: &&f64| it.fract() == 0.0 && (least..MAX_LABELS as f64).contains(it);
            labels.get(at).filter(fits).map(|&it| it as usize)
        };
        let (header, width) = (length(0, 2.0)?, length(1, 5.0)?);
        labels.len().checked_sub(header)?.is_multiple_of(width).then_some(Self { header, width })
    }
}

/// A summary of some images' labels.
#[derive(Clone, Copy)]
pub(super) struct LabelSummary {
    fewest: usize,
    most: usize,
    are_whole: bool,
    /// The greatest magnitude.
    largest: f64,
    boxes: Option<DetectionLayout>,
}

impl LabelSummary {
    pub(super) fn of(labels: &[f64]) -> Self {
        let largest = labels.iter().fold(0.0, |largest, label| label.abs().max(largest));
        Self {
            fewest: labels.len(),
            most: labels.len(),
            are_whole: labels.iter().all(|label| label.fract() == 0.0) && largest < i64::MAX as f64,
            largest,
            boxes: DetectionLayout::of(labels),
        }
    }

    pub(super) fn merge_into(self, seen: &mut Option<Self>) {
        let other = seen.unwrap_or(self);
        *seen = Some(Self {
            fewest: self.fewest.min(other.fewest),
            most: self.most.max(other.most),
            are_whole: self.are_whole && other.are_whole,
            largest: self.largest.max(other.largest),
            boxes: self.boxes.filter(|_| self.boxes == other.boxes),
        });
    }

    /// The largest label, if all are whole numbers and it is past the range that f32 holds exactly.
    pub(super) fn too_large_for_f32(self) -> Option<f64> {
        Some(self.largest)
            .filter(|&it| self.are_whole && it >= f64::from(1 << f32::MANTISSA_DIGITS))
    }
}

/// Adds the columns that can hold the labels that were seen.
pub(super) fn add_columns(survey: &mut Survey, seen: Option<LabelSummary>, request: &Request<'_>) {
    let LabelSummary { fewest, most, are_whole, boxes, .. } =
        seen.unwrap_or(LabelSummary::of(&[0.0]));
    let options = request.options;
    let shape = if request.as_labels { &options.shape } else { &options.label_shape };
    let like =
        request.like_column("label").filter(|it| matches!(it.kind, Kind::Tensor | Kind::Ragged));
    let dtype = like.map_or(if are_whole { DType::I64 } else { DType::F32 }, |like| like.dtype);
    let classes = like.map_or_else(Vec::new, |like| like.classes.clone());
    let column = |kind, dtype, shape: &[usize]| Column {
        classes,
        ..Column::new("label", kind, dtype, shape)
    };
    let mut header = None;
    let label = match (shape, like, boxes.filter(|boxes| most > boxes.header)) {
        (Some(shape), ..) if shape[..] == [1] => column(Kind::Tensor, dtype, &[]),
        (Some(shape), ..) => column(Kind::Tensor, dtype, shape),
        (_, Some(like), _) => {
            header = request.like_column(HEADER).cloned();
            column(like.kind, dtype, &like.shape)
        }
        (_, _, Some(boxes)) => {
            header =
                (boxes.header > 2).then(|| Column::tensor(HEADER, DType::F32, &[boxes.header - 2]));
            column(Kind::Ragged, DType::F32, &[boxes.width])
        }
        _ if most == 1 => column(Kind::Tensor, dtype, &[]),
        _ if most == fewest => column(Kind::Tensor, dtype, &[most]),
        _ => {
            survey.warnings.push(format!(
                "images have {fewest} to {most} each, so `label` is ragged; \
                 --label-shape N makes any other count than N an error",
                most = Count(most, "label")
            ));
            column(Kind::Ragged, dtype, &[])
        }
    };
    survey.columns.push(label);
    survey.columns.extend(header.filter(|_| !request.as_labels));
}

/// One image's cell in a column that [`add_columns`] made.
pub(super) fn cell(column: &Column, labels: &[f64]) -> Result<Vec<u8>, String> {
    let (count, wanted) = (labels.len(), column.item_elements());
    let boxes = |fits: &dyn Fn(&DetectionLayout) -> bool| {
        let problem = "its labels are not laid out as the other images' detection labels are";
        DetectionLayout::of(labels).filter(fits).ok_or(problem)
    };
    let labels = match column.kind {
        _ if column.name == HEADER => &labels[2..boxes(&|it| it.header == wanted + 2)?.header],
        Kind::Ragged if column.shape.is_empty() => labels,
        Kind::Ragged => &labels[boxes(&|it| it.width == wanted)?.header..],
        _ if count == wanted => labels,
        _ => {
            return Err(format!(
                "it has {count}, but a row of `label` holds {wanted}",
                count = Count(count, "label")
            ));
        }
    };
    let rounds = |it: &&f64| it.fract() == 0.0 && f64::from(**it as f32) != **it;
    if let Some(label) = labels.iter().find(rounds).filter(|_| column.dtype == DType::F32) {
        return Err(format!("the label {label} does not fit f32, which other labels need"));
    }
    let converted =
        convert_all(DType::F64, bytemuck::cast_slice(labels), column.dtype, Rounding::FloatsOnly);
    let converted = converted.map_err(|error| error.to_string())?;
    converted.map(|cell| cell.to_vec()).map_err(|misfit| format!("the label {misfit}"))
}
