//! Surveying delimited files: their dialect, their tops, and one scan of their rows.

use std::collections::{BTreeSet, HashSet};

use rayon::prelude::*;
use serde_json::json;

use super::dialect;
use super::header::{Expectation, Top, top};
use super::plan::Plan;
use super::read::{Settings, Shape};
use super::sample::{Row, Size, is_blank, sample};
use super::uses::{self, Field, Use};
use crate::error::Result;
use crate::source::classes::MAX_CLASSES;
use crate::source::shape::check_label_shape;
use crate::source::text::cells::Cells;
use crate::source::text::number::Notation;
use crate::source::text::records::{Record, Text};
use crate::source::text::spans::{self, Body, Scanner};
use crate::source::text::tally::Tally;
use crate::source::{Like, Request, SourceFile, Span, Survey, paths};

const NO_ROWS: &str = "it holds no rows";

pub(super) fn survey(request: &Request<'_>) -> Result<Survey> {
    let options = request.options;
    check_label_shape(options)?;
    let (files, delimiter, rows) = first_sample(request)?;
    let notation = dialect::notation(&rows, request)?;
    let had_header = request.like.choices.get("header").and_then(|header| header.as_bool());
    let as_labels = request.as_labels;
    let expected =
        Expectation { options, delimiter, notation: &notation, had_header, names: None, as_labels };
    let first = top(&files[0], &rows, &expected)?;
    let header = first.names.as_deref();
    let expected = Expectation { had_header: Some(header.is_some()), names: header, ..expected };
    let (bodies, later_doubt) = bodies(files, &rows, &first, &expected)?;
    if bodies.is_empty() {
        let advice = if options.header.is_none() {
            "; give --header no if its last line is one"
        } else {
            ""
        };
        return Err(files[0].at().error(format!("{NO_ROWS} below its header{advice}")));
    }

    let (width, rows) = (first.width, &rows[first.first_row..]);
    let filled = rows.iter().filter(|row| row.len() == width).map(|row| row.cells().filled());
    let least = filled.chain(header.map(<[_]>::len)).max().unwrap_or(width);
    let width = if ends_at(request, least) { least.max(1).min(width) } else { width };
    let shape = Shape { delimiter, least, width };
    let rows = Vec::from_iter(rows.iter().filter(|row| row.fits(least, width)));
    let mut fields = uses::fields(request, header, width, &rows, &notation)?;
    let Found { spans, classes, mut warnings } =
        scan(request, &bodies, shape, &notation, &mut fields)?;

    let keys = request.as_labels.then(|| uses::doubt_about_keys(&fields, &rows)).flatten();
    warnings.extend(paths::doubt_about_partitions(files, fields.iter().map(|field| &field.name)));
    let Plan { columns, runs, least, mut choices, warnings: more } =
        Plan::new(request, fields, classes, least)?;
    let is_confirmed =
        header.is_some_and(|names| had_header == Some(true) && is_known(request, names));
    let doubts = first.doubt.filter(|_| !is_confirmed).into_iter().chain(keys);
    warnings.extend(doubts.map(|doubt| format!("{}: {doubt}", files[0].path.display())));
    warnings.extend(later_doubt.into_iter().chain(more));
    if notation.mark == b',' && delimiter != b';' && options.decimal.is_none() {
        warnings.push("values such as 1,5 were read as numbers with a decimal comma; if they are lists, give --decimal . and --keep their field".into());
    }
    // Semicolons are mostly written where the comma is the decimal mark.
    if notation.mark == b'.' && delimiter == b';' && options.decimal.is_none() {
        warnings.extend(dialect::doubt_about_points(&rows));
    }
    let mut dialect = serde_json::Map::from_iter([
        ("delimiter".into(), json!(char::from(delimiter))),
        ("decimal".into(), json!(char::from(notation.mark))),
        ("header".into(), json!(header.is_some())),
        ("skip_rows".into(), json!(options.skip_rows.unwrap_or(first.skip_rows))),
        ("fields".into(), json!(width)),
    ]);
    dialect.extend(notation.markers().map(|markers| ("na".into(), json!(markers))));
    dialect.append(&mut choices);
    let settings = Settings { shape: Shape { least, ..shape }, notation, names: first.names, runs };
    Ok(Survey {
        columns,
        settings: json!(settings),
        spans,
        choices: dialect,
        warnings,
        ..Survey::default()
    })
}

/// Whether a header is like the earlier cache's. In a file of labels, their count will show that.
fn is_known(request: &Request<'_>, names: &[String]) -> bool {
    let Like { columns, choices } = request.like;
    let earlier = columns.iter().flat_map(|column| column.fields.iter().chain([&column.name]));
    let earlier =
        earlier.map(String::as_str).chain(choices.get("label").and_then(|it| it.as_str()));
    let earlier = HashSet::<_>::from_iter(earlier.map(str::to_lowercase));
    request.as_labels || names.iter().any(|name| earlier.contains(&name.to_lowercase()))
}

