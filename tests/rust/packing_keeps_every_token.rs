//! Packed rows hold every token once, in whole pieces, for any lengths and on any number of ranks.

use std::sync::LazyLock;

use proptest::prelude::*;
use rowmap::{
    Dataset, IngestOptions, Last, LoaderOptions, PackOptions, Ragged, Tensor, TooLong, Value,
    WindowOptions, Writer, cu_seqlens,
};
use tempfile::TempDir;

use crate::common;

const LONGEST: i64 = 40;

/// Row `n` has `n` tokens, which count from `100 * n`.
static DOCUMENTS: LazyLock<(TempDir, Dataset)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let tokens = Vec::from_iter((0..=LONGEST).flat_map(|n| 100 * n..101 * n));
    let offsets = Vec::from_iter((0..=LONGEST + 1).map(|n| n * (n - 1) / 2));
    let rows = Value::Ragged(Ragged::new(Tensor::from(&tokens[..]), offsets).unwrap());
    let mut writer =
        Writer::new(folder.path(), &IngestOptions::default().shard_size(2000)).unwrap();
    writer.write([("tokens", rows)]).unwrap();
    let dataset = writer.commit().unwrap().dataset;
    (folder, dataset)
});

fn pieces(n: u64, length: u64) -> Vec<Vec<i64>> {
    Vec::from_iter(100 * n as i64..101 * n as i64).chunks(length as usize).map(Vec::from).collect()
}

proptest! {
    #![proptest_config(common::cases(200))]

    #[test]
    fn a_resumed_epoch_has_each_piece_once(
        lengths in prop::collection::vec(0..=LONGEST as u64, 0..60),
        length in 1..50u64,
        splits in any::<bool>(),
        seed in any::<u64>(),
        ranks in 1..5u64,
        stop in 0..4usize,
    ) {
        let too_long = if splits { TooLong::Split } else { TooLong::Truncate };
        let options = PackOptions::default().fill("tokens", -1).too_long(too_long);
        let packed = DOCUMENTS.1.subset(lengths.iter().copied())?.packed(length, &options)?;
        let options = LoaderOptions::new(2).shuffle(true).seed(seed).last(Last::Exact).threads(1);
        let first = packed.loader(&options)?;
        let mut batches = Vec::from_iter(first.iter().take(stop));
        for rank in (0..ranks).filter(|_| first.epoch() == 0) {
            let loader = packed.loader(&options.clone().rank(rank).world_size(ranks))?;
            loader.load_state(&first.state())?;
            batches.extend(loader.iter());
        }

        let (mut found, mut half_empty) = (Vec::new(), 0);
        for batch in batches {
            let batch = batch?;
            let tokens = batch.tensor("tokens")?.as_slice::<i64>()?;
            let positions = batch.tensor("position_ids")?.as_slice::<i64>()?;
            let ids = batch.tensor("segment_ids")?;
            for ends in cu_seqlens(ids)?.windows(2) {
                let span = ends[0] as usize..ends[1] as usize;
                if ids.as_slice::<i32>()?[span.start] == 0 {
                    prop_assert!(span.clone().all(|at| (tokens[at], positions[at]) == (-1, 0)));
                    half_empty += u32::from(2 * span.len() as u64 >= length);
                } else {
                    prop_assert!(positions[span.clone()].iter().copied().eq(0..span.len() as i64));
                    found.push(tokens[span].to_vec());
                }
            }
        }
        let kept = if splits { usize::MAX } else { 1 };
        let wanted = lengths.iter().flat_map(|&n| pieces(n, length).into_iter().take(kept));
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort();
        found.sort();
        prop_assert_eq!(found, wanted);
        prop_assert!(half_empty <= 1, "two rows would have fitted in one");
    }
}

#[test]
fn windows_know_their_documents() -> rowmap::Result<()> {
    let documents = DOCUMENTS.1.subset([3, 0, 1, 4])?;
    let by_rows = WindowOptions::default().boundaries(true);
    let by_token = WindowOptions::default().end_of_document(301);
    for (options, ids) in
        [(by_rows, [1, 1, 1, 2, 1, 1, 1, 1]), (by_token, [1, 1, 2, 2, 1, 1, 1, 1])]
    {
        let batch = documents.windows_with(&["tokens"], 4, &options)?.head(9)?;
        assert_eq!(batch.tensor("segment_ids")?.as_slice::<i32>()?, ids);
    }
    Ok(())
}
