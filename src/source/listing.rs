//! From the paths, folders, patterns and datasets that a user gives to a list of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::pattern::{self, Expanded};
use super::{FormatId, Pinned, SourceFile, archives, is_clutter, notes};
use crate::error::{Location, Result};
use crate::format::CacheFile;
use crate::load::Dataset;
use crate::progress::Progress;
use crate::storage::{self, FileKind, Folder, Stat};

/// One source of [`Ingest::plan_sources`](crate::Ingest::plan_sources).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum IngestSource {
    /// A file, a folder, a pattern, or a cache as it is now.
    Path(PathBuf),
    /// A cache on the version that was opened. A view goes through a [`Writer`](crate::Writer).
    Dataset(Dataset),
}

/// The files that some sources stand for, in order. A cache stands for its index.
pub(crate) struct Listing<'a> {
    pub(crate) files: Vec<SourceFile>,
    pub(crate) warnings: Vec<String>,
    /// The cache that is being made, whose files are never sources.
    output: &'a Folder,
    /// The format that was asked for, which decides whether an archive stands for a folder.
    pub(crate) format: Option<FormatId>,
    /// The inodes of the folders that are being walked.
    ancestors: Vec<(u64, u64)>,
    progress: &'a Progress,
}

pub(super) fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".") || name == b"__MACOSX"
}

fn is_note(file: &SourceFile) -> bool {
    is_clutter(file) || notes::is_never_data(&file.name())
}

impl<'a> Listing<'a> {
    pub(crate) fn new(output: &'a Folder, progress: &'a Progress) -> Self {
        let (files, warnings, ancestors) = Default::default();
        Self { files, warnings, output, format: None, ancestors, progress }
    }

    pub(crate) fn add_dataset(&mut self, pinned: &Pinned) {
        self.files.push(SourceFile::of_dataset(pinned));
    }

    /// Adds a file, folder, pattern or cache, whose path is absolute.
    pub(crate) fn add(&mut self, source: &Path) -> Result<()> {
        // A shell's `*` names what an interrupted run has left.
        if self.output.is_at(source) && self.output.is_cache() && !self.output.has(CacheFile::Index)
        {
            return Ok(());
        }
        let before = self.files.len();
        let mut matched = Vec::new();
        for path in pattern::expand(source, self.progress)? {
            self.progress.advance(0)?;
            let start = self.files.len();
            match &path {
                Expanded::Named(path) if self.is_output(path) => {
                    let problem = "it is a part of the cache that is being made; to copy a cache, \
                                   give its folder";
                    return Err(Location::file(path).error(problem));
                }
                Expanded::Named(path) => self.add_path(path)?,
                Expanded::Matched(path) if self.leads_to_output(path) => {}
                Expanded::Matched(path) => self.add_path(path)?,
            }
            matched.extend((start..self.files.len()).map(|_| matches!(path, Expanded::Matched(_))));
        }
        if matched.contains(&true) {
            let found = self.files.split_off(before);
            self.add_matches(found.into_iter().zip(matched).collect());
        }
        if self.files.len() == before {
            let problem = "it holds no files, or only hidden ones and caches";
            return Err(Location::file(source).error(problem));
        }
        Ok(())
    }

    /// Adds a pattern's files, each with whether a wildcard found it. `**/*` finds a file both by
    /// itself and in its folder, and `*` finds the caches that lie among the data.
    fn add_matches(&mut self, found: Vec<(SourceFile, bool)>) {
        let has_data = found.iter().any(|(file, _)| file.cache().is_none() && !is_note(file));
        let mut seen = HashSet::new();
        for (file, is_matched) in found {
            match file.cache() {
                Some(cache) if is_matched && has_data => self
                    .warnings
                    .push(format!("passed over as a cache among other files: {}", cache.display())),
                _ if is_matched && !seen.insert(file.path.clone()) => {}
                _ => self.files.push(file),
            }
        }
    }

    /// Whether `path` is one of the output's own files or subfolders, other than its index or a
    /// temporary folder, where rows from a program wait.
    fn is_output(&self, path: &Path) -> bool {
        Folder::owner_of(path).is_some_and(|cache| {
            self.output.is_at(cache.path())
                && path != cache.path_of(CacheFile::Index)
                && !cache.is_temporary(path)
        })
    }

    /// Whether `path` is the output or a part of it, also by a link.
    fn leads_to_output(&self, path: &Path) -> bool {
        let real = storage::is_link(path).then(|| storage::real_path(path));
        let owner = Folder::owner_of(real.as_deref().unwrap_or(path));
        self.output.is_at(owner.as_ref().map_or(path, Folder::path))
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        let (stat, folder) = (storage::stat(path)?, Folder::new(path)?);
        if stat.kind != FileKind::Folder {
            let file = SourceFile::new(path, stat, 0)?;
            if !archives::is_folder(&file, self.format) {
                self.files.push(file);
                return Ok(());
            }
            let start = self.files.len();
            self.add_folder(path, stat)?;
            archives::leave_out_caches(&mut self.files, start, path)?;
            self.warnings.extend(storage::archive_warning(path));
        } else if folder.is_cache() {
            folder.read_index()?;
            self.files.push(SourceFile::stat(&CacheFile::Index.path(path))?);
        } else {
            self.add_folder(path, stat)?;
        }
        Ok(())
    }

    /// Adds the files of a folder, or of an archive that stands for one. Archives among them stay
    /// files, since each often lies beside what was unpacked from it, unless there is nothing else.
    fn add_folder(&mut self, path: &Path, stat: Stat) -> Result<()> {
        let start = self.files.len();
        storage::will_walk(path)?;
        self.walk(storage::list_by_name(path)?, stat, 1)?;
        let mut data = self.files[start..].iter().filter(|file| !is_note(file)).peekable();
        let is_archive = |file| archives::is_folder(file, self.format);
        if archives::may_hold_archives(path) && data.peek().is_some() && data.all(is_archive) {
            for file in self.files.split_off(start).iter().filter(|file| !is_note(file)) {
                self.add_path(&file.path)?;
            }
        }
        Ok(())
    }

    /// Adds all that is below a folder with these entries: depth first, by name, and through links.
    fn walk(
        &mut self,
        entries: Vec<(PathBuf, FileKind)>,
        folder: Stat,
        depth: usize,
    ) -> Result<()> {
        let above = self.ancestors.len();
        self.ancestors.extend(folder.inode);
        for (path, kind) in entries {
            self.progress.advance(0)?;
            let is_link = kind == FileKind::Other;
            if is_hidden(&path) || is_link && self.leads_to_output(&path) {
                continue;
            }
            let irregular = || SourceFile::irregular(&path, depth);
            let is_loop = |stat: &Stat| stat.inode.is_some_and(|it| self.ancestors.contains(&it));
            match storage::stat(&path) {
                Ok(stat) if stat.kind == FileKind::File => {
                    self.files.push(SourceFile::new(&path, stat, depth)?);
                }
                Ok(stat) if stat.kind == FileKind::Folder && !is_loop(&stat) => {
                    if Folder::new(&path)?.is_cache() {
                        continue;
                    }
                    match storage::list_by_name(&path) {
                        Err(_) if is_clutter(&irregular()) => self.files.push(irregular()),
                        entries => self.walk(entries?, stat, depth + 1)?,
                    }
                }
                Err(error) if !is_link && !is_clutter(&irregular()) => return Err(error),
                _ => self.files.push(irregular()),
            }
        }
        self.ancestors.truncate(above);
        Ok(())
    }
}
