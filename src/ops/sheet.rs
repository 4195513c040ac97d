//! The `sheet` job.
