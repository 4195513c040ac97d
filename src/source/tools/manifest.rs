//! Folders in which a tool keeps a list of the files that are its table.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{Given, and_more, unlist};
use crate::error::{Error, Location, Result};
use crate::source::{SourceFile, Standing};
use crate::storage::{self, FileKind};
use crate::{memory, progress};

/// The most bytes in one file of a tool's own.
const MAX_BYTES: u64 = 1 << 30;

pub(super) struct Tool {
    /// Completes "passed over as", for a file that the list lacks.
    pub(super) unlisted: &'static str,
    /// Whether the list is about files of this name.
    pub(super) covers: fn(&str) -> bool,
    /// Whether a subfolder of this name, given by itself, may be a part of a table above it.
    /// `None` if the files lie directly in the tool's folder.
    pub(super) is_subfolder: Option<fn(&str) -> bool>,
    /// The list that this folder has, if it is the tool's. It is also given the listed files.
    pub(super) read: fn(&Path, &[SourceFile]) -> Result<Option<Manifest>>,
}

#[derive(Default)]
pub(super) struct Manifest {
    /// The newest file that it was read from.
    pub(super) source: PathBuf,
    /// `None` if every file in the folder counts.
    pub(super) files: Option<Vec<PathBuf>>,
    /// Whether the order of `files` is that of the rows.
    pub(super) is_ordered: bool,
    /// A folder of the tool's bookkeeping.
    pub(super) own_folder: Option<PathBuf>,
    pub(super) warning: Option<String>,
}

/// One of a tool's own files, which need not be among the listed ones.
pub(super) fn own_file(path: &Path) -> Option<SourceFile> {
    SourceFile::stat(path).ok()
}

/// The names in a folder, in order. There are none if it is not there.
pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    if !storage::stat(folder).is_ok_and(|stat| stat.kind == FileKind::Folder) {
        return Ok(Vec::new());
    }
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    Ok(storage::list_by_name(folder)?.iter().filter_map(|(path, _)| name(path)).collect())
}

/// All the bytes of one of a tool's own files.
pub(super) fn read_whole(file: &SourceFile) -> Result<Vec<u8>> {
    let too_large = || file.at().error("it is over 1 GiB, the limit for a table's list of files");
    if file.size > MAX_BYTES {
        return Err(too_large());
    }
    let mut bytes = memory::list(file.size, "a table's list of files", "name the files instead")?;
    let mut input = file.open()?.take(MAX_BYTES + 1);
    input.read_to_end(&mut bytes).map_err(|error| file.unreadable(error))?;
    if bytes.len() as u64 > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// A JSON file, or `None` if it holds something else.
pub(super) fn read_json<T: DeserializeOwned>(file: &SourceFile) -> Result<Option<T>> {
    let bytes = read_whole(file)?;
    Ok(serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).ok())
}

/// A table, with the places of its files in the listing.
type Found = (Result<Manifest>, Vec<usize>);

