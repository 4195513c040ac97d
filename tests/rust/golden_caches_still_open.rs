//! Caches that an earlier release wrote open, verify, and have the same content.

use rowmap::{ChecksumOptions, VerifyOptions};

use crate::forge;

#[test]
fn format_1() {
    let listed = std::fs::read_to_string(forge::golden().join("checksums.txt")).unwrap();
    assert_eq!(listed.lines().count(), 4);
    for (digest, name) in listed.lines().map(|line| line.split_once("  ").unwrap()) {
        let cache = forge::copy_of(&forge::golden().join(name));
        let dataset = rowmap::open(cache.path()).unwrap();
        let found = dataset.verify(&VerifyOptions::default()).unwrap();
        assert!(found.ok && found.warnings.is_empty(), "{found}");
        assert_eq!(dataset.checksum(&ChecksumOptions::default()).unwrap().digest, digest, "{name}");
        let ingests = dataset.info().unwrap().ingests;
        assert_eq!(ingests.iter().map(|ingest| ingest.rows).sum::<u64>(), dataset.len());
        forge::read_every_way(&dataset).into_iter().for_each(Result::unwrap);
    }
}
