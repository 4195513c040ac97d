//! Asking for memory whose size a caller chose.
//!
//! Rust aborts when an allocation fails, and Linux grants more than it has and kills the process
//! later. So a large request is first compared with the memory that is left, and then tried.

use std::fmt::Display;

use bytemuck::Zeroable;
use bytesize::ByteSize;

use super::limits::memory_available;
use crate::error::{Error, Result};

/// Less is granted unchecked, since measuring would take a noticeable part of the time to fill it.
const SMALL_BYTES: u64 = 32 << 20;
/// A request must leave this much, for the small allocations that follow it.
const MARGIN_BYTES: u64 = 32 << 20;

/// Whether the system would grant this much. Under `ulimit -v` or `-d` it may not.
pub(crate) fn can_allocate(bytes: u64) -> bool {
    // A map, which is how allocators get large blocks, and which a heap profile does not count.
    usize::try_from(bytes).is_ok_and(|len| memmap2::MmapMut::map_anon(len).is_ok())
}

/// Whether the process can take this much more memory, and fill it.
pub(crate) fn has_room(bytes: u64) -> bool {
    let needed = bytes.saturating_add(MARGIN_BYTES);
    bytes < SMALL_BYTES || (needed <= memory_available() && can_allocate(needed))
}

/// Fails unless the process has room for `what`, which takes `bytes`. `remedy` is the way out.
pub fn require(bytes: u64, what: impl Display, remedy: &str) -> Result<()> {
    if has_room(bytes) { Ok(()) } else { Err(refusal(bytes, what, remedy)) }
}

fn refusal(bytes: u64, what: impl Display, remedy: &str) -> Error {
    let size = if bytes == u64::MAX { "over 16 EiB".into() } else { ByteSize(bytes).to_string() };
    Error::usage(format!("cannot allocate {size} of memory for {what}; {remedy}"))
}

fn bytes_of<T>(len: u64) -> u64 {
    len.saturating_mul(size_of::<T>() as u64)
}

/// An empty list with room for `len` entries.
pub(crate) fn list<T>(len: u64, what: impl Display, remedy: &str) -> Result<Vec<T>> {
    let (mut list, bytes) = (Vec::new(), bytes_of::<T>(len));
    let granted = has_room(bytes) && list.try_reserve_exact(len as usize).is_ok();
    if granted { Ok(list) } else { Err(refusal(bytes, what, remedy)) }
}

/// A list of `len` zeros.
pub(crate) fn zeroed<T: Zeroable>(len: u64, what: impl Display, remedy: &str) -> Result<Vec<T>> {
    let bytes = bytes_of::<T>(len);
    let zeros = has_room(bytes).then(|| bytemuck::try_zeroed_vec(len as usize).ok());
    zeros.flatten().ok_or_else(|| refusal(bytes, what, remedy))
}

/// Adds to a list whose final length is not known.
pub(crate) fn push<T>(list: &mut Vec<T>, entry: T, what: impl Display, remedy: &str) -> Result<()> {
    let bytes = bytes_of::<T>(list.len() as u64);
    if list.len() == list.capacity() && !(has_room(bytes) && list.try_reserve(1).is_ok()) {
        return Err(refusal(2 * bytes, what, remedy));
    }
    list.push(entry);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_request_its_size_and_the_way_out() {
        let error = list::<u64>(1 << 47, "a list", "ask for less").unwrap_err();
        assert_eq!(error.to_string(), "cannot allocate 1.0 PiB of memory for a list; ask for less");
        assert!(zeroed::<u64>(u64::MAX, "zeros", "ask for less").is_err());
        assert!(has_room(2 * SMALL_BYTES));
    }
}
