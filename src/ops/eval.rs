//! The `eval` job.
