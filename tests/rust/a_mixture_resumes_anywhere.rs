//! A mixture has one stream, for any ranks, batch sizes and place of resuming.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use rowmap::{Dataset, Mixture, MixtureLoader, MixtureOptions, Shuffle};
use tempfile::TempDir;

use crate::common;

static ROWS: LazyLock<(TempDir, Dataset)> = LazyLock::new(|| common::counting(40));

/// Each row of some steps, as its source and its number there.
fn run(loader: &MixtureLoader, steps: usize) -> Vec<(u32, u64)> {
    let mut rows = Vec::new();
    for batch in loader.iter().take(steps).map(Result::unwrap) {
        let (values, indices) = (batch.tensor("data").unwrap(), batch.indices());
        assert!(values.as_slice::<i32>().unwrap().iter().map(|&it| it as u64).eq(indices.to_vec()));
        rows.extend(batch.source().unwrap().iter().copied().zip(indices.to_vec()));
    }
    rows
}

proptest! {
    #![proptest_config(common::cases(100))]

    #[test]
    fn the_ranks_share_one_stream_in_which_each_source_is_used_up(
        sources in prop::collection::vec((1..40u64, 0.01..1f64), 1..6),
        shuffle in select(&[Shuffle::Off, Shuffle::Whole, Shuffle::Block, Shuffle::Sticky][..]),
        runs in prop::collection::vec((1..5u64, 1..6usize, 1..5usize), 1..4),
        seed: u64,
    ) {
        let first = |rows| ROWS.1.subset(0..rows).unwrap();
        let named = sources.iter().enumerate().map(|(at, it)| (at.to_string(), it));
        let (datasets, weights): (Vec<_>, Vec<_>) =
            named.map(|(name, it)| ((name.clone(), first(it.0)), (name, it.1))).unzip();
        let mixture = Mixture::new(&datasets, &weights).unwrap();
        let options = MixtureOptions::default().shuffle(shuffle).seed(seed).threads(1);
        let alone = mixture.loader(&options).unwrap();
        let mut stream = Vec::new();
        for (ranks, size, steps) in runs {
            let (state, mut drawn) = (alone.state(), Vec::new());
            let mut expected = run(&alone, ranks as usize * size * steps);
            for rank in 0..ranks {
                let options = options.clone().batch_size(size).rank(rank).world_size(ranks);
                let loader = mixture.loader(&options).unwrap();
                loader.load_state(&state).unwrap();
                drawn.extend(run(&loader, steps));
                prop_assert_eq!(loader.state(), alone.state());
            }
            stream.extend(expected.clone());
            drawn.sort_unstable();
            expected.sort_unstable();
            prop_assert_eq!(drawn, expected);
        }
        for (at, ((length, _), drawn)) in sources.iter().zip(alone.drawn()).enumerate() {
            let mut own = Vec::from_iter(stream.iter().filter(|it| it.0 == at as u32));
            prop_assert_eq!(own.len() as u64, drawn.rows);
            for epoch in own.chunks_mut(*length as usize) {
                epoch.sort_unstable();
                prop_assert!(epoch.windows(2).all(|pair| pair[0] != pair[1]));
            }
        }
    }
}
