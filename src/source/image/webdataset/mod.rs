//! WebDataset: tar files in which adjacent members that share a name make one row.

mod fields;
mod folders;
mod samples;

use std::collections::HashMap;

use rayon::prelude::*;
use serde_json::json;

use self::fields::{FieldSurvey, KEY, Sources};
use self::folders::ClassFolders;
use self::samples::{ReadAmount, SAMPLE_NAMING, Sample, Samples};
use super::labels;
use super::rows::{Row, Rows};
use super::storing::ImageEncoding;
use super::stream::{Cuts, Stream};
use crate::error::{Count, Error, Location, Result};
use crate::schema::{Column, DType, Kind};
use crate::source::shape::check_label_shape;
use crate::source::text::preview;
use crate::source::{
    Format, OldIngest, OnError, Probe, Recipe, Request, Sink, SourceFile, Span, Survey, classes,
};
use crate::storage::tar;

/// How much is searched for sparse members each time that a cache of release 1 is checked.
const CORRECTED_TARS: usize = 16;
const CORRECTED_BYTES: u64 = 4 << 20;

pub(crate) struct WebDataset;

fn is_named_tar(name: &str) -> bool {
    [".tar", ".tgz", ".tbz", ".tbz2", ".txz"].iter().any(|extension| name.ends_with(extension))
}

/// Whether a sparse member is among those that begin in a tar's first [`CORRECTED_BYTES`].
fn begins_with_sparse_member(file: &SourceFile) -> bool {
    let Ok(stream) = Stream::whole(file) else { return false };
    let mut members = tar::Members::new(stream, CORRECTED_BYTES);
    let mut entries = std::iter::from_fn(|| members.next().ok()?);
    entries.any(|entry| entry.member.is_ok_and(|member| member.kind.is_gnu_sparse()))
}

/// One file's fields and spans, a warning, and whether it looks like class folders.
fn scan(
    request: &Request<'_>,
    file: &SourceFile,
    weight: u64,
) -> Result<(FieldSurvey, Vec<Span>, Option<String>, bool)> {
    let label = fields::label_field(request);
    let wanted = |field: &str| {
        if fields::may_be_number(field, label) { ReadAmount::Word } else { ReadAmount::Nothing }
    };
    let (mut samples, mut cuts) = (Samples::new(Stream::whole(file)?), Cuts::new(request, weight));
    let (mut found, mut folders) = (FieldSurvey::default(), ClassFolders::default());
    while let Some(sample) = samples.next(&wanted)? {
        folders.add(&sample);
        match &sample.damage {
            None => found.add(&sample, label),
            Some((field, problem)) if request.options.on_error == OnError::Fail => {
                return Err(sample
                    .at(file.at().record(cuts.records()), field.as_deref())
                    .error(problem));
            }
            Some(_) => {}
        }
        cuts.add(sample.start, samples.stream())?;
    }
    let warning = samples.skipped.map(|(count, first)| {
        let members = Count(count, "member");
        format!(
            "{} has {members} that {} no extension, such as {first:?}; {} passed over",
            file.path.display(),
            members.agree("is a link or has", "are links or have"),
            members.agree("it was", "they were")
        )
    });
    Ok((found, cuts.spans(file, |first| json!(first))?, warning, folders.are_likely()))
}

/// Turns samples into rows.
struct Reader<'a> {
    columns: &'a [Column],
    sources: Sources,
    classes: HashMap<&'a str, i64>,
}

