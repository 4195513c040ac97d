//! The survey of delimited files: their dialect, their preambles, and one scan of their rows.

use std::collections::{BTreeSet, HashSet};

use rayon::prelude::*;
use serde_json::json;

use super::header::{HeaderHints, Preamble, detect_preamble};
use super::plan::ColumnPlan;
use super::read::{Settings, Shape};
use super::sample::{Row, SampleSize, is_blank, sample};
use super::totals::{FileEnd, Tail, begins_with_total};
use super::usage::{self, Field, Usage};
use super::{advice, dialect};
use crate::error::{Count, Result};
use crate::source::classes::MAX_CLASSES;
use crate::source::fields::{find, range_ends};
use crate::source::partitions::Partitions;
use crate::source::shape::check_label_shape;
use crate::source::text::cells::Cells;
use crate::source::text::cells::SPACES;
use crate::source::text::counts::CellCounts;
use crate::source::text::delimiter::Dialect;
use crate::source::text::number::Notation;
use crate::source::text::records::{Record, Text};
use crate::source::text::spans::{self, Body, Scanner};
use crate::source::{Like, Quote, Request, SourceFile, Span, Survey};

const NO_ROWS: &str = "it holds no rows";
/// A file's last row is looked for in this many of its last bytes, since blank rows may follow it.
const TAIL_BYTES: u64 = 1 << 20;

pub(super) fn survey(request: &Request<'_>) -> Result<Survey> {
    check_label_shape(request.options)?;
    let (files, dialect, rows) = first_sample(request)?;
    let advice = advice::other_reading(request, &files[0], &rows, dialect);
    survey_table(request, files, dialect, &rows, advice.clone())
        .map_err(|error| error.with_advice(advice.as_deref()))
}

/// `rows` are the first of the first of `files`.
fn survey_table<'a>(
    request: &Request<'a>,
    files: &'a [SourceFile],
    dialect: Dialect<'a>,
    rows: &[Row],
    advice: Option<String>,
) -> Result<Survey> {
    let (options, delimiter) = (request.options, dialect.delimiter);
    let notation = dialect::notation(rows, request)?;
    let had_row_names = request.like.choices.contains_key("row_names");
    let had_header = request.like.choices.get("header").and_then(|header| header.as_bool());
    let as_labels = request.as_labels;
    let hints = HeaderHints {
        options,
        delimiter,
        notation: &notation,
        had_header,
        had_row_names,
        names: None,
        as_labels,
    };
    let first = detect_preamble(&files[0], rows, &hints)?;
    let header = first.names.as_deref();
    let hints = HeaderHints {
        had_header: Some(header.is_some()),
        had_row_names: first.has_row_names,
        names: header,
        ..hints
    };
    let (bodies, later_warning) = bodies(files, dialect, rows, &first, &hints)?;
    if bodies.is_empty() {
        let advice = if options.header.is_none() {
            "; give --header no if its last line is one"
        } else {
            ""
        };
        return Err(files[0].at().error(format!("{NO_ROWS} below its header{advice}")));
    }

    let partitions = Partitions::new(request, header.unwrap_or_default().to_vec())?;
    let request = &Request { options: &partitions.options, ..*request };
    let (width, rows) = (first.width, &rows[first.first_row..]);
    let filled = rows.iter().filter(|row| row.len() == width).map(|row| row.cells().trimmed_len());
    let least = filled.chain(header.map(<[_]>::len)).max().unwrap_or(width);
    let width =
        if ignores_trailing_fields(request, least) { least.max(1).min(width) } else { width };
    let shape = Shape { delimiter, least, width };
    let rows = Vec::from_iter(rows.iter().filter(|row| row.fits(least, width)));
    let mut fields = usage::fields(request, &first, width, &rows, &notation)?;
    let Found { spans, classes, mut warnings } =
        scan(request, &bodies, shape, &notation, &rows, &mut fields)?;

    let keys = request.as_labels.then(|| usage::unsorted_keys_warning(&fields, &rows)).flatten();
    let doubt = header.is_none().then(|| usage::label_warning(request, &fields, least)).flatten();
    let ColumnPlan { columns, runs, least, mut choices, warnings: more, coded } =
        ColumnPlan::new(request, fields, classes, least)?;
    let is_confirmed = header.is_some_and(|names| {
        (had_header == Some(true) && is_known(request, names))
            || (!first.has_row_names && is_named_by_option(request, names))
    });
    let header_warnings =
        first.warning.filter(|_| !is_confirmed).into_iter().chain(keys).chain(doubt);
    let header_warnings =
        header_warnings.chain(advice.iter().map(|it| format!("it was read as csv; {it}")));
    warnings
        .extend(header_warnings.map(|warning| format!("{}: {warning}", files[0].path.display())));
    warnings.extend(later_warning.into_iter().chain(more));
    if notation.mark == b',' && delimiter != b';' && options.decimal.is_none() {
        warnings.push("values such as 1,5 were read as numbers with a decimal comma; if they are lists, give --decimal . and --keep their field".into());
    }
    // Semicolons are mostly written where the comma is the decimal mark.
    if notation.mark == b'.' && delimiter == b';' && options.decimal.is_none() {
        warnings.extend(dialect::ambiguous_point_warning(&rows));
    }
    let mut chosen = serde_json::Map::from_iter([
        ("delimiter".into(), json!(dialect.written())),
        ("decimal".into(), json!(char::from(notation.mark))),
        ("header".into(), json!(header.is_some())),
        ("skip_rows".into(), json!(options.skip_rows.unwrap_or(first.skip_rows))),
        ("fields".into(), json!(width)),
    ]);
    chosen.extend((!dialect.has_quoting).then(|| ("quote".into(), json!(Quote::None))));
    chosen.extend(first.has_row_names.then(|| ("row_names".into(), json!(true))));
    chosen.extend(notation.markers().map(|markers| ("na".into(), json!(markers))));
    chosen.append(&mut choices);
    let advice = advice.or(first.advice);
    let settings = Settings {
        shape: Shape { least, ..shape },
        notation,
        names: first.names,
        runs,
        long_delimiter: dialect.long_delimiter.map(Into::into),
        quotes_are_text: !dialect.has_quoting,
        advice,
    };
    let (settings, choices) = (json!(settings), chosen);
    let mut survey =
        Survey { columns, settings, spans, choices, warnings, coded, ..Survey::default() };
    partitions.finish(request, &mut survey).map(|()| survey)
}

