//! What each fuzz target does with an input, through the public API. The input's first byte
//! chooses options. An error is a fine answer; a panic, a hang or a disagreement is a finding.
#![allow(clippy::unwrap_used)]

#[path = "../../tests/forge/mod.rs"]
pub(crate) mod forge;

use std::fs;

use forge::{Forgery, STORES, read_every_way, scratch};
use rowmap::transform::{Decode, Transform};
use rowmap::{
    ChecksumOptions, DType, IngestOptions, LoaderOptions, OnError, OpenOptions, Quote, TextRow,
};

/// Runs one input of the target with this name.
pub fn run(target: &str, input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let bit = |number: u8| choice >> number & 1 == 1;
    match target {
        "index" | "sidecar" | "shard" => cache(target, bytes, bit),
        "manifests" => manifest(bytes, choice),
        "coco" | "yolo" | "yaml" | "mask" => annotations(target, bytes, bit),
        _ => source(target, bytes, bit),
    }
}

/// Forges one part of a golden cache, with every checksum recomputed, and reads it.
fn cache(part: &str, bytes: &[u8], bit: impl Fn(u8) -> bool) {
    let store = STORES[usize::from(bit(0))];
    let mut forgery = if bit(4) { Forgery::nested(store) } else { Forgery::new(store) };
    if part == "index" {
        forgery.seal("rowmap index 1", bytes);
    } else {
        if part == "sidecar" {
            forgery.head = bytes.into();
        } else {
            // The length stays, so that the sidecar's extents still point at what is mutated.
            forgery.shard.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        }
        if bit(1) {
            forgery.agree();
        }
        forgery.write_shard();
        forgery.write_index();
    }
    let access = if bit(2) { rowmap::Access::Pread } else { rowmap::Access::Mmap };
    if let Ok(dataset) = OpenOptions::default().verify(!bit(3)).access(access).open(forgery.path())
    {
        let _ = dataset.verify(&rowmap::VerifyOptions::default());
        read_every_way(&dataset);
    }
}

/// Ingests a folder of rows beside one of the files in which other tools list theirs.
fn manifest(bytes: &[u8], choice: u8) {
    const NAMES: [&str; 6] = [
        "_delta_log/00000000000000000000.json",
        "_delta_log/00000000000000000003.checkpoint.parquet",
        "state.json",
        "metadata/v1.metadata.json",
        "_committed_1",
        "_spark_metadata/0",
    ];
    let (folder, options) = (scratch(), IngestOptions::default().format("csv"));
    let table = folder.path().join("table");
    let path = table.join(NAMES[usize::from(choice) % NAMES.len()]);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    // Which files count is decided by their names.
    for name in ["part-0-tid-1-.parquet", "a.arrow"] {
        fs::write(table.join(name), "x\n1\n").unwrap();
    }
    if let Ok(dataset) = rowmap::ingest([&table], folder.path().join("cache"), &options) {
        assert!(dataset.len() <= 2);
    }
}

fn options(format: &str, bit: impl Fn(u8) -> bool) -> IngestOptions {
    let mut options = IngestOptions::default();
    options.format = match format {
        "dialect" => Some("csv".into()),
        _ => (bit(0) || format == "text").then(|| format.into()),
    };
    options.on_error = if bit(1) { OnError::Skip } else { OnError::Fail };
    match format {
        // A tar stands for a folder only when a format is named.
        "zip" | "tar" => {
            let inner = if bit(3) { "csv" } else { "images" };
            options.format = (bit(0) || format == "tar").then(|| inner.into());
        }
        "dialect" => {
            options = options.delimiter_text(if bit(3) { "::" } else { ", " });
            (options.quote, options.header) =
                (bit(0).then_some(Quote::None), bit(4).then_some(true));
        }
        "text" => {
            options.row = bit(0).then_some(if bit(3) { TextRow::File } else { TextRow::Paragraph })
        }
        "cifar10" | "megatron" => options.dtype = bit(3).then_some(DType::F16),
        "tokens" => {
            (options.dtype, options.shape) = (bit(3).then_some(DType::U16), bit(4).then(|| vec![2]))
        }
        "idx" | "npy" | "npz" => {
            (options.dtype, options.transpose) = (bit(3).then_some(DType::F16), bit(4));
        }
        "csv" | "arff" | "jsonl" | "arrow" | "parquet" | "tfrecord" => {
            options.label = bit(3).then(|| "-1".into());
            options.keep.extend(bit(4).then(|| "0".into()));
            options.categorical.extend(bit(5).then(|| "1".into()));
            options.dtype = bit(6).then_some(DType::I16);
            options.pack = !["csv", "arff"].contains(&format) && bit(7);
            options.header = (format == "csv" && bit(7)).then_some(false);
        }
        "libsvm" => {
            (options.sort_indices, options.width) = (bit(3), bit(4).then_some(9));
            (options.index_base, options.dtype) =
                (bit(5).then_some(1), bit(6).then_some(DType::U8));
        }
        _ => (options.decode, options.resize) = (bit(3), bit(4).then_some(3)),
    }
    options
}

