//! `--files`: the file that each row of a table names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::keys::Columns;
use super::matching::{self, Faults, Found, LeftOut, SKIP_ADVICE, ignored_warning};
use crate::error::{Error, Result};
use crate::schema::Kind;
use crate::source::{FormatId, IngestOptions, OnError, SourceFile};

/// What one row refers to.
pub(crate) enum Reference {
    File(SourceFile),
    /// Nothing: the row has its own bytes or a null, in this table.
    Inline(SourceFile),
    /// It is left out.
    Bad,
}

/// The files that a table names. Several rows may name one file, and a file needs no row.
pub(crate) struct NamedFiles {
    /// The column of paths.
    pub(crate) field: String,
    /// The column beside it that holds some files' bytes, as Hugging Face saves them.
    pub(crate) bytes_field: Option<String>,
    pub(crate) rows: Vec<Reference>,
    pub(crate) left_out: LeftOut,
}

/// The file at a path that starts from `root`. One that was written on Windows has backslashes.
fn at_path(root: &Path, key: &str) -> Option<SourceFile> {
    let stat = |key: &str| SourceFile::stat(&root.join(key)).ok();
    let file =
        stat(key).or_else(|| key.contains('\\').then(|| stat(&key.replace('\\', "/")))?)?;
    let depth = file.path.strip_prefix(root).map_or(0, |below| below.iter().count());
    Some(SourceFile { depth, ..file })
}

impl NamedFiles {
    pub(crate) fn find(
        format: FormatId,
        tables: &[SourceFile],
        options: &IngestOptions,
    ) -> Result<Self> {
        let mut table = Columns::read(format, tables, options, &|_, _| true)?;
        let paths = table.columns.iter().position(|it| it.name.ends_with(".path")).unwrap_or(0);
        if table.columns[paths].kind == Kind::Bytes {
            let problem = "it holds bytes, and --files needs a field of paths";
            return Err(tables[0].at().field(&table.columns[paths].name).error(problem));
        }
        let mut keys = table.take(paths, &tables[0])?;
        let bytes =
            (table.columns.len() > 1).then(|| table.take(1 - paths, &tables[0])).transpose()?;
        let is_filled = |names: &[Option<String>], row: usize| {
            names[row].as_ref().is_some_and(|name| !name.is_empty())
        };
        let is_inline = |row: usize| {
            bytes.as_ref().is_some_and(|bytes| {
                keys.names[row].is_some()
                    && (is_filled(&bytes.names, row) || !is_filled(&keys.names, row))
            })
        };
        let mut rows = Vec::from_iter((0..keys.names.len()).map(|row| match is_inline(row) {
            true => Reference::Inline(keys.table_of(row).1.clone()),
            false => Reference::Bad,
        }));
        let mut by_root = Vec::<(PathBuf, Vec<usize>)>::new();
        let mut places = HashMap::<&Path, usize>::new();
        for (row, reference) in rows.iter().enumerate() {
            if matches!(reference, Reference::Bad) && keys.names[row].is_some() {
                let table = &keys.table_of(row).1.path;
                let root = options.root.as_deref().or(table.parent()).unwrap_or(table);
                let at = *places.entry(root).or_insert_with(|| {
                    by_root.push((root.to_owned(), Vec::new()));
                    by_root.len() - 1
                });
                by_root[at].1.push(row);
            }
        }

        let at = tables[0].at().field(&keys.field);
        let (mut faults, mut left_out) = (Faults::new("key"), LeftOut::default());
        let table_paths = HashSet::<_>::from_iter(tables.iter().map(|table| &table.path));
        options.progress.begin("finding files", 0);
        for (root, numbers) in by_root {
            let names = Vec::from_iter(numbers.iter().map(|&row| keys.names[row].take()));
            let mut files = Vec::new();
            let mut found = Vec::new();
            let stat = |name: &String| options.progress.advance(0).map(|()| at_path(&root, name));
            for file in names.par_iter().flatten().map(stat).collect::<Result<Vec<_>>>()? {
                found.push(if file.is_some() { Found::File(files.len()) } else { Found::Nothing });
                files.extend(file);
            }
            // Only then are the keys names or stems. Otherwise a file that is missing would be
            // taken from any folder that has one of its name.
            if files.is_empty() {
                files = match super::list(&root, options) {
                    Err(Error::Source { .. }) => Vec::new(),
                    files => files?,
                };
                files.retain(|file| !table_paths.contains(&file.path));
                let matches = matching::find(&names, &Vec::from_iter(&files))?;
                // Any kind of file is stored, so `a.txt` must not stand in for a missing `a.mp3`.
                if !matches.ignored.is_some_and(|it| it.contains("extensions")) {
                    left_out
                        .warnings
                        .extend(matches.ignored.map(|it| ignored_warning(&at, "key", it)));
                    found = matches.files;
                }
            }
            let files = Vec::from_iter(&files);
            for ((row, name), found) in numbers.into_iter().zip(names.iter().flatten()).zip(found) {
                match found {
                    Found::File(file) => rows[row] = Reference::File(files[file].clone()),
                    _ => faults.unmatched(keys.place(row), name, found, &files),
                }
            }
        }
        let has_rows = rows.iter().any(|row| !matches!(row, Reference::Bad));
        let start = "paths start at the table's folder, or at the one that --root names";
        let advice = if has_rows { SKIP_ADVICE } else { start };
        faults.finish(at, advice, has_rows && options.on_error == OnError::Skip, &mut left_out)?;
        Ok(Self { field: keys.field, bytes_field: bytes.map(|bytes| bytes.field), rows, left_out })
    }

    /// The file of each row that has one.
    pub(crate) fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.rows.iter().filter_map(|row| match row {
            Reference::File(file) => Some(file),
            _ => None,
        })
    }
}
