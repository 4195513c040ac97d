//! Listing local files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::storage::backend::{FileKind, Stat};

pub(super) fn list(folder: &Path) -> io::Result<Vec<(PathBuf, FileKind)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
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
    matches.map(|path| path.map_err(io::Error::other)).collect()
}
