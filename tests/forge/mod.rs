//! Changing a copy of a golden cache, and recomputing its checksums as format-spec.md defines them.
#![allow(dead_code, clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use rowmap::{ChecksumOptions, Dataset, LoaderOptions, Result, Shuffle};
use serde_json::Value as Json;
use tempfile::TempDir;

pub(crate) const STORES: [&str; 2] = ["arrow", "parquet"];

/// A folder in memory where the system has one, since thousands of files come and go.
pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// The folder of golden caches, from this package or from the fuzzers'.
pub(crate) fn golden() -> PathBuf {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.map(|folder| folder.join("tests/golden/format-1")).find(|it| it.exists()).unwrap()
}

/// That of the golden caches that have nested columns.
pub(crate) fn golden_nested() -> PathBuf {
    golden().with_file_name("nested")
}

/// Every file of a cache that holds anything.
pub(crate) fn files(cache: &Path) -> Vec<PathBuf> {
    let folders = ["meta", "shards"].map(|folder| fs::read_dir(cache.join(folder)).unwrap());
    let below = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    below.chain([cache.join("rowmap.index")]).collect()
}

/// A copy of a cache, which a test may change. Even a checksum leaves a record.
pub(crate) fn copy_of(cache: &Path) -> TempDir {
    let folder = scratch();
    for subfolder in ["meta", "shards"] {
        fs::create_dir(folder.path().join(subfolder)).unwrap();
    }
    for file in files(cache) {
        fs::copy(&file, folder.path().join(file.strip_prefix(cache).unwrap())).unwrap();
    }
    folder
}

fn name_of(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}

/// A copy of a golden cache, with its first shard taken apart.
pub(crate) struct Forgery {
    pub(crate) folder: TempDir,
    pub(crate) index: Json,
    /// The sidecar, less its table.
    pub(crate) head: Vec<u8>,
    pub(crate) shard: Vec<u8>,
    extension: String,
}

impl Forgery {
    pub(crate) fn new(store: &str) -> Self {
        Self::of(golden().join(format!("kinds-{store}")), store)
    }

    pub(crate) fn nested(store: &str) -> Self {
        Self::of(golden_nested().join(store), store)
    }

    fn of(from: PathBuf, store: &str) -> Self {
        let folder = copy_of(&from);
        let read = |path: String| fs::read(from.join(path)).unwrap();
        let text = String::from_utf8(read("rowmap.index".into())).unwrap();
        let index: Json = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
        let named = |key: &str| index["shards"][0][key].as_str().unwrap();
        let shard = read(format!("shards/{}.{store}", named("name")));
        let mut head = read(format!("meta/{}.sidecar", named("sidecar")));
        head.truncate(head.len() - 4 * shard.len().div_ceil(4096));
        Self { folder, index, head, shard, extension: store.into() }
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes the shard and its sidecar, and names them in the index. Returns the sidecar's path.
    pub(crate) fn write_shard(&mut self) -> PathBuf {
        let block_size = self.head.as_chunks().0.get(2).map_or(0, |&it| u32::from_le_bytes(it));
        let blocks = self.shard.chunks(block_size.max(1) as usize);
        let table = Vec::from_iter(blocks.flat_map(|block| crc32fast::hash(block).to_le_bytes()));
        if let Some(digest) = self.head.get_mut(32..64) {
            digest.copy_from_slice(blake3::hash(&table).as_bytes());
        }
        let (name, sidecar) = (name_of(&self.shard), name_of(&self.head));
        let path = self.path().join(format!("meta/{sidecar}.sidecar"));
        fs::write(&path, [&self.head[..], &table].concat()).unwrap();
        let shard = self.path().join(format!("shards/{name}.{}", self.extension));
        fs::write(shard, &self.shard).unwrap();
        let entry = &mut self.index["shards"][0];
        (entry["name"], entry["sidecar"]) = (name.into(), sidecar.into());
        path
    }

    pub(crate) fn write_index(&self) {
        self.seal("rowmap index 1", self.index.to_string().as_bytes());
    }

    /// Writes an index of these two lines and their digest.
    pub(crate) fn seal(&self, first: &str, second: &[u8]) {
        let text = [first.as_bytes(), b"\n", second, b"\n"].concat();
        let digest = format!("{}\n", blake3::hash(&text));
        fs::write(self.path().join("rowmap.index"), [&text, digest.as_bytes()].concat()).unwrap();
    }

    /// Makes the index's counts of rows and items those of the head, if that has one chunk.
    pub(crate) fn agree(&mut self) {
        let words = self.head.get(64..).unwrap_or_default().as_chunks().0;
        let words = Vec::from_iter(words.iter().map(|&word| u64::from_le_bytes(word)));
        let Some((&rows, columns)) = words.split_first() else { return };
        let count = self.index["columns"].as_array().map_or(0, Vec::len);
        let entry = &mut self.index["shards"][0];
        entry["rows"] = rows.into();
        entry["items"] = columns.iter().step_by(9).take(count).copied().collect();
        let shards = self.index["shards"].as_array().unwrap().iter();
        let each = shards.map(|shard| shard["rows"].as_u64().unwrap());
        self.index["rows"] = each.fold(0, u64::wrapping_add).into();
    }
}

/// Reads a dataset by every path that there is, and returns how each fared.
///
/// A forged one may claim any number of rows, so only the checksum reads more than the first.
pub(crate) fn read_every_way(dataset: &Dataset) -> Vec<Result<()>> {
    let rows = dataset.len().min(64);
    let loader = |shuffle| {
        let loader = dataset.loader(&LoaderOptions::new(16).shuffle(shuffle).threads(1))?;
        loader.iter().take(8).try_for_each(|batch| batch.map(drop))
    };
    let mut results = vec![
        dataset.take(&Vec::from_iter((0..rows).rev())).map(drop),
        (0..rows).step_by(8).try_for_each(|row| dataset.slice(row..rows.min(row + 8)).map(drop)),
        loader(Shuffle::Whole),
        loader(Shuffle::Block),
        dataset.checksum(&ChecksumOptions::default()).map(drop),
    ];
    for column in dataset.columns() {
        if let Ok(windows) = dataset.windows(&column.name, 3, None) {
            results.push(windows.head(rows).map(drop));
        }
        let boundaries = rowmap::WindowOptions::default().boundaries(true);
        let split = rowmap::PackOptions::default().too_long(rowmap::TooLong::Split);
        let windows = dataset.windows_with(&[&column.name], 3, &boundaries);
        let packed =
            dataset.range(0..rows).and_then(|it| it.packed(3, &split.fill(&column.name, 0)));
        results.extend([windows, packed].into_iter().flatten().map(|it| it.head(rows).map(drop)));
    }
    results
}
