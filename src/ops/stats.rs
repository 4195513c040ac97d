//! The `stats` job.
