//! The `verify` job.
