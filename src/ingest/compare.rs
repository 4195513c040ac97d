//! Whether a file holds the bytes that a recorded one had.

use rayon::prelude::*;

use crate::error::Result;
use crate::progress::Progress;
use crate::source::SourceFile;
use crate::storage;

/// An ingest takes the digests of this many bytes of its files, which bounds what they cost it
/// and every later test for freshness.
const DIGESTED_BYTES: u64 = 32 << 20;
/// Opening a file again counts as this many.
const OPEN_COST_BYTES: u64 = 32 << 10;

/// What can be told of a file's bytes, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Content {
    Same,
    /// Its name, size and times are the recorded ones, but the recorded path is gone and nothing
    /// else is known. Another file matches so only if both were written in one tick of the clock.
    Likely,
    Unknown,
    Different,
}

/// Compares a file that has just been listed with the record of one. It reads the file only if a
/// digest is on record and the times do not settle it.
pub(super) fn compare(recorded: &SourceFile, now: &SourceFile) -> Content {
    let by_digest = |digest| match now.hash() {
        Ok(found) if found == digest => Some(Content::Same),
        Ok(_) => Some(Content::Different),
        Err(_) => None,
    };
    if (recorded.size, recorded.is_irregular) != (now.size, now.is_irregular) {
        return Content::Different;
    } else if now.is_irregular {
        return Content::Same;
    }
    let by_crc = recorded.crc.zip(now.crc).map(|(old, new)| match old == new {
        true => Content::Same,
        false => Content::Different,
    });
    let has_stat = recorded.has_stat_of(now) && !now.is_replaced_index() && !now.is_undated();
    if has_stat && (recorded.path == now.path || recorded.id.and(now.id).is_some()) {
        return Content::Same;
    }
    recorded.digest.and_then(by_digest).or(by_crc).unwrap_or_else(|| match inode(recorded) {
        _ if !has_stat => Content::Unknown,
        Some(theirs) if inode(now) == Some(theirs) => Content::Same,
        None if now.has_fine_time() && recorded.tail(1) == now.tail(1) => Content::Likely,
        _ => Content::Unknown,
    })
}

/// The device and inode that its path leads to now.
pub(super) fn inode(file: &SourceFile) -> Option<(u64, u64)> {
    let is_local = !storage::is_url(&file.path);
    is_local.then(|| storage::stat(&file.path).ok()?.inode)?
}

/// Takes the digests of the smallest files, as far as [`DIGESTED_BYTES`] go. A file that cannot be
/// read, or has changed since it was listed, gets none.
pub(super) fn add_digests<'a>(
    files: impl Iterator<Item = &'a mut SourceFile>,
    progress: &Progress,
) -> Result<()> {
    let (mut files, mut bytes) = (Vec::from_iter(files), 0u64);
    // An ETag says as much as a digest. An index is also compared with that of an open dataset.
    files.retain(|file| !file.is_known_by_tag() || file.cache().is_some());
    files.sort_by_key(|file| file.size);
    files.retain(|file| {
        bytes = bytes.saturating_add(file.size).saturating_add(OPEN_COST_BYTES);
        bytes <= DIGESTED_BYTES
    });
    // Members of a compressed tar are read faster in order.
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.into_par_iter().try_for_each(|file| {
        file.digest = file.hash().ok();
        progress.advance(0)
    })
}
