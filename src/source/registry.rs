//! Every source format, by name. A new format is one file, and one line here.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::table::Typed;
use super::{Format, array, cache, image, table, text};
use crate::error::{Error, Result};

macro_rules! formats {
    ($($id:ident = $name:literal => $format:expr,)*) => {
        /// Which format a source has. It is saved as its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub(crate) enum FormatId {
            $(#[serde(rename = $name)] $id,)*
        }

        impl FormatId {
            pub(super) const ALL: &[Self] = &[$(Self::$id,)*];

            /// Its name for `--format`.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$id => $name,)*
                }
            }

            pub(crate) fn reader(self) -> &'static dyn Format {
                match self {
                    $(Self::$id => &$format,)*
                }
            }
        }
    };
}

// In the order in which they are asked about a file. Text has no magic number, so it is last.
formats! {
    Cache = "cache" => cache::Cache,
    TfRecord = "tfrecord" => Typed(&table::tfrecord::TfRecord),
    Npy = "npy" => array::npy::Npy,
    Npz = "npz" => Typed(&array::npz::Npz),
    Tokens = "tokens" => array::tokens::Tokens,
    Megatron = "megatron" => array::megatron::Megatron,
    // A row of CIFAR can begin with the bytes that IDX does.
    Cifar10 = "cifar10" => Typed(&array::cifar::CIFAR10),
    Cifar100 = "cifar100" => Typed(&array::cifar::CIFAR100),
    Idx = "idx" => array::idx::Idx,
    Parquet = "parquet" => Typed(&table::parquet::Parquet),
    Arrow = "arrow" => Typed(&table::ipc::Ipc),
    JsonLines = "jsonl" => Typed(&table::json::JsonLines),
    RecordIo = "recordio" => image::recordio::RecordIo,
    WebDataset = "webdataset" => image::webdataset::WebDataset,
    Lst = "lst" => image::lst::Lst,
    Images = "images" => image::folder::Images,
    Arff = "arff" => text::arff::Arff,
    LibSvm = "libsvm" => text::libsvm::LibSvm,
    Csv = "csv" => text::csv::Csv,
    Text = "text" => text::plain::PlainText,
}

impl FormatId {
    /// All the names, for a message.
    pub(super) fn names() -> String {
        Vec::from_iter(Self::ALL.iter().map(|id| id.name())).join(", ")
    }
}

impl FromStr for FormatId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = if name.eq_ignore_ascii_case("json") { Self::JsonLines.name() } else { name };
        let found = Self::ALL.iter().find(|id| id.name().eq_ignore_ascii_case(name));
        let unknown = || format!("there is no format {name:?}; there are {}", Self::names());
        found.copied().ok_or_else(|| Error::usage(unknown()))
    }
}
