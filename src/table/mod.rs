//! One group of columns: where a row's bytes are, and whether they can be trusted.
//!
//! Nothing above this module sees a map, or asks which kind of chunks a table has.

mod advice;
mod ahead;
mod aligned;
mod chunks;
mod damage;
mod file;
mod gather;
mod group;
mod held;
mod locator;
mod nested;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod peek;
mod read;
mod reader;
mod runs;
mod sampling;
mod scratch;
mod shard;
mod shards;
mod verified;
#[cfg(feature = "ingest")]
pub(crate) mod write;

pub(crate) use advice::Advice;
pub(crate) use group::TableGroup;
pub(crate) use held::{Held, Holder, SlabPool};
pub(crate) use locator::Locator;
pub use options::{Access, OpenOptions};
#[cfg(feature = "ingest")]
pub(crate) use parquet::levels;
pub(crate) use reader::Table;
pub(crate) use scratch::Scratch;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("rowmap maps little-endian files whole, so it needs a 64-bit little-endian target");
