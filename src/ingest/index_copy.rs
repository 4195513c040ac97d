//! Finding a damaged or lost index again, among the copies that provenances hold.

use super::provenance::Provenance;
use crate::error::{Error, Result};
use crate::format::{CacheFile, Digest, Index};
use crate::storage::Folder;

/// A version that has a provenance.
struct Candidate {
    /// Its index's file, unless the provenance is damaged.
    copy: Option<Vec<u8>>,

    is_amended: bool,
}

fn candidates(folder: &Folder) -> Result<Vec<Candidate>> {
    let candidate = |file| {
        let CacheFile::Provenance(digest) = file else { return None };
        let copy = Provenance::read(folder, digest).ok().flatten().map(|it| it.index.into_bytes());
        let copy = copy.filter(|copy| Digest::of(copy) == digest);
        let index = copy.as_ref().and_then(|copy| Index::parse(copy, folder.path()).ok());
        Some(Candidate { copy, is_amended: index.is_some_and(|it| it.identity.is_some()) })
    };
    Ok(folder.named_files()?.into_iter().filter_map(candidate).collect())
}

/// Whether the index that is damaged or lost had amendments, as far as can be told.
pub(super) fn has_amended_copy(folder: &Folder) -> Result<bool> {
    Ok(candidates(folder)?.iter().any(|it| it.is_amended))
}

/// The index's file as it was.
pub(super) fn copy_of_index(folder: &Folder) -> Result<Vec<u8>> {
    let damaged = folder.index_file().ok().flatten().unwrap_or_default();
    let all = candidates(folder)?;
    // Damage rarely takes both the JSON and the digest, and either tells the versions apart.
    let is_match = |it: &&Candidate| {
        let lines = it.copy.iter().flat_map(|copy| copy.split(|&byte| byte == b'\n').skip(1));
        lines.filter(|it| !it.is_empty()).any(|line| memchr::memmem::find(&damaged, line).is_some())
    };
    // An amended version keeps its copy only while it is the current one.
    let only = match Vec::from_iter(all.iter().filter(|it| it.is_amended))[..] {
        [amended] => Some(amended),
        _ => all.first().filter(|_| all.len() == 1),
    };
    all.iter().find(is_match).or(only).and_then(|it| it.copy.clone()).ok_or_else(|| {
        let why = match all.len() {
            0 | 1 => "there is no copy of it".into(),
            several => format!("nothing says which of the cache's {several} versions it named"),
        };
        let remedy = match all.iter().any(|it| it.is_amended) {
            true => "remove the cache, and make it again",
            false => "run the ingest again",
        };
        Error::cache(folder.path(), format!("its index is damaged or missing, and {why}; {remedy}"))
    })
}
