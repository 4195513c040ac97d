//! Datasets, their views, and the loader that draws batches from them.

mod added;
mod ahead;
mod apply;
mod batch;
mod builder;
mod cell;
mod cursor;
mod dataset;
mod describe;
mod filler;
mod footprint;
mod grouping;
mod identity;
mod job;
mod joined_tables;
mod lender;
mod lengths;
mod loader;
mod mixing;
mod mixture;
mod options;
mod origins;
mod pass;
mod plan;
mod prefetch;
mod prefixes;
mod row_major;
mod row_map;
mod sampled_pass;
mod sampler;
mod scan;
mod shard_runs;
mod source_rows;
mod state;
mod sweep;
mod tagged;
mod tensor_reader;
mod view;
mod warnings;

#[cfg(feature = "ingest")]
pub(crate) use added::SourceColumn;
pub use apply::{Applied, Runner, Task};
pub use batch::Batch;
pub use dataset::{Dataset, Snapshot, open};
pub use job::Job;
pub use lender::Lender;
pub use loader::{Batches, Loader};
pub use mixture::{
    Drawn, Mixture, MixtureBatches, MixtureLoader, MixtureOptions, MixtureState, SourceState,
};
pub use options::{LoaderOptions, OnBadRow, Shuffle};
pub use sampler::{BatchSampler, RowLists};
pub(crate) use scan::Scan;
pub use state::LoaderState;
pub use tensor_reader::TensorReader;
pub use view::{FoldOptions, NullPlacement, RollingOptions, SortOptions, SplitOptions};
pub use view::{PackOptions, TooLong, UniqueOptions, WindowOptions, concat, cu_seqlens, mix, zip};
