//! A cache on disk: its index, its shards and their checksums. Nothing above this module sees a map.

mod advice;
mod checked;
mod cold;
mod damage;
mod direct;
mod file;
mod folder;
mod gather;
mod held;
mod index;
mod locator;
mod os;
#[cfg(feature = "parquet")]
mod parquet;
mod reader;
mod runs;
pub(crate) mod sealed;
mod shard;
mod sidecar;
#[cfg(feature = "ingest")]
pub(crate) mod write;

pub(crate) use advice::Advice;
pub(crate) use folder::Folder;
pub(crate) use gather::Scratch;
pub(crate) use held::{Held, Holder, Spares};
pub use index::StoreKind;
pub(crate) use index::{Digest, Index, MAX_ROWS, ShardEntry};
pub(crate) use locator::Locator;
pub(crate) use os::{memory_limit, memory_to_spare};
#[cfg(feature = "ingest")]
pub(crate) use os::{read_at, times};
pub(crate) use reader::Store;
pub use reader::{Access, OpenOptions};

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("rowmap maps little-endian files whole, so it needs a 64-bit little-endian target");
