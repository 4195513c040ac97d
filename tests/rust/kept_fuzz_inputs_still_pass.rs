//! The inputs in fuzz/kept/TARGET: a seed for each target, and any input that one has failed on.

use std::fs;

use crate::fuzz_targets;

#[test]
fn none_panics_or_disagrees() {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    let folders = entries(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/kept").into());
    // That target is private to the library, whose own tests replay it.
    for folder in folders.filter(|folder| !folder.ends_with("jpeg")) {
        for input in entries(folder.clone()) {
            println!("{}", input.display());
            fuzz_targets::run(
                &folder.file_name().unwrap().to_string_lossy(),
                &fs::read(input).unwrap(),
            );
            count += 1;
        }
    }
    assert!(count > 0);
}
