//! JSON Lines, with one object a line, and files that are one JSON array of objects.

mod build;
mod document;
mod line;
mod shape;

use std::collections::HashSet;

use self::build::Node;
use self::document::{LoneObject, has_own_extension};
use self::shape::{MAX_KEYS, Shape};
use super::{Chunk, Fault, Field, Holds, OPTIONS, Table, Take};
use crate::error::Result;
use crate::source::text::decode_head;
use crate::source::text::records::{Record, Text};
use crate::source::text::spans::{self, Body, Scanner};
use crate::source::{BATCH_BYTES, IngestOptions, Probe, Request, SourceFile, Span, Survey};
use crate::source::{alike, notes};
use crate::value::tape::Tape;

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

impl Table for JsonLines {
    fn options(&self) -> &'static [&'static str] {
        OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        let Some(text) = decode_head(&probe.head) else { return false };
        let start = Vec::from_iter(text.into_iter().filter(|it| !it.is_ascii_whitespace()).take(3));
        has_own_extension(&probe.name)
            || matches!(start[..], [b'{', b'"' | b'}', ..] | [b'[', b'{', b'"' | b'}'])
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
        has_own_extension(&name)
            || is_part
            || (!notes::is_document(&name) && file.probe().is_ok_and(has_rows))
    }

    /// An array in a folder is rows only where no other file is, since it may be a list of classes.
    fn falls_back_on(&self, file: &SourceFile) -> bool {
        let head = file.probe().ok().and_then(|probe| decode_head(&probe.head));
        head.is_some_and(|head| document::is_array_of_objects(&head))
    }

    fn describe(&self, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
        let body = |file| document::body(Text::open(file, request.options)?);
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
        let lone = document::lone_object(request)?;
        let advice = lone.as_ref().map(|lone| &lone.advice[..]);
        if let Some(LoneObject { advice, is_refused: true }) = &lone {
            return Err(at.error(format!("{advice}; if it is a row, give --format jsonl")));
        }
        let mut spans = spans::scan(request, &bodies, |_| ShapeScanner::default(), merge)
            .map_err(|error| error.with_advice(advice))?;
        document::number_items(&bodies, &mut spans);
        let (mut fields, mut names) = (Vec::new(), HashSet::new());
        shape.fields(Vec::new(), None, &mut fields);
        fields.retain(|field| !field.path.is_empty());
        fields.iter_mut().for_each(|field| field.make_name_unique(&mut names));
        if fields.is_empty() {
            return Err(unreadable.unwrap_or_else(|| at.error("it has no row with a field")));
        }
        // A large column-oriented table would exceed a limit before `annotate` could warn of it.
        if let Some(advice) = advice {
            if fields.len() > MAX_KEYS {
                return Err(at.error(format!("it has {} fields: {advice}", fields.len())));
            }
            for field in fields.iter_mut().filter(|field| field.holds == Holds::Nested) {
                field.refusal =
                    Some(format!("it has more keys than the limit of {MAX_KEYS} ({advice})"));
            }
        }
        Ok((fields, spans))
    }

    fn annotate(&self, request: &Request<'_>, survey: &mut Survey) -> Result<()> {
        let Survey { columns, warnings, .. } = survey;
        let first = &request.files[0];
        if let Some(LoneObject { advice, .. }) = document::lone_object(request)? {
            warnings.push(format!("{}: {advice}", first.path.display()));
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
        let mut records = document::records(span, options)?;
        let (mut tape, mut before) = (Tape::default(), 0);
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
            let (place, reached) = (
                &|row: usize| document::place(span, before + row as u64, lines[row]),
                records.fraction(),
            );
            if lines.is_empty()
                || take(Chunk { values: root.finish(), faults, place, reached })?.is_break()
            {
                return Ok(());
            }
            before += lines.len() as u64;
        }
    }
}
