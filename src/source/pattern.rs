//! Braces and wildcards. They count only in the part of a path that does not exist.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::listing::is_hidden;
use crate::any_path::{from_text, to_text};
use crate::error::{Location, Result};
use crate::progress::Progress;
use crate::storage::{self, FileKind, Folder};

const MAX_BRACE_PATHS: usize = 1 << 20;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A path that a source stands for.
pub(super) enum Expanded {
    /// It was spelt out, and need not exist.
    Named(PathBuf),
    Matched(PathBuf),
}

/// The paths that an absolute `source` stands for, in order.
pub(super) fn expand(source: &Path, progress: &Progress) -> Result<Vec<Expanded>> {
    let Some((folder, rest)) = split(source, &['*', '?', '[', '{']) else {
        return Ok(vec![Expanded::Named(source.into())]);
    };
    let wrong = |problem: &dyn std::fmt::Display| Location::file(source).error(problem);
    let too_many = || wrong(&format!("its braces stand for more than {MAX_BRACE_PATHS} paths"));
    let only_folders = source.as_os_str().as_encoded_bytes().ends_with(b"/");
    let mut paths = Vec::new();
    for rest in expand_braces(&rest).ok_or_else(too_many)? {
        progress.advance(0)?;
        let path = folder.join(from_text(rest.trim_start_matches('/')));
        let Some((folder, rest)) = split(&path, &WILDCARDS) else {
            paths.push(Expanded::Named(path));
            continue;
        };
        if ["http:", "https:"].iter().any(|scheme| folder.starts_with(scheme)) {
            let problem = "a web server lists no files; name each, or use braces such as {00..15}";
            return Err(wrong(&problem));
        }
        let mut parts = Vec::from_iter(rest.split('/').filter(|part| !part.is_empty()));
        parts.dedup_by(|part, before| *part == "**" && *before == "**");
        let parts = parts.into_iter().map(Pattern::new).collect::<Result<Vec<_>, _>>();
        let mut search =
            Search { found: Vec::new(), ancestors: Vec::new(), is_in_match: false, progress };
        search.below(folder, &parts.map_err(|problem| wrong(&problem))?)?;
        search.found.retain(|path| !only_folders || is_folder(path));
        paths.extend(search.found.into_iter().map(Expanded::Matched));
    }
    if paths.is_empty() { Err(wrong(&"no file matches this pattern")) } else { Ok(paths) }
}

/// The longest start of `path` that exists, and the rest, if that has any of these `marks`.
fn split<'a>(path: &'a Path, marks: &[char]) -> Option<(&'a Path, String)> {
    path.to_string_lossy().find(marks)?;
    // The folders of a URL need not exist, or be open to its reader.
    let is_plain_url = |start: &Path| storage::is_url(start) && !to_text(start).contains(marks);
    let folder = path.ancestors().find(|start| is_plain_url(start) || storage::exists(start))?;
    let rest = to_text(path.strip_prefix(folder).ok()?);
    rest.contains(marks).then_some((folder, rest))
}

fn is_folder(path: &Path) -> bool {
    storage::stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}

fn leads_into_cache(folder: &Path) -> Result<bool> {
    Ok(Folder::new(folder)?.is_cache()
        || storage::is_link(folder) && Folder::owner_of(&storage::real_path(folder)).is_some())
}

struct Search<'a> {
    found: Vec<PathBuf>,
    /// The inodes of the folders that `**` is in, so that a link to one of them is no endless loop.
    ancestors: Vec<(u64, u64)>,
    /// Whether a final `**` has matched the present folder, which then stands for its files.
    is_in_match: bool,
    progress: &'a Progress,
}

impl Search<'_> {
    /// Finds what `parts` match in `folder`, by name.
    fn below(&mut self, folder: &Path, parts: &[Pattern]) -> Result<()> {
        let Some((first, rest)) = parts.split_first() else { return Ok(()) };
        if !first.as_str().contains(WILDCARDS) {
            let path = folder.join(from_text(first.as_str()));
            let is_there = storage::exists(&path) || storage::is_link(&path);
            return if is_there { self.matched(&path, rest) } else { Ok(()) };
        }
        let stat = storage::stat(folder)?;
        let is_recursive = first.as_str() == "**";
        if stat.kind != FileKind::Folder && storage::archive_kind(folder).is_none() {
            return Ok(());
        }
        if is_recursive {
            storage::will_walk(folder)?;
        }
        let above = self.ancestors.len();
        self.ancestors.extend(stat.inode.filter(|_| is_recursive));
        for (path, kind) in storage::list_by_name(folder)? {
            self.progress.advance(0)?;
            if !is_recursive {
                self.try_match(&path, parts)?;
                continue;
            }
            let stat = (kind != FileKind::File).then(|| storage::stat(&path).ok()).flatten();
            let is_subfolder = stat.is_some_and(|stat| stat.kind == FileKind::Folder);
            if stat.and_then(|stat| stat.inode).is_some_and(|it| self.ancestors.contains(&it)) {
                continue;
            }
            let is_entered = is_subfolder && !is_hidden(&path);
            if !rest.is_empty() {
                self.try_match(&path, rest)?;
            } else if is_entered || !(is_subfolder || self.is_in_match || is_hidden(&path)) {
                self.found.push(path.clone());
            }
            if is_entered && !leads_into_cache(&path)? {
                let outer = std::mem::replace(&mut self.is_in_match, rest.is_empty());
                self.below(&path, parts)?;
                self.is_in_match = outer;
            }
        }
        self.ancestors.truncate(above);
        Ok(())
    }

    /// Goes on from `path` if its name matches the first of `parts`.
    fn try_match(&mut self, path: &Path, parts: &[Pattern]) -> Result<()> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let name = to_text(path.file_name().unwrap_or_default().as_ref());
        let is_match = parts[0].matches_with(&name, options);
        if is_match { self.matched(path, &parts[1..]) } else { Ok(()) }
    }

    /// A pattern may match a cache, but does not reach into one.
    fn matched(&mut self, path: &Path, rest: &[Pattern]) -> Result<()> {
        if rest.is_empty() {
            self.found.push(path.into());
        } else if is_folder(path) && !leads_into_cache(path)? {
            self.below(path, rest)?;
        }
        Ok(())
    }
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
