//! From the paths, folders and patterns that a user gives to a list of files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::any_path;
use crate::error::{Location, Result};
use crate::format::CacheFile;
use crate::progress::Progress;
use crate::storage::{self, FileKind, Folder, Stat};

const MAX_BRACE_PATHS: usize = 1 << 20;

/// A file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    /// Absolute.
    #[serde(with = "any_path")]
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    pub(crate) modified: (i64, i64),
    /// As in [`Stat`]: an edit that restores the modification time still changes this.
    changed: (i64, i64),
    /// How many parts of its path lie below the folder that was given; 0 if it was named itself.
    pub(crate) depth: usize,
}

impl SourceFile {
    pub(crate) fn stat(path: &Path) -> Result<Self> {
        let storage = storage::at(path)?;
        Self::new(&storage.absolute(path)?, storage.stat(path)?, 0)
    }

    fn new(path: &Path, stat: Stat, depth: usize) -> Result<Self> {
        if stat.kind != FileKind::File {
            let problem = "a source is read more than once, so it must be a regular file";
            return Err(Location::file(path).error(problem));
        }
        let Stat { size, modified, changed, .. } = stat;
        Ok(Self { path: path.into(), size, modified, changed, depth })
    }

    /// Whether the file is still as it was. Fails if it is gone.
    pub(crate) fn is_unchanged(&self) -> Result<bool> {
        Ok(Self { depth: self.depth, ..Self::stat(&self.path)? } == *self)
    }

    /// Its name in lower case, without the extension of a compression.
    pub(crate) fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let bare = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end));
        bare.unwrap_or(&name).into()
    }

    pub(crate) fn at(&self) -> Location {
        Location::file(&self.path)
    }
}

/// The files that `sources` stand for, in order. A cache stands for its index.
pub(crate) fn list(sources: &[PathBuf], progress: &Progress) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    for source in sources {
        let before = files.len();
        for path in expand(source)? {
            progress.advance(0)?;
            add(&storage::absolute(&path)?, &mut files, progress)?;
        }
        if files.len() == before {
            return Err(Location::file(source).error("it holds no files, or only hidden ones"));
        }
    }
    Ok(files)
}

fn add(path: &Path, files: &mut Vec<SourceFile>, progress: &Progress) -> Result<()> {
    let is_cache = |path: &Path| Folder::new(path).is_ok_and(|it| it.is_cache());
    let storage = storage::at(path)?;
    let stat = storage.stat(path)?;
    if stat.kind != FileKind::Folder {
        files.push(SourceFile::new(path, stat, 0)?);
    } else if is_cache(path) {
        let cache = Folder::new(path)?;
        cache.read_index()?;
        files.push(SourceFile::stat(&cache.path_of(CacheFile::Index))?);
    } else {
        let is_visible = |entry: &Path, kind| {
            let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
            let hidden = name.starts_with(b".") || name == b"__MACOSX";
            !(hidden || kind == FileKind::Folder && is_cache(entry))
        };
        let above = path.components().count();
        storage.walk(path, &is_visible, &mut |entry, stat| {
            if stat.kind != FileKind::Folder {
                files.push(SourceFile::new(entry, stat, entry.components().count() - above)?);
            }
            progress.advance(0)
        })?;
    }
    Ok(())
}

/// A path that exists is taken as it is. Any other may hold braces and wildcards.
fn expand(source: &Path) -> Result<Vec<PathBuf>> {
    let pattern = source.to_str().filter(|text| text.contains(['*', '?', '[', '{']));
    let Some(pattern) = pattern.filter(|_| !storage::exists(source)) else {
        return Ok(vec![source.into()]);
    };
    let wrong = |problem: &dyn std::fmt::Display| Location::file(source).error(problem);
    let too_many = || wrong(&format!("its braces stand for more than {MAX_BRACE_PATHS} paths"));
    let mut paths = Vec::new();
    for pattern in expand_braces(pattern).ok_or_else(too_many)? {
        if !pattern.contains(['*', '?', '[']) || storage::exists(Path::new(&pattern)) {
            paths.push(pattern.into());
            continue;
        }
        let matches = storage::at(Path::new(&pattern))?.glob(&pattern);
        paths.extend(matches.map_err(|problem| wrong(&problem))?);
    }
    if paths.is_empty() { Err(wrong(&"no file matches this pattern")) } else { Ok(paths) }
}

/// Expands `{a,b}` and `{000..127}`, or gives `None` if that makes too many.
fn expand_braces(pattern: &str) -> Option<Vec<String>> {
    let (mut expanded, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('{')
        && let Some((inside, after)) = after.split_once('}')
    {
        let range = inside.split_once("..").and_then(|(first, last)| {
            Some((first.parse::<u64>().ok()?..=last.parse().ok()?, first.len()))
        });
        let choices: Vec<String> = match range {
            Some((numbers, width)) => numbers
                .take(MAX_BRACE_PATHS + 1)
                .map(|number| format!("{number:0width$}"))
                .collect(),
            None if inside.contains(',') => inside.split(',').map(Into::into).collect(),
            None => vec![format!("{{{inside}}}")],
        };
        if expanded.len() * choices.len() > MAX_BRACE_PATHS {
            return None;
        }
        let each = |start: &String| {
            Vec::from_iter(choices.iter().map(|it| format!("{start}{before}{it}")))
        };
        (expanded, rest) = (expanded.iter().flat_map(each).collect(), after);
    }
    Some(expanded.into_iter().map(|start| start + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_expand_to_ranges_and_lists() {
        assert_eq!(expand_braces("s-{08..10}.tar").unwrap(), ["s-08.tar", "s-09.tar", "s-10.tar"]);
        assert_eq!(expand_braces("{a,b}/{1..2}").unwrap(), ["a/1", "a/2", "b/1", "b/2"]);
        assert_eq!(expand_braces("{x}{").unwrap(), ["{x}{"]);
        assert_eq!(expand_braces("{0..99999999999}"), None);
    }
}
