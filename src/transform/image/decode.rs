//! How an image file becomes pixels.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::decode::Color;

/// Decodes image files to height × width × channels.
///
/// Any other transform of a column of image files implies this one with its defaults. On an image
/// tensor it sets the channels and the layout, so that one list serves every kind of cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Decode {
    /// The channels to give. RGB by default.
    pub mode: Color,
    /// Whether to turn the image upright, as its EXIF tag asks. On by default.
    pub apply_exif_orientation: bool,
}

impl Default for Decode {
    fn default() -> Self {
        Self { mode: Color::Rgb, apply_exif_orientation: true }
    }
}
