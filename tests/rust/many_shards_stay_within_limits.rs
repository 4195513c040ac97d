//! A cache of 100,000 shards is read within the usual limits on mappings and open files.
//!
//! This needs a process to itself, since it counts and uses up what the whole process may have.
#![cfg(target_os = "linux")]

use std::error::Error;
use std::fs;
use std::path::Path;

use rowmap::{Access, IngestOptions, LoaderOptions, OpenOptions};
use serde_json::{Value, json};

use crate::common;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SHARDS: u64 = 100_000;

/// A cache whose row `i` is `i % 2`. Syncing so many files would take minutes, so its shards are
/// links to one.
fn many_shards(folder: &Path, cache: &Path) -> Result {
    let source = folder.join("two-idx1-ubyte");
    fs::write(&source, [0, 0, 8, 1, 0, 0, 0, 2, 0, 1])?;
    rowmap::ingest([source], cache, &IngestOptions::default())?;
    let text = fs::read_to_string(cache.join("rowmap.index"))?;
    let mut index: Value = serde_json::from_str(text.lines().nth(1).ok_or("no JSON")?)?;
    let (shard, mut shards) = (index["shards"][0].take(), Vec::new());
    let target = format!("{}.arrow", shard["name"].as_str().ok_or("no name")?);
    for name in (0..SHARDS).map(|number| format!("{number:032x}")) {
        std::os::unix::fs::symlink(&target, cache.join(format!("shards/{name}.arrow")))?;
        let mut entry = shard.clone();
        entry["name"] = name.into();
        shards.push(entry);
    }
    (index["shards"], index["rows"]) = (shards.into(), json!(2 * SHARDS));
    let text = format!("rowmap index 1\n{index}\n");
    Ok(fs::write(cache.join("rowmap.index"), format!("{text}{}\n", blake3::hash(text.as_bytes())))?)
}

#[test]
fn shards_are_mapped_lazily_and_within_budgets() -> Result {
    let name = "many_shards_stay_within_limits::shards_are_mapped_lazily_and_within_budgets";
    if common::passed_in_own_process(name) {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let cache = folder.path().join("many.rowmap");
    many_shards(folder.path(), &cache)?;
    let mappings =
        || fs::read_to_string("/proc/self/maps").map(|it| it.matches("many.rowmap").count());

    for (access, shuffle, steps, most) in [
        (Access::Mmap, true, usize::MAX, 40_000),
        (Access::Mmap, false, 6, 25_000),
        (Access::Pread, true, 1, 0),
    ] {
        let dataset = OpenOptions::default().access(access).open(&cache)?;
        assert_eq!(mappings()?, 0);
        let loader = dataset.loader(&LoaderOptions::new(8000).shuffle(shuffle).threads(1))?;
        for batch in loader.iter().take(steps) {
            let batch = batch?;
            let expected = Vec::from_iter(batch.indices().iter().map(|row| (row % 2) as u8));
            assert_eq!(batch.tensor("data")?.as_bytes(), expected);
        }
        assert!((most.min(1)..=most).contains(&mappings()?), "{}", mappings()?);
        assert!(fs::read_dir("/proc/self/fd")?.count() < 200);
    }
    Ok(())
}
