//! What an ingest keeps of the version that it replaces: its amendments, which no source gives back.

use super::added::kept_groups;
use super::index_copy::has_amended_copy;
use crate::error::{Error, Result};
use crate::format::{Amendments, Index};
use crate::storage::Folder;
use crate::version::Lock;

/// The index that a commit under this lock replaces. Fails if that commit could not carry it on.
pub(super) fn replaced_index(lock: &Lock) -> Result<Option<Index>> {
    let (index, path) = (lock.index()?, lock.folder.path());
    match &index {
        Some(index) => index.features.check_writable(path)?,
        None if has_amended_copy(&lock.folder)? => {
            let problem = "its index is damaged or missing, and lists added columns or tags that \
                           would be lost; run `rowmap repair` first, or remove the cache";
            return Err(Error::cache(path, problem));
        }
        None => {}
    }
    Ok(index)
}

/// The amendments of a version with these `rows` that follows `replaced`. Fails if one would be lost.
/// `verb` names the job in that error.
pub(super) fn amendments(
    folder: &Folder,
    replaced: Option<Index>,
    rows: &Index,
    verb: &str,
    warnings: &mut Vec<String>,
) -> Result<Amendments> {
    let Some(replaced) = replaced else { return Ok(Amendments::default()) };
    let (groups, warning) = kept_groups(folder, &replaced, rows, verb)?;
    warnings.extend(warning);
    let mut amendments = replaced.amendments;
    amendments.groups = groups;
    Ok(amendments)
}