impl Reader<'_> {
    /// The index of the column that a field goes to.
    fn column_of(&self, field: &str) -> Option<usize> {
        let name = match field {
            _ if self.sources.data.iter().any(|data| data == field) => "data",
            _ if self.sources.label.as_deref() == Some(field) => "label",
            "data" if !self.sources.data.is_empty() => return None,
            "label" if self.sources.label.is_some() => return None,
            KEY => return None,
            _ => field,
        };
        self.columns.iter().position(|column| column.name == name)
    }

    fn wanted(&self, field: &str) -> ReadAmount {
        match self.column_of(field).map(|index| &self.columns[index]) {
            None => ReadAmount::Nothing,
            Some(column) if column.image || column.shape.len() > 1 => ReadAmount::Image,
            Some(column) if column.kind == Kind::Tensor => ReadAmount::Word,
            Some(_) => ReadAmount::All,
        }
    }

    fn cell(&self, column: &Column, content: Vec<u8>) -> Result<Vec<u8>, String> {
        match column.kind {
            Kind::Text => String::from_utf8(content)
                .map(Into::into)
                .map_err(|_| "it is not UTF-8 text".into()),
            Kind::Tensor if column.shape.is_empty() => {
                let word = fields::word(&content).unwrap_or_default();
                let wrong = |what| format!("expected {what}, found {}", preview(&content));
                if column.dtype == DType::F32 {
                    return labels::cell(column, &[word.parse().map_err(|_| wrong("a number"))?]);
                }
                let id = if self.sources.has_names && column.name == "label" {
                    *self.classes.get(word).ok_or_else(|| wrong("the name of a class"))?
                } else {
                    word.parse().map_err(|_| wrong("a whole number"))?
                };
                Ok(id.to_le_bytes().into())
            }
            _ => Ok(content),
        }
    }

    fn row(&self, mut sample: Sample, record: Location) -> Result<Row> {
        if let Some((field, problem)) = &sample.damage {
            return Err(sample.at(record, field.as_deref()).error(problem));
        }
        let image = sample.names().find(|name| self.sources.data.iter().any(|data| data == name));
        let has_label = |label: &&String| sample.names().any(|name| name == *label);
        let missing = match self.sources.label.as_ref().filter(|label| !has_label(label)) {
            _ if image.is_none() && !self.sources.data.is_empty() => self.sources.data.first(),
            label => label,
        };
        if let Some(field) = missing {
            let key = String::from_utf8_lossy(&sample.key);
            let members = Vec::from_iter(sample.names().map(|name| format!("{key}.{name}")));
            let problem =
                format!("the sample has no .{field} member, only {members:?}; {SAMPLE_NAMING}");
            return Err(sample.at(record, None).error(problem));
        }
        let key = |it: &Column| {
            (it.name == KEY).then(|| String::from_utf8_lossy(&sample.key).as_bytes().into())
        };
        let mut row = Row {
            at: sample.at(record.clone(), image),
            cells: self.columns.iter().map(key).collect(),
        };
        for (field, content) in std::mem::take(&mut sample.fields) {
            let Some(index) = self.column_of(&field) else { continue };
            let cell = self.cell(&self.columns[index], content);
            row.cells[index] =
                Some(cell.map_err(|it| sample.at(record.clone(), Some(&field)).error(it))?);
        }
        Ok(row)
    }
}

impl Format for WebDataset {
    fn options(&self) -> &'static [&'static str] {
        &["decode", "resize", "exif", "shape", "layout", "drop", "label"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        tar::header(&probe.head).is_some() || is_named_tar(&probe.name)
    }

    fn wants(&self, file: &SourceFile) -> bool {
        is_named_tar(&file.name()) || file.probe().is_ok_and(|probe| self.recognises(&probe))
    }

    fn correction(&self, old: &OldIngest<'_>) -> Option<&'static str> {
        let tars = old.files.iter().filter(|file| self.takes(file));
        tars.take(CORRECTED_TARS)
            .any(begins_with_sparse_member)
            .then_some("it misread a tar's sparse member")
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        check_label_shape(request.options)?;
        let (storing, data) = ImageEncoding::new(request)?;
        let (mut survey, mut found) = (storing.survey(), FieldSurvey::default());
        let scans: Vec<_> =
            request.files.par_iter().map(|it| scan(request, it, storing.weight())).collect();
        let (mut warnings, mut of_classes) = (Vec::new(), None);
        for (scan, file) in scans.into_iter().zip(request.files) {
            let (theirs, spans, warning, has_classes) = scan?;
            of_classes = of_classes.or(has_classes.then_some(file));
            found.merge(theirs);
            survey.spans.extend(spans);
            warnings.extend(warning);
        }
        // Shards are alike, so only the first warning is given in full.
        let more = warnings.len().saturating_sub(1);
        let others = if more > 0 {
            format!(", as were those of {}", Count(more, "more tar"))
        } else {
            String::new()
        };
        survey.warnings.extend(warnings.first().map(|first| format!("{first}{others}")));
        survey.warnings.extend(of_classes.map(|file| {
            format!(
                "{} holds images in folders, but was read as a WebDataset, whose folders are no \
                 labels; for their classes, give --format images",
                file.path.display()
            )
        }));
        if survey.spans.iter().all(|span| span.rows == Some(0)) {
            return Err(request.files[0]
                .at()
                .error(format!("it holds no sample; {SAMPLE_NAMING}")));
        }
        survey.settings["sources"] = json!(found.add_columns(request, data, &mut survey)?);
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let sources =
            serde::Deserialize::deserialize(&recipe.settings["sources"]).map_err(Error::usage)?;
        let label = recipe.columns.iter().find(|column| column.name == "label");
        let classes = label.map(classes::ids).unwrap_or_default();
        let reader = Reader { columns: &recipe.columns, sources, classes };
        let (mut samples, mut rows) = (Samples::new(Stream::of(span)?), Rows::new(recipe, sink)?);
        for number in span.detail::<u64>()?.. {
            let Some(sample) = samples.next(&|field| reader.wanted(field))? else { break };
            let row = reader.row(sample, span.file.at().record(number));
            rows.push(row, || samples.stream().fraction())?;
        }
        rows.flush()
    }
}
