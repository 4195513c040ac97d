//! What every [`Storage`] promises. A new kind of storage adds one line at the end.

use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::{Content, Durability, File, FileKind, Hint, OpenMode, Storage};
use super::options::LocalOptions;
use super::os::{self, DIRECT_ALIGNMENT};
use super::reader::Reader;
use super::resolve::keeping;
use crate::error::{Error, Result};
use crate::format::Digest;
use crate::progress::Progress;

const MODES: [OpenMode; 3] = [OpenMode::Mapped, OpenMode::Unmapped, OpenMode::Stream];

/// An empty folder of some storage.
struct Place<'a> {
    storage: &'a dyn Storage,
    root: &'a Path,
    has_locks: bool,
}

impl Place<'_> {
    fn put(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.root.join(name);
        self.storage.create_folder(path.parent().unwrap()).unwrap();
        self.storage.put(self.root, &path, bytes).unwrap();
        path
    }

    fn read(&self, path: &Path) -> Vec<u8> {
        self.storage.read(path, u64::MAX).unwrap()
    }

    /// Puts a file, and opens it as a shard is opened.
    fn open(&self, name: &str, bytes: &[u8], mode: OpenMode) -> Arc<dyn File> {
        let content = Content { digest: Digest::of(bytes), len: None };
        self.storage.open_content(&self.put(name, bytes), content, mode).unwrap()
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(self.root).unwrap().to_str().unwrap().into()
    }

    fn listing(&self) -> Vec<(String, FileKind)> {
        let entries = self.storage.list(self.root).unwrap();
        let mut named = Vec::from_iter(entries.iter().map(|(path, kind)| (self.name(path), *kind)));
        named.sort_by(|a, b| a.0.cmp(&b.0));
        named
    }
}

fn error_kind<T>(result: Result<T>) -> ErrorKind {
    match result.err() {
        Some(Error::Io { source, .. }) => source.kind(),
        other => panic!("{other:?}"),
    }
}

fn content(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + 1) as u8).collect()
}

fn a_file_reads_back_whole(place: &Place<'_>) {
    for len in [0, 1, 10_000] {
        let path = place.put("file", &content(len));
        let stat = place.storage.stat(&path).unwrap();
        assert_eq!((stat.kind, stat.size), (FileKind::File, len as u64));
        assert_eq!(place.storage.read(&path, len as u64).unwrap(), content(len));
        assert_eq!(place.storage.absolute(&path).unwrap(), path);
    }
    assert_eq!(
        error_kind(place.storage.read(&place.root.join("file"), 9999)),
        ErrorKind::FileTooLarge
    );
    assert_eq!(place.storage.stat(place.root).unwrap().kind, FileKind::Folder);
}

fn a_missing_path_is_not_found(&Place { storage, root, .. }: &Place<'_>) {
    let path = &root.join("missing");
    let kinds = [
        error_kind(storage.stat(path)),
        error_kind(storage.read(path, 10)),
        error_kind(storage.list(path)),
        error_kind(storage.remove(path)),
        error_kind(storage.rename(path, &root.join("other"))),
        storage.open(path, OpenMode::Mapped).err().unwrap().kind(),
    ];
    assert_eq!(kinds, [ErrorKind::NotFound; 6]);
}

fn ranges_read_alike_in_every_mode(place: &Place<'_>) {
    let (bytes, mut copy) = (content(20_000), [0; 5000]);
    for mode in MODES {
        let file = place.open("file", &bytes, mode);
        assert_eq!((file.len(), file.mapping().is_some()), (20_000, mode == OpenMode::Mapped));
        for hint in [Hint::ReadAsync, Hint::ReadHugePages, Hint::Evict] {
            file.hint(100..20_000, hint);
            file.read_exact_at(&mut copy, 4090).unwrap();
            assert_eq!(copy, bytes[4090..9090]);
        }
        assert_eq!(
            file.read_exact_at(&mut copy, 15_001).unwrap_err().kind(),
            ErrorKind::UnexpectedEof
        );
        assert_eq!([20_000, 1 << 40].map(|at| file.read_at(&mut copy, at).unwrap()), [0, 0]);
    }
}

fn a_mapping_holds_what_was_fetched_and_outlives_its_file(place: &Place<'_>) {
    let (bytes, range) = (content(20_000), 4090..9090);
    let file = place.open("file", &bytes, OpenMode::Mapped);
    let mapping = file.mapping().unwrap();
    assert_eq!((mapping.len(), mapping.as_ptr().addr() % 64), (20_000, 0));
    assert!(place.storage.is_remote() || mapping[..] == bytes);
    assert!(file.fetch(range.clone()).unwrap());
    assert_eq!(mapping[range.clone()], bytes[range.clone()]);
    assert_eq!(file.is_resident(range.start), Some(true));
    if place.storage.is_remote() {
        assert_eq!(file.refetch(range.clone()).unwrap(), bytes[range.clone()]);
    }

    drop(file);
    place.storage.remove(&place.put("file", b"other")).unwrap();
    assert_eq!(mapping[range.clone()], bytes[range]);
    let empty = place.open("empty", b"", OpenMode::Mapped);
    assert_eq!((empty.len(), empty.mapping().is_some()), (0, false));
}

