//! MXNet's image lists: on each line an id, one label or more, and a path.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::labels::{self, LabelSummary, MAX_LABELS};
use super::lines::each_line;
use super::rows::{Row, Rows};
use super::storing::ImageEncoding;
use super::{chosen_columns, folder, text_column};
use crate::error::{Error, Result};
use crate::schema::{Column, DType};
use crate::source::fields::Purpose;
use crate::source::text::{NOT_UTF8, preview};
use crate::source::{
    Format, IngestOptions, Like, OnError, Probe, Recipe, Request, Sink, SourceFile, Span, Survey,
};

const FIX_OR_SKIP: &str = "mend it, or leave such lines out with --on-error skip";

pub(crate) struct Lst;

/// One line.
struct Entry<'a> {
    id: u64,
    labels: Vec<f64>,
    path: &'a str,
}

/// What a span holds.
#[derive(Serialize, Deserialize)]
enum Detail {
    /// A whole list, whose images are not wanted.
    List,
    /// An image file, and its line.
    Image(String),
    /// A line of a list, and what is wrong with it.
    Bad(u64, String),
}

impl<'a> Entry<'a> {
    fn parse(line: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(line).map_err(|_| NOT_UTF8)?;
        let malformed = || {
            let line = preview(line);
            format!(
                "expected an id, labels and a path with tabs between them, found {line}; {FIX_OR_SKIP}"
            )
        };
        let (mut numbers, path) = split(text);
        let id = numbers.next().and_then(id).ok_or_else(malformed)?;
        let labels = numbers.take(MAX_LABELS + 1).map(label).collect::<Result<Vec<_>, _>>()?;
        match labels.len() {
            0 => Err(malformed()),
            1..=MAX_LABELS => Ok(Self { id, labels, path }),
            _ => Err(format!("it has more than {MAX_LABELS} labels")),
        }
    }

    fn cell(&self, column: &Column) -> Result<Vec<u8>, String> {
        match &column.name[..] {
            "id" => Ok(self.id.to_le_bytes().into()),
            "path" => Ok(self.path.into()),
            _ => labels::cell(column, &self.labels),
        }
    }

    fn image(&self, root: &Path) -> Result<SourceFile, String> {
        // A list that was made on Windows has backslashes.
        let found = SourceFile::stat(&root.join(self.path)).or_else(|error| {
            SourceFile::stat(&root.join(self.path.replace('\\', "/"))).map_err(|_| error)
        });
        found.map_err(|error| {
            format!("{error}; paths start at the list's folder, or at the one that --root names")
        })
    }
}

/// The folder at which a list's paths start.
fn root<'a>(list: &'a SourceFile, options: &'a IngestOptions) -> &'a Path {
    options.root.as_deref().or(list.path.parent()).unwrap_or(&list.path)
}

/// A line's numbers and its path. With no tabs, the path begins at the first word that is not a
/// number, or else is the last.
fn split(text: &str) -> (Box<dyn Iterator<Item = &str> + '_>, &str) {
    if let Some((numbers, path)) = text.rsplit_once('\t') {
        return (Box::new(numbers.split('\t').map(unquoted)), unquoted(path));
    }
    let mut path = text;
    while let Some((word, after)) = path.split_once(' ')
        && (word.is_empty() || word.parse::<f64>().is_ok())
    {
        path = after;
    }
    (Box::new(text[..text.len() - path.len()].split_whitespace()), path)
}

/// A field without the spaces or quotes that a spreadsheet puts round it.
fn unquoted(field: &str) -> &str {
    let field = field.trim();
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field)
}

