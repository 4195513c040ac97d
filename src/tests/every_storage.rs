//! Nothing above `storage` depends on which one it has: each job here touches no local cache or source.

use std::path::{Path, PathBuf};

use crate::format::CacheFile;
use crate::storage::memory::{Event, age, garble_next_fetch, take_events, time_out};
use crate::storage::{self, Folder};
use crate::version::current_index;
use crate::*;

fn put(path: &Path, bytes: impl AsRef<[u8]>) -> PathBuf {
    storage::at(path).unwrap().put(path, path, bytes.as_ref()).unwrap();
    path.into()
}

/// A file whose row `n` is `n, 2n`.
fn csv(path: &Path, rows: std::ops::Range<u32>) -> PathBuf {
    put(path, String::from_iter(rows.map(|row| format!("{row},{}\n", 2 * row))))
}

fn first_shard(cache: &Path) -> PathBuf {
    let folder = Folder::new(cache).unwrap();
    let index = current_index(&folder).unwrap().0;
    folder.path_of(CacheFile::Shard(index.shards[0].name, index.store))
}

/// Fails unless a shuffled epoch, and a slice, hold the rows of [`csv`].
#[track_caller]
fn assert_rows(dataset: &Dataset, rows: u64) {
    let (loader, mut seen) = (dataset.loader(&LoaderOptions::new(100).shuffle(true)).unwrap(), 0);
    for batch in loader.iter().chain([dataset.slice(10..20)]).map(Result::unwrap) {
        let indices = batch.indices();
        let expected =
            Vec::from_iter(indices.iter().flat_map(|&row| [row as f32, 2.0 * row as f32]));
        assert_eq!(batch.view::<f32>("data").unwrap().as_slice().unwrap(), expected);
        seen += batch.len() as u64;
    }
    assert_eq!(seen, rows + 10);
}

#[test]
fn a_cache_lives_its_whole_life_in_any_storage() {
    for scheme in ["memory", "remote"] {
        for store in [StoreKind::Arrow, StoreKind::Parquet] {
            let root = PathBuf::from(format!("{scheme}://life/{store}"));
            let (cache, pattern) = (root.join("cache"), root.join("days/*.csv"));
            csv(&root.join("days/1.csv"), 0..1000);
            csv(&root.join("days/2.csv"), 1000..2000);
            let labels = put(&root.join("labels.csv"), "1\n0\n".repeat(1000));
            let options = IngestOptions::default().store(store).dtype(DType::F32).labels(labels);
            let run = |source: &Path, options| {
                Ingest::plan([source], &cache, options).unwrap().commit().unwrap()
            };

            assert_rows(&run(&pattern, &options).dataset, 2000);
            assert!(run(&root.join("days/{1,2}.csv"), &options).fresh);
            let more =
                options.clone().labels(put(&root.join("more.csv"), "1\n".repeat(500))).append(true);
            let dataset = run(&csv(&root.join("3.csv"), 2000..2500), &more).dataset;
            assert_eq!(dataset.info().unwrap().status, Status::Fresh);
            for access in [Access::Mmap, Access::Pread] {
                assert_rows(
                    &OpenOptions::default().access(access).verify(false).open(&cache).unwrap(),
                    2500,
                );
            }

            put(&first_shard(&cache), "damaged");
            put(
                &cache.join("rowmap.index"),
                &dataset.whole_cache("test").unwrap().index_bytes[1..],
            );
            assert!(!verify(&cache, &VerifyOptions::default()).unwrap().ok);
            let repaired = repair(&cache, &RepairOptions::default()).unwrap();
            assert_eq!((repaired.shards_rebuilt, repaired.index_restored), (1, true));

            if scheme == "remote" {
                assert_eq!(
                    gc(&cache, &GcOptions::default()).unwrap().files,
                    0,
                    "readers pin nothing"
                );
                age(&cache);
            }
            let freed = [(); 2].map(|()| gc(&cache, &GcOptions::default()).unwrap().files);
            assert_eq!(freed, [1, 0], "only the first version's provenance is unused");
            assert!(verify(&cache, &VerifyOptions::default()).unwrap().ok);
            assert_rows(&dataset.snapshot().unwrap().open().unwrap(), 2500);

            let mut writer = Writer::new(root.join("written"), &IngestOptions::default()).unwrap();
            writer.write_dataset(&dataset).unwrap();
            assert_rows(&writer.commit().unwrap().dataset, 2500);
            assert_rows(
                &ingest([&cache], root.join("copy"), &IngestOptions::default()).unwrap(),
                2500,
            );
            let copy = |batch: Batch| Ok([("data", Rows::column(&batch, "data")?)]);
            let options = MapOptions::default().key("copy").store(store);
            assert_rows(&dataset.map(copy, root.join("mapped"), &options).unwrap(), 2500);
            csv(&root.join("3.csv"), 2001..2501);
            assert!(matches!(dataset.info().unwrap().status, Status::Stale(_)));
        }
    }
}

