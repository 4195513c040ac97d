//! Finds the field of a table that holds keys, if no option names it.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::keys::{Columns, Keys, extension};
use super::matching::{self, Found, base_name, without_extension};
use super::options::is_table;
use crate::any_path;
use crate::error::{Error, Result};
use crate::schema::{Column, Kind};
use crate::source::shape::elements;
use crate::source::{FormatId, IngestOptions, OnError, SourceFile, fields};

fn most(values: &[Option<String>], test: impl Fn(&str) -> bool) -> bool {
    let filled = || values.iter().flatten().filter(|value| !value.is_empty());
    filled().filter(|value| test(value)).count() * 2 > filled().count()
}

/// How well a field would serve as the key. Earlier members count first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_key: bool,
    /// Whether it names most files with their extensions. Numbers may be their stems by chance.
    has_names: bool,
    /// How many files it names.
    named: usize,
}

struct Candidate {
    /// The field's place.
    at: usize,
    fit: Fit,
    has_key_name: bool,
    /// Whether it only numbers the rows, as an index that pandas saved does.
    counts_rows: bool,
    found: Vec<Found>,
}

fn counts_rows(values: &[Option<String>]) -> bool {
    let number = |value: &Option<String>| value.as_ref()?.parse::<usize>().ok();
    let first = values.first().and_then(number).filter(|&first| first <= 1);
    first.is_some_and(|first| values.iter().zip(first..).all(|(it, row)| number(it) == Some(row)))
}

