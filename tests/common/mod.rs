//! What the tests of the public API share.
#![allow(dead_code, clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use rowmap::{Dataset, IngestOptions};
use tempfile::TempDir;

/// Property tests are seeded, so that a failure repeats.
pub(crate) fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Writes an IDX file. `elements` are already big-endian.
pub(crate) fn write_idx(path: &Path, code: u8, shape: &[usize], elements: &[u8]) -> PathBuf {
    let sizes = shape.iter().flat_map(|&size| (size as u32).to_be_bytes());
    let header = [0, 0, code, shape.len() as u8].into_iter().chain(sizes);
    std::fs::write(path, Vec::from_iter(header.chain(elements.iter().copied()))).unwrap();
    path.into()
}

/// A cache of several shards, whose row `i` holds the `i32` `i` in `data`.
pub(crate) fn counting(rows: usize) -> (TempDir, Dataset) {
    let folder = tempfile::tempdir().unwrap();
    let elements = Vec::from_iter((0..rows as i32).flat_map(i32::to_be_bytes));
    let source = write_idx(&folder.path().join("source"), 0x0c, &[rows], &elements);
    let options = IngestOptions::default().shard_size(rows as u64 + 64);
    let dataset = rowmap::ingest([source], folder.path().join("cache"), &options).unwrap();
    (folder, dataset)
}
