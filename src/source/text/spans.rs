//! Splits text into spans in parallel, and reads one span into batches.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::builder::Builder;
use super::framing::{Framing, guess_json_item};
use super::records::{Record, Records, Text};
use crate::error::Result;
use crate::source::{BATCH_BYTES, Recipe, Request, Sink, Span};
use crate::value::arrow::record_batch;

const MIN_SPAN_BYTES: u64 = 256;
/// How many pieces each thread scans before the results are merged.
const PIECES_PER_THREAD: usize = 16;
/// How many records a scan skips in search of one that does not seem to be inside a quoted field.
const MAX_IMPLAUSIBLE_RECORDS: usize = 1000;
/// How much of a piece is searched for an item of a JSON array.
const JSON_GUESS_BYTES: u64 = 1 << 20;
/// Progress is reported, and the batch's size checked, after this much text.
pub(super) const STEP_BYTES: u64 = 64 << 10;

/// The part of a file that holds rows.
#[derive(Clone, Copy)]
pub(crate) struct Body<'a> {
    pub(crate) text: Text<'a>,
    /// Its offset and line.
    pub(crate) start: (u64, u64),
}

#[derive(Serialize, Deserialize)]
struct Detail {
    line: u64,
    /// Whether the span holds its file's first row.
    is_first: bool,
}

impl<'a> Text<'a> {
    /// The records of a span that [`scan`] gave.
    pub(crate) fn records_of(self, span: &Span) -> Result<Records<'a>> {
        self.records(span.range.clone(), span.detail::<Detail>()?.line)
    }
}

impl Body<'_> {
    fn span(&self, (start, line): (u64, u64), end: u64, rows: u64) -> Span {
        let file = self.text.file.clone();
        let bytes = if self.text.len().is_some() { end - start } else { file.size };
        let detail = json!(Detail { line, is_first: start == self.start.0 });
        // A stream is read to its very end, where its checksum is tested.
        Span {
            file,
            range: start..self.text.len().map_or(u64::MAX, |_| end),
            bytes,
            rows: Some(rows),
            detail,
            paired: None,
        }
    }
}

/// What a format looks for in one piece of a file.
pub(crate) trait Scanner: Send {
    /// Scans a record, and says whether it counts as a row, good or bad.
    fn visit(&mut self, record: &Record<'_>) -> Result<bool>;

    /// Whether this looks like a row, and not like lines from inside a quoted field.
    fn is_plausible(&mut self, _: &Record<'_>) -> bool {
        true
    }
}

/// What a scan of one piece found.
struct Scanned<S> {
    scanner: S,
    range: Range<u64>,
    rows: u64,
    lines: u64,
}

/// The records of a body that begin within a range of offsets.
struct Piece<'a> {
    body: &'a Body<'a>,
    range: Range<u64>,
}

impl Piece<'_> {
    fn scan<S: Scanner>(
        &self,
        request: &Request<'_>,
        mut scanner: S,
        (start, line): (u64, u64),
    ) -> Result<Scanned<S>> {
        let text = self.body.text;
        let mut records = text.records(start..self.range.end, line)?;
        let (mut rows, mut counted) = (0, 0);
        while let Some(record) = records.next()? {
            rows += u64::from(scanner.visit(&record)?);
            if text.len().is_none() && rows % 1024 == 0 {
                let done = (records.fraction() * text.file.size as f64) as u64;
                request.advance(done.saturating_sub(std::mem::replace(&mut counted, done)))?;
            }
        }
        let (end, last_line) = records.position();
        Ok(Scanned { scanner, range: start..end, rows, lines: last_line - line })
    }

    /// Where its first record probably begins. Only the scan of the piece before can be sure.
    fn guess_start(&self, scanner: &mut impl Scanner) -> Option<u64> {
        if self.range.start == self.body.start.0 {
            return Some(self.range.start);
        }
        let mut lines = self.body.text;
        if lines.framing == Some(Framing::JsonItem) {
            let (from, to) = (self.range.start - 1, self.range.end);
            let text = lines.head(from..to.min(from + JSON_GUESS_BYTES)).ok()?;
            return guess_json_item(&text).map(|start| from + start as u64);
        }
        lines.dialect = None;
        let mut cut = lines.records(self.range.start - 1..self.range.start, 0).ok()?;
        while cut.next().ok()?.is_some() {}
        let start = cut.position().0;
        if self.body.text.has_quoting() {
            let mut records = self.body.text.records(start..self.range.end, 0).ok()?;
            for _ in 0..MAX_IMPLAUSIBLE_RECORDS {
                match records.next().ok()? {
                    Some(record) if scanner.is_plausible(&record) => return Some(record.offset),
                    Some(_) => {}
                    None => break,
                }
            }
        }
        Some(start)
    }
}