/// Whether a header shares a name with the earlier cache. For labels, the row count checks it
/// instead.
fn is_known(request: &Request<'_>, names: &[String]) -> bool {
    let Like { columns, choices, .. } = request.like;
    let earlier = columns.iter().flat_map(|column| column.fields.iter().chain([&column.name]));
    let earlier =
        earlier.map(String::as_str).chain(choices.get("label").and_then(|it| it.as_str()));
    let earlier = HashSet::<_>::from_iter(earlier.map(str::to_lowercase));
    request.as_labels || names.iter().any(|name| earlier.contains(&name.to_lowercase()))
}

/// Whether an option gives a field by one of a header's names, and not by what could be an index.
fn is_named_by_option(request: &Request<'_>, names: &[String]) -> bool {
    let options = request.options;
    let single = [&options.label, &options.on, &options.files].into_iter().flatten();
    let lists = [&options.keep, &options.drop, &options.categorical].into_iter().flatten();
    let mut by_name = single.chain(lists).filter(|it| it.trim().parse::<isize>().is_err());
    by_name.any(|wanted| find(names, wanted).is_ok())
}

/// Whether empty fields after the first `filled` must be ignored: an option counts fields from the
/// end, or an earlier cache had exactly that many.
fn ignores_trailing_fields(request: &Request<'_>, filled: usize) -> bool {
    let options = request.options;
    let wanted = [options.label.as_slice(), &options.keep, &options.drop, &options.categorical];
    let is_negative = |field: &str| field.trim().parse::<isize>().is_ok_and(|at| at < 0);
    let is_from_end = |field: &String| {
        is_negative(field)
            || range_ends(field).is_some_and(|ends| ends.into_iter().any(is_negative))
    };
    wanted.into_iter().flatten().any(is_from_end)
        || request.like.choices.get("fields").is_some_and(|it| *it == filled)
}

/// Skips empty files, and returns the rest with the first one's dialect and sample.
fn first_sample<'a>(request: &Request<'a>) -> Result<(&'a [SourceFile], Dialect<'a>, Vec<Row>)> {
    for (at, file) in request.files.iter().enumerate() {
        let text = Text::open(file, request.options)?;
        let start = text.start_after(request.options.skip_rows)?;
        let dialect = dialect::choose(text, start, request)?;
        let rows = sample(text, start, dialect, SampleSize::FULL)?;
        if !rows.is_empty() {
            return Ok((&request.files[at..], dialect, rows));
        }
    }
    Err(request.files[0].at().error(NO_ROWS))
}