#[test]
fn sources_that_are_read_out_of_order_come_from_any_storage() {
    let (root, local) = (Path::new("remote://formats"), tempfile::tempdir().unwrap());
    let options = IngestOptions::default().dtype(DType::F32);
    let dataset =
        ingest([csv(&root.join("rows.csv"), 0..300)], root.join("cache"), &options).unwrap();
    for name in ["rows.parquet", "rows.arrow", "rows.npz"] {
        dataset.export(local.path().join(name), &ExportOptions::default()).unwrap();
        let folder = root.join(format!("{name}.d"));
        put(&folder.join("part").join(name), std::fs::read(local.path().join(name)).unwrap());
        assert_rows(&ingest([folder], root.join("cache"), &options).unwrap(), 300);
    }
}

#[test]
fn only_the_index_and_the_wanted_blocks_are_fetched() {
    let (source, cache) =
        (csv(Path::new("remote://few/rows.csv"), 0..20_000), Path::new("remote://few/cache"));
    ingest([source], cache, &IngestOptions::default().dtype(DType::F32)).unwrap();
    let shard = first_shard(cache);
    take_events(cache);

    let dataset = open(cache).unwrap();
    assert!(matches!(take_events(cache)[..], [Event::Read(_)]));
    let fetches = |row: u64| {
        let batch = dataset.take(&[row]).unwrap();
        assert_eq!(batch.view::<f32>("data").unwrap()[[0, 0]], row as f32);
        take_events(&shard).iter().filter(|event| !matches!(event, Event::Hint(..))).count()
    };
    assert_eq!([fetches(5000), fetches(5000), fetches(15_000)], [1, 0, 1]);
    garble_next_fetch(&shard);
    assert_eq!(fetches(10_000), 2, "a block that arrives damaged is fetched again");
}

#[test]
fn an_expected_checksum_reads_the_rows_only_once() {
    let (source, cache) =
        (csv(Path::new("memory://expect/rows.csv"), 0..2000), Path::new("memory://expect/cache"));
    let dataset = ingest([source], cache, &IngestOptions::default()).unwrap();
    // A view's checksum is not recorded.
    let checksum = dataset.range(0..2000).unwrap().checksum(&ChecksumOptions::default()).unwrap();
    let (options, shard) = (OpenOptions::default().access(Access::Pread), first_shard(cache));
    take_events(cache);

    let dataset = options.clone().expect(&checksum).open(cache).unwrap();
    assert!(!take_events(&shard).is_empty());
    take_events(cache);
    options.expect(&checksum).open(cache).unwrap();
    assert_eq!(take_events(cache).len(), 2, "the index and the record");
    assert_eq!(dataset.checksum(&ChecksumOptions::default()).unwrap(), checksum);
    assert!(!take_events(&shard).is_empty());
}

