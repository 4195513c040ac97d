//! The versions of a cache: opening one, committing the next, and removing the earlier ones.

#[cfg(feature = "ingest")]
mod amend;
mod checksum_record;
#[cfg(feature = "ingest")]
mod commit;
#[cfg(feature = "ingest")]
mod gc;
mod open;

#[cfg(feature = "ingest")]
pub(crate) use amend::Amending;
#[cfg(feature = "ingest")]
pub(crate) use commit::Lock;
#[cfg(feature = "ingest")]
pub use gc::{Freed, GcOptions, gc};
pub(crate) use open::{Version, current_index};
