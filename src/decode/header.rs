//! The fields of an image's header.

pub(super) const TRUNCATED: &str = "the image file is cut short";

/// What is known of an image before any pixel is decoded.
#[cfg(feature = "image")]
pub(super) struct Header {
    pub(super) size: super::Size,
    pub(super) is_grey: bool,
    /// Whether the file ends as its format says it should.
    pub(super) is_complete: bool,
    /// The EXIF tag, 1 to 8.
    pub(super) orientation: u8,
}
