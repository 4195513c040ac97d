//! Plain text, by line, paragraph or file.

use serde::Deserialize;
use serde_json::json;

use super::builder::Builder;
use super::framing::Framing;
use super::records::{Record, Text};
use super::spans::{self, Body, STEP_BYTES, Scanner};
use super::{NOT_UTF8, decode_head, is_binary, may_hold_rows};
use crate::error::Result;
use crate::schema::{Column, DType, Kind};
use crate::source::shape::check_label_shape;
use crate::source::{Format, Probe, Recipe, Request, Sink, SourceFile, Span, Survey, TextRow};
use crate::value::arrow::record_batch;

/// How much of a file is looked at to tell text from other bytes.
const HEAD_BYTES: u64 = 4096;

pub(crate) struct PlainText;

/// Every record is a row.
struct RowCounter;

impl Scanner for RowCounter {
    fn visit(&mut self, _: &Record<'_>) -> Result<bool> {
        Ok(true)
    }
}

fn framing(row: TextRow) -> Framing {
    match row {
        TextRow::Line => Framing::EveryLine,
        TextRow::Paragraph => Framing::Paragraph,
        TextRow::File => Framing::Whole,
    }
}

/// Fails for a file that is binary, unless its encoding was named. UTF-16 is often valid UTF-8.
fn check_head(text: Text<'_>) -> Result<()> {
    if text.options.encoding.is_none() && is_binary(&text.head(0..HEAD_BYTES)?) {
        return Err(text.file.at().error(
            "it is not text; leave it out of the sources, or name its --encoding, such as utf-16le or utf-8",
        ));
    }
    Ok(())
}

fn add(text: Text<'_>, record: &Record<'_>, to: &mut Builder) -> Result<()> {
    let row = str::from_utf8(record.bytes());
    to.push_text(row.map_err(|_| text.file.at().line(record.line).error(NOT_UTF8))?);
    Ok(())
}

/// Reads a file as one row, which it is even if it is empty.
fn read_file(text: Text<'_>, recipe: &Recipe, sink: &mut dyn Sink) -> Result<()> {
    let (mut records, mut to) =
        (text.records(0..u64::MAX, 1)?, Builder::new(&recipe.columns[0], 0));
    let record = records.next()?;
    match check_head(text).and_then(|()| record.map_or(Ok(()), |it| add(text, &it, &mut to))) {
        Err(error) => sink.bad_row(0, error),
        Ok(()) => {
            to.end_row();
            sink.rows(record_batch(&recipe.columns, [to.finish()])?)
        }
    }
}

impl Format for PlainText {
    fn options(&self) -> &'static [&'static str] {
        &["row", "encoding"]
    }

    /// Any text could be a table of one field, so this format is only read when it is named.
    fn recognises(&self, _: &Probe) -> bool {
        false
    }

    fn wants(&self, file: &SourceFile) -> bool {
        let is_table = [".csv", ".tsv", ".jsonl"].iter().any(|end| file.name().ends_with(end));
        may_hold_rows(file) && !is_table
    }

    /// A folder of nothing but Markdown or code is a corpus of those.
    fn falls_back_on(&self, file: &SourceFile) -> bool {
        file.probe().is_ok_and(|probe| probe.head.is_empty() || decode_head(&probe.head).is_some())
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let options = request.options;
        check_label_shape(options)?;
        let earlier = || TextRow::deserialize(request.like.choices.get("row")?).ok();
        let row = options.row.or_else(earlier).unwrap_or(TextRow::Line);
        let spans = if row == TextRow::File {
            request.files.iter().map(|file| Span { rows: Some(1), ..Span::whole(file) }).collect()
        } else {
            let body = |file| {
                let text = Text::open(file, options)?.framed(framing(row));
                check_head(text).map(|()| Body { text, start: (0, 1) })
            };
            let bodies = request.files.iter().map(body).collect::<Result<Vec<_>>>()?;
            spans::scan(request, &bodies, |_| RowCounter, |_, _, _| Ok(()))?
        };
        if spans.iter().all(|span| span.rows == Some(0)) {
            return Err(request.files[0].at().error("it holds no text"));
        }
        let columns = vec![Column::new("text", Kind::Text, DType::U8, &[])];
        let choices = [("row".into(), json!(row))].into_iter().collect();
        Ok(Survey { columns, settings: json!(row), spans, choices, ..Survey::default() })
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let row = recipe.settings()?;
        let text = Text::open(&span.file, &recipe.options)?.framed(framing(row));
        if row == TextRow::File {
            return read_file(text, recipe, sink);
        }
        spans::read(text, recipe, span, STEP_BYTES, sink, |record, _, builders| {
            add(text, record, &mut builders[0]).map(|()| true)
        })
    }
}
