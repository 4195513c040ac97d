//! Streaming metrics and statistics over borrowed slices.