/// Whether delimiters after the first `filled` fields must not count, since an option counts from
/// the end, or an earlier cache had just that many.
fn ends_at(request: &Request<'_>, filled: usize) -> bool {
    let options = request.options;
    let wanted = [options.label.as_slice(), &options.keep, &options.drop, &options.categorical];
    let is_from_end = |field: &String| field.trim().parse::<isize>().is_ok_and(|at| at < 0);
    wanted.into_iter().flatten().any(is_from_end)
        || request.like.choices.get("fields").is_some_and(|it| *it == filled)
}

/// The files from the first that holds anything, with its delimiter and its first rows.
fn first_sample<'a>(request: &Request<'a>) -> Result<(&'a [SourceFile], u8, Vec<Row>)> {
    for (at, file) in request.files.iter().enumerate() {
        let text = Text::open(file, request.options)?;
        let start = text.after(request.options.skip_rows)?;
        let delimiter = dialect::delimiter(text, start, request.options)?;
        let rows = sample(text, start, delimiter, Size::FULL)?;
        if !rows.is_empty() {
            return Ok((&request.files[at..], delimiter, rows));
        }
    }
    Err(request.files[0].at().error(NO_ROWS))
}

/// Where each file's rows begin, and the first doubt about a later file's top. Any file may have
/// titles or a header, but headers must agree.
fn bodies<'a>(
    files: &'a [SourceFile],
    rows: &[Row],
    first: &Top,
    expected: &Expectation<'a>,
) -> Result<(Vec<Body<'a>>, Option<String>)> {
    let Expectation { options, delimiter, .. } = *expected;
    let body = |(at, file): (usize, &'a SourceFile)| {
        let text = Text::open(file, options)?.quoted(delimiter);
        // A sample that ends with the header may have been cut short there.
        let body = |rows: &[Row], top: &Top| -> Result<_> {
            match (rows.get(top.first_row), rows.last()) {
                (None, Some(header)) => Ok(sample(text, header.start, delimiter, Size::PAIR)?
                    .get(1)
                    .map(|row| row.start)),
                (row, _) => Ok(row.map(|row| row.start)),
            }
            .map(|start| start.map(|start| Body { text, start }))
        };
        if at == 0 {
            return Ok((body(rows, first)?, None));
        }
        let rows = sample(text, text.after(options.skip_rows)?, delimiter, Size::GLANCE)?;
        if rows.is_empty() {
            return Ok((None, None));
        }
        let top = top(file, &rows, expected)?;
        if let Some((ours, theirs)) = top.names.as_ref().zip(first.names.as_ref()) {
            let name = |names: &[String], at: usize| names.get(at).map(|name| name.to_lowercase());
            if let Some(at) =
                (0..ours.len().max(theirs.len())).find(|&at| name(ours, at) != name(theirs, at))
            {
                let [ours, theirs] = [ours, theirs]
                    .map(|names| names.get(at).map_or("nothing".into(), |it| format!("{it:?}")));
                return Err(file.at().line(top.skip_rows + 1).field(at).error(format!(
                    "its header has {ours} where that of {} has {theirs}; the files of one ingest need the same fields in the same order",
                    files[0].path.display()
                )));
            }
        }
        let doubt = match (&top.names, &first.names) {
            (Some(_), Some(_)) => None,
            (Some(_), None) => Some(format!(
                "line {} was left out as a header, though {} has none; give --header no if it is a row",
                top.skip_rows + 1,
                files[0].path.display()
            )),
            (None, _) => top.doubt.clone(),
        };
        Ok((body(&rows, &top)?, doubt.map(|doubt| format!("{}: {doubt}", file.path.display()))))
    };
    let found: Vec<Result<_>> = files.par_iter().enumerate().map(body).collect();
    let (bodies, doubts): (Vec<_>, Vec<_>) = found.into_iter().collect::<Result<_>>()?;
    Ok((bodies.into_iter().flatten().collect(), doubts.into_iter().flatten().next()))
}

/// What the scan found, besides the watched fields' tallies.
#[derive(Default)]
struct Found {
    spans: Vec<Span>,
    /// For each field.
    classes: Vec<BTreeSet<String>>,
    warnings: Vec<String>,
}

