//! TensorFlow's TFRecord files of `tf.train.Example`. Each feature is a field.

mod build;
mod example;
pub(in crate::source) mod frames;
mod schema;

use std::collections::HashSet;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::build::Builder;
use self::example::MAX_FEATURES;
use self::frames::Frames;
use self::schema::{Feature, Summary};
use super::guard::guarded;
use super::{Chunk, Fault, Field, Table, Take, flatten};
use crate::error::Result;
use crate::source::{BATCH_BYTES, IngestOptions, OnError, Probe, Request, SourceFile, Span};

pub(crate) struct TfRecord;

#[derive(Serialize, Deserialize)]
struct Detail {
    first_record: u64,
    /// Those of all the files.
    features: Vec<Feature>,
}

/// Whether a name ends like `.tfrecord`, `.tfrec` or `.tfrecord-00000-of-00004`.
fn has_own_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.starts_with("tfrec"))
}

fn check_count(summary: &Summary, file: &SourceFile) -> Result<()> {
    if summary.len() <= MAX_FEATURES {
        return Ok(());
    }
    Err(file.at().error(format!("its records have more features than the limit of {MAX_FEATURES}")))
}

/// One file's features and spans. A compressed file is one span.
fn scan(request: &Request<'_>, file: &SourceFile) -> Result<(Summary, Vec<Span>)> {
    let (mut frames, mut summary, mut spans) =
        (Frames::open(file, 0, 0)?, Summary::default(), Vec::new());
    let (is_compressed, mut reported) = (frames.input.is_compressed(), 0);
    let span_bytes = if is_compressed { u64::MAX } else { request.span_bytes };
    let mut open = Span { range: 0..0, bytes: 0, rows: Some(0), ..Span::whole(file) };
    let mut first = 0;
    while let Some(record) = frames.next()? {
        match record.and_then(example::parse) {
            Ok(example) => summary.add(&example),
            Err(problem) if request.options.on_error == OnError::Fail => {
                return Err(file.at().record(frames.number - 1).error(problem));
            }
            Err(_) => {}
        }
        check_count(&summary, file)?;
        if frames.position - open.range.start > span_bytes && open.bytes > 0 {
            let range = open.range.end..open.range.end;
            first = frames.number - 1;
            spans.push(std::mem::replace(&mut open, Span { range, ..Span::whole(file) }));
        }
        (open.range.end, open.rows) = (frames.position, Some(frames.number - first));
        open.bytes = frames.position - open.range.start;
        let reached = frames.input.file_position();
        request.advance(reached - std::mem::replace(&mut reported, reached))?;
    }
    spans.extend((open.bytes > 0).then_some(open));
    Ok((summary, spans))
}

fn schema<'a>(features: impl IntoIterator<Item = &'a Feature>) -> SchemaRef {
    Schema::new(Vec::from_iter(features.into_iter().map(Feature::field))).into()
}

impl Table for TfRecord {
    fn recognises(&self, probe: &Probe) -> bool {
        frames::begins(&probe.head) || has_own_extension(&probe.name)
    }

    fn describe(&self, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
        let (mut summary, mut spans, file) = (Summary::default(), Vec::new(), &request.files[0]);
        // A few files at a time, which bounds memory and keeps the first error first.
        for files in request.files.chunks(rayon::current_num_threads() * 4) {
            let scans: Vec<_> = files.par_iter().map(|file| scan(request, file)).collect();
            for (scan, file) in scans.into_iter().zip(files) {
                let (theirs, their_spans) = scan?;
                summary.merge(theirs);
                check_count(&summary, file)?;
                spans.push(their_spans);
            }
        }
        let is_label = |name: &str| request.options.label.as_deref() == Some(name);
        let features = summary
            .features(|name| request.like_column(if is_label(name) { "label" } else { name }));
        if features.is_empty() {
            return Err(file.at().error("it has no tf.train.Example with a feature"));
        }
        let mut fields = guarded(file, || Ok(flatten::describe(&schema(&features))?))?;
        for pair in features.windows(2).filter(|pair| pair[0].name == pair[1].name) {
            let why = "it names both a context feature and a feature list";
            let named = fields.iter_mut().filter(|it| it.path[0].as_ref() == Some(&pair[0].name));
            named.for_each(|field| field.refusal = Some(why.into()));
        }
        let mut detail = Detail { first_record: 0, features };
        for spans in &mut spans {
            detail.first_record = 0;
            for span in spans {
                span.detail = json!(detail);
                detail.first_record += span.rows.unwrap_or(0);
            }
        }
        Ok((fields, spans.concat()))
    }

    fn read(
        &self,
        _: &IngestOptions,
        span: &Span,
        fields: &[Field],
        take: &mut Take<'_>,
    ) -> Result<()> {
        let (file, Detail { first_record, features }) = (&span.file, span.detail()?);
        let names = HashSet::<_>::from_iter(fields.iter().filter_map(|it| it.path[0].as_ref()));
        let features = Vec::from_iter(features.iter().filter(|it| names.contains(&it.name)));
        // A feature that a record lacks still takes memory.
        let least_bytes: usize = features.iter().map(|it| 8 * (2 + it.length.unwrap_or(0))).sum();
        let mut frames = Frames::open(file, span.range.start, first_record)?;
        while frames.position < span.range.end {
            let mut builders = Vec::from_iter(features.iter().map(|feature| Builder::new(feature)));
            let (first, mut faults, mut bytes) = (frames.number, Vec::new(), 0);
            while bytes < BATCH_BYTES && frames.position < span.range.end {
                let row = (frames.number - first) as usize;
                let record = frames.next()?.ok_or_else(|| file.at().error("it is cut short"))?;
                bytes += least_bytes.max(record.as_ref().map_or(0, |record| record.len()));
                let example = record.and_then(example::parse).unwrap_or_else(|problem| {
                    faults.push(Fault { row, field: None, problem });
                    Default::default()
                });
                for builder in &mut builders {
                    let Feature { name, is_sequence, .. } = builder.feature;
                    let steps = example.get(&(&name[..], *is_sequence));
                    if let Err(problem) = builder.add(steps.map(Vec::as_slice)) {
                        faults.push(Fault { row, field: Some(name.clone()), problem });
                    }
                }
            }
            let values = guarded(file, || {
                let arrays = builders.into_iter().map(Builder::finish).collect::<Result<_, _>>()?;
                let batch = RecordBatch::try_new(schema(features.iter().copied()), arrays)?;
                Ok(flatten::values(&batch, fields)?)
            })?;
            let place = &|row| file.at().record(first + row as u64);
            let reached = (frames.position - span.range.start) as f64 / span.bytes as f64;
            if take(Chunk { values, faults, place, reached })?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
