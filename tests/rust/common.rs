//! What the tests of the public API share.

use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::test_runner::{Config, RngSeed};
use rowmap::{Dataset, IngestOptions};
use tempfile::TempDir;

/// Property tests are seeded, so that a failure repeats.
pub(crate) fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Runs the test of this name in a process of its own, and panics unless it passes there.
/// In that process it returns false, and the test goes on to do its work.
pub(crate) fn passed_in_own_process(name: &str) -> bool {
    const IS_CHILD: &str = "ROWMAP_TEST_HAS_OWN_PROCESS";
    if std::env::var_os(IS_CHILD).is_some() {
        return false;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([name, "--exact", "--include-ignored", "--nocapture"]).env(IS_CHILD, "1");
    let done = command.output().unwrap();
    let printed = String::from_utf8_lossy(&done.stdout);
    print!("{printed}{}", String::from_utf8_lossy(&done.stderr));
    assert!(done.status.success() && printed.contains(" 1 passed;"), "{name}: {}", done.status);
    true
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
