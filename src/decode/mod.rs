//! Image bytes to pixels.
