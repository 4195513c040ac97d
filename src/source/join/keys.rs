//! Reads the keys in a table, and finds the field that holds them if no option names it.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::matching::{self, Found, LeftOut, OneToOne, Pairing, base_name, without_extension};
use super::options::is_table;
use crate::any_path;
use crate::error::{Error, Location, Result};
use crate::schema::{Column, Kind};
use crate::source::fields::{self, Purpose};
use crate::source::image::is_image_extension;
use crate::source::shape::elements;
use crate::source::{
    BATCH_BYTES, FormatId, IngestOptions, Like, OnError, Recipe, Request, Sink, SourceFile,
};

/// This many of a field's first values say whether it may hold keys.
const SAMPLED_KEYS: usize = 200;

/// One field of a table, as text.
pub(crate) struct Keys {
    /// The name of its column.
    pub(crate) field: String,
    /// One for each row. A bad row has `None`, and a null is empty.
    pub(super) names: Vec<Option<String>>,
    /// Whether the first line is a row, though it looks like a header.
    pub(crate) lacks_header: bool,
    /// Each of the table's files, with the number of its first row.
    tables: Vec<(usize, SourceFile)>,
}

/// Some columns of a table. A column of bytes only says which of its rows have any.
pub(super) struct Columns {
    pub(super) columns: Vec<Column>,
    /// `None` for a column that was not wanted.
    values: Vec<Option<Vec<Option<String>>>>,
    has_header: bool,
    has_bad_rows: bool,
    tables: Vec<(usize, SourceFile)>,
}

/// Whether a column is wanted, given its first values.
type Filter<'a> = &'a dyn Fn(&Column, &[Option<String>]) -> bool;

struct Collector<'a> {
    table: Columns,
    options: &'a IngestOptions,
    /// It is asked about the first batch.
    filter: Option<Filter<'a>>,
    rows: usize,
    span_start: usize,
    bad: Vec<usize>,
}

fn text(column: &Column, array: &ArrayRef) -> Result<Vec<Option<String>>> {
    if column.kind == Kind::Bytes {
        let mark = |bytes: Option<&[u8]>| "*".repeat(bytes.map_or(0, |it| it.len().min(1)));
        return Ok(array.as_binary::<i64>().iter().map(|bytes| Some(mark(bytes))).collect());
    }
    let array = arrow_cast::cast(array, &DataType::LargeUtf8).map_err(Error::usage)?;
    // pandas saves whole numbers as floats if one is missing.
    let spell = |key: &str| match column.dtype.is_float() {
        true => key.strip_suffix(".0").unwrap_or(key).into(),
        false => key.into(),
    };
    Ok(array.as_string::<i64>().iter().map(|key| Some(spell(key.unwrap_or_default()))).collect())
}

impl Sink for Collector<'_> {
    fn rows(&mut self, batch: RecordBatch) -> Result<()> {
        let filter = self.filter.take_if(|_| batch.num_rows() > 0);
        let Columns { columns, values, .. } = &mut self.table;
        for ((column, values), array) in columns.iter().zip(values).zip(batch.columns()) {
            if let Some(filter) = filter.filter(|_| values.is_some())
                && !filter(column, &text(column, &array.slice(0, array.len().min(SAMPLED_KEYS)))?)
            {
                *values = None;
            } else if let Some(values) = values {
                values.extend(text(column, array)?);
            }
        }
        self.rows += batch.num_rows();
        self.reached(0.0)
    }

    fn bad_row(&mut self, row: u64, error: Error) -> Result<()> {
        if self.options.on_error == OnError::Fail || !matches!(error, Error::Source { .. }) {
            return Err(error);
        }
        self.bad.push(self.span_start + row as usize);
        self.rows += 1;
        Ok(())
    }

    fn reached(&mut self, _: f64) -> Result<()> {
        self.options.progress.advance(0)
    }
}

impl Columns {
    /// Reads the field that `options` name as the key, or else those that `filter` wants.
    pub(super) fn read(
        format: FormatId,
        files: &[SourceFile],
        options: &IngestOptions,
        filter: Filter<'_>,
    ) -> Result<Self> {
        let options = IngestOptions {
            label: None,
            keep: Vec::new(),
            drop: Vec::new(),
            categorical: Vec::new(),
            pack: false,
            shape: None,
            label_shape: None,
            dtype: None,
            layout: None,
            decode: false,
            resize: None,
            exif: None,
            ..options.clone()
        };
        let (like, span_bytes, purpose) = (&Like::default(), BATCH_BYTES as u64, Purpose::Keys);
        let request =
            Request { files, options: &options, like, as_labels: false, purpose, span_bytes };
        let survey = format.reader().survey(&request)?;
        let is_scalar = |it: &Column| {
            matches!(it.kind, Kind::Tensor | Kind::Text | Kind::Bytes)
                && it.shape.is_empty()
                && (it.classes.is_empty() || options.on.is_some())
        };
        let table = Self {
            values: survey.columns.iter().map(|it| is_scalar(it).then(Vec::new)).collect(),
            columns: survey.columns.clone(),
            has_header: survey.choices.get("header").is_some_and(|it| *it == true),
            has_bad_rows: false,
            tables: Vec::new(),
        };
        let (columns, settings, rules) = (survey.columns, survey.settings, like.rules);
        let recipe = Recipe { format, options, columns, settings, rules };
        let (options, filter) = (&recipe.options, Some(filter));
        let mut sink =
            Collector { table, options, filter, rows: 0, span_start: 0, bad: Vec::new() };
        for span in &survey.spans {
            if sink.table.values.iter().all(Option::is_none) {
                break;
            } else if sink.table.tables.last().is_none_or(|it| it.1.path != span.file.path) {
                sink.table.tables.push((sink.rows, span.file.clone()));
            }
            sink.span_start = sink.rows;
            let read = format.reader().read(&recipe, span, &mut sink);
            span.file.check_unchanged().and(read)?;
        }
        let Collector { mut table, rows, bad, .. } = sink;
        table.has_bad_rows = !bad.is_empty();
        for values in table.values.iter_mut().flatten().filter(|_| !bad.is_empty()) {
            let mut good = std::mem::take(values).into_iter();
            let value = |row| bad.binary_search(&row).err().and_then(|_| good.next()?);
            *values = (0..rows).map(value).collect();
        }
        Ok(table)
    }

