//! What the formats report before any pixel is decoded.

pub(super) const CUT_SHORT: &str = "the image file is cut short";

/// What a format's header says.
#[cfg(feature = "image")]
pub(super) struct Header {
    pub(super) size: super::Size,
    pub(super) is_grey: bool,
    /// Whether the file ends as its format says it should.
    pub(super) is_whole: bool,
    /// The EXIF tag, 1 to 8.
    pub(super) orientation: u8,
}