fn a_direct_read_gives_the_same_bytes(place: &Place<'_>) {
    let (bytes, mut room) = (content(10_000), os::direct_memory(4 * DIRECT_ALIGNMENT).unwrap());
    let file = place.open("file", &bytes, OpenMode::Mapped);
    match file.read_direct(&mut room, DIRECT_ALIGNMENT as u64) {
        Ok(len) => assert_eq!(room[..len], bytes[DIRECT_ALIGNMENT..]),
        // Some file systems have no direct reads, and the system says so.
        Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EINVAL)),
    }
}

fn a_reader_streams_and_seeks(place: &Place<'_>) {
    let (bytes, mut tail, mut all) = (content(10_000), Vec::new(), Vec::new());
    let mut reader = Reader::open(&place.put("file", &bytes)).unwrap();
    let mut other = reader.clone();
    assert_eq!(reader.seek(SeekFrom::End(-100)).unwrap(), 9900);
    assert_eq!(reader.seek(SeekFrom::Current(-900)).unwrap(), 9000);
    assert!(reader.seek(SeekFrom::Current(-9001)).is_err());
    reader.read_to_end(&mut tail).and_then(|_| other.read_to_end(&mut all)).unwrap();
    assert_eq!((&tail[..], &all), (&bytes[9000..], &bytes));
}

fn a_new_file_appears_whole_or_not_at_all(place: &Place<'_>) {
    let path = place.put("file", b"old");
    for (durability, bytes) in
        [(Durability::Durable, content(5 << 20)), (Durability::Scratch, content(99))]
    {
        let (before, mut tail) = (place.read(&path), [0; 9]);
        let [mut kept, mut dropped] =
            [(); 2].map(|()| place.storage.create(place.root, durability).unwrap());
        kept.write_all(&bytes).and_then(|()| dropped.write_all(b"lost")).unwrap();
        kept.read_exact_at(&mut tail, bytes.len() as u64 - 9).unwrap();
        assert!(bytes.ends_with(&tail) && place.read(&path) == before);
        drop(dropped);
        kept.publish(&path).unwrap();
        assert!(place.read(&path) == bytes);
        assert_eq!(place.listing(), [("file".into(), FileKind::File)]);
    }
}

fn a_rewritten_file_has_changed(place: &Place<'_>) {
    let path = place.put("file", b"one");
    let before = place.storage.stat(&path).unwrap();
    place.read(&path);
    assert_eq!(place.storage.stat(&path).unwrap(), before);
    // A file system's clock may take up to two seconds to move.
    let has_changed = |_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        place.storage.stat(&place.put("file", b"two")).unwrap().changed != before.changed
    };
    assert!((0..110).any(has_changed));
}

fn files_are_listed(place: &Place<'_>) {
    for name in ["b/z.csv", "b/skip/x.csv", "b/a.txt", "a.csv", "b.csv", ".hidden.csv"] {
        place.put(name, name.as_bytes());
    }
    let (file, folder) = (FileKind::File, FileKind::Folder);
    let expected = [(".hidden.csv", file), ("a.csv", file), ("b", folder), ("b.csv", file)];
    assert_eq!(place.listing(), expected.map(|(name, kind)| (name.into(), kind)));

    let mut prefixed = place.storage.list_prefixed(place.root, "b").unwrap();
    prefixed.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(prefixed, [(place.root.join("b"), folder), (place.root.join("b.csv"), file)]);
}

fn files_are_moved_and_removed(place: &Place<'_>) {
    let [from, to, _, _] =
        ["a/from", "to", "a/b/c", "ab"].map(|name| place.put(name, name.as_bytes()));
    place.storage.rename(&from, &to).unwrap();
    assert_eq!((place.read(&to), place.storage.stat(&from).is_ok()), (b"a/from".into(), false));
    [&to, &place.root.join("a")].into_iter().for_each(|path| place.storage.remove(path).unwrap());
    assert!(place.storage.sync(place.root).unwrap());
    assert_eq!(place.listing(), [("ab".into(), FileKind::File)]);
}

fn a_swap_needs_what_it_expects(place: &Place<'_>) {
    let path = place.root.join("index");
    let swap = |expected: Option<&[u8]>, bytes| {
        place.storage.swap(place.root, &path, expected, bytes).unwrap()
    };
    assert!(!swap(Some(b"one"), b"lost") && place.storage.stat(&path).is_err());
    assert!(swap(None, b"one"));
    assert!(!swap(None, b"lost") && !swap(Some(b"two"), b"lost"));
    assert_eq!(place.read(&path), b"one");
    assert!(swap(Some(b"one"), b"two"));
    assert_eq!((place.read(&path), place.listing().len()), (b"two".into(), 1));
}

