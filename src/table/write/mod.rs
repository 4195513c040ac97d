//! Writing a table's shards. Each appears whole, with its sidecar, under the digest of its bytes.

mod aligned;
mod encoder;
mod hashed;
mod nested;
mod parquet;
mod shard;

pub(crate) use aligned::io_error as arrow_io_error;
pub(crate) use parquet::{Paging, ParquetFile};
pub(crate) use shard::ShardWriter;