#[test]
fn a_diff_reads_only_the_shards_that_differ() {
    let root = Path::new("remote://diff");
    let cache = |name: &str, days: &[u32]| {
        for day in days {
            let source = csv(&root.join(format!("{name}{day}.csv")), day * 100..(day + 1) * 100);
            let options = IngestOptions::default().dtype(DType::F32).append(true);
            ingest([source], root.join(name), &options).unwrap();
        }
        OpenOptions::default().access(Access::Pread).open(root.join(name)).unwrap()
    };
    let (a, same, other) = (cache("a", &[0, 1]), cache("same", &[0, 1, 2]), cache("b", &[0, 5]));
    take_events(root);

    let found = diff(&a, &same, &DiffOptions::default()).unwrap();
    assert_eq!((found.lengths, found.rows.count, take_events(root).len()), ([200, 300], 0, 0));
    let found = diff(&a, &other, &DiffOptions::default()).unwrap();
    assert_eq!((found.rows.count, found.rows.ranges[0].start), (100, 100));
    for name in ["a", "b"] {
        assert!(take_events(&first_shard(&root.join(name))).is_empty());
        assert!(!take_events(&root.join(name)).is_empty());
    }
}

#[test]
fn an_arrow_stream_reads_nothing_early_and_ends_at_damage() {
    let (source, cache) =
        (csv(Path::new("memory://lazy/a.csv"), 0..100), Path::new("memory://lazy/c"));
    let dataset = ingest([source], cache, &IngestOptions::default()).unwrap();
    put(&first_shard(cache), "damaged");
    take_events(cache);
    let mut stream = dataset.arrow_stream(&ArrowOptions::default()).unwrap();
    assert!(take_events(cache).is_empty());
    let Some(Err(arrow_schema::ArrowError::ExternalError(error))) = stream.next() else {
        panic!("the damage was not noticed")
    };
    assert!(matches!(error.downcast_ref(), Some(Error::Corrupt(_))) && stream.next().is_none());
}

#[test]
fn without_locks_the_second_of_two_writers_is_refused() {
    let (root, options) = (Path::new("remote://race"), IngestOptions::default().dtype(DType::F32));
    let plan = |name, rows| {
        Ingest::plan([csv(&root.join(name), rows)], root.join("cache"), &options).unwrap()
    };
    let (first, second) = (plan("first.csv", 0..100), plan("second.csv", 0..200));
    first.commit().unwrap();
    let refusal = second.commit().unwrap_err().to_string();
    assert!(refusal.contains("changed by another program"), "{refusal}");
    assert_rows(&open(root.join("cache")).unwrap(), 100);
}

#[test]
fn without_locks_a_running_writer_keeps_its_files() {
    let (root, options) = (Path::new("remote://grace"), IngestOptions::default().dtype(DType::F32));
    let cache = &root.join("cache");
    ingest([csv(&root.join("old.csv"), 0..50)], cache, &options).unwrap();
    age(cache);
    let options = options.labels(put(&root.join("labels.csv"), "1\n".repeat(100)));
    let running = Ingest::plan([csv(&root.join("new.csv"), 0..100)], cache, &options).unwrap();
    // The first leaves the spooled labels, and the second the finished shards.
    assert_eq!(gc(cache, &GcOptions::default()).unwrap().files, 0);
    running.parts().iter().for_each(|part| part.run().unwrap());
    assert_eq!(gc(cache, &GcOptions::default()).unwrap().files, 0);
    assert_eq!(running.commit().unwrap().parts_written, 0);
    assert_rows(&open(cache).unwrap(), 100);
}

#[test]
fn a_storage_that_fails_is_not_taken_for_bad_rows() {
    let source = csv(Path::new("remote://flaky/rows.csv"), 0..50_000);
    time_out(&source);
    let options = IngestOptions::default().on_error(OnError::Skip);
    let error = ingest([source], "remote://flaky/cache", &options).unwrap_err();
    assert!(
        matches!(&error, Error::Io { source, .. } if source.kind() == std::io::ErrorKind::TimedOut),
        "{error}"
    );
}
