//! The `export` job.
