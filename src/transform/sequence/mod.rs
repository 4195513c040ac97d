//! Padding rows of any length into one tensor.

mod pipeline;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

pub(super) use pipeline::SequencePipeline;

use crate::error::Count;
use crate::schema::DType;

/// As many items as a row of a column may have elements.
const MAX_LENGTH: usize = i32::MAX as usize;

/// Pads the rows of a ragged column to one length, so that a batch is a tensor of rows × length ×
/// an item's shape. On a tensor column it pads the rows' first axis.
///
/// Steps before it act on the items alone, and steps after it on the fill too. A null row is all
/// fill.
///
/// ```
/// use rowmap::transform::{PadSequence, Transform};
/// use rowmap::{DType, LoaderOptions};
///
/// let options = LoaderOptions::new(32)
///     .transform("input_ids", [PadSequence::new(0).multiple_of(8).mask("attention_mask").into()])
///     .transform(
///         "labels",
///         [PadSequence::new(-100).multiple_of(8).into(), Transform::Cast(DType::I64)],
///     );
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct PadSequence {
    /// Every element of the padding. The column's type must hold it, unless later steps give a
    /// type that does. 0 by default.
    #[setters(skip)]
    pub fill: f64,
    /// The length of every batch. By default each has that of its longest row.
    pub length: Option<usize>,
    /// The most that a batch's length may be, if it is not fixed.
    pub max_length: Option<usize>,
    /// A batch's length is rounded up to a multiple of this. 1 by default.
    pub multiple_of: usize,
    /// Where the padding goes: on the right by default.
    pub side: Side,
    /// What becomes of a row over `length` or `max_length`. By default it is a bad row.
    pub too_long: Overflow,
    /// Which end a truncated row loses: the right by default.
    pub truncation_side: Side,
    /// The name of a column to add, of rows × length: 1 on a row's items and 0 on padding.
    #[setters(into)]
    pub mask: Option<String>,
    /// The mask's element type: bool by default.
    pub mask_dtype: DType,
}

/// One end of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// Its start.
    Left,
    /// Its end.
    Right,
}

/// What [`PadSequence`] does with a row that is too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overflow {
    /// It is a bad row: an error that names it, unless the loader replaces bad rows.
    Fail,
    /// It loses the items that do not fit.
    Truncate,
}

impl Default for PadSequence {
    fn default() -> Self {
        Self {
            fill: 0.0,
            length: None,
            max_length: None,
            multiple_of: 1,
            side: Side::Right,
            too_long: Overflow::Fail,
            truncation_side: Side::Right,
            mask: None,
            mask_dtype: DType::Bool,
        }
    }
}

impl PadSequence {
    /// Pads with `fill` on the right, to each batch's longest row.
    pub fn new(fill: impl Into<f64>) -> Self {
        Self { fill: fill.into(), ..Self::default() }
    }

    /// The most items that a row may keep.
    pub(crate) fn limit(&self) -> Option<usize> {
        self.length.or(self.max_length)
    }

    /// The length of a batch whose longest row has this many items. The options must be valid.
    pub(crate) fn padded_length(&self, longest: usize) -> usize {
        let rounded = longest.next_multiple_of(self.multiple_of);
        self.length.unwrap_or(self.max_length.map_or(rounded, |most| most.min(rounded)))
    }

    fn check(&self) -> Result<(), String> {
        let sizes = [self.length, self.max_length, Some(self.multiple_of)];
        if sizes.iter().flatten().any(|size| !(1..=MAX_LENGTH).contains(size)) {
            return Err(format!("length, max_length and multiple_of must be 1 to {MAX_LENGTH}"));
        } else if self.length.is_some() && self.max_length.is_some() {
            return Err("give length or max_length, not both".into());
        }
        match self.limit() {
            Some(limit) if !limit.is_multiple_of(self.multiple_of) => {
                Err(format!("a length of {limit} is no multiple of {}", self.multiple_of))
            }
            None if self.too_long == Overflow::Truncate => {
                Err("too_long=\"truncate\" needs length or max_length".into())
            }
            _ => Ok(()),
        }
    }

    fn too_long_problem(&self, items: usize, limit: usize) -> String {
        let option = if self.length.is_some() { "length" } else { "max_length" };
        format!(
            "it has {}, and PadSequence's {option} is {limit}; raise that, or give \
             too_long=\"truncate\"",
            Count(items, "item")
        )
    }
}
