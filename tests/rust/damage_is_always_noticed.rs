//! Flip any byte of a cache, or cut any file anywhere: `verify` names the file, no read gives a
//! wrong value, and the rows that `verify` does not name stay readable.
//!
//! `--ignored --nocapture` runs these and shows the counts.

use std::fs;
use std::path::{Path, PathBuf};

use rowmap::{
    Access, AddColumnsOptions, Batch, Damage, Dataset, Error, IngestOptions, OpenOptions, Result,
    VerifyOptions, Writer,
};

use crate::forge::{Forgery, copy_of, files, scratch};

const ROWS: u64 = 24;

/// A read gives the truth, or else blames the spoilt file.
fn check_read(read: Result<Batch>, truth: &Batch, file: &Path) {
    match read {
        Ok(batch) => assert_eq!(batch, *truth),
        Err(Error::Corrupt(damage)) => assert_eq!(damage.path, file),
        Err(other) => panic!("{other}"),
    }
}

/// The rows that `verify` does not name are readable, and the others are right or refused.
fn check_rows(damaged: &Dataset, intact: &Dataset, damage: &[Damage]) {
    for name in intact.columns().iter().map(|column| &column.name) {
        let [damaged, intact] = [damaged, intact].map(|it| it.select(&[name]).unwrap());
        for row in 0..ROWS {
            let is_lost = damage.iter().any(|damage| {
                damage.column.as_ref().is_none_or(|column| column == name)
                    && damage.rows.as_ref().is_some_and(|rows| rows.contains(&row))
            });
            for read in
                [|it: &Dataset, row| it.take(&[row]), |it: &Dataset, row| it.slice(row..row + 1)]
            {
                let found = read(&damaged, row);
                assert!(is_lost || found.is_ok(), "{found:?}");
                check_read(found, &read(&intact, row).unwrap(), &damage[0].path);
            }
        }
    }
}

/// Spoils each file at each of its bytes in turn, and returns how many those are.
fn spoil_everywhere(store: &str, spoil: fn(&mut Vec<u8>, usize)) -> usize {
    let golden = Forgery::new(store);
    spoil_each_file(golden.path(), files(golden.path()), spoil)
}

/// The same for the shards and sidecars of an added column that has consecutive rows, listed rows
/// and rows with no value.
fn spoil_added_column(store: &str, spoil: fn(&mut Vec<u8>, usize)) -> usize {
    let (folder, values) = (scratch(), Vec::from_iter(0..ROWS as u8));
    let options = IngestOptions::default().store(store.parse().unwrap());
    let mut writer = Writer::new(folder.path(), &options).unwrap();
    writer.write([("x", &values[..])]).unwrap();
    let dataset = writer.commit().unwrap().dataset;
    let ingested = files(folder.path());
    for rows in [&[4, 5, 6][..], &[20, 2, 9]] {
        let values = Vec::from_iter(rows.iter().map(|&row| row as f32));
        let view = dataset.subset(rows.iter().copied()).unwrap();
        view.add_values([("y", &values[..])], &AddColumnsOptions::default().key("y")).unwrap();
    }
    let mut added = files(folder.path());
    added
        .retain(|it| !ingested.contains(it) && it.extension().is_some_and(|it| it != "provenance"));
    spoil_each_file(folder.path(), added, spoil)
}

fn spoil_each_file(cache: &Path, files: Vec<PathBuf>, spoil: fn(&mut Vec<u8>, usize)) -> usize {
    let intact = copy_of(cache);
    let intact = rowmap::open(intact.path()).unwrap();
    let all = Vec::from_iter(0..ROWS);
    let columns = |dataset: &Dataset| {
        let each = dataset.columns().iter().map(|column| dataset.select(&[&column.name]).unwrap());
        Vec::from_iter(each.map(|column| column.take(&all)))
    };
    let truth = Vec::from_iter(columns(&intact).into_iter().map(Result::unwrap));
    let mut cases = 0;
    for file in files {
        let (original, mut last_cost) = (fs::read(&file).unwrap(), Vec::new());
        for at in 0..original.len() {
            let mut bytes = original.clone();
            spoil(&mut bytes, at);
            fs::write(&file, bytes).unwrap();
            let access = if at % 5 == 4 { Access::Pread } else { Access::Mmap };
            let found = rowmap::verify(cache, &VerifyOptions::default().access(access)).unwrap();
            let is_named = !found.ok && found.damage.iter().all(|damage| damage.path == file);
            assert!(is_named, "byte {at} of {}: {found}", file.display());

            let reading = OpenOptions::default().access(access);
            let Ok(dataset) = reading.open(cache) else {
                assert!(file.ends_with("rowmap.index"));
                continue;
            };
            for (read, truth) in columns(&dataset).into_iter().zip(&truth) {
                check_read(read, truth, &file);
            }
            // Neighbouring bytes mostly cost the same rows, so the slow check is for each new cost.
            let cost: Vec<_> =
                found.damage.iter().map(|it| (it.column.clone(), it.rows.clone())).collect();
            if cost != last_cost {
                check_rows(&dataset, &intact, &found.damage);
                last_cost = cost;
            }
            // With checks off a value may be wrong, but a read must still end without a panic.
            if file.extension().is_some_and(|it| it == "arrow") {
                let unchecked = reading.verify(false).open(cache).unwrap();
                let _ = (unchecked.head(20), unchecked.take(&all));
            }
        }
        cases += original.len();
        fs::write(&file, original).unwrap();
    }
    assert!(rowmap::verify(cache, &VerifyOptions::default()).unwrap().ok);
    cases
}

const FLIP: fn(&mut Vec<u8>, usize) = |bytes, at| bytes[at] ^= 1 << ((at + at / 8) % 8);

#[test]
#[ignore = "an exhaustive sweep"]
fn in_any_flipped_byte_of_an_aligned_cache() {
    println!("aligned: {} bytes flipped", spoil_everywhere("arrow", FLIP));
}

#[test]
#[ignore = "an exhaustive sweep"]
fn in_any_flipped_byte_of_a_parquet_cache() {
    println!("Parquet: {} bytes flipped", spoil_everywhere("parquet", FLIP));
}

#[test]
#[ignore = "an exhaustive sweep"]
fn in_any_cut_file_of_an_aligned_cache() {
    println!("aligned: {} cuts", spoil_everywhere("arrow", Vec::truncate));
}

#[test]
#[ignore = "an exhaustive sweep"]
fn in_any_cut_file_of_a_parquet_cache() {
    println!("Parquet: {} cuts", spoil_everywhere("parquet", Vec::truncate));
}

#[test]
#[ignore = "an exhaustive sweep"]
fn in_any_flipped_byte_or_cut_file_of_an_added_column() {
    println!("added, aligned: {} bytes flipped", spoil_added_column("arrow", FLIP));
    println!("added, Parquet: {} cuts", spoil_added_column("parquet", Vec::truncate));
}