    /// Takes out one column, which must hold one value a row.
    pub(super) fn take(&mut self, at: usize, table: &SourceFile) -> Result<Keys> {
        let column = &self.columns[at];
        let mut names = self.values[at].take().ok_or_else(|| {
            let problem = format!("it is {column}, and a key is one name or number a row");
            table.at().field(&column.name).error(problem)
        })?;
        for name in names.iter_mut().flatten().filter(|_| !column.classes.is_empty()) {
            *name = name
                .parse()
                .ok()
                .and_then(|id: usize| column.classes.get(id))
                .cloned()
                .unwrap_or_default();
        }
        let (field, tables) = (column.name.clone(), self.tables.clone());
        Ok(Keys { field, names, lacks_header: false, tables })
    }
}

fn extension(name: &str) -> Option<String> {
    base_name(name).rsplit_once('.').map(|(_, extension)| extension.to_lowercase())
}

fn most(values: &[Option<String>], test: impl Fn(&str) -> bool) -> bool {
    let filled = || values.iter().flatten().filter(|value| !value.is_empty());
    filled().filter(|value| test(value)).count() * 2 > filled().count()
}

impl Keys {
    /// The field that `--on` names.
    pub(crate) fn read(
        format: FormatId,
        tables: &[SourceFile],
        options: &IngestOptions,
    ) -> Result<Self> {
        let mut table = Columns::read(format, tables, options, &|_, _| true)?;
        let keys = table.take(table.columns.len() - 1, &tables[0])?;
        // In a table that is all text, the first row looks like a header.
        if table.has_header
            && options.header.is_none()
            && extension(&keys.field).is_some_and(|it| is_image_extension(&it))
        {
            let options = IngestOptions { header: Some(false), ..options.clone() };
            return Ok(Self { lacks_header: true, ..Self::read(format, tables, &options)? });
        }
        Ok(keys)
    }

    /// The field, other than the label, whose values have the files' extensions or are exactly
    /// their stems; or else a warning, if one nearly is. Only the first `wanted` files need a key.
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
        let filter = |column: &Column, first: &[Option<String>]| {
            column.kind != Kind::Bytes
                && most(first, |it| has_extension(it) || is_stem(base_name(it)))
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
        // The best field: whether it is a key, how many files it names, and its place.
        let mut best = None::<(bool, usize, usize)>;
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
            let is_key = by_extension || is_exact;
            if best.is_none_or(|best| (is_key, named) > (best.0, best.1)) {
                best = Some((is_key, named, at));
            }
        }
        match best {
            Some((true, _, at)) => {
                let is_row = extension(&fields[at]).is_some_and(|it| extensions.contains(&it));
                if table.has_header && is_row && options.header.is_none() {
                    let options = IngestOptions { header: Some(false), ..options.clone() };
                    let (keys, warning) = Self::detect(format, tables, &options, files, wanted)?;
                    return Ok((keys.map(|keys| Self { lacks_header: true, ..keys }), warning));
                } else if table.has_bad_rows {
                    let options = options.clone().on(&fields[at]);
                    return Ok((Some(Self::read(format, tables, &options)?), None));
                }
                Ok((Some(table.take(at, &tables[0])?), None))
            }
            Some((false, named, at))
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

    /// The table's file that holds a row.
    pub(super) fn table_of(&self, row: usize) -> &(usize, SourceFile) {
        &self.tables[self.tables.partition_point(|table| table.0 <= row) - 1]
    }

    pub(super) fn place(&self, row: usize) -> Location {
        let (first, table) = self.table_of(row);
        table.at().record((row - first) as u64).field(&self.field)
    }

    /// The row of each of the first `wanted` files. The others are already in the cache.
    pub(crate) fn pair(
        &self,
        table: Location,
        (files, wanted): (&[&SourceFile], usize),
        on_error: OnError,
        left_out: &mut LeftOut,
    ) -> Result<Vec<Pairing>> {
        let advice = "a key is a file's path, name or stem; give the folder that the table \
                      describes, or name the field of keys with --on";
        let (keys, at, place) = (&self.names, table.field(&self.field), &|row| self.place(row));
        let join = OneToOne { keys, noun: "key", at, place, needs_key: true, advice };
        join.run(files, wanted, on_error, left_out)
    }
}
