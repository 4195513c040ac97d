//! Whatever goes into a cache comes out, by any path and however it was sharded.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rowmap::{Access, DType, IngestOptions, LoaderOptions, OpenOptions};

use crate::common;

const TYPES: &[(u8, DType)] = &[
    (0x08, DType::U8),
    (0x09, DType::I8),
    (0x0b, DType::I16),
    (0x0c, DType::I32),
    (0x0d, DType::F32),
    (0x0e, DType::F64),
];

proptest! {
    #![proptest_config(common::cases(40))]

    #[test]
    fn idx_rows_come_back_bit_for_bit(
        (code, dtype) in select(TYPES),
        rows in 1..60usize,
        row_shape in vec(1..12usize, 0..3),
        noise in vec(any::<u8>(), 257),
        shards in 1..5usize,
        access in select(&[Access::Mmap, Access::Pread][..]),
        picks in vec(any::<Index>(), 2..20),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (shape, cache) = ([&[rows], &row_shape[..]].concat(), folder.path().join("cache"));
        let size = row_shape.iter().product::<usize>() * dtype.size();
        let little = Vec::from_iter(noise.into_iter().cycle().take(rows * size));
        let big = Vec::from_iter(little.chunks(dtype.size()).flat_map(|it| it.iter().rev().copied()));
        let source = common::write_idx(&folder.path().join("source"), code, &shape, &big);
        let options = IngestOptions::default().shard_size((rows * size / shards + 1) as u64);
        rowmap::ingest([source], &cache, &options)?;
        let dataset = OpenOptions::default().access(access).open(cache)?;

        let all = dataset.slice(0..rows as u64)?;
        prop_assert_eq!((all.tensor("data")?.dtype(), all.tensor("data")?.shape()), (dtype, &shape[..]));
        prop_assert_eq!(all.tensor("data")?.as_bytes(), &little[..]);

        let picks = Vec::from_iter(picks.iter().map(|pick| pick.index(rows) as u64));
        let some = dataset.slice(picks[0].min(picks[1])..picks[0].max(picks[1]))?;
        let mut batches = vec![dataset.take(&picks)?, some];
        for batch in &dataset.loader(&LoaderOptions::new(7).shuffle(true))? {
            batches.push(batch?);
        }
        for batch in batches {
            let indices = batch.indices();
            let expected = indices.iter().flat_map(|&row| &little[row as usize * size..][..size]);
            prop_assert!(batch.tensor("data")?.as_bytes().iter().eq(expected));
        }
    }
}

#[test]
fn a_slice_borrows_from_the_map_and_outlives_its_dataset() {
    let (_folder, dataset) = common::counting(1000);
    let (first, again) = (dataset.slice(3..9).unwrap(), dataset.slice(3..9).unwrap());
    drop(dataset);
    let views = [&first, &again].map(|batch| batch.view::<i32>("data").unwrap());
    assert_eq!(views[0], ndarray::array![3, 4, 5, 6, 7, 8].into_dyn());
    assert_eq!(views[0].as_ptr(), views[1].as_ptr());
    assert!(first.view::<f32>("data").is_err());
}