/// A whole number, which a table of floats writes as `7.0`.
fn id(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn label(text: &str) -> Result<f64, String> {
    let preview = || preview(text.as_bytes());
    match text.parse::<f64>() {
        Ok(label) if label.is_finite() && label.abs() >= (1u64 << f64::MANTISSA_DIGITS) as f64 => {
            Err(format!(
                "the label {} is too large to be read exactly; the limit is 2^53",
                preview()
            ))
        }
        Ok(label) => Ok(label),
        Err(_) if text.is_empty() => Err(format!("a field is empty; {FIX_OR_SKIP}")),
        Err(_) => {
            Err(format!("the label {} is not a number such as 3 or 0.25; {FIX_OR_SKIP}", preview()))
        }
    }
}

impl Format for Lst {
    fn options(&self) -> &'static [&'static str] {
        &["decode", "resize", "exif", "shape", "layout", "keep", "drop", "encoding", "root"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        probe.name.ends_with(".lst")
    }

    fn wants(&self, file: &SourceFile) -> bool {
        file.name().ends_with(".lst")
    }

    fn companions(&self, lists: &[SourceFile], options: &IngestOptions) -> Result<Vec<SourceFile>> {
        let mut images = Vec::new();
        let (like, purpose) = (&Like::default(), Purpose::Rows);
        let request =
            Request { files: lists, options, like, as_labels: false, purpose, span_bytes: 0 };
        if !chosen_columns(&request, &["id", "path"])?.contains(&"data") {
            return Ok(images);
        }
        for list in lists.iter().filter(|file| self.takes(file)) {
            each_line(list, options, |_, line| {
                images.extend(Entry::parse(line).and_then(|it| it.image(root(list, options))).ok());
                options.progress.advance(0)
            })?;
        }
        Ok(images)
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let ((storing, data), options) = (ImageEncoding::new(request)?, request.options);
        let (mut survey, chosen) = (storing.survey(), chosen_columns(request, &["id", "path"])?);
        let (has_images, mut seen) = (chosen.contains(&"data"), None);
        for list in request.files {
            let root = root(list, options);
            let mut rows = 0;
            each_line(list, options, |number, line| {
                let image = Entry::parse(line).and_then(|entry| {
                    let image = has_images.then(|| entry.image(root)).transpose()?;
                    LabelSummary::of(&entry.labels).merge_into(&mut seen);
                    Ok(image)
                });
                rows += 1;
                let span = match image {
                    Err(problem) if options.on_error == OnError::Fail => {
                        return Err(list.at().line(number).error(problem));
                    }
                    Ok(Some(image)) => {
                        let detail = json!(Detail::Image(String::from_utf8_lossy(line).into()));
                        Some(Span { detail, ..folder::span_of(&image, storing) })
                    }
                    Err(problem) if has_images => {
                        let detail = json!(Detail::Bad(number, problem));
                        Some(Span { bytes: 1, rows: Some(1), detail, ..Span::whole(list) })
                    }
                    _ => None,
                };
                survey.spans.extend(span);
                request.advance(line.len() as u64)
            })?;
            if rows == 0 {
                return Err(list.at().error("it lists no images"));
            } else if !has_images {
                let detail = json!(Detail::List);
                survey.spans.push(Span { rows: Some(rows), detail, ..Span::whole(list) });
            }
        }
        survey.columns.extend(has_images.then_some(data));
        if chosen.contains(&"label") {
            labels::add_columns(&mut survey, seen, request);
        }
        survey
            .columns
            .extend(chosen.contains(&"id").then(|| Column::tensor("id", DType::U64, &[])));
        survey.columns.extend(chosen.contains(&"path").then(|| text_column("path")));
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let (file, columns, mut rows) = (&span.file, &recipe.columns, Rows::new(recipe, sink)?);
        match span.detail()? {
            Detail::Bad(line, problem) => rows.write_one(Err(file.at().line(line).error(problem))),
            Detail::Image(line) => {
                let entry = Entry::parse(line.as_bytes()).map_err(Error::usage)?;
                rows.write_one(folder::row_of(file, columns, |column| entry.cell(column)))
            }
            Detail::List => {
                let mut bytes = 0;
                each_line(file, &recipe.options, |number, line| {
                    let at = || file.at().line(number);
                    let entry = Entry::parse(line).map_err(|problem| at().error(problem));
                    bytes += line.len();
                    let row =
                        entry.and_then(|it| Row::new(at(), columns, |column| it.cell(column)));
                    rows.push(row, || bytes as f64 / file.size as f64)
                })?;
                rows.flush()
            }
        }
    }
}