/// Cuts the bodies into spans. `merge` gets each span's scanner in order, with the number to add
/// to the lines that it saw.
///
/// Pieces are scanned in parallel from guessed starts. One whose guess proves wrong is scanned
/// again, so the result is that of a single pass.
pub(crate) fn scan<S: Scanner>(
    request: &Request<'_>,
    bodies: &[Body<'_>],
    scanner: impl Fn(&Body<'_>) -> S + Sync,
    mut merge: impl FnMut(S, &Body<'_>, u64) -> Result<()>,
) -> Result<Vec<Span>> {
    let step = request.span_bytes.max(MIN_SPAN_BYTES);
    let mut pieces = bodies.iter().flat_map(|body| {
        let (end, step) = body.text.len().map_or((u64::MAX, u64::MAX), |len| (len, step));
        let starts = (body.start.0..end).step_by(step as usize);
        starts.map(move |start| Piece { body, range: start..start.saturating_add(step).min(end) })
    });
    let (mut spans, mut next) = (Vec::new(), (0, 0));
    loop {
        let wave =
            Vec::from_iter(pieces.by_ref().take(PIECES_PER_THREAD * rayon::current_num_threads()));
        let Some(first) = wave.first() else { return Ok(spans) };
        let is_covered = |piece: &Piece<'_>| {
            let continues_body =
                first.range.start != first.body.start.0 && std::ptr::eq(piece.body, first.body);
            continues_body && piece.range.end <= next.0
        };
        let guess = |piece: &Piece<'_>| {
            let mut scanner =
                Some(piece).filter(|it| !is_covered(it)).map(|it| scanner(it.body))?;
            let start = piece.guess_start(&mut scanner)?;
            piece.scan(request, scanner, (start, 0)).ok()
        };
        let guesses: Vec<_> = wave.par_iter().with_max_len(1).map(guess).collect();
        for (piece @ Piece { body, range }, guessed) in wave.iter().zip(guesses) {
            if range.start == body.start.0 {
                next = body.start;
            }
            request.advance(body.text.len().map_or(0, |_| range.end - range.start))?;
            if next.0 >= range.end {
                continue;
            }
            let (scanned, lines_before) = match guessed.filter(|it| it.range.start == next.0) {
                Some(scanned) => (scanned, next.1),
                None => (piece.scan(request, scanner(body), next)?, 0),
            };
            merge(scanned.scanner, body, lines_before)?;
            spans.push(body.span(next, scanned.range.end, scanned.rows));
            next = (scanned.range.end, next.1 + scanned.lines);
        }
    }
}

/// Reads a span. `add` puts a record's values in the builders, one for each column, and says
/// whether it was a row. It is told whether the record may be its file's first row. The batch's
/// size is checked after each `step_bytes` of text.
pub(super) fn read(
    text: Text<'_>,
    recipe: &Recipe,
    span: &Span,
    step_bytes: u64,
    sink: &mut dyn Sink,
    mut add: impl FnMut(&Record<'_>, bool, &mut [Builder]) -> Result<bool>,
) -> Result<()> {
    let (mut records, is_first) = (text.records_of(span)?, span.detail::<Detail>()?.is_first);
    // The first column is `data`, if there is one. Capacity that stays unused is never paged in.
    let capacity = span.bytes.saturating_mul(2).min(BATCH_BYTES as u64 / 8 * 9) as usize;
    let fresh = || {
        let columns = recipe.columns.iter().enumerate();
        Vec::from_iter(
            columns.map(|(at, column)| Builder::new(column, if at == 0 { capacity } else { 0 })),
        )
    };
    let batch = |builders: &mut [Builder]| {
        record_batch(&recipe.columns, builders.iter_mut().map(Builder::finish))
    };
    let (mut builders, mut row, mut last_check) = (fresh(), 0, span.range.start);
    while let Some(record) = records.next()? {
        let offset = record.offset + record.range.len() as u64;
        match add(&record, is_first && row == 0, &mut builders) {
            Ok(false) => continue,
            Ok(true) => builders.iter_mut().for_each(Builder::end_row),
            Err(error) => {
                builders.iter_mut().for_each(Builder::abandon_row);
                sink.bad_row(row, error)?;
            }
        }
        row += 1;
        if offset - last_check >= step_bytes {
            last_check = offset;
            sink.reached(records.fraction())?;
            if builders.iter().map(Builder::bytes).sum::<usize>() >= BATCH_BYTES {
                sink.rows(batch(&mut builders)?)?;
                builders = fresh();
            }
        }
    }
    let last = batch(&mut builders)?;
    if last.num_rows() > 0 { sink.rows(last) } else { Ok(()) }
}
