//! A batch sampler's lists are the batches, at any thread count and from any place of resuming.

use rowmap::{Batch, Error, LoaderOptions, Result};

use crate::common;

fn lists(batches: impl Iterator<Item = Result<Batch>>) -> Vec<Vec<u64>> {
    Vec::from_iter(batches.map(|batch| batch.unwrap().indices().to_vec()))
}

#[test]
fn a_function_of_the_epoch_resumes_anywhere() {
    let (_folder, dataset) = common::counting(50);
    let uneven = |epoch: u64| (0..9).map(move |step| Vec::from_iter(epoch..epoch + step + 1));
    let all = Vec::from_iter((0..2).flat_map(uneven));
    for (threads, prefetch) in [(1, 0), (2, 0), (2, 1), (4, 3), (4, 64)] {
        let options = LoaderOptions::default().batch_sampler(uneven).epochs(2);
        let options = options.threads(threads).prefetch(prefetch);
        for stop in 0..all.len() {
            let [first, second] = [(); 2].map(|()| dataset.loader(&options).unwrap());
            let mut seen = lists(first.iter().take(stop));
            second.load_state(&first.state()).unwrap();
            seen.extend(lists(second.iter()));
            assert_eq!(seen, all);
            assert_eq!((second.epoch(), second.state().position), (2, 0));
        }
    }
}

#[test]
fn a_row_out_of_range_fails_in_its_turn() {
    let (_folder, dataset) = common::counting(50);
    let options = LoaderOptions::default().batch_sampler(vec![vec![1, 2], vec![50], vec![3]]);
    let loader = dataset.loader(&options).unwrap();
    assert_eq!((loader.len(), loader.iter().size_hint().1), (3, Some(3)));
    let batches = Vec::from_iter(&loader);
    assert!(matches!(batches[..], [Ok(_), Err(Error::OutOfRange { .. })]));
    assert_eq!((loader.epoch(), loader.state().position), (0, 1));
}
