//! Listing local files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::storage::backend::FileKind;
use crate::storage::budget::with_free_descriptor;

/// The entries whose names begin with `prefix`. Some file systems need a `stat` for each of those.
pub(super) fn list(folder: &Path, prefix: &str) -> io::Result<Vec<(PathBuf, FileKind)>> {
    let mut entries = Vec::new();
    for entry in with_free_descriptor(|| fs::read_dir(folder))? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            continue;
        }
        match entry.file_type() {
            // Another program has removed it since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            kind => entries.push((entry.path(), kind?.into())),
        }
    }
    Ok(entries)
}
