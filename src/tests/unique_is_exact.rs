//! `unique` drops a row only for an equal one, however poor its hash.

use std::hash::{BuildHasherDefault, Hasher};

use crate::{IngestOptions, Result, UniqueOptions, ingest};

/// Gives every key one of two hashes.
#[derive(Default)]
struct Weak(u64);

impl Hasher for Weak {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
    }

    fn finish(&self) -> u64 {
        self.0 % 2
    }
}

#[test]
fn a_hash_alone_drops_no_row() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (csv, cache) = (folder.path().join("rows.csv"), folder.path().join("cache"));
    let lines = String::from_iter((0..200).map(|row| format!("{}\n", row * 7 % 30)));
    std::fs::write(&csv, format!("x\n{lines}")).unwrap();
    let dataset = ingest([csv], cache, &IngestOptions::default())?;
    let options = UniqueOptions::default().against(dataset.subset([35, 5, 9])?);
    let all = dataset.column_names();
    let kept = dataset.unique_rows_by(all, &options, BuildHasherDefault::<Weak>::default)?;
    assert_eq!(kept, Vec::from_iter((0..30).filter(|row| ![5, 9].contains(row))));
    Ok(())
}
