//! A memory-mapped columnar dataset cache for machine learning.
//!
//! [`ingest()`] turns files into a cache, [`open`] maps one, and [`Dataset::loader`] draws batches.
//!
//! ```
//! use rowmap::{IngestOptions, LoaderOptions};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (csv, cache) = (folder.path().join("points.csv"), folder.path().join("points.rowmap"));
//! std::fs::write(&csv, "x,y,side\n1,2,above\n4,3,below\n5,6,above\n")?;
//! let dataset = rowmap::ingest([csv], cache, &IngestOptions::default().label("side"))?;
//! assert_eq!(dataset.classes(), ["above", "below"]);
//!
//! for batch in &dataset.loader(&LoaderOptions::new(2).shuffle(true))? {
//!     let batch = batch?;
//!     assert_eq!(batch.view::<f32>("data")?.shape(), [batch.len(), 2]);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// What every module uses.
mod any_path;
mod cpu;
mod error;
mod memory;
mod progress;
mod random;
mod schema;
mod threads;
mod value;

// Each of these imports only from those above it.
mod decode;

mod order;

pub mod metric;

mod format;

mod storage;

mod table;

mod version;

pub mod transform;

mod load;

#[cfg(feature = "ingest")]
mod source;

#[cfg(feature = "ingest")]
mod ingest;

mod ops;

#[cfg(feature = "ingest")]
#[doc(alias = "mxnet")]
pub mod compat;

#[cfg(test)]
#[cfg(feature = "ingest")]
mod tests;

#[cfg(fuzzing)]
pub use decode::fuzz_jpeg;
#[doc(hidden)]
pub use error::{Count, InputRows, is_unprintable, printable};
pub use error::{Damage, Error, FunctionError, Location, Result, SamplerError};
pub use format::StoreKind;
#[cfg(feature = "ingest")]
#[doc(hidden)]
pub use ingest::{AddColumns, MapOutput, RowBuilder, WithColumns};
#[cfg(feature = "ingest")]
pub use ingest::{
    AddColumnsOptions, AddedColumns, Cell, DropColumnsOptions, Ingest, Ingested, Map, MapOptions,
    MapPart, Part, RepairOptions, Repaired, Rows, SkippedRow, Status, Writer, ingest, ingest_tag,
    repair,
};
pub use load::{Applied, Lender, PackOptions, TooLong, WindowOptions, cu_seqlens};
pub use load::{
    Batch, BatchSampler, Batches, Dataset, Loader, LoaderOptions, LoaderState, OnBadRow, RowLists,
    Shuffle, Snapshot, UniqueOptions, concat, mix, open, zip,
};
pub use load::{
    Drawn, Mixture, MixtureBatches, MixtureLoader, MixtureOptions, MixtureState, SourceState,
};
pub use load::{FoldOptions, NullPlacement, RollingOptions, SortOptions, SplitOptions};
#[doc(hidden)]
pub use load::{Job, Runner, Task, TensorReader};
#[doc(hidden)]
pub use memory::require as require_memory;
#[cfg(feature = "ingest")]
pub use ops::{
    AddedInfo, DeleteTagOptions, ExportFormat, ExportOptions, Info, IngestInfo, SheetOptions,
    TagInfo, TagOptions, Tags, delete_tag, tags,
};
#[cfg(feature = "arrow")]
pub use ops::{ArrowOptions, ArrowStream};
pub use ops::{
    Bench, BenchOptions, Checksum, ChecksumOptions, ClassCount, EvalInput, EvalOptions,
    FlaggedRows, Histogram, Quantile, Stats, StatsOptions, Verification, VerifyOptions, eval,
    eval_with, verify,
};
pub use ops::{ColumnChange, ColumnDiff, Diff, DiffOptions, DifferingRows, diff};
#[cfg(feature = "get")]
pub use ops::{GetOptions, Splits, get};
pub use order::Last;
pub use progress::Progress;
#[doc(hidden)]
pub use progress::with_polling;
pub use schema::{Column, DType, Element, Kind, Layout, Member, NestedType, TimeUnit};
#[doc(hidden)]
pub use schema::{Names, SharedColumn};
#[cfg(feature = "ingest")]
pub use source::{IngestOptions, IngestSource, OnError, Quote, TextRow};
#[doc(hidden)]
pub use storage::is_url;
pub use storage::{StorageOptions, StorageScope};
pub use table::{Access, OpenOptions};
#[doc(hidden)]
pub use value::nested::{Container, NestedBuilder, RawItem};
pub use value::nested::{Entries, Item, Items, Members, Nested};
pub use value::{Blobs, Ragged, Sparse, Tensor, Text, Value};
#[cfg(feature = "ingest")]
#[doc(hidden)]
pub use version::RowNumbers;
pub use version::Vocabulary;
#[cfg(feature = "ingest")]
pub use version::{Copied, CopyOptions, Freed, GcOptions, copy, gc};

// The crates whose types are in the API. Through these paths their versions always match.
#[cfg(feature = "arrow")]
pub use {arrow_array, arrow_schema};
pub use {half, ndarray, serde_json};
