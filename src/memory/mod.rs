//! How much memory there is, and requests for it that fail with an error.

mod limits;
mod request;

#[cfg(feature = "parquet")]
pub(crate) use limits::cache_limit;
pub(crate) use limits::{address_space_limit, memory_limit, memory_to_spare};
pub use request::require;
pub(crate) use request::{can_allocate, has_room, list, push, zeroed};