impl Keys {
    /// The field, other than the label, whose values have the files' extensions or are exactly
    /// their stems; and a warning if one nearly is, or several are. One that nearly is also serves
    /// if the table has too many or too few rows to go row for row. Only the first `wanted` files
    /// need a key.
    pub(crate) fn detect(
        format: FormatId,
        tables: &[SourceFile],
        options: &IngestOptions,
        files: &[&SourceFile],
        wanted: usize,
    ) -> Result<(Option<Self>, Option<String>)> {
        if !is_table(format) && !matches!(format, FormatId::Lst | FormatId::Cache) {
            return Ok((None, None));
        }
        let names = Vec::from_iter(files.iter().map(|file| any_path::to_text(&file.tail(1))));
        let extensions = HashSet::<_>::from_iter(names.iter().filter_map(|name| extension(name)));
        let stems = HashSet::<_>::from_iter(names.iter().map(|name| without_extension(name)));
        let has_extension = |key: &str| extension(key).is_some_and(|it| extensions.contains(&it));
        let is_stem = |key: &str| stems.contains(key) || stems.contains(without_extension(key));
        let begins_with_name =
            |line: &str| line.split_once(' ').is_some_and(|it| has_extension(it.0));
        let filter = |column: &Column, first: &[Option<String>]| {
            let may_be_key =
                |it: &str| has_extension(it) || is_stem(base_name(it)) || begins_with_name(it);
            column.kind != Kind::Bytes && most(first, may_be_key)
        };
        let lenient = IngestOptions { on_error: OnError::Skip, ..options.clone() };
        let mut table = match Columns::read(format, tables, &lenient, &filter) {
            // Reading the labels fails too, if the fault is theirs.
            Err(error @ (Error::Source { .. } | Error::Usage { .. })) => {
                let warning = format!(
                    "no field of keys could be looked for ({error}); if there is one, name it with --on"
                );
                return Ok((None, Some(warning)));
            }
            table => table?,
        };
        let fields = Vec::from_iter(table.columns.iter().map(|column| column.name.clone()));
        // A table that is all text hides its form: `a.jpg cat` looks like prose, and like a header.
        let is_row = |at: usize| {
            table.values[at].is_some()
                && (has_extension(&fields[at]) || stems.contains(&*fields[at]))
        };
        let is_spaced = matches!(&table.values[..], [Some(lines)] if most(lines, begins_with_name));
        let (mut header, mut delimiter) = (None, None);
        if is_spaced && format == FormatId::Csv && options.delimiter.is_none() {
            delimiter = Some(' ');
        } else if table.has_header && options.header.is_none() && (0..fields.len()).any(is_row) {
            header = Some(false);
        }
        if header.is_some() || delimiter.is_some() {
            let (header, delimiter) = (options.header.or(header), options.delimiter.or(delimiter));
            let options = IngestOptions { header, delimiter, ..options.clone() };
            if let (Some(keys), warning) = Self::detect(format, tables, &options, files, wanted)? {
                let (header, delimiter) = (header.or(keys.header), delimiter.or(keys.delimiter));
                return Ok((Some(Self { header, delimiter, ..keys }), warning));
            }
        }
        let label = options.label.as_ref().map(|label| fields::find(&fields, label).ok());
        let is_label = |at: usize, by_extension: bool| match label {
            Some(label) => label == Some(at),
            None if format == FormatId::Lst => false,
            None => {
                let fills_shape = |shape: &Vec<usize>| elements(shape) == fields.len();
                fields[at].eq_ignore_ascii_case("label")
                    || fields.len() == 1
                    || (!by_extension && options.label_shape.as_ref().is_some_and(fills_shape))
                    || (!by_extension
                        && at == 1
                        && fields.len() == 2
                        && fields::is_key_name(&fields[0]))
            }
        };
        let mut candidates = Vec::new();
        for (at, values) in table.values.iter().enumerate() {
            let Some(values) = values else { continue };
            let by_extension = most(values, has_extension);
            if is_label(at, by_extension) {
                continue;
            }
            let (matches, mut is_named) =
                (matching::find(values, files)?, vec![false; files.len()]);
            for found in &matches.files {
                if let Found::File(file) = *found {
                    is_named[file] = true;
                }
            }
            let named = is_named.iter().filter(|&&it| it).count();
            let good_rows = values.iter().flatten().count();
            let unnamed = is_named[..wanted].iter().filter(|&&it| !it).count();
            let is_exact = matches.ignored.is_none()
                && named == good_rows
                && unnamed <= values.len() - good_rows;
            let has_names = by_extension && named * 2 > wanted;
            let has_key_name =
                fields::is_key_name(&fields[at]) && !fields[at].eq_ignore_ascii_case("index");
            let counts_rows = counts_rows(values);
            // Numbers may be stems by chance, so they need a key's name.
            let is_only_way = values.len() != wanted
                && named * 2 > wanted.min(values.len())
                && (has_key_name || !most(values, |it| it.parse::<f64>().is_ok()));
            let fit = Fit { is_key: by_extension || is_exact || is_only_way, has_names, named };
            let found = matches.files;
            candidates.push(Candidate { at, fit, has_key_name, counts_rows, found });
        }
        let rank = |it: &&Candidate| (it.fit, it.has_key_name, !it.counts_rows, Reverse(it.at));
        match candidates.iter().max_by_key(rank) {
            Some(best @ &Candidate { at, fit: Fit { is_key: true, .. }, .. }) => {
                let is_rival = |it: &&Candidate| {
                    it.fit == best.fit && !it.counts_rows && it.found != best.found
                };
                let warning = candidates.iter().find(is_rival).map(|rival| {
                    format!(
                        "{}: it was joined by its field {:?}, but {:?} names the files too, in \
                         another order; name the key with --on",
                        tables[0].path.display(),
                        fields[at],
                        fields[rival.at]
                    )
                });
                let keys = match table.has_bad_rows {
                    true => Self::read(format, tables, &options.clone().on(&fields[at]))?,
                    false => table.take(at, &tables[0])?,
                };
                // A first line that names no file, above those that do, is surely a header.
                let header =
                    keys.header.or((table.has_header && tables.len() == 1).then_some(true));
                Ok((Some(Self { header, ..keys }), warning))
            }
            Some(&Candidate { at, fit: Fit { named, .. }, .. })
                if named * 2 > wanted.min(table.values[at].as_ref().map_or(0, Vec::len)) =>
            {
                let warning = format!(
                    "{}: its field {field:?} names {named} of the {wanted} files, but is not \
                     exactly their names, so it was not taken for a key; to join by it, give --on {field:?}",
                    tables[0].path.display(),
                    field = fields[at]
                );
                Ok((None, Some(warning)))
            }
            _ => Ok((None, None)),
        }
    }
}
