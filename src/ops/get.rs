//! The `get` job.