fn tfrecord_frame(record: &[u8]) -> Vec<u8> {
    let masked = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    let length = (record.len() as u64).to_le_bytes();
    [&length[..], &masked(&length).to_le_bytes(), record, &masked(record).to_le_bytes()].concat()
}

/// Ingests an image with one of the files that annotate it. What is accepted must be readable.
fn annotations(kind: &str, bytes: &[u8], bit: impl Fn(u8) -> bool) {
    let folder = scratch();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).map(|()| path).unwrap()
    };
    let image = write("set/images/a.pgm", b"P5 4 4 255 abcdefghijklmnop");
    let mut options = options("images", &bit);
    match kind {
        "coco" => options.labels = Some(write("a.json", bytes)),
        "mask" => options.masks = write("masks/a.png", bytes).parent().map(Into::into),
        _ => {
            let (boxes, names) = (&b"1 .5 .5 .5 .5"[..], &b"names: [a, b]"[..]);
            write("set/labels/a.txt", if kind == "yolo" { bytes } else { boxes });
            write("set/data.yaml", if kind == "yaml" { bytes } else { names });
        }
    }
    options.shape = bit(5).then(|| vec![3, 3]);
    if let Ok(dataset) = rowmap::ingest(image.parent(), folder.path().join("cache"), &options) {
        dataset.checksum(&ChecksumOptions::default()).unwrap();
    }
}

/// Ingests a file. What is accepted must be readable, and the same when it is cut into parts.
fn source(format: &str, bytes: &[u8], bit: impl Fn(u8) -> bool) {
    let (folder, mut bytes) = (scratch(), bytes.to_vec());
    let extension = match format {
        "images" => "ppm",
        "recordio" => "rec",
        "megatron" => "idx",
        "webdataset" => "tar",
        "cifar10" | "tokens" => "bin",
        other => other,
    };
    if format == "lst" {
        // A list names other files, and must not be let out of the folder.
        bytes.retain(|byte| !b"/\\".contains(byte));
        fs::write(folder.path().join("a.pgm"), b"P5 2 1 255 ab").unwrap();
    } else if let Some(at) = bytes.windows(4).position(|it| it == b"IDX:")
        && format == "recordio"
    {
        fs::write(folder.path().join("source.idx"), &bytes.split_off(at)[4..]).unwrap();
    } else if let Some(at) = bytes.windows(4).position(|it| it == b"BIN:")
        && format == "megatron"
    {
        fs::write(folder.path().join("source.bin"), &bytes.split_off(at)[4..]).unwrap();
    }
    if format == "tfrecord" && bytes.starts_with(b"\n") {
        // Mutations would not get past the checksums, so bare messages are framed here.
        bytes = bytes.split(|&byte| byte == b'~').flat_map(tfrecord_frame).collect();
    }
    let path = folder.path().join(format!("source.{extension}"));
    fs::write(&path, &bytes).unwrap();

    let options = options(format, &bit);
    let ingest = |name: &str, options: &IngestOptions| {
        let dataset = rowmap::ingest([&path], folder.path().join(name), options)?;
        Ok::<_, rowmap::Error>((dataset.checksum(&ChecksumOptions::default()).unwrap(), dataset))
    };
    let whole = ingest("whole", &options);
    if let Ok((_, dataset)) = &whole
        && let Some(column) = dataset.columns().iter().find(|column| column.image)
    {
        let decode = [Transform::Decode(Decode::default())];
        let loader =
            dataset.loader(&LoaderOptions::new(1).threads(1).transform(&column.name, decode));
        loader.unwrap().iter().take(4).for_each(drop);
    }
    // What a small file unpacks to can be too large to cut this finely.
    if bit(2) && whole.as_ref().is_ok_and(|(_, dataset)| dataset.info().unwrap().bytes < 1 << 16) {
        let cut = ingest("cut", &options.clone().shard_size(bytes.len() as u64 / 3 + 16));
        assert_eq!(whole.unwrap().0, cut.unwrap().0);
    }
}