impl Tool {
    /// Marks the files that their tables do not list, and returns warnings. A file that was named
    /// is read all the same, unless the list was given too, as a shell's `*` does.
    pub(super) fn apply(&self, files: &mut [SourceFile], given: &Given<'_>) -> Result<Vec<String>> {
        let (mut warnings, mut unlisted, mut named) = (Vec::new(), Vec::new(), Vec::new());
        let (mut own, mut own_folders) = (Vec::new(), HashSet::new());
        let tables = self.find(files, given)?;
        let sources =
            tables.iter().filter_map(|(it, _)| Some((it.as_ref().ok()?.source.clone(), None)));
        let mut source_places = HashMap::<PathBuf, Option<usize>>::from_iter(sources);
        for (at, file) in files.iter().enumerate().filter(|_| !tables.is_empty()) {
            if let Some(place) = source_places.get_mut(&file.path) {
                place.get_or_insert(at);
            }
        }
        for (manifest, places) in tables {
            let manifest = match manifest {
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) if places.iter().all(|&at| given.has(&files[at].path)) => {
                    warnings.push(format!("the named files are read as they are, though {error}"));
                    continue;
                }
                manifest => manifest?,
            };
            warnings.extend(manifest.warning);
            own_folders.extend(manifest.own_folder);
            let Some(listed) = manifest.files else { continue };
            let source = source_places[&manifest.source];
            if source.is_some() {
                check_present(
                    &listed,
                    places.iter().map(|&at| &*files[at].path),
                    &manifest.source,
                )?;
            }
            let ranks: HashMap<&Path, usize> = listed.iter().map(|it| &**it).zip(0..).collect();
            let (kept, others): (Vec<_>, Vec<_>) =
                places.into_iter().partition(|&at| ranks.contains_key(&*files[at].path));
            let is_named = |at: usize| source.is_none() && given.has(&files[at].path);
            for at in others {
                if is_named(at) { named.push(at) } else { unlisted.push(at) }
            }
            let is_repeated = kept.len() > listed.len();
            if manifest.is_ordered && !is_repeated && !kept.iter().any(|&at| is_named(at)) {
                let mut ordered = Vec::from_iter(kept.iter().map(|&at| files[at].clone()));
                ordered.sort_by_key(|file| ranks[&*file.path]);
                kept.iter().zip(ordered).for_each(|(&at, file)| files[at] = file);
            }
            own.extend(source);
        }
        if !own_folders.is_empty() {
            let is_own =
                |&at: &usize| files[at].path.ancestors().any(|it| own_folders.contains(it));
            own.extend((0..files.len()).filter(is_own));
        }
        own.into_iter().for_each(|at| files[at].standing = Standing::Note);
        warnings.extend(unlist(files, &unlisted, self.unlisted));
        warnings.extend(named.first().map(|&at| {
            format!(
                "read because named, though {}: {}; to leave such files out, give the folder",
                self.unlisted,
                and_more(&files[at].path, named.len())
            )
        }));
        Ok(warnings)
    }

    /// The tables that the files belong to.
    fn find(&self, files: &[SourceFile], given: &Given<'_>) -> Result<Vec<Found>> {
        let is_covered = |&at: &usize| {
            let name = files[at].path.file_name().unwrap_or_default().to_string_lossy();
            (self.covers)(&name) && !files[at].holds_no_rows()
        };
        let covered = Vec::from_iter((0..files.len()).filter(is_covered));
        let (mut tables, mut table_at) = (Vec::<Found>::new(), HashMap::new());
        for at in covered {
            progress::check()?;
            for folder in storage::ancestors(&files[at].path).skip(1) {
                let table = *table_at.entry(folder).or_insert_with(|| {
                    tables.push(((self.read)(folder, files).transpose()?, Vec::new()));
                    Some(tables.len() - 1)
                });
                if let Some(table) = table {
                    tables[table].1.push(at);
                    break;
                }
                let name = folder.file_name().unwrap_or_default().to_string_lossy();
                if !self.is_subfolder.is_some_and(|is| !given.has(folder) || is(&name)) {
                    break;
                }
            }
        }
        Ok(tables)
    }
}

fn check_present<'a>(
    listed: &[PathBuf],
    present: impl Iterator<Item = &'a Path>,
    source: &Path,
) -> Result<()> {
    let present = HashSet::<_>::from_iter(present);
    let is_missing = |path: &&PathBuf| !present.contains(&***path) && !storage::exists(path);
    listed.iter().find(is_missing).map_or(Ok(()), |path| {
        Err(Location::file(source).error(format!(
            "its table has the file {}, which is not there; copy or download the folder again",
            path.display()
        )))
    })
}

/// Where a relative path in a list leads, unless that is outside the tool's folder.
pub(super) fn inside(folder: &Path, relative: &str) -> Option<PathBuf> {
    let is_inside = !relative.starts_with('/') && relative.split('/').all(|part| part != "..");
    is_inside.then(|| folder.join(relative))
}
