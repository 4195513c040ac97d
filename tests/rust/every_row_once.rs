//! An epoch gives each row once, for any size, number of ranks and place of resuming.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use rowmap::{Batch, Dataset, IngestOptions, Last, Loader, LoaderOptions, Rows, Shuffle, Writer};
use tempfile::TempDir;

use crate::common;

static ROWS: LazyLock<(TempDir, Dataset)> = LazyLock::new(|| common::counting(400));

fn ranks(
    dataset: &Dataset,
    options: &LoaderOptions,
    (world_size, batch_size): (u64, usize),
) -> Vec<Loader> {
    let options = options.clone().world_size(world_size).batch_size(batch_size).threads(1);
    Vec::from_iter((0..world_size).map(|rank| dataset.loader(&options.clone().rank(rank)).unwrap()))
}

/// The real rows of at most `steps` steps, in the order of their positions.
fn run(loaders: &[Loader], steps: usize) -> Vec<i32> {
    let start = loaders[0].state().position as usize;
    let passes =
        loaders.iter().map(|loader| Vec::from_iter(loader.iter().take(steps).map(Result::unwrap)));
    let passes = Vec::from_iter(passes);
    let sizes = |pass: &Vec<Batch>| Vec::from_iter(pass.iter().map(Batch::len));
    assert!(passes.iter().all(|pass| sizes(pass) == sizes(&passes[0])), "ranks must stay in step");
    let real = |batch: &Batch| {
        batch.tensor("data").unwrap().as_slice().unwrap()[..batch.len() - batch.pad()].to_vec()
    };
    let mut rows = Vec::from_iter(passes.iter().map(|pass| pass.iter().flat_map(real)));
    let in_order =
        Vec::from_iter((start..).map_while(|position| rows[position % loaders.len()].next()));
    assert!(rows.iter_mut().all(|left| left.next().is_none()));
    in_order
}

fn orders() -> impl Strategy<Value = LoaderOptions> {
    let shuffles = select(&[Shuffle::Off, Shuffle::Whole, Shuffle::Block, Shuffle::Sticky][..]);
    (shuffles, any::<u64>(), 1..40u64, 1..9u64).prop_map(|(shuffle, seed, block_rows, window)| {
        let options = LoaderOptions::default().shuffle(shuffle).seed(seed);
        if matches!(shuffle, Shuffle::Block | Shuffle::Sticky) {
            options.block_rows(block_rows).window(window)
        } else {
            options
        }
    })
}

proptest! {
    #![proptest_config(common::cases(300))]

    #[test]
    fn a_run_resumes_on_other_ranks_with_no_row_lost_or_repeated(
        rows in 0..400u64,
        options in orders(),
        last in select(&[Last::Keep, Last::Pad, Last::Drop][..]),
        before in (1..6u64, 1..20usize),
        after in (1..9u64, 1..30usize),
        stop in 0..12usize,
    ) {
        let dataset = ROWS.1.range(0..rows)?;
        let order = run(&ranks(&dataset, &options, (1, 1000)), usize::MAX);
        let mut sorted = order.clone();
        sorted.sort_unstable();
        prop_assert!(sorted.into_iter().eq(0..rows as i32));

        let options = options.last(last);
        let (first, mut second) = (ranks(&dataset, &options, before), ranks(&dataset, &options, after));
        let mut seen = run(&first, stop);
        let state = serde_json::to_string(&first[0].state())?;
        prop_assert!(first.iter().all(|loader| loader.state() == first[0].state()));
        let mut stride = after.0 as usize * after.1;
        if first[0].epoch() == 0 {
            for loader in &second {
                loader.load_state(&serde_json::from_str(&state)?)?;
            }
            seen.extend(run(&second, usize::MAX));
        } else {
            (second, stride) = (first, before.0 as usize * before.1);
        }
        prop_assert_eq!(&seen[..], &order[..seen.len()]);
        let most_dropped = if last == Last::Drop { stride - 1 } else { 0 };
        prop_assert!(order.len() - seen.len() <= most_dropped);
        prop_assert!(second.iter().all(|loader| (loader.epoch(), loader.state().position) == (1, 0)));
    }
}

