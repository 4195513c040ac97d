//! The Parquet store gives what the aligned store gives, or an error.

use std::path::Path;

use arrow_array::RecordBatch;

use crate::error::Error;
use crate::format::sidecar::{CRC_BYTES, Head};
use crate::format::{Digest, Index, StoreKind};
use crate::load::Dataset;
use crate::progress::Progress;
use crate::random::{Purpose, Stream};
use crate::schema::{Column, DType, Kind};
use crate::storage::Folder;
use crate::table::write::ShardWriter;
use crate::table::{Access, OpenOptions};
use crate::value::Buffer;
use crate::value::arrow::{Parts, record_batch};
use crate::version::Lock;

fn every_column() -> Vec<Column> {
    use DType::*;
    let shapes = [
        (Kind::Tensor, &[][..]),
        (Kind::Tensor, &[2, 3]),
        (Kind::Ragged, &[]),
        (Kind::Ragged, &[2]),
        (Kind::Sparse, &[100]),
    ];
    let numbers = [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
        .into_iter()
        .flat_map(|dtype| shapes.map(|(kind, shape)| (kind, dtype, shape)));
    let all = numbers.chain([(Kind::Text, U8, &[][..]), (Kind::Bytes, U8, &[])]);
    let column = |(kind, dtype, shape)| Column {
        nullable: true,
        ..Column::new(format!("{kind} {dtype} {shape:?}"), kind, dtype, shape)
    };
    all.map(column).collect()
}

/// Random bits, so floats include every kind of NaN. Only the second half has nulls.
fn random_rows(columns: &[Column], rows: usize) -> RecordBatch {
    let mut random = Stream::new(Purpose::Shuffle, &[1]);
    let parts = columns.iter().map(|column| {
        let valid = Vec::from_iter((0..rows).map(|row| row < rows / 2 || random.below(4) > 0));
        let bound = match column {
            Column { dtype: DType::Bool, .. } => 2,
            Column { kind: Kind::Text, .. } => 128,
            _ => 256,
        };
        let (mut offsets, mut values) = (vec![0], Vec::new());
        for &valid in &valid {
            let fixed = column.kind == Kind::Tensor;
            let items = if fixed { 1 } else { random.below(5) as usize * usize::from(valid) };
            let bytes = 0..items * column.item_bytes();
            values.extend(bytes.map(|_| random.below(bound) as u8 * u8::from(valid)));
            offsets.push((values.len() / column.item_bytes()) as i64);
        }
        let indices = Vec::from_iter((0..offsets[rows]).map(|item| (item % 100) as i32));
        Parts {
            rows,
            offsets: (column.kind != Kind::Tensor).then(|| offsets.into()),
            values: Buffer::copy_of(&values).into(),
            indices: (column.kind == Kind::Sparse).then(|| indices.into()),
            nulls: Some(valid.into()),
        }
    });
    record_batch(columns, parts).unwrap()
}

fn write(path: &Path, store: StoreKind, columns: &[Column], rows: usize) -> (Lock, Index) {
    let lock = Lock::acquire(&Folder::new(path).unwrap(), &Progress::default()).unwrap();
    let mut writer = ShardWriter::new(&lock.folder, columns, store, 600 << 10);
    writer.write(&random_rows(columns, rows)).unwrap();
    let index = Index::new(store, columns.to_vec(), writer.finish().unwrap());
    lock.commit(&index, Default::default(), |_| Ok(())).unwrap();
    (lock, index)
}

#[test]
fn every_kind_and_type_comes_back_bit_for_bit() {
    let (folder, columns) = (tempfile::tempdir().unwrap(), every_column());
    let [aligned, parquet] = [StoreKind::Arrow, StoreKind::Parquet].map(|store| {
        let path = folder.path().join(store.to_string());
        assert!(write(&path, store, &columns, 1200).1.shards.len() > 1);
        path
    });
    let aligned = crate::open(aligned).unwrap();
    let scattered = Vec::from_iter((0..1500).map(|at| at * 367 % 1200));
    for (access, cache_size) in [(Access::Mmap, 1 << 30), (Access::Pread, 0)] {
        let options = OpenOptions::default().access(access).cache_size(cache_size);
        let parquet: Dataset = options.open(&parquet).unwrap();
        assert!(parquet.take(&scattered).unwrap() == aligned.take(&scattered).unwrap());
        let segments = parquet.segments(1 << 30).unwrap();
        assert!(segments.len() > 3);
        for rows in segments.into_iter().chain([1003..1011, 5..5]) {
            assert!(parquet.slice(rows.clone()).unwrap() == aligned.slice(rows).unwrap());
        }
    }
}

#[test]
fn a_wide_row_can_still_be_written_as_release_1_wrote_it() {
    let folder = tempfile::tempdir().unwrap();
    let lock = Lock::acquire(&Folder::new(folder.path()).unwrap(), &Progress::default()).unwrap();
    let width = (1 << 20) + (1 << 17) + 6;
    let columns = [Column::tensor("data", DType::U8, &[width])];
    let row = record_batch(&columns, [Parts::tensor(&columns[0], vec![1u8; width].into())]);
    let mut writer = ShardWriter::new(&lock.folder, &columns, StoreKind::Parquet, 1 << 30)
        .paging(crate::table::write::Paging::WholeRows);
    writer.write(&row.unwrap()).unwrap();
    assert_eq!(writer.finish().unwrap()[0].name.to_string(), "49eb52d7fcf97d8b184bf6be65f8eee3");
}

#[test]
fn pages_that_are_forged_with_their_crcs_never_panic() {
    let folder = tempfile::tempdir().unwrap();
    let mut columns = every_column();
    columns.retain(|column| matches!(column.dtype, DType::U8 | DType::F32));
    let (lock, index) = write(folder.path(), StoreKind::Parquet, &columns, 30);
    let entry = &index.shards[0];
    let paths = entry.files(index.store).map(|file| lock.folder.path_of(file));
    let [shard, sidecar] = paths.each_ref().map(|path| std::fs::read(path).unwrap());
    let head = &sidecar[..sidecar.len() - shard.len().div_ceil(4096) * CRC_BYTES];
    assert_eq!(Digest::of(head), entry.sidecar);
    let chunk = &Head::parse(head, entry, &columns, index.store).unwrap().chunks[0];

    let mut refused = 0;
    for (column, extents) in columns.iter().zip(&chunk.columns) {
        for at in extents.parts[2].clone().take(80) {
            let mut forged = shard.clone();
            forged[at] ^= 1 << (at % 7);
            let crcs = forged.chunks(4096).flat_map(|block| crc32fast::hash(block).to_le_bytes());
            std::fs::write(&paths[1], [head, &Vec::from_iter(crcs)].concat()).unwrap();
            std::fs::write(&paths[0], forged).unwrap();
            let cache = OpenOptions::default().access(Access::Pread).open(folder.path()).unwrap();
            match cache.select(&[&column.name]).unwrap().take(&Vec::from_iter(0..30)) {
                Ok(_) => {}
                Err(Error::Corrupt(_)) => refused += 1,
                Err(other) => panic!("{other}"),
            }
        }
    }
    assert!(refused > 300, "{refused}");
}
