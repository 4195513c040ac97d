//! A tag gives its rows after the cache has moved on, or else names the file that is damaged.

use std::fs;
use std::path::{Path, PathBuf};

use rowmap::{
    Batch, Error, GcOptions, IngestOptions, OpenOptions, Result, TagOptions, UniqueOptions,
    VerifyOptions,
};

use crate::forge::files;

/// A cache whose tag `first` selects rows of an earlier version, and those rows.
fn tagged(folder: &Path) -> Result<(PathBuf, Batch)> {
    let (csv, cache) = (folder.join("rows.csv"), folder.join("cache"));
    let ingest = |text: &str| {
        fs::write(&csv, text).unwrap();
        rowmap::ingest([&csv], &cache, &IngestOptions::default())
    };
    let first = ingest("x\n5\n5\n6\n7\n6\n8\n")?.unique(&["data"], &UniqueOptions::default())?;
    assert_eq!(first.source_rows()?, [0, 2, 3, 5]);
    first.tag("first", &TagOptions::default())?;
    let rows = first.head(9)?;
    ingest("x\n1\n")?;
    rowmap::gc(&cache, &GcOptions::default())?;
    Ok((cache, rows))
}

fn read(cache: &Path) -> Result<Batch> {
    OpenOptions::default().tag("first").open(cache)?.head(9)
}

#[test]
fn until_it_is_deleted() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (cache, rows) = tagged(folder.path())?;
    assert_eq!(read(&cache)?, rows);
    assert_eq!(rowmap::tags(&cache)?.tags[0].rows, 4);
    assert!(rowmap::delete_tag(&cache, "first", &Default::default())?.tags.is_empty());
    assert!(matches!(read(&cache), Err(Error::Cache { .. })));
    Ok(())
}

#[test]
#[ignore = "an exhaustive sweep"]
fn or_names_any_flipped_or_cut_file() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let ((cache, rows), mut cases) = (tagged(folder.path())?, 0);
    for file in files(&cache) {
        let original = fs::read(&file).unwrap();
        // Every byte of the other kinds of file is in `damage_is_always_noticed`.
        let is_of_tags = file.extension().is_some_and(|it| it == "index" || it == "rows");
        for at in (0..original.len()).step_by(if is_of_tags { 1 } else { 101 }) {
            let mut flipped = original.clone();
            flipped[at] ^= 1 << (at % 8);
            for bytes in [&flipped[..], &original[..at]] {
                fs::write(&file, bytes).unwrap();
                let found = rowmap::verify(&cache, &VerifyOptions::default())?;
                let is_named = !found.ok && found.damage.iter().all(|damage| damage.path == file);
                assert!(is_named, "byte {at} of {}: {found}", file.display());
                match read(&cache) {
                    Err(Error::Corrupt(damage)) => assert_eq!(damage.path, file),
                    found => assert_eq!(found?, rows),
                }
                cases += 1;
            }
        }
        fs::write(&file, original).unwrap();
    }
    println!("tags: {cases} flips and cuts");
    Ok(())
}
