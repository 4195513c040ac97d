//! Which of the listed files hold rows, by the rules of the tools that wrote them.
//!
//! Nothing is taken out of a listing. Files are marked, so that a change to a log, or a new note,
//! still counts for freshness, and an append knows what an earlier ingest passed over.

mod delta;
mod hugging_face;
mod lakes;
mod manifest;
mod spark;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::manifest::Tool;
use super::{SourceFile, Standing, notes};
use crate::error::Result;
use crate::storage;

const TOOLS: [&Tool; 4] = [&hugging_face::SAVED, &delta::DELTA, &lakes::ICEBERG, &lakes::HUDI];

/// Every start of the paths and patterns that were given.
struct Given<'a>(HashSet<&'a Path>);

impl<'a> Given<'a> {
    fn new(sources: &'a [PathBuf]) -> Self {
        Self(sources.iter().flat_map(|source| source.ancestors()).collect())
    }

    /// Whether the user spelt this path out, so that no folder's listing or wildcard found it.
    fn has(&self, path: &Path) -> bool {
        self.0.contains(path)
    }
}

/// Gives each file that `sources` stand for its [`Standing`], and puts a saved dataset's files in
/// its order. It returns warnings, and fails for a table whose rows it cannot tell.
pub(crate) fn sift(files: &mut [SourceFile], sources: &[PathBuf]) -> Result<Vec<String>> {
    let (given, mut warnings) = (Given::new(sources), Vec::new());
    spark::mark_own_folders(files, &given);
    warnings.extend(spark::mark_uncommitted(files)?);
    for tool in TOOLS {
        warnings.extend(tool.apply(files, &given)?);
    }
    warnings.extend(hugging_face::mark_cache_files(files, &given));
    warnings.extend(hugging_face::mark_hub_cache(files));
    notes::mark(files, |file| given.has(&file.path));
    warnings.extend(spark::skipped_name_warning(files));
    Ok(warnings)
}

/// Marks the files at these places as [`Standing::Unlisted`], and warns of them with the reason.
fn unlist(files: &mut [SourceFile], places: &[usize], reason: &str) -> Option<String> {
    places.iter().for_each(|&at| files[at].standing = Standing::Unlisted);
    let first = &files[*places.first()?].path;
    Some(format!("passed over as {reason}: {}", and_more(first, places.len())))
}

/// The first of `count` files, for a message.
pub(super) fn and_more(first: &Path, count: usize) -> String {
    match count {
        0 | 1 => first.display().to_string(),
        _ => format!("{} and {} more", first.display(), count - 1),
    }
}

/// A warning if a file is among these twice, by one path or by two.
pub(crate) fn repeated_file_warning(files: &[SourceFile]) -> Option<String> {
    // Only files that agree in size and times are looked at again.
    let mut by_stat = HashMap::<_, Vec<usize>>::new();
    for (at, file) in files.iter().enumerate().filter(|(_, file)| file.cache().is_none()) {
        by_stat.entry((file.size, file.modified, file.changed)).or_default().push(at);
    }
    let mut repeats = Vec::new();
    for alike in by_stat.into_values().filter(|alike| alike.len() > 1) {
        let mut first_places = HashMap::new();
        for at in alike {
            let file = &files[at];
            let inode = file.id.is_none().then(|| storage::stat(&file.path).ok()?.inode).flatten();
            let path = (file.id.is_none() && inode.is_none()).then_some(&file.path);
            let first = *first_places.entry((file.id, inode, path)).or_insert(at);
            repeats.extend((first != at).then_some((at, first)));
        }
    }
    repeats.iter().min().map(|&(at, first)| {
        let (path, first) = (&files[at].path, &files[first].path);
        let how = match path == first {
            true => "is given twice".into(),
            false => format!("is the same file as {}", first.display()),
        };
        let others = match repeats.len() - 1 {
            0 => String::new(),
            more => format!(" (like {more} more)"),
        };
        format!(
            "{}{others} {how}, so its rows are there twice; to have them once, give sources that \
             reach it once",
            path.display()
        )
    })
}