fn scan(
    request: &Request<'_>,
    bodies: &[Body<'_>],
    shape: Shape,
    notation: &Notation,
    fields: &mut [Field],
) -> Result<Found> {
    let watched = fields.iter().enumerate().filter(|(_, field)| field.is_watched);
    let watched = Vec::from_iter(watched.map(|(at, field)| (at, field.used == Use::Classes)));
    let mut found = Found { classes: vec![BTreeSet::new(); fields.len()], ..Found::default() };
    watched.iter().for_each(|&(at, _)| fields[at].tally = Tally::default());
    let scanner = |body: &Body<'_>| Watch {
        file: body.text.file.clone(),
        shape,
        notation,
        watched: &watched,
        tallies: vec![Default::default(); watched.len()],
        starts: Vec::new(),
        oddities: Oddities::default(),
    };
    let mut odd = Oddities::<String>::default();
    found.spans = spans::scan(request, bodies, scanner, |watch, body, lines_before| {
        for (&(at, _), (tally, classes)) in watched.iter().zip(watch.tallies) {
            fields[at].tally.merge(&tally);
            found.classes[at].extend(classes);
            check_classes(found.classes[at].len(), body.text.file, at)?;
        }
        let place = |line| body.text.file.at().line(lines_before + line).to_string();
        odd.bare_rows += watch.oddities.bare_rows;
        odd.total = odd.total.take().or(watch.oddities.total.map(place));
        odd.joined = odd.joined.take().or(watch.oddities.joined.map(place));
        Ok(())
    })?;
    let Oddities { bare_rows, total, joined } = odd;
    found.warnings.extend([
        (bare_rows > 0).then(|| format!("{bare_rows} rows of bare delimiters were left out as blank")),
        total.map(|at| format!("{at}: this looks like a row of totals, and was read as data; remove it if it is not")),
        joined.map(|at| format!("{at}: a quoted field joins lines that each look like a row; if its quotes are only text, quote the field and double them")),
    ].into_iter().flatten());
    Ok(found)
}

fn check_classes(count: usize, file: &SourceFile, field: usize) -> Result<()> {
    if count > MAX_CLASSES {
        let problem = format!(
            "it has more than {MAX_CLASSES} different values, the limit for classes; --keep it as text"
        );
        return Err(file.at().field(field).error(problem));
    }
    Ok(())
}

/// Whether a record's first field is a word for totals.
fn is_total(record: &[u8], delimiter: u8) -> bool {
    let text = record.strip_prefix(b"\"").unwrap_or(record);
    let begins = |word: &&str| {
        text.split_at_checked(word.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(word.as_bytes())
                && rest.iter().find(|byte| !b"s:\"".contains(byte)) == Some(&delimiter)
        })
    };
    ["total", "grand total", "subtotal"].iter().any(begins)
}

/// Rows that were read by the rules, but perhaps not as their owner meant. `P` is a place.
#[derive(Default)]
struct Oddities<P> {
    bare_rows: u64,
    total: Option<P>,
    /// Where a quoted field of tab-separated text may have swallowed rows.
    joined: Option<P>,
}

/// Scans one piece of a file.
struct Watch<'a> {
    file: SourceFile,
    shape: Shape,
    notation: &'a Notation,
    /// The fields to look at, and whether their values are classes.
    watched: &'a [(usize, bool)],
    tallies: Vec<(Tally, HashSet<String>)>,
    starts: Vec<u32>,
    oddities: Oddities<u64>,
}

impl Scanner for Watch<'_> {
    fn visit(&mut self, record: &Record<'_>) -> Result<bool> {
        let (bytes, shape) = (record.bytes(), self.shape);
        if is_total(bytes, shape.delimiter) {
            self.oddities.total.get_or_insert(record.line);
        }
        if record.breaks > 0 && shape.delimiter == b'\t' {
            let lines = bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
            if lines
                .map(|line| memchr::memchr_iter(b'\t', line).count() + 1)
                .all(|count| count == shape.width)
            {
                self.oddities.joined.get_or_insert(record.line);
            }
        }
        let may_be_blank = [shape.delimiter, b' ', b'\t', b'"'].contains(&bytes[0]);
        if self.watched.is_empty() && !may_be_blank {
            return Ok(true);
        }
        let cells = shape.split(record, &mut self.starts);
        if may_be_blank && is_blank(cells) {
            self.oddities.bare_rows += u64::from(cells.len() > 1);
            return Ok(false);
        }
        if shape.fault(record, cells).is_some() {
            return Ok(true);
        }
        for (&(at, has_classes), (tally, classes)) in self.watched.iter().zip(&mut self.tallies) {
            let cell = cells.get(at);
            if !has_classes {
                tally.add(&cell, self.notation);
            } else if let Ok(class) = str::from_utf8(&cell)
                && !(class.is_empty()
                    || classes.contains(class)
                    || self.notation.is_named_marker(&cell))
            {
                classes.insert(class.into());
                check_classes(classes.len(), &self.file, at)?;
            }
        }
        Ok(true)
    }

    fn is_plausible(&mut self, record: &Record<'_>) -> bool {
        let cells: Cells<'_> = self.shape.split(record, &mut self.starts);
        // The last line of a quoted field ends with a quote that nothing opened.
        let is_tail =
            |at| matches!(cells.text[cells.range(at)], [first, .., b'"'] if first != b'"');
        self.shape.fault(record, cells).is_none() && !(0..cells.len()).any(is_tail)
    }
}
