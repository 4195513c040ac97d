//! A function over a dataset's batches, whose results become shards.
//!
//! `plan` cuts the batches into parts, each `part` runs the function straight into shards and leaves
//! a receipt, and `plan` joins the receipts. Only `job` knows that the shards make a new cache;
//! `ingest::added` puts them beside the input's own.

mod job;
mod options;
mod output;
mod part;
mod plan;
mod receipt;
mod write_behind;

pub use job::Map;
pub use options::MapOptions;
pub(crate) use options::Settings;
pub use output::MapOutput;
pub(super) use output::Types;
pub use part::MapPart;
pub(super) use plan::{Beside, Computed, MapPlan};