proptest! {
    #![proptest_config(common::cases(300))]

    #[test]
    fn exact_gives_no_filler_and_resumes_from_any_ranks_state(
        rows in 0..60u64,
        options in orders(),
        before in (1..6u64, 1..8usize),
        after in (1..9u64, 1..8usize),
        stop in 0..12usize,
    ) {
        let (dataset, options) = (ROWS.1.range(0..rows)?, options.last(Last::Exact));
        let (first, second) = (ranks(&dataset, &options, before), ranks(&dataset, &options, after));
        let mut batches = Vec::new();
        for loader in &first {
            prop_assert_eq!(loader.iter().size_hint().1, Some(loader.len() as usize));
            batches.extend(loader.iter().take(stop).map(Result::unwrap));
        }
        let state = first[0].state();
        prop_assert!(first.iter().all(|loader| loader.state() == state));
        for loader in &second {
            loader.load_state(&state)?;
            if state.epoch == 0 {
                batches.extend(loader.iter().map(Result::unwrap));
            }
            prop_assert_eq!((loader.state().epoch, loader.state().position), (1, 0));
        }
        prop_assert!(batches.iter().all(|batch| !batch.is_empty() && batch.pad() == 0));
        let mut seen = Vec::from_iter(batches.iter().flat_map(|batch| batch.indices().to_vec()));
        seen.sort_unstable();
        prop_assert!(seen.into_iter().eq(0..rows));
    }
}

fn length(row: u64) -> u64 {
    row * row % 11
}

static TEXTS: LazyLock<(TempDir, Dataset)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let texts = Vec::from_iter((0..900).map(|row| "x".repeat(length(row) as usize)));
    let mut writer = Writer::new(folder.path(), &IngestOptions::default()).unwrap();
    writer.write([("text", Rows::text(&texts))]).unwrap();
    let dataset = writer.commit().unwrap().dataset;
    (folder, dataset)
});

proptest! {
    #![proptest_config(common::cases(150))]

    /// Each leg has its ranks, whether its size is a budget, that size, and the steps that it takes.
    #[test]
    fn a_grouped_run_resumes_any_number_of_times_with_no_row_lost_or_repeated(
        rows in prop_oneof![0..40u64, 0..900u64],
        options in orders(),
        last in select(&[Last::Keep, Last::Pad, Last::Drop, Last::Exact][..]),
        legs in prop::collection::vec((1..5u64, any::<bool>(), 1..6u64, 0..12usize), 1..5),
    ) {
        let (dataset, options) = (TEXTS.1.range(0..rows)?, options.last(last).group_by_length("text"));
        let (mut seen, mut state, mut round) = (Vec::new(), None::<String>, 0);
        for (leg, &(world_size, has_budget, size, stop)) in legs.iter().enumerate() {
            let max_tokens = if has_budget { 9 + size * size } else { u64::MAX };
            let loaders = match has_budget {
                true => ranks(&dataset, &options.clone().max_tokens(max_tokens), (world_size, 1)),
                false => ranks(&dataset, &options, (world_size, size as usize)),
            };
            round = world_size * if has_budget { 1 } else { size };
            let stop = if leg + 1 == legs.len() { usize::MAX } else { stop };
            let mut sizes = Vec::new();
            for loader in &loaders {
                if let Some(state) = &state {
                    loader.load_state(&serde_json::from_str(state)?)?;
                }
                let batches = Vec::from_iter(loader.iter().take(stop).map(Result::unwrap));
                prop_assert!(leg > 0 || batches.len() == stop.min(loader.len() as usize));
                for batch in &batches {
                    let longest = batch.indices().iter().map(|&row| length(row)).max().unwrap();
                    prop_assert!(batch.len() as u64 * longest <= max_tokens);
                    prop_assert!(last != Last::Exact || batch.pad() == 0);
                    seen.extend_from_slice(&batch.indices()[..batch.len() - batch.pad()]);
                }
                sizes.push(Vec::from_iter(batches.iter().map(Batch::len)));
            }
            prop_assert!(last == Last::Exact || sizes.iter().all(|own| *own == sizes[0]));
            prop_assert!(loaders.iter().all(|loader| loader.state() == loaders[0].state()));
            if loaders[0].state().epoch > 0 {
                break;
            }
            prop_assert!(stop < usize::MAX);
            state = Some(serde_json::to_string(&loaders[0].state())?);
        }
        seen.sort_unstable();
        prop_assert!(seen.is_sorted_by(|a, b| a < b));
        let most_dropped = if last == Last::Drop { round - 1 } else { 0 };
        prop_assert!(rows - seen.len() as u64 <= most_dropped);
    }
}

#[test]
fn batches_are_the_same_at_any_thread_count() {
    let options = LoaderOptions::new(7).shuffle(true).epochs(3);
    let batches = |threads, prefetch| {
        let loader = ROWS.1.loader(&options.clone().threads(threads).prefetch(prefetch)).unwrap();
        Vec::from_iter(loader.iter().map(Result::unwrap))
    };
    let alone = batches(1, 0);
    assert_eq!(alone.len(), 3 * 58);
    for (threads, prefetch) in [(2, 0), (2, 1), (2, 4), (8, 3), (8, 64)] {
        assert_eq!(batches(threads, prefetch), alone);
    }
}
