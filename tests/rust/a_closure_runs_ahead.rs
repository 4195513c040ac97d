//! `Loader::apply` yields a closure's results in order, with keyed seeds and the loader's state.

use rowmap::{Batch, Error, FunctionError, LoaderOptions, OnBadRow};

use crate::common;

fn rows_and_seed(batch: Batch, seed: u64) -> Result<(Vec<u64>, u64), FunctionError> {
    Ok((batch.indices().to_vec(), seed))
}

#[test]
fn results_and_seeds_resume_at_any_thread_count() {
    let (_folder, dataset) = common::counting(50);
    let loader = |threads| {
        dataset.loader(&LoaderOptions::new(8).shuffle(true).epochs(2).threads(threads)).unwrap()
    };
    let all = Vec::from_iter(loader(1).apply(rows_and_seed).map(Result::unwrap));
    let plain = loader(1).iter().map(|batch| batch.unwrap().indices().to_vec());
    assert!(plain.eq(all.iter().map(|(rows, _)| rows.clone())));
    for stop in 0..all.len() {
        let (first, second) = (loader(3), loader(2));
        let mut seen = Vec::from_iter(first.apply(rows_and_seed).take(stop).map(Result::unwrap));
        second.load_state(&first.state()).unwrap();
        seen.extend(second.apply(rows_and_seed).map(Result::unwrap));
        assert_eq!(seen, all);
    }
}

#[test]
fn a_failure_names_its_rows_or_becomes_filler() {
    let (_folder, dataset) = common::counting(6);
    let results = |on_error| {
        let loader = dataset.loader(&LoaderOptions::new(3).on_error(on_error)).unwrap();
        Vec::from_iter(loader.apply(|batch, _| match batch.indices().contains(&4) {
            true => Err("four".into()),
            false => Ok((batch.indices().to_vec(), batch.pad())),
        }))
    };
    let failed = results(OnBadRow::Fail);
    assert!(
        matches!(&failed[..], [Ok(_), Err(Error::Apply { rows, .. })] if rows == "rows 3, 4, 5")
    );
    assert_eq!(results(OnBadRow::Pad).pop().unwrap().unwrap(), (vec![3, 5, 3], 1));
}
