//! The indexed datasets of Megatron-LM, GPT-NeoX and fairseq. The `.idx` file is the source, and each
//! document that it finds in the `.bin` file beside it is a row.

mod index;

use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::json;

pub(in crate::source) use self::index::stated_dtype;
use self::index::{Documents, Index, Position, has_magic};
use crate::error::{Count, Error, Result};
use crate::schema::{Column, Kind};
use crate::source::shape::check_label_shape;
use crate::source::{
    BATCH_BYTES, Format, IngestOptions, Probe, Recipe, Request, Sink, SourceFile, Span, Survey,
    paths,
};
use crate::value::arrow::{Parts, record_batch};
use crate::value::{Buffer, Rounding, convert};

/// What a row takes besides its tokens.
const OFFSET_BYTES: u64 = 8;

pub(crate) struct Megatron;

/// A span's range counts documents, and the `.bin` file is paired with it.
#[derive(Serialize, Deserialize)]
struct Detail {
    index: Index,
    start: Position,
}

/// The files that are indexes: all but the `.bin` files that they stand for.
fn indexes(files: &[SourceFile]) -> impl Iterator<Item = &SourceFile> {
    let listed = std::collections::HashSet::<_>::from_iter(files.iter().map(|file| &file.path));
    let has_index =
        move |file: &SourceFile| file.sibling("idx").is_some_and(|it| listed.contains(&it.path));
    files.iter().filter(move |file| !(file.name().ends_with(".bin") && has_index(file)))
}

fn tokens(index: &SourceFile) -> Result<SourceFile> {
    index.sibling("bin").ok_or_else(|| {
        let path = index.path.with_extension("bin");
        index.at().error(format!("its tokens belong in {}, which is not there", path.display()))
    })
}

/// Cuts an index's documents into spans, and checks every entry on the way.
fn add_spans(
    request: &Request<'_>,
    file: &SourceFile,
    index: Index,
    tokens: &SourceFile,
    survey: &mut Survey,
) -> Result<()> {
    let (mut documents, mut unlisted) = (Documents::open(file, index, Position::default())?, 0);
    // Parts are sized by the sources, of which an index is a tiny share.
    let span_bytes = match request.options.shard_size {
        Some(_) => request.span_bytes,
        None => (tokens.size / 32).clamp(request.span_bytes, request.span_bytes.max(224 << 20)),
    };
    let is_cut_off = documents.is_listed();
    loop {
        let (start, mut bytes) = (documents.position, 0);
        while bytes < span_bytes {
            let is_listed = documents.is_listed();
            let Some(range) = documents.next()? else { break };
            (bytes, unlisted) =
                (bytes + OFFSET_BYTES + range.end - range.start, unlisted + u64::from(!is_listed));
        }
        let range = start.document..documents.position.document;
        if range.is_empty() {
            break;
        }
        let (detail, paired) = (json!(Detail { index, start }), Some(Box::new(tokens.clone())));
        survey.spans.push(Span {
            file: file.clone(),
            rows: Some(range.end - range.start),
            range,
            bytes,
            detail,
            paired,
        });
    }
    if is_cut_off && unlisted > 0 {
        survey.warnings.push(format!(
            "{}: its documents leave out the last {}; each was made a row",
            file.path.display(),
            Count(unlisted, "sequence")
        ));
    }
    request.advance(file.size)
}

impl Format for Megatron {
    fn options(&self) -> &'static [&'static str] {
        &["dtype"]
    }

    fn recognises(&self, probe: &Probe) -> bool {
        has_magic(&probe.head)
    }

    fn wants(&self, file: &SourceFile) -> bool {
        let name = file.name();
        name.ends_with(".idx") || (name.ends_with(".bin") && file.sibling("idx").is_some())
    }

    fn companions(&self, files: &[SourceFile], _: &IngestOptions) -> Result<Vec<SourceFile>> {
        Ok(indexes(files)
            .filter(|file| self.takes(file))
            .filter_map(|file| file.sibling("bin"))
            .collect())
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        check_label_shape(request.options)?;
        paths::refuse_folder_of_splits(request.files)?;
        let name = if request.as_labels { "label" } else { "data" };
        let given = request.options.dtype.or(request.like_column(name).map(|column| column.dtype));
        let mut survey = Survey::default();
        for file in indexes(request.files) {
            let tokens = tokens(file)?;
            let index = Index::read(file, &tokens)?;
            let column = Column::new(name, Kind::Ragged, given.unwrap_or(index.dtype), &[]);
            if let Some(first) = survey.columns.first().filter(|first| **first != column) {
                let problem = format!(
                    "its tokens are {}, but an earlier file's are {}; choose one with --dtype",
                    column.dtype, first.dtype
                );
                return Err(file.at().error(problem));
            }
            survey.columns = vec![column];
            add_spans(request, file, index, &tokens, &mut survey)?;
            survey.companions.push(tokens);
        }
        if survey.spans.is_empty() {
            return Err(request.files[0].at().error("it holds no documents"));
        }
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let Detail { index, start } = span.detail()?;
        let tokens =
            span.paired.as_deref().ok_or_else(|| Error::usage("the span has no .bin file"))?;
        let (mut documents, mut input) =
            (Documents::open(&span.file, index, start)?, tokens.open()?);
        input.skip(start.offset).map_err(|error| tokens.unreadable(error))?;
        let (from, to) = (index.dtype, recipe.columns[0].dtype);
        while documents.position.document < span.range.end {
            let (first, mut ends) = (documents.position, vec![0]);
            while documents.position.document < span.range.end
                && (ends[ends.len() - 1] + ends.len()) * size_of::<u64>() < 2 * BATCH_BYTES
            {
                let range = documents.next()?.ok_or_else(|| {
                    span.file.at().error("it changed while it was being read; run the ingest again")
                })?;
                ends.push((range.end - first.offset) as usize / from.size());
            }
            let mut values = Buffer::zeroed((documents.position.offset - first.offset) as usize)?;
            input.read_exact(values.to_mut()).map_err(|error| tokens.unreadable(error))?;
            let mut offsets = Vec::from_iter(ends.iter().map(|&end| end as i64));
            if from != to {
                let mut converted = Buffer::zeroed(values.len() / from.size() * to.size())?;
                let (mut kept, target) = (0, converted.to_mut());
                offsets.truncate(1);
                for (document, ends) in (first.document..).zip(ends.windows(2)) {
                    let (row, count) =
                        (&values[ends[0] * from.size()..ends[1] * from.size()], ends[1] - ends[0]);
                    match convert(
                        from,
                        row,
                        to,
                        &mut target[kept * to.size()..][..count * to.size()],
                        Rounding::FloatsOnly,
                    ) {
                        Ok(()) => {
                            kept += count;
                            offsets.push(kept as i64);
                        }
                        Err(misfit) => {
                            let error = span
                                .file
                                .at()
                                .record(document)
                                .error(format!("{misfit}; choose another --dtype"));
                            sink.bad_row(document - span.range.start, error)?;
                        }
                    }
                }
                values = converted;
            }
            let bytes = offsets[offsets.len() - 1] as usize * to.size();
            let values = arrow_buffer::Buffer::from(values).slice_with_length(0, bytes);
            sink.rows(record_batch(&recipe.columns, [Parts::list(offsets, values)])?)?;
            let done = documents.position.document - span.range.start;
            sink.reached(done as f64 / (span.range.end - span.range.start) as f64)?;
        }
        tokens.check_unchanged()
    }
}
