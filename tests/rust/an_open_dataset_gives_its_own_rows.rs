//! As a source, a dataset stays on its version, also when its own cache is the destination.

use std::path::Path;

use rowmap::{Dataset, Ingest, IngestOptions, IngestSource, Rows, Writer};

fn write(cache: &Path, numbers: &[i64]) -> Dataset {
    let mut writer = Writer::new(cache, &IngestOptions::default()).unwrap();
    writer.write([("data", Rows::from(numbers))]).unwrap();
    writer.commit().unwrap().dataset
}

fn values(dataset: &Dataset, column: &str) -> Vec<i64> {
    dataset.head(100).unwrap().view::<i64>(column).unwrap().iter().copied().collect()
}

#[test]
fn two_versions_of_a_cache_are_joined_into_it() {
    let folder = tempfile::tempdir().unwrap();
    let cache = &folder.path().join("cache");
    let [old, new, labels] = [&[1, 2][..], &[3], &[7, 8, 9]].map(|numbers| write(cache, numbers));
    write(cache, &[0]);

    let options = IngestOptions::default().labels_dataset(&labels).unwrap();
    let sources = [old.clone(), new].map(IngestSource::Dataset);
    let joined = Ingest::plan_sources(&sources, cache, &options).unwrap().commit().unwrap().dataset;
    assert_eq!([values(&joined, "data"), values(&joined, "label")], [[1, 2, 3], [7, 8, 9]]);

    let view = old.range(1..2).unwrap();
    let refusal = IngestOptions::default().like_dataset(&view).unwrap_err().to_string();
    assert!(refusal.contains("this is a view"), "{refusal}");
    let mut writer = Writer::new(cache, &IngestOptions::default()).unwrap();
    writer.write_dataset(&view).unwrap();
    assert_eq!(values(&writer.commit().unwrap().dataset, "data"), [2]);
}
