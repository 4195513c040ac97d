//! What each strategy asks of the storage, counted by the in-memory one.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::prefetcher::Prefetcher;
use super::strategy::Memory;
use crate::error::{Error, Result};
use crate::format::{CacheFile, Index, StoreKind};
use crate::load::plan::BatchPlan;
use crate::load::{LoaderOptions, Shuffle};
use crate::order::{BlockOrder, Blocks};
use crate::progress::Progress;
use crate::schema::{Column, DType, Kind};
use crate::storage::memory::{Event, make_cold, take_events};
use crate::storage::{Folder, Hint};
use crate::table::OpenOptions;
use crate::table::write::ShardWriter;
use crate::value::Buffer;
use crate::value::arrow::{Parts, record_batch};
use crate::version::Lock;

const ROWS: u64 = 4096;
const WIDTH: usize = 256;
const ROW_BYTES: usize = WIDTH * size_of::<u32>();
const ALL_BYTES: usize = ROWS as usize * ROW_BYTES;
const BLOCKS: Blocks = Blocks { block_rows: 128, window: 8, is_sticky: false };
/// A read is widened to whole checksum blocks, and so by less than this.
const WIDENING: usize = 2 * 4096;
/// The rows do not fit in the first, and do in the second.
const SHORT: Memory = Memory { limit: 4 << 20, spare: 1 << 30 };
const AMPLE: Memory = Memory { limit: 1 << 30, spare: 1 << 30 };

/// A cache of one shard, in which each row repeats its number. Returns the shard's path.
fn write(name: &str) -> PathBuf {
    write_as(name, Column::tensor("data", DType::U32, &[WIDTH]))
}

/// The same, as if on a disk.
fn write_cold(name: &str) -> PathBuf {
    let column = Column::tensor("data", DType::U32, &[WIDTH]);
    let shard = write_at(&Path::new("memory://prefetch").join(name), column);
    make_cold(&shard);
    shard
}

fn write_as(name: &str, column: Column) -> PathBuf {
    write_at(&Path::new("remote://prefetch").join(name), column)
}

fn write_at(cache: &Path, column: Column) -> PathBuf {
    let folder = Folder::new(cache).unwrap();
    let ends = (0..=ROWS as i64).map(|row| row * WIDTH as i64);
    let offsets = (column.kind == Kind::Ragged).then(|| ends.collect());
    let columns = vec![column];
    let values = Vec::from_iter((0..ROWS as u32).flat_map(|row| [row; WIDTH]));
    let values = Buffer::copy_of(bytemuck::cast_slice(&values)).into();
    let parts = Parts { rows: ROWS as usize, offsets, values, indices: None, nulls: None };
    let lock = Lock::acquire(&folder, &Progress::default()).unwrap();
    let mut writer = ShardWriter::new(&folder, &columns, StoreKind::Arrow, 1 << 30);
    writer.write(&record_batch(&columns, [parts]).unwrap()).unwrap();
    let index = Index::new(StoreKind::Arrow, columns.clone(), writer.finish().unwrap());
    lock.commit(&index, Default::default(), |_| Ok(())).unwrap();
    folder.path_of(CacheFile::Shard(index.shards[0].name, index.store))
}

/// Makes one rank's epoch as a loader does, checks its rows, and returns what reached the shard.
fn epoch(shard: &Path, opening: OpenOptions, memory: Memory, ranks: u64) -> Result<Vec<Event>> {
    let dataset = opening.open(shard.ancestors().nth(2).unwrap())?;
    let options = LoaderOptions::new(32).shuffle(Shuffle::Block).world_size(ranks).threads(1);
    let options = options.block_rows(BLOCKS.block_rows).window(BLOCKS.window);
    let plan = Arc::new(BatchPlan::new(&dataset, &options)?);
    let prefetcher = Prefetcher::within(&plan, || memory.limit, || memory.spare).unwrap();
    for number in 0..plan.epoch_steps() {
        let step = plan.step_at(number, 0)?;
        let window = prefetcher.enter(&step).unwrap();
        let batch = plan.build(plan.job(&step)?, window.held())?;
        let expected = Vec::from_iter(batch.indices().iter().flat_map(|&row| [row as u32; WIDTH]));
        assert!(batch.view::<u32>("data")?.as_slice() == Some(&expected), "step {number}");
    }
    // Each window holds the dataset, and a reader thread may be the last to drop one.
    drop((prefetcher, plan));
    while Arc::strong_count(&dataset.origins.columns) > 1 {
        std::thread::yield_now();
    }
    Ok(take_events(shard))
}

/// How many of the events are of one kind, and how many bytes they cover.
fn total(events: &[Event], range: fn(&Event) -> Option<&Range<usize>>) -> (usize, usize) {
    events.iter().filter_map(range).fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.len()))
}

macro_rules! total {
    ($events:expr, $kind:ident $(, $hint:path)?) => {
        total(&$events, |event| match event {
            Event::$kind(range $(, $hint)?) => Some(range),
            _ => None,
        })
    };
}

/// The sizes of rank 0's runs: those that are long enough to be held, and the rest.
fn runs(ranks: u64) -> (Vec<usize>, Vec<usize>) {
    let order = BlockOrder::new(ROWS, BLOCKS, 0, 0);
    let runs = (0..order.windows()).flat_map(|window| order.runs(window, 0, ranks));
    runs.map(|rows| rows.count() * ROW_BYTES).partition(|&bytes| bytes >= 64 << 10)
}

