//! Tests that cross the library's layers and need its private parts.

mod every_storage;
mod parquet_matches_aligned;
mod unique_is_exact;
