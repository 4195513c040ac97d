//! What the process may keep, over all its open caches: mappings, descriptors and cached bytes.

#[cfg(feature = "parquet")]
mod cache;
mod descriptors;
mod mappings;
mod memory;

#[cfg(feature = "parquet")]
pub(crate) use cache::{Cache, Key};
#[cfg(feature = "ingest")]
pub(crate) use descriptors::jobs_within_descriptors;
pub(super) use descriptors::{FILES, FOLDERS, Kept, with_free_descriptor};
pub(super) use mappings::MapPermit;
pub(crate) use memory::{direct_memory, memory_limit, memory_to_spare};
