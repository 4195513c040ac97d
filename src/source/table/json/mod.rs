//! JSON Lines: one object a line.

mod build;
mod line;
mod shape;

use std::collections::HashSet;

use serde::de::IgnoredAny;

use self::build::Node;
use self::shape::{MAX_KEYS, Shape};
use super::{Chunk, Fault, Field, Holds, OPTIONS, Table, Take};
use crate::error::Result;
use crate::source::alike;
use crate::source::text::decode_head;
use crate::source::text::records::{Record, Text};
use crate::source::text::spans::{self, Body, Scanner};
use crate::source::{BATCH_BYTES, IngestOptions, Probe, Request, SourceFile, Span, Survey};
use crate::value::tape::{Kind, Tape};

const WHOLE_TABLE_HINT: &str = "the file is one object, and so one row; if it is a whole table, save it \
                           with pandas' to_json(orient=\"records\", lines=True)";

pub(crate) struct JsonLines;

#[derive(Default)]
struct ShapeScanner {
    tape: Tape,
    shape: Shape,
    /// The first line that cannot be parsed, and why.
    unreadable: Option<(u64, String)>,
}

impl Scanner for ShapeScanner {
    fn visit(&mut self, record: &Record<'_>) -> Result<bool> {
        match self.tape.parse(record.bytes()) {
            Ok(Some(row)) => self.shape.add(row),
            Ok(None) => return Ok(false),
            Err(problem) => drop(self.unreadable.get_or_insert((record.line, problem))),
        }
        Ok(true)
    }
}

fn has_own_extension(name: &str) -> bool {
    [".jsonl", ".ndjson", ".jsonlines"].iter().any(|end| name.ends_with(end))
}

/// Fails for a file that is one JSON document, since single lines of it might parse as rows.
fn check_start(text: Text<'_>) -> Result<()> {
    let mut records = text.records(0..u64::MAX, 1)?;
    while let Some(record) = records.next()? {
        let (what, command) = match record.bytes().trim_ascii() {
            [] => continue,
            [b'[', ..] => ("it is a JSON array", "jq -c '.[]'"),
            [b'{'] | [b'{', .., b',' | b'[' | b'{']
                if serde_json::from_slice::<IgnoredAny>(record.bytes())
                    .is_err_and(|it| it.is_eof()) =>
            {
                ("its objects are spread over several lines", "jq -c .")
            }
            _ => break,
        };
        let problem =
            format!("{what}, and JSON Lines has one object a line; convert it with `{command}`");
        return Err(text.file.at().line(record.line).error(problem));
    }
    Ok(())
}

/// Whether a file is one object of objects or lists, as a table is when it is saved by columns.
fn may_be_column_oriented(text: Text<'_>) -> Result<bool> {
    let (mut records, mut tape, mut found) =
        (text.records(0..u64::MAX, 1)?, Tape::default(), false);
    let is_column = |kind| matches!(kind, Kind::Object | Kind::List);
    while let Some(record) = records.next()? {
        match tape.parse(record.bytes()) {
            Ok(None) => {}
            Ok(Some(row)) if !found && row.members().all(|it| is_column(it.1.kind())) => {
                found = true
            }
            _ => return Ok(false),
        }
    }
    Ok(found)
}