fn racing_writers_lose_no_update(&Place { storage, root, has_locks }: &Place<'_>) {
    let (path, lock) = (root.join("index"), root.join("lock"));
    assert!(storage.swap(root, &path, None, &[0]).unwrap());
    let increment = || {
        let _guard = storage.lock(&lock, "waiting", &Progress::default()).unwrap();
        let count = storage.read(&path, 1).unwrap();
        std::thread::yield_now();
        storage.swap(root, &path, Some(&count), &[count[0] + 1]).unwrap()
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| while !increment() {}));
        }
    });
    assert_eq!(storage.read(&path, 1).unwrap(), [20]);
    assert!(has_locks || !storage.grace_period().is_zero());
}

fn a_lock_is_waited_for_until_it_is_dropped(place: &Place<'_>) {
    let (path, cancelled) = (place.root.join("lock"), Progress::default());
    cancelled.cancel();
    let lock = || place.storage.lock(&path, "waiting", &cancelled);
    let first = lock().unwrap();
    assert_eq!(place.storage.stat(&path).unwrap().size, 0);
    let waited = matches!(lock(), Err(Error::Interrupted)) && cancelled.stage() == "waiting";
    assert_eq!(waited, place.has_locks);
    drop(first);
    assert!(lock().is_ok());
}

fn a_fence_is_gone_with_its_lock(place: &Place<'_>) {
    let path = place.put("file", b"kept");
    let guard = place.storage.lock(&place.root.join("lock"), "", &Progress::default()).unwrap();
    let fence = guard.fence().map(Path::to_owned);
    assert_eq!(guard.weakness(), None);
    drop(guard);
    if let Some(fence) = fence {
        assert!(place.storage.rename(&path, &fence.join("file")).is_err());
        assert!(place.storage.swap(&fence, &path, Some(b"kept"), b"lost").is_err());
    }
    assert_eq!((place.read(&path), place.listing().len()), (b"kept".into(), 2));
}

fn an_anchor_follows_its_folder(place: &Place<'_>) {
    let (storage, folder) = (place.storage, place.root.join("old"));
    place.put("old/file", b"bytes");
    let copy_of =
        |anchor: &dyn super::backend::Anchor| storage.anchor(&folder, Some(anchor.trail()));
    let Some(anchor) = storage.anchor(&folder, None) else {
        return assert!(storage.rename(&folder, &place.root.join("new")).is_err());
    };
    let others = copy_of(&*anchor).unwrap();
    storage.rename(&folder, &place.root.join("new")).unwrap();
    place.put("old/other", b"");
    for anchor in [anchor, others] {
        assert!(anchor.location().ends_with("new"));
        assert_eq!(anchor.open(Path::new("file"), OpenMode::Unmapped).unwrap().len(), 5);
    }
}

/// Makes a module of tests for one storage. `root` turns a temporary local folder into an empty
/// folder of that storage.
macro_rules! conforms {
    (#[$mark:meta] $storage:ident, root: $root:expr, has_locks: $has_locks:expr) => {
        conforms!(
            $mark, $storage, $root, $has_locks;
            a_file_reads_back_whole,
            a_missing_path_is_not_found,
            ranges_read_alike_in_every_mode,
            a_mapping_holds_what_was_fetched_and_outlives_its_file,
            a_direct_read_gives_the_same_bytes,
            a_reader_streams_and_seeks,
            a_new_file_appears_whole_or_not_at_all,
            a_rewritten_file_has_changed,
            files_are_listed,
            files_are_moved_and_removed,
            a_swap_needs_what_it_expects,
            racing_writers_lose_no_update,
            a_lock_is_waited_for_until_it_is_dropped,
            a_fence_is_gone_with_its_lock,
            an_anchor_follows_its_folder
        );
    };
    ($mark:meta, $storage:ident, $root:expr, $has_locks:expr; $($promise:ident),*) => {
        mod $storage {
            use super::*;
            $(
                #[test]
                #[$mark]
                fn $promise() {
                    let folder = tempfile::tempdir().unwrap();
                    let root: fn(&Path) -> PathBuf = $root;
                    let root = &root(folder.path());
                    let local = Some(folder.path().join("local"));
                    let local = LocalOptions { folder: local, ..LocalOptions::default() };
                    let storage = &*keeping(root, &local).unwrap();
                    super::$promise(&Place { storage, root, has_locks: $has_locks });
                }
            )*
        }
    };
}

conforms!(#[cfg(test)] local, root: Path::to_owned, has_locks: true);
conforms!(#[cfg(test)] memory, root: |it| format!("memory://test{}", it.display()).into(), has_locks: true);
conforms!(#[cfg(test)] remote, root: |it| format!("remote://test{}", it.display()).into(), has_locks: false);
conforms!(
    #[ignore = "it needs the servers of tools/with-stores"]
    s3, root: |it| in_bucket("ROWMAP_TEST_S3", it), has_locks: false
);
conforms!(
    #[ignore = "it needs the servers of tools/with-stores"]
    azure, root: |it| in_bucket("ROWMAP_TEST_AZURE", it), has_locks: false
);

/// A new folder in the bucket that a variable names.
fn in_bucket(variable: &str, temporary: &Path) -> PathBuf {
    let bucket = std::env::var(variable).expect("run this under tools/with-stores");
    Path::new(&bucket).join(temporary.file_name().unwrap())
}
