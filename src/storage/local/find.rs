//! Listing local files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::progress;
use crate::storage::backend::{FileKind, Stat};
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

pub(super) fn walk(
    folder: &Path,
    is_wanted: &dyn Fn(&Path, FileKind) -> bool,
    visit: &mut dyn FnMut(&Path, Stat) -> Result<()>,
) -> Result<()> {
    let unreadable = |error: walkdir::Error| Error::Io {
        path: error.path().unwrap_or(folder).into(),
        source: error.into(),
    };
    let entries = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    for entry in entries.into_iter().filter_entry(|it| is_wanted(it.path(), it.file_type().into()))
    {
        let entry = entry.map_err(unreadable)?;
        visit(entry.path(), Stat::from(&entry.metadata().map_err(unreadable)?))?;
    }
    Ok(())
}

pub(super) fn glob(pattern: &str) -> io::Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(io::Error::other)?;
    matches.map(|path| progress::check_io().and(path.map_err(io::Error::other))).collect()
}
