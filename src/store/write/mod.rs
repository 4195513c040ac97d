//! Writing a cache: new files appear whole under their final names, and the index comes last.

mod aligned;
mod commit;
mod encoder;
mod hashed;
mod parquet;
mod shard;

pub(crate) use aligned::io_error as arrow_io_error;
#[cfg(feature = "get")]
pub(crate) use commit::lock_file;
pub(crate) use commit::{Lock, TEMPORARY, publish, sync_folder};
pub(crate) use parquet::{io_error as parquet_io_error, parquet_properties};
pub(crate) use shard::ShardWriter;