impl Table for JsonLines {
    fn options(&self) -> &'static [&'static str] {
        OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        let Some(text) = decode_head(&probe.head) else { return false };
        let start = Vec::from_iter(text.into_iter().filter(|it| !it.is_ascii_whitespace()).take(3));
        has_own_extension(&probe.name)
            || matches!(start[..], [b'{', b'"' | b'}', ..] | [b'[', b'{', b'"'])
            || (probe.name.ends_with(".json") && matches!(start[..], [b'[' | b'{', ..]))
    }

    /// A file of one object in a folder is metadata for the dataset or an image, and is not a row.
    fn wants(&self, file: &SourceFile) -> bool {
        let has_rows = |probe: Probe| {
            let text = decode_head(&probe.head).unwrap_or_default();
            text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"{")).nth(1).is_some()
        };
        let name = file.name();
        let is_part = name.starts_with("part-") && name.ends_with(".json");
        has_own_extension(&name) || is_part || file.probe().is_ok_and(has_rows)
    }

    fn describe(&self, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
        let body = |file| {
            let text = Text::open(file, request.options)?;
            check_start(text).map(|()| Body { text, start: (0, 1) })
        };
        let bodies = request.files.iter().map(body).collect::<Result<Vec<_>>>()?;
        let (mut shape, mut unreadable, at) = (Shape::default(), None, request.files[0].at());
        let merge = |found: ShapeScanner, body: &Body<'_>, lines_before: u64| {
            shape.merge(found.shape);
            if let Some((line, problem)) = found.unreadable {
                unreadable
                    .get_or_insert(body.text.file.at().line(line + lines_before).error(problem));
            }
            if shape.has_too_many_keys() {
                return Err(body
                    .text
                    .file
                    .at()
                    .error(format!("its rows have more keys than the limit of {MAX_KEYS}")));
            }
            Ok(())
        };
        let spans = spans::scan(request, &bodies, |_| ShapeScanner::default(), merge)?;
        let (mut fields, mut names) = (Vec::new(), HashSet::new());
        shape.fields(Vec::new(), None, &mut fields);
        fields.retain(|field| !field.path.is_empty());
        fields.iter_mut().for_each(|field| field.make_name_unique(&mut names));
        if fields.is_empty() {
            return Err(unreadable.unwrap_or_else(|| at.error("it has no row with a field")));
        }
        // A large column-oriented table would exceed a limit before `annotate` could warn of it.
        if may_be_column_oriented(bodies[0].text)? {
            if fields.len() > MAX_KEYS {
                return Err(at.error(format!("it has {} fields: {WHOLE_TABLE_HINT}", fields.len())));
            }
            for field in fields.iter_mut().filter(|field| field.holds == Holds::Nested) {
                field.refusal = Some(format!(
                    "it has more keys than the limit of {MAX_KEYS} ({WHOLE_TABLE_HINT})"
                ));
            }
        }
        Ok((fields, spans))
    }

    fn annotate(&self, request: &Request<'_>, survey: &mut Survey) -> Result<()> {
        let Survey { columns, warnings, .. } = survey;
        let first = &request.files[0];
        if may_be_column_oriented(Text::open(first, request.options)?)? {
            warnings.push(format!("{}: {WHOLE_TABLE_HINT}", first.path.display()));
        }
        let keys = columns.iter().flat_map(|it| it.fields.iter().chain([&it.name]));
        warnings.extend(alike::pair(keys).map(|[one, other]| {
            format!("{one:?} and {other:?} are two fields; if they are one, spell them alike")
        }));
        Ok(())
    }

    fn read(
        &self,
        options: &IngestOptions,
        span: &Span,
        fields: &[Field],
        take: &mut Take<'_>,
    ) -> Result<()> {
        let mut records = Text::open(&span.file, options)?.records_of(span)?;
        let mut tape = Tape::default();
        loop {
            let (mut root, mut lines, mut faults, mut bytes) =
                (Node::for_fields(fields), Vec::new(), Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some(record) = records.next()?
            {
                let (row, mut problem) = (lines.len(), None);
                match tape.parse(record.bytes()) {
                    Ok(None) => continue,
                    Ok(Some(object)) => root.add(object, &mut problem),
                    Err(problem) => {
                        root.add_null();
                        faults.push(Fault { row, field: None, problem });
                    }
                }
                faults.extend(problem.map(|(field, problem)| Fault {
                    row,
                    field: Some(field),
                    problem,
                }));
                lines.push(record.line);
                // A field that a row lacks still takes memory.
                bytes += record.bytes().len() + fields.len() * size_of::<u64>();
            }
            let (place, reached) =
                (&|row: usize| span.file.at().line(lines[row]), records.fraction());
            if lines.is_empty()
                || take(Chunk { values: root.finish(), faults, place, reached })?.is_break()
            {
                return Ok(());
            }
        }
    }
}
