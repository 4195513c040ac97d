//! What the process may keep, over all its open caches: mappings, descriptors and cached bytes.

#[cfg(feature = "parquet")]
mod cache;
mod descriptors;
mod mappings;

#[cfg(feature = "parquet")]
pub(crate) use cache::{Cache, Key};
#[cfg(feature = "ingest")]
pub(crate) use descriptors::jobs_within_descriptors;
pub(crate) use descriptors::with_free_descriptor;
pub(super) use descriptors::{FILES, FOLDERS, Kept};
pub(super) use mappings::MapPermit;

/// Memory for direct reads, if the process has this much to spare.
pub(crate) fn direct_memory(len: usize) -> Option<memmap2::MmapMut> {
    (crate::memory::memory_to_spare() >= len as u64).then(|| super::os::direct_memory(len).ok())?
}
