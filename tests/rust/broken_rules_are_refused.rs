//! Each rule of format-spec.md, broken with the checksums recomputed, gives a clear error in
//! bounded memory, whether or not reads are checked.
//!
//! `--nocapture` shows the counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rowmap::{Access, GcOptions, IngestOptions, OpenOptions, RepairOptions};
use serde_json::{Value as Json, json};

use crate::common;
use crate::forge::{self, Forgery, STORES, read_every_way};

const MEMORY_BOUND: usize = 64 << 20;
static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, bytes: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(bytes, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The golden cache's columns, in order.
const DATA: usize = 0;
const FLAG: usize = 1;
const SCORE: usize = 2;
const TOKENS: usize = 3;
const FEATURES: usize = 4;
const TEXT: usize = 5;

/// A column's words in a sidecar. Each buffer's start is followed by its length.
const ITEMS: usize = 0;
const VALIDITY: usize = 1;
const OFFSETS: usize = 3;
const VALUES: usize = 5;
const INDICES: usize = 7;
const CHUNK_ROWS: usize = 64;

fn word(column: usize, word: usize) -> usize {
    CHUNK_ROWS + 8 + 72 * column + 8 * word
}

fn get(forgery: &Forgery, at: usize) -> u64 {
    u64::from_le_bytes(forgery.head[at..].as_chunks().0[0])
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

enum Change {
    /// Sets values in the index, by their JSON pointers.
    Index(Vec<(&'static str, Json)>),
    /// Seals these lines as the index. `{}` stands for its JSON.
    Lines(&'static str, String),
    /// Sets bytes of the sidecar's head.
    Head(usize, Vec<u8>),
    /// Sets words of the head, and makes the index agree.
    Counts(Vec<(usize, u64)>),
    /// Sets bytes in a column's buffer, or in its Parquet pages.
    Buffer(usize, usize, usize, Vec<u8>),
    Other(fn(&mut Forgery)),
}

impl Change {
    fn apply(&self, forgery: &mut Forgery) {
        match self {
            Self::Index(values) => values.iter().for_each(|(pointer, value)| {
                *forgery.index.pointer_mut(pointer).unwrap() = value.clone();
            }),
            Self::Lines(first, second) => {
                let second = second.replace("{}", &forgery.index.to_string());
                return forgery.seal(first, second.as_bytes());
            }
            Self::Head(at, bytes) => put(&mut forgery.head, *at, bytes),
            Self::Counts(words) => {
                words.iter().for_each(|(at, it)| put(&mut forgery.head, *at, &it.to_le_bytes()));
                forgery.agree();
            }
            Self::Buffer(column, buffer, at, bytes) => {
                let start = get(forgery, word(*column, *buffer)) as usize;
                put(&mut forgery.shard, start + at, bytes);
            }
            Self::Other(change) => return change(forgery),
        }
        if !matches!(self, Self::Index(_)) {
            forgery.write_shard();
        }
        forgery.write_index();
    }
}

/// A rule, a way to break it, and some of the message.
type Case = (&'static str, Change, &'static str);

fn set(pointer: &'static str, value: impl Into<Json>) -> Change {
    Change::Index(vec![(pointer, value.into())])
}

fn set_word(at: usize, value: u64) -> Change {
    Change::Head(at, value.to_le_bytes().into())
}

fn resize(path: std::path::PathBuf, len: impl Fn(u64) -> u64) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(len(file.metadata().unwrap().len())).unwrap();
}

fn resize_shard(forgery: &mut Forgery, len: fn(u64) -> u64) {
    let shards = forge::files(forgery.path()).into_iter();
    shards.filter(|it| it.parent().unwrap().ends_with("shards")).for_each(|it| resize(it, len));
}

#[rustfmt::skip]
fn index_cases() -> Vec<Case> {
    use Change::{Index, Lines, Other};
    let many = Json::from_iter((0..=65536).map(|_| json!(["", "text", "u8", []])));
    vec![
        ("S1", Other(|it| resize(it.path().join("rowmap.index"), |len| len + 1)), "checksum"),
        ("S2", Lines("rowmap index 2", "{}".into()), "upgrade rowmap"),
        ("S2", Lines("rowmap index 01", "{}".into()), "format version"),
        ("S2", Lines("rowmap receipt 1", "{}".into()), "does not begin"),
        ("S3", Lines("rowmap index 1", "[]".into()), "is damaged"),
        ("S3", Lines("rowmap index 1", "{}\n{}".into()), "trailing"),
        ("S3", Lines("rowmap index 1", "{\"a\":".to_owned() + &"[".repeat(1 << 20)), "is damaged"),
        ("S3", set("/store", "lance"), "lance"),
        ("S4", Other(|it| resize(it.path().join("rowmap.index"), |_| (1 << 30) + 1)), "1 GiB"),
        ("I1", set("/features/read", ["zstd"]), "the feature zstd"),
        ("I1", Index(vec![("/features/read", json!(["orc"])), ("/store", json!("orc"))]), "upgrade"),
        ("I2", set("/shards/0/name", "../../../../../../../../outside"), "hexadecimal"),
        ("I2", set("/shards/0/name", "/outside"), "hexadecimal"),
        ("I2", set("/shards/0/sidecar", "../rowmap"), "hexadecimal"),
        ("I2", set("/shards/0/sidecar", "A".repeat(32)), "hexadecimal"),
        ("I2", set("/shards/0/name", ""), "hexadecimal"),
        ("I3", set("/rows", 25), "add up"),
        ("I3", set("/rows", -1), "-1"),
        ("I3", Index(vec![("/shards/0/rows", json!(0)), ("/rows", json!(4))]), "at least one row"),
        ("I3", Index(vec![("/shards/0/rows", json!(u64::MAX)), ("/rows", json!(3))]), "add up"),
        ("I3", Index(vec![("/shards/0/rows", json!(1u64 << 53)), ("/rows", json!((1u64 << 53) + 4))]), "2^53"),
        ("I4", set("/shards/0/items", [20]), "for each column"),
        ("I4", set("/shards/0/items/0", 21), "item counts"),
        ("I4", set("/shards/0/items/3", u64::MAX), "item counts"),
        ("I4", set("/shards/0/items/3", 1u64 << 53), "item counts"),
        ("I5", set("/shards/0/bytes", u64::MAX), "bytes long"),
        ("I5", Other(|it| resize_shard(it, |len| len + 1)), "bytes long"),
        ("I5", Other(|it| resize_shard(it, |len| len / 2)), "bytes long"),
        ("I5", Other(|it| resize_shard(it, |_| 0)), "bytes long"),
        ("C1", set("/columns", json!([])), "1 to 65536 columns"),
        ("C1", set("/columns", many), "1 to 65536 columns"),
        ("C1", set("/columns/1/name", "data"), "two columns"),
        ("C2", set("/columns/0/dtype", "c64"), "c64"),
        ("C2", set("/columns/0/kind", "graph"), "graph"),
        ("C2", set("/columns/5/dtype", "f32"), "cannot be"),
        ("C3", set("/columns/1/shape", [1; 17]), "17 dimensions"),
        ("C3", set("/columns/1/shape", [0]), "has shape"),
        ("C3", set("/columns/1/shape", [1u64 << 31]), "has shape"),
        ("C3", set("/columns/1/shape", [1u64 << 32, 1 << 32]), "has shape"),
        ("C3", set("/columns/4/shape", json!([])), "cannot be"),
        ("C4", set("/columns/1/layout", "chw"), "three dimensions"),
        ("C4", set("/columns/0/layout", "whc"), "whc"),
        ("C4", set("/columns/0/image", true), "cannot be"),
        ("C5", set("/columns/0/fields", ["one"]), "field names"),
        ("C6", set("/columns/2/nullable", false), "\"score\""),
        ("C7", set("/columns/4/shape", [2]), "sparse index"),
        ("D6", set("/columns/0/shape", [1024, 1024, 1024]), "\"data\""),
        ("D6", set("/columns/3/shape", [1 << 30]), "\"tokens\""),
    ]
}

#[rustfmt::skip]
fn shard_cases() -> Vec<Case> {
    use Change::{Buffer, Counts, Head, Other};
    let block_size = |size: u32| Head(8, size.to_le_bytes().into());
    let offset = |row: usize, value: i64| Buffer(TOKENS, OFFSETS, 8 * row, value.to_le_bytes().into());
    let rows = |rows| {
        let tensors = [DATA, FLAG, SCORE, 7].map(|column| (word(column, ITEMS), rows));
        Counts([&tensors[..], &[(CHUNK_ROWS, rows)]].concat())
    };
    let other_head: fn(&mut Forgery) = |it| {
        let path = it.write_shard();
        it.head[CHUNK_ROWS] += 1;
        fs::rename(it.write_shard(), path).unwrap();
    };
    vec![
        ("C2", Buffer(FLAG, VALUES, 3, vec![2]), "neither 0 nor 1"),
        ("C7", Buffer(FEATURES, INDICES, 0, 5i32.to_le_bytes().into()), "sparse index"),
        ("C7", Buffer(FEATURES, INDICES, 4, (-1i32).to_le_bytes().into()), "sparse index"),
        ("C7", Buffer(TEXT, VALUES, 0, vec![0xff]), "UTF-8"),
        ("C7", Buffer(TEXT, OFFSETS, 16, 1i64.to_le_bytes().into()), "UTF-8"),
        ("D1", Other(other_head), "checksum"),
        ("D2", Head(0, b"ROWMAPXX".into()), "magic"),
        ("D2", block_size(0), "block size"),
        ("D2", block_size(32), "block size"),
        ("D2", block_size(4095), "block size"),
        ("D2", block_size(1 << 25), "block size"),
        ("D3", Other(|it| { it.head[12] -= 1; it.head.truncate(word(7, 0)); Head(0, vec![]).apply(it) }), "disagrees"),
        ("D3", Head(12, u32::MAX.to_le_bytes().into()), "shorter than its head"),
        ("D3", set_word(24, u64::MAX), "disagrees"),
        ("D4", Other(|it| resize(it.write_shard(), |len| len + 4)), "bytes long"),
        ("D4", Other(|it| resize(it.write_shard(), |len| len - 4)), "bytes long"),
        ("D4", set_word(16, u64::MAX), "shorter than its head"),
        ("D4", set_word(16, 1 << 40), "shorter than its head"),
        ("D5", Other(|it| { it.head.truncate(64); set_word(16, 0).apply(it) }), "add up"),
        ("D5", set_word(CHUNK_ROWS, 0), "add up"),
        ("D5", set_word(CHUNK_ROWS, 21), "add up"),
        ("D5", set_word(word(TOKENS, ITEMS), 1), "\"tokens\""),
        ("D5", rows(1 << 32), "add up"),
        ("D6", rows(21), "\"data\""),
        ("D6", rows(u32::MAX.into()), "\"data\""),
        ("D6", Counts(vec![(word(TOKENS, ITEMS), 1 << 52)]), "\"tokens\""),
        ("D6", Counts(vec![(word(TEXT, ITEMS), 1 << 31)]), "\"text\""),
        ("D6", set_word(word(DATA, VALUES), 1 << 20), "\"data\""),
        ("D6", set_word(word(DATA, VALUES), u64::MAX - 63), "\"data\""),
        ("D6", set_word(word(DATA, VALUES), 1), "\"data\""),
        ("D6", set_word(word(DATA, VALUES + 1), u64::MAX), "\"data\""),
        ("D6", set_word(word(DATA, VALUES + 1), 8), "\"data\""),
        ("D6", set_word(word(SCORE, VALIDITY + 1), 1 << 20), "\"score\""),
        ("D6", set_word(word(TOKENS, OFFSETS + 1), 1 << 20), "\"tokens\""),
        ("D6", set_word(word(FEATURES, INDICES + 1), 0), "\"features\""),
        ("D7", offset(0, -1), "offsets"),
        ("D7", offset(5, 0), "offsets"),
        ("D7", offset(20, 1000), "offsets"),
        ("D7", offset(20, i64::MAX), "offsets"),
        ("D7", offset(7, i64::MIN), "offsets"),
        ("P1", set("/columns/3/shape", [1]), "\"tokens\""),
        ("P2", Other(|it| { it.head.copy_within(word(TEXT, VALUES)..word(TEXT, INDICES), word(DATA, VALUES)); it.write_shard(); it.write_index() }), "\"data\""),
        ("P3", Buffer(DATA, VALUES, 0, vec![0xff; 64]), "\"data\""),
        ("P3", Buffer(TEXT, VALUES, 24, vec![0; 8]), "\"text\""),
        ("P5", rows(1 << 20), "\"data\""),
        ("P5", Counts(vec![(word(TOKENS, ITEMS), 1 << 27)]), "\"tokens\""),
        ("P5", Counts(vec![(word(TEXT, ITEMS), 1 << 29)]), "\"text\""),
    ]
}

/// The errors of opening the cache, or else of each way to read it.
fn errors(forgery: &Forgery, options: &OpenOptions) -> Vec<Option<String>> {
    let results = match options.open(forgery.path()) {
        // The rest are of one column each, which may be intact.
        Ok(dataset) => read_every_way(&dataset).into_iter().take(5).collect(),
        Err(error) => vec![Err(error)],
    };
    results.into_iter().map(|result| result.err().map(|error| error.to_string())).collect()
}

#[test]
fn every_rule() {
    // The allocator counts what every thread holds.
    if common::passed_in_own_process("broken_rules_are_refused::every_rule") {
        return;
    }
    let (mut rules, mut forgeries, mut most, mut failures) = (BTreeSet::new(), 0, 0, Vec::new());
    let cases = index_cases().into_iter().chain(shard_cases());
    for (number, (rule, change, message)) in cases.enumerate() {
        let stores = match change {
            _ if rule.starts_with('P') => &STORES[1..],
            Change::Buffer(..) => &STORES[..1],
            _ => &STORES,
        };
        for store in stores {
            let mut forgery = Forgery::new(store);
            change.apply(&mut forgery);
            let held = HELD.load(Relaxed);
            PEAK.store(held, Relaxed);
            let ways = [true, false].map(|it| [Access::Mmap, Access::Pread].map(|way| (it, way)));
            for &(verify, access) in ways.as_flattened() {
                let found = errors(&forgery, &OpenOptions::default().verify(verify).access(access));
                let is_clear =
                    |it: &Option<String>| it.as_ref().is_some_and(|it| it.contains(message));
                if let Some(wrong) = found.iter().find(|error| !is_clear(error)) {
                    failures.push(format!("case {number}, {rule}, {store}: {wrong:?}"));
                    break;
                }
            }
            let used = PEAK.load(Relaxed) - held;
            if used > MEMORY_BOUND {
                failures.push(format!("case {number}, {rule}, {store}: it took {used} bytes"));
            }
            (forgeries, most) = (forgeries + 1, most.max(used));
        }
        rules.insert(rule);
    }
    assert!(failures.is_empty(), "{failures:#?}");
    println!("{} rules, {forgeries} forged caches, at most {most} bytes", rules.len());

    // D8 and P6 are for damage_is_always_noticed.rs, P4 and I6 to I8 bind writers, and O is about order.
    let spec = include_str!("../../format-spec.md").lines();
    let stated = spec.filter_map(|line| Some(line.strip_prefix("- **")?.split_once('.')?.0));
    let stated = stated.filter(|rule| rule.starts_with(['S', 'I', 'C', 'D']));
    let stated = stated.filter(|rule| !["D8", "I6", "I7", "I8"].contains(rule));
    rules.retain(|rule| !rule.starts_with('P'));
    assert_eq!(rules, BTreeSet::from_iter(stated));
}

#[test]
fn a_forgery_that_breaks_no_rule_is_read() {
    for store in STORES {
        let mut forgery = Forgery::new(store);
        forgery.index["from a later release"] = json!({"keys": ["are ignored"]});
        forgery.index["shards"][0]["like this"] = 1.into();
        Change::Head(8, 64u32.to_le_bytes().into()).apply(&mut forgery);
        assert!(errors(&forgery, &OpenOptions::default()).iter().all(Option::is_none));
    }
}

#[test]
fn an_unknown_write_feature_stops_writers_alone() {
    let mut forgery = Forgery::new("arrow");
    set("/features/write", ["branches"]).apply(&mut forgery);
    assert!(errors(&forgery, &OpenOptions::default()).iter().all(Option::is_none));
    let (cache, source) = (forgery.path(), forge::golden().join("kinds-arrow"));
    let refusals = [
        rowmap::gc(cache, &GcOptions::default()).err(),
        rowmap::repair(cache, &RepairOptions::default()).err(),
        rowmap::ingest([&source], cache, &IngestOptions::default()).err(),
        rowmap::ingest([&source], cache, &IngestOptions::default().append(true)).err(),
    ];
    for refusal in refusals {
        assert!(refusal.unwrap().to_string().contains("the feature branches"));
    }
}