/// Fails unless `bytes` is the size of these runs, each widened to whole blocks.
#[track_caller]
fn assert_covers(bytes: usize, runs: &[usize]) {
    let least = runs.iter().sum::<usize>();
    assert!((least..=least + runs.len() * WIDENING).contains(&bytes), "{bytes} for {runs:?}");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux says how much memory is spare")]
fn held_windows_read_each_run_once_and_leave_the_map_alone() {
    let shard = write_cold("held");
    for ranks in [1, 4] {
        let events = epoch(&shard, OpenOptions::default(), SHORT, ranks).unwrap();
        let ((long, _), (reads, bytes)) = (runs(ranks), total!(events, DirectRead));
        assert!(long.len() as u64 >= 31 / ranks);
        assert_eq!(reads, long.len());
        assert_covers(bytes, &long);
        assert_eq!(total!(events, Read), (0, 0));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux says how much memory is spare")]
fn remote_runs_are_held_however_short() {
    let events = epoch(&write("held"), OpenOptions::default(), SHORT, 1).unwrap();
    let (long, short) = runs(1);
    assert_covers(total!(events, DirectRead).1, &[long, short].concat());
    assert_eq!([total!(events, Fetch), total!(events, Read)], [(0, 0); 2]);
}

#[test]
fn a_grouped_rank_asks_for_every_row_before_its_batch() -> Result<()> {
    let column = Column { kind: Kind::Ragged, ..Column::tensor("data", DType::U32, &[]) };
    let shard = write_as("grouped", column);
    let dataset = OpenOptions::default().open(shard.ancestors().nth(2).unwrap())?;
    // Such steps do not end with a window, and do not keep to a rank's blocks.
    let options = LoaderOptions::new(25).shuffle(Shuffle::Block).world_size(4).threads(1);
    let options = options.block_rows(BLOCKS.block_rows).window(BLOCKS.window).rank(1);
    let plan = Arc::new(BatchPlan::new(&dataset, &options.group_by_length("data"))?);
    let prefetcher = Prefetcher::within(&plan, || SHORT.limit, || 0).unwrap();
    let bytes = crate::storage::at(&shard)?.read(&shard, u64::MAX)?;
    let first = memchr::memmem::find(&bytes, bytemuck::cast_slice(&[1u32; WIDTH])).unwrap();
    take_events(&shard);
    let mut asked = Vec::new();
    for number in 0..plan.epoch_steps() {
        let _window = prefetcher.enter(&plan.step_at(number, 0)?);
        asked.extend(take_events(&shard).into_iter().filter_map(|event| match event {
            Event::Hint(range, Hint::ReadHugePages) => Some(range),
            _ => None,
        }));
        for row in plan.rows_at(number, 0)? {
            let at = first + row as usize * ROW_BYTES - ROW_BYTES;
            assert!(asked.iter().any(|range| range.contains(&at)), "row {row} of step {number}");
        }
    }
    assert!(asked.len() < ROWS as usize / 16, "{} requests", asked.len());
    Ok(())
}

#[test]
fn without_room_to_hold_them_windows_pass_through_the_map() {
    let shard = write("unheld");
    let no_memory = Memory { spare: 0, ..SHORT };
    for (cache_size, memory) in [(0, SHORT), (1 << 30, no_memory)] {
        let events =
            epoch(&shard, OpenOptions::default().cache_size(cache_size), memory, 1).unwrap();
        assert_eq!(total!(events, DirectRead), (0, 0));
        assert_covers(total!(events, Fetch).1, &[ALL_BYTES]);
        // All but the block at each end of a run is evicted.
        let runs = runs(1).0.len() + runs(1).1.len();
        assert!(
            (ALL_BYTES - runs * WIDENING..ALL_BYTES).contains(&total!(events, Hint, Hint::Evict).1)
        );
        // A whole run is asked for before any of its pages is fetched. A batch asks for single rows.
        let (mut asked, shortest) =
            (Vec::new(), self::runs(1).1.into_iter().min().unwrap_or(64 << 10));
        for event in &events {
            match event {
                Event::Hint(run, Hint::ReadHugePages) if run.len() >= shortest => asked.push(run),
                Event::Fetch(page) => assert!(asked.iter().any(|run| run.contains(&page.start))),
                _ => {}
            }
        }
    }
}

#[test]
fn remote_rows_that_fit_are_fetched_once_and_without_the_pages_around_them() {
    let events = epoch(&write("fits"), OpenOptions::default(), AMPLE, 1).unwrap();
    assert_covers(total!(events, Fetch).1, &[ALL_BYTES]);
    assert!(!events.contains(&Event::Hint(0..crate::storage::HUGE_PAGE, Hint::ReadHugePages)));
}

#[test]
fn rows_that_fit_are_read_in_whole_huge_pages_and_kept() {
    let events = epoch(&write_cold("fits"), OpenOptions::default(), AMPLE, 1).unwrap();
    let first_page = Event::Hint(0..crate::storage::HUGE_PAGE, Hint::ReadHugePages);
    assert!(events.contains(&first_page));
    assert_eq!([total!(events, DirectRead), total!(events, Hint, Hint::Evict)], [(0, 0); 2]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux says how much memory is spare")]
fn a_damaged_run_is_not_held_and_its_rows_are_refused() {
    let (shard, row) = (write("damaged"), 2000u32);
    let storage = crate::storage::at(&shard).unwrap();
    let mut bytes = storage.read(&shard, u64::MAX).unwrap();
    let at = memchr::memmem::find(&bytes, bytemuck::cast_slice(&[row; WIDTH])).unwrap();
    bytes[at] ^= 1;
    storage.put(&shard, &shard, &bytes).unwrap();

    let Err(Error::Corrupt(damage)) = epoch(&shard, OpenOptions::default(), SHORT, 1) else {
        panic!("the damage went unnoticed");
    };
    assert!(damage.rows.unwrap().contains(&row.into()));
    let covers = |event: &Event| matches!(event, Event::DirectRead(range) if range.contains(&at));
    assert!(take_events(&shard).iter().any(covers));
}
