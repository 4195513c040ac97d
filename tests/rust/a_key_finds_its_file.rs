//! The options that join a table to files.

use std::fs;

use rowmap::{Dataset, IngestOptions, ingest};

fn labels(dataset: &Dataset) -> Vec<i64> {
    let batch = dataset.select(&["label"]).unwrap().slice(0..dataset.len()).unwrap();
    let arrays = batch.into_arrow().unwrap();
    arrays.column(0).to_data().buffer::<i64>(0).to_vec()
}

#[test]
fn labels_masks_and_named_files_are_joined_by_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for name in ["images", "masks"] {
        fs::create_dir(path(name)).unwrap();
        for stem in ["a", "b"] {
            fs::write(path(&format!("{name}/{stem}.pgm")), format!("P5 1 1 255 {stem}")).unwrap();
        }
    }
    fs::write(path("t.csv"), "id,kind,age\nb,cat,1\na,dog,2\n").unwrap();
    fs::write(path("names"), "ant\ndog\ncat\n").unwrap();
    let options = IngestOptions::default().label("kind").classes(path("names"));

    let joined = options.clone().labels(path("t.csv")).on("id").masks(path("masks"));
    let joined = ingest([path("images")], path("joined"), &joined).unwrap();
    let names = Vec::from_iter(joined.columns().iter().map(|column| &column.name[..]));
    assert_eq!((names, labels(&joined)), (vec!["data", "label", "age", "mask"], vec![1, 2]));

    let named = options.files("id").root(path("images"));
    let named = ingest([path("t.csv")], path("named"), &named).unwrap();
    assert_eq!((named.column("id").unwrap().image, labels(&named)), (true, vec![2, 1]));
}