/// Where each file's rows begin, and the first warning about a later file's preamble. Any file may
/// have titles or a header, but headers must agree.
fn bodies<'a>(
    files: &'a [SourceFile],
    dialect: Dialect<'a>,
    rows: &[Row],
    first: &Preamble,
    hints: &HeaderHints<'a>,
) -> Result<(Vec<Body<'a>>, Option<String>)> {
    let options = hints.options;
    let body = |(at, file): (usize, &'a SourceFile)| {
        let text = Text::open(file, options)?.delimited(dialect);
        // A sample that ends with the header may have been cut short there.
        let body = |rows: &[Row], preamble: &Preamble| -> Result<_> {
            match (rows.get(preamble.first_row), rows.last()) {
                (None, Some(header)) => Ok(sample(text, header.start, dialect, SampleSize::PAIR)?
                    .get(1)
                    .map(|row| row.start)),
                (row, _) => Ok(row.map(|row| row.start)),
            }
            .map(|start| start.map(|start| Body { text, start }))
        };
        if at == 0 {
            return Ok((body(rows, first)?, None));
        }
        let rows = sample(text, text.start_after(options.skip_rows)?, dialect, SampleSize::SMALL)?;
        if rows.is_empty() {
            return Ok((None, None));
        }
        let preamble = detect_preamble(file, &rows, hints)?;
        if let Some((ours, theirs)) = preamble.names.as_ref().zip(first.names.as_ref()) {
            let name = |names: &[String], at: usize| names.get(at).map(|name| name.to_lowercase());
            if let Some(at) =
                (0..ours.len().max(theirs.len())).find(|&at| name(ours, at) != name(theirs, at))
            {
                let [ours, theirs] = [ours, theirs]
                    .map(|names| names.get(at).map_or("nothing".into(), |it| format!("{it:?}")));
                return Err(file.at().line(preamble.skip_rows + 1).field(at).error(format!(
                    "its header has {ours} where that of {} has {theirs}; the files of one ingest need the same fields in the same order",
                    files[0].path.display()
                )));
            }
        }
        let warning = match (&preamble.names, &first.names) {
            (Some(_), Some(_)) => None,
            (Some(_), None) => Some(format!(
                "line {} was left out as a header, though {} has none; give --header no if it is a row",
                preamble.skip_rows + 1,
                files[0].path.display()
            )),
            (None, _) => preamble.warning.clone(),
        };
        Ok((
            body(&rows, &preamble)?,
            warning.map(|warning| format!("{}: {warning}", file.path.display())),
        ))
    };
    let found: Vec<Result<_>> = files.par_iter().enumerate().map(body).collect();
    let (bodies, header_warnings): (Vec<_>, Vec<_>) = found.into_iter().collect::<Result<_>>()?;
    Ok((bodies.into_iter().flatten().collect(), header_warnings.into_iter().flatten().next()))
}

/// What the scan found, besides the scanned fields' counts.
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
    sample: &[&Row],
    fields: &mut [Field],
) -> Result<Found> {
    let scanned = fields.iter().enumerate().filter(|(_, field)| field.is_scanned);
    let scanned = Vec::from_iter(scanned.map(|(at, field)| (at, field.usage == Usage::Classes)));
    let mut found = Found { classes: vec![BTreeSet::new(); fields.len()], ..Found::default() };
    scanned.iter().for_each(|&(at, _)| fields[at].counts = CellCounts::default());
    let long_delimiter = bodies[0].text.dialect.and_then(|dialect| dialect.long_delimiter);
    let scanner = |body: &Body<'_>| FieldScanner {
        file: body.text.file.clone(),
        long_delimiter,
        shape,
        notation,
        scanned: &scanned,
        cell_counts: vec![Default::default(); scanned.len()],
        starts: Vec::new(),
        anomalies: Anomalies::default(),
        rows: 0,
        tail: Tail::default(),
        tail_start: body.text.len().map_or(0, |len| len.saturating_sub(TAIL_BYTES)),
    };
    let (mut anomalies, mut end) =
        (Anomalies::<String>::default(), FileEnd::new(bodies[0].text.file, true));
    let totals = |end: &FileEnd| end.totals(sample, notation).map(|at| at.to_string());
    found.spans = spans::scan(request, bodies, scanner, |found_in_piece, body, lines_before| {
        for (&(at, _), (counts, classes)) in scanned.iter().zip(found_in_piece.cell_counts) {
            fields[at].counts.merge(&counts);
            found.classes[at].extend(classes);
            check_classes(found.classes[at].len(), body.text.file, at)?;
        }
        let place = |line| body.text.file.at().line(lines_before + line).to_string();
        if end.file.path != body.text.file.path {
            let ended = std::mem::replace(&mut end, FileEnd::new(body.text.file, false));
            anomalies.total = anomalies.total.take().or_else(|| totals(&ended));
        }
        end.extend(
            found_in_piece.rows,
            found_in_piece.tail.into_rows(shape.delimiter, lines_before),
        );
        anomalies.bare_rows += found_in_piece.anomalies.bare_rows;
        anomalies.total = anomalies.total.take().or(found_in_piece.anomalies.total.map(place));
        anomalies.joined = anomalies.joined.take().or(found_in_piece.anomalies.joined.map(place));
        Ok(())
    })?;
    let Anomalies { bare_rows, total, joined } = anomalies;
    let bare = Count(bare_rows, "row");
    found.warnings.extend([
        (bare_rows > 0).then(|| format!("{bare} of bare delimiters {} left out as blank", bare.agree("was", "were"))),
        total.or_else(|| totals(&end)).map(|at| format!("{at}: this looks like a row of totals, and it is in the cache as a row like any other; unless it is one, delete it from the file")),
        joined.map(|at| format!("{at}: a quoted field joins lines that each look like a row; if its quotes are only text, give --quote none")),
    ].into_iter().flatten());
    Ok(found)
}

