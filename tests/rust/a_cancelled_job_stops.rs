//! Cancelling a `Progress` stops the calls in its scope, and those that were given it.

use rowmap::{Dataset, Error, IngestOptions, Progress};

fn points(folder: &std::path::Path) -> Dataset {
    std::fs::write(folder.join("points.csv"), "x,label\n1,a\n2,b\n3,a\n4,b\n").unwrap();
    rowmap::ingest([folder.join("points.csv")], folder.join("cache"), &IngestOptions::default())
        .unwrap()
}

#[test]
fn a_scope_stops_calls_that_take_no_handle_and_no_later_call() {
    let folder = tempfile::tempdir().unwrap();
    let (dataset, progress) = (points(folder.path()), Progress::default());
    let calls = || {
        let split = dataset.split(&[0.5, 0.5], 0, Some("label"));
        // This one runs on a pool, and has a handle of its own.
        [split.err(), dataset.stats("data").err()]
    };
    assert!(matches!(progress.scope(calls), [None, None]));
    progress.cancel();
    assert!(matches!(progress.scope(calls), [Some(Error::Interrupted), Some(Error::Interrupted)]));
    assert!(matches!(calls(), [None, None]));
    assert!(matches!(Progress::default().scope(calls), [None, None]));
}
