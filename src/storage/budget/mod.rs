//! What the process may keep, over all its open caches: mappings, descriptors and cached bytes.

#[cfg(feature = "parquet")]
mod cache;
mod memory;
mod quota;

#[cfg(feature = "parquet")]
pub(crate) use cache::{Cache, Key};
pub(crate) use memory::{cache_limit, direct_memory, memory_limit, memory_to_spare};
pub(super) use quota::{DESCRIPTORS, MAPPINGS, Permit};
