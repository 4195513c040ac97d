//! The `checksum` job.
