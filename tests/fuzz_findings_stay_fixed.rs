//! Every input that a fuzz target once failed on, kept in fuzz/findings/TARGET.
#![allow(unreachable_pub, dead_code, clippy::unwrap_used)]

#[path = "../fuzz/src/lib.rs"]
mod targets;

use std::fs;

#[test]
fn no_finding_fails_again() {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for folder in entries(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/findings").into()) {
        for input in entries(folder.clone()) {
            println!("{}", input.display());
            targets::run(&folder.file_name().unwrap().to_string_lossy(), &fs::read(input).unwrap());
            count += 1;
        }
    }
    assert!(count > 0);
}