fn check_classes(count: usize, file: &SourceFile, field: usize) -> Result<()> {
    if count > MAX_CLASSES {
        let problem = format!(
            "it has more than {MAX_CLASSES} different values, the limit for classes; --keep it as text, or give --min-count or --hash"
        );
        return Err(file.at().field(field).error(problem));
    }
    Ok(())
}

/// Rows that parsed, but perhaps not as their author meant. `P` is a line number or a location.
#[derive(Default)]
struct Anomalies<P> {
    bare_rows: u64,
    total: Option<P>,
    /// Where a quoted field may have swallowed rows.
    joined: Option<P>,
}

/// Scans one piece of a file.
struct FieldScanner<'a> {
    file: SourceFile,
    shape: Shape,
    long_delimiter: Option<&'a str>,
    notation: &'a Notation,
    /// The fields to parse, and whether their values are classes.
    scanned: &'a [(usize, bool)],
    cell_counts: Vec<(CellCounts, HashSet<String>)>,
    starts: Vec<u32>,
    anomalies: Anomalies<u64>,
    rows: u64,
    tail: Tail,
    /// The offset from which records may be the file's last.
    tail_start: u64,
}

impl FieldScanner<'_> {
    /// Whether the lines of a record look like rows. Text with commas, semicolons or spaces is
    /// seldom written without quoting, and may well have those in every line.
    fn joins_rows(&self, record: &[u8]) -> bool {
        let Shape { delimiter, least, width } = self.shape;
        if let Some(long) = self.long_delimiter {
            // Only those inside quotes are still there.
            return memchr::memmem::find_iter(record, long).count() + 1 >= least;
        }
        let mut lines =
            record.split(|byte| b"\r\n".contains(byte)).filter(|it| !it.trim_ascii().is_empty());
        let is_row =
            |line| (least..=width).contains(&(memchr::memchr_iter(delimiter, line).count() + 1));
        ![b',', b';', SPACES].contains(&delimiter) && lines.all(is_row)
    }

    /// Scans a record, and says whether it counts as a row.
    fn scan(&mut self, record: &Record<'_>) -> Result<bool> {
        let (bytes, shape) = (record.bytes(), self.shape);
        if begins_with_total(bytes, shape.delimiter) {
            self.anomalies.total.get_or_insert(record.line);
        }
        if record.inner_line_ends > 0 && self.joins_rows(bytes) {
            self.anomalies.joined.get_or_insert(record.line);
        }
        let may_be_blank = [shape.delimiter, b' ', b'\t', b'"'].contains(&bytes[0]);
        if self.scanned.is_empty() && !may_be_blank {
            return Ok(true);
        }
        let cells = shape.split(record, &mut self.starts);
        if may_be_blank && is_blank(cells) {
            self.anomalies.bare_rows += u64::from(cells.len() > 1);
            return Ok(false);
        }
        if shape.split_error(record, cells).is_some() {
            return Ok(true);
        }
        for (&(at, has_classes), (counts, classes)) in
            self.scanned.iter().zip(&mut self.cell_counts)
        {
            let cell = cells.get(at);
            if !has_classes {
                counts.add(&cell, self.notation);
            } else if let Ok(class) = str::from_utf8(&cell)
                && !(class.is_empty()
                    || classes.contains(class)
                    || self.notation.is_custom_marker(&cell))
            {
                classes.insert(class.into());
                check_classes(classes.len(), &self.file, at)?;
            }
        }
        Ok(true)
    }
}

impl Scanner for FieldScanner<'_> {
    fn visit(&mut self, record: &Record<'_>) -> Result<bool> {
        let is_row = self.scan(record)?;
        self.rows += u64::from(is_row);
        if is_row && record.offset + record.range.len() as u64 >= self.tail_start {
            self.tail.push(record);
        }
        Ok(is_row)
    }

    fn is_plausible(&mut self, record: &Record<'_>) -> bool {
        let cells: Cells<'_> = self.shape.split(record, &mut self.starts);
        // The last line of a quoted field ends with a quote that nothing opened.
        let is_tail =
            |at| matches!(cells.text[cells.range(at)], [first, .., b'"'] if first != b'"');
        self.shape.split_error(record, cells).is_none() && !(0..cells.len()).any(is_tail)
    }
}
