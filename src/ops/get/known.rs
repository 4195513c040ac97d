//! The datasets that can be fetched: where they are, and what their files must hash to.

/// A file that is downloaded.
#[derive(Clone, Copy)]
pub(super) struct Download<'a> {
    pub(super) name: &'a str,
    /// The MD5 that its authors publish.
    pub(super) md5: &'a str,
    /// The MD5 of its decompressed content, which identifies a mirror's recompressed copy.
    pub(super) content_md5: Option<&'a str>,
}

/// Where a split's rows are.
#[derive(Clone, Copy)]
pub(super) enum Split<'a> {
    Idx {
        images: Download<'a>,
        labels: Download<'a>,
    },
    /// `rows` and `names` are members of the archive.
    Cifar {
        archive: Download<'a>,
        rows: &'a [&'a str],
        names: &'a [&'a str],
    },
}

#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub(super) name: &'a str,
    /// Folders that hold its files, in the order in which they are tried.
    pub(super) hosts: &'a [&'a str],
    /// Training rows, and test rows.
    pub(super) splits: [Split<'a>; 2],
    /// The names of its classes, where its files have none.
    pub(super) classes: &'a [&'a str],
}

/// Each pair of digests is that of the file and that of its content.
const fn idx_splits(digests: [[&'static str; 2]; 4]) -> [Split<'static>; 2] {
    const fn file(name: &'static str, [md5, content]: [&'static str; 2]) -> Download<'static> {
        Download { name, md5, content_md5: Some(content) }
    }
    [
        Split::Idx {
            images: file("train-images-idx3-ubyte.gz", digests[0]),
            labels: file("train-labels-idx1-ubyte.gz", digests[1]),
        },
        Split::Idx {
            images: file("t10k-images-idx3-ubyte.gz", digests[2]),
            labels: file("t10k-labels-idx1-ubyte.gz", digests[3]),
        },
    ]
}

pub(super) const fn cifar_splits<'a>(
    name: &'a str,
    md5: &'a str,
    [train, test, names]: [&'a [&'a str]; 3],
) -> [Split<'a>; 2] {
    let archive = Download { name, md5, content_md5: None };
    [Split::Cifar { archive, rows: train, names }, Split::Cifar { archive, rows: test, names }]
}

const TORONTO: &[&str] = &["https://www.cs.toronto.edu/~kriz"];

#[rustfmt::skip]
pub(super) const KNOWN: [Known<'static>; 4] = [
    Known {
        name: "mnist",
        hosts: &[
            "https://ossci-datasets.s3.amazonaws.com/mnist",
            "https://storage.googleapis.com/cvdf-datasets/mnist",
        ],
        splits: idx_splits([
            ["f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"],
            ["d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"],
            ["9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"],
            ["ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"],
        ]),
        classes: &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"],
    },
    Known {
        name: "fashion-mnist",
        hosts: &["https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"],
        splits: idx_splits([
            ["8d4fb7e6c68d591d4c3dfef9ec88bf0d", "f4a8712d7a061bf5bd6d2ca38dc4d50a"],
            ["25c81989df183df01b3e8a0aad5dffbe", "9018921c3c673c538a1fc5bad174d6f9"],
            ["bef4ecab320f06d8554ea6380940ec79", "8181f5470baa50b63fa0f6fddb340f0a"],
            ["bb300cfdad3c16e7a12a480ee83cd310", "15d484375f8d13e6eb1aabb0c3f46965"],
        ]),
        classes: &[
            "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
            "Ankle boot",
        ],
    },
    Known {
        name: "cifar10",
        hosts: TORONTO,
        splits: cifar_splits("cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", [
            &["data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"],
            &["test_batch.bin"],
            &["batches.meta.txt"],
        ]),
        classes: &[],
    },
    Known {
        name: "cifar100",
        hosts: TORONTO,
        splits: cifar_splits("cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8", [
            &["train.bin"],
            &["test.bin"],
            &["coarse_label_names.txt", "fine_label_names.txt"],
        ]),
        classes: &[],
    },
];
