//! Writing a cache: new files appear whole under their final names, and the index comes last.

mod aligned;
mod commit;
mod hashed;
mod shard;

pub(crate) use commit::{Lock, publish};
pub(crate) use shard::ShardWriter;
