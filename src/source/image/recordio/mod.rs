//! MXNet's RecordIO files of images.

mod frames;
mod index;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::frames::{Frames, MAGIC};
use self::index::Index;
use super::folder::HEAD_BYTES;
use super::labels::{self, LabelSummary, MAX_LABELS};
use super::rows::{Row, Rows};
use super::storing::ImageEncoding;
use super::stream::{Cuts, Stream};
use super::{OPTIONS, chosen_columns};
use crate::decode;
use crate::error::{Count, Result};
use crate::schema::{Column, DType};
use crate::source::{
    Format, IngestOptions, OnError, Probe, Recipe, Request, Sink, SourceFile, Span, Survey,
};

/// The count of labels, one label, and two ids.
const FIXED_BYTES: usize = 24;

pub(crate) struct RecordIo;

/// The fields before the image in a record.
struct Header {
    labels: Vec<f64>,
    id: u64,
    id2: u64,
    bytes: usize,
}

impl Header {
    /// How many labels follow the fixed part.
    fn count(payload: &[u8]) -> usize {
        payload.first_chunk().map_or(0, |count| u32::from_le_bytes(*count) as usize)
    }

    /// How many bytes of a payload hold its header and enough to recognise an image.
    fn bytes_for_survey(payload: &[u8]) -> usize {
        FIXED_BYTES + Self::count(payload).min(MAX_LABELS) * size_of::<f32>() + HEAD_BYTES as usize
    }

    /// The whole payload, unless its first bytes show that it holds no image.
    fn bytes_for_read(payload: &[u8]) -> usize {
        let least = Self::bytes_for_survey(payload);
        let head = payload.get(least - HEAD_BYTES as usize..least);
        if head.is_some_and(decode::is_image) { usize::MAX } else { least }
    }

    fn parse(payload: &[u8]) -> Result<Self, String> {
        let count = Self::count(payload);
        let bytes = FIXED_BYTES + count * size_of::<f32>();
        let header = payload.get(..bytes).filter(|_| count <= MAX_LABELS).ok_or_else(|| {
            format!(
                "it is not an image record, which begins with {FIXED_BYTES} bytes of header and at \
                 most {MAX_LABELS} labels"
            )
        })?;
        let labels = if count == 0 { &header[4..8] } else { &header[FIXED_BYTES..] };
        let labels = labels.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it).into()).collect();
        let [id, id2] = [1, 2].map(|at| u64::from_le_bytes(header.as_chunks().0[at]));
        Ok(Self { labels, id, id2, bytes })
    }

    /// Whether the record is a range of keys, as InsightFace's header and identities are.
    fn is_range(&self, payload: &[u8]) -> bool {
        payload.len() == self.bytes && self.labels.len() == 2
    }
}

/// What reading a span needs.
#[derive(Serialize, Deserialize)]
struct Detail {
    first_record: u64,
    /// The file is InsightFace's: ranges are not rows, and an image's first label is its class.
    faces: bool,
}

/// What a survey learns of one file.
#[derive(Default)]
struct Scan {
    spans: Vec<Span>,
    seen: Option<LabelSummary>,
    warnings: Vec<String>,
    index: Option<SourceFile>,
}

fn scan(request: &Request<'_>, file: &SourceFile, weight: u64) -> Result<Scan> {
    let on_error = request.options.on_error;
    let mut index = file.sibling("idx").map(|it| Index::read(it, request.options)).transpose()?;
    let (mut frames, mut cuts) = (Frames::new(Stream::whole(file)?), Cuts::new(request, weight));
    let (mut all_labels, mut first_labels, mut payload) = (None, None, Vec::new());
    // The span of each range record, and the number of images that InsightFace's header gives.
    let (mut ranges, mut declared_images) = (Vec::new(), None);
    while let Some(record) = frames.next(&mut payload, Header::bytes_for_survey)? {
        let (number, span) = (cuts.records(), cuts.add(record.start, &frames.stream)?);
        index.iter_mut().for_each(|index| index.match_record(record.start));
        match record.damage.map_or_else(|| Header::parse(&payload), Err) {
            Ok(header) if header.is_range(&payload) => {
                ranges.push(span);
                if header.id == 0
                    || index.as_ref().is_some_and(|it| it.offset_of_key_zero == Some(record.start))
                {
                    declared_images = declared_images.or(Some(header.labels[0] - 1.0));
                }
            }
            Ok(header) if decode::is_image(&payload[header.bytes..]) => {
                LabelSummary::of(&header.labels).merge_into(&mut all_labels);
                LabelSummary::of(&header.labels[..1]).merge_into(&mut first_labels);
            }
            Err(problem) if on_error == OnError::Fail => {
                return Err(file.at().record(number).error(problem));
            }
            // Reading the span reports these.
            _ => {}
        }
    }
    let (records, faces) = (cuts.records(), declared_images.is_some());
    if records == 0 {
        return Err(file.at().error("it is empty"));
    }
    let mut scan = Scan {
        spans: cuts.spans(file, |first_record| json!(Detail { first_record, faces }))?,
        seen: if faces { first_labels } else { all_labels },
        warnings: Vec::from_iter(index.as_ref().map_or(Ok(None), |it| it.check(file, on_error))?),
        index: index.map(|index| index.file),
    };
    if let Some(declared_images) = declared_images {
        for &span in &ranges {
            scan.spans[span].rows = scan.spans[span].rows.map(|rows| rows - 1);
        }
        let (path, images) = (file.path.display(), records - ranges.len() as u64);
        scan.warnings.push(format!(
            "{path} is laid out as InsightFace's files are: its header record and {} identity \
             records hold no image, and were left out",
            ranges.len() - 1
        ));
        // The header is rounded to f32.
        if (images + 1) as f32 != (declared_images + 1.0) as f32 {
            scan.warnings.push(format!(
                "{path} has {images}, but its header says {declared_images}",
                images = Count(images, "image")
            ));
        }
    }
    Ok(scan)
}

/// The files that are not indexes. Those are found beside their records, and need not be given.
fn record_files(given: &[SourceFile]) -> Result<Vec<&SourceFile>> {
    let (indexes, files): (Vec<_>, Vec<_>) =
        given.iter().partition(|it| it.name().ends_with(".idx"));
    let alone = indexes.iter().find(|it| files.is_empty() || it.sibling("rec").is_none());
    let problem = "it looks like a RecordIO index, which holds no rows; give its .rec file, or \
                   say --format csv if it is a table";
    alone.map_or(Ok(files), |index| Err(index.at().error(problem)))
}

impl Format for RecordIo {
    fn options(&self) -> &'static [&'static str] {
        OPTIONS
    }

    fn recognises(&self, probe: &Probe) -> bool {
        let is_index = probe.name.ends_with(".idx") && probe.head.contains(&b'\t');
        probe.head.starts_with(&MAGIC) || probe.name.ends_with(".rec") || is_index
    }

    fn wants(&self, file: &SourceFile) -> bool {
        match file.name().rsplit_once('.') {
            Some((_, "rec")) => true,
            Some((_, "idx")) => file.sibling("rec").is_some(),
            _ => file.probe().is_ok_and(|probe| probe.head.starts_with(&MAGIC)),
        }
    }

    fn companions(&self, files: &[SourceFile], _: &IngestOptions) -> Result<Vec<SourceFile>> {
        let records =
            files.iter().filter(|file| !file.name().ends_with(".idx") && self.takes(file));
        Ok(records.filter_map(|file| file.sibling("idx")).collect())
    }

    fn survey(&self, request: &Request<'_>) -> Result<Survey> {
        let (storing, data) = ImageEncoding::new(request)?;
        let (mut survey, chosen) = (storing.survey(), chosen_columns(request, &["id", "id2"])?);
        let files = record_files(request.files)?;
        let scans: Vec<_> =
            files.par_iter().map(|it| scan(request, it, storing.weight())).collect();
        let mut seen = None;
        for scan in scans {
            let scan = scan?;
            scan.seen.iter().for_each(|theirs| theirs.merge_into(&mut seen));
            survey.spans.extend(scan.spans);
            survey.warnings.extend(scan.warnings);
            survey.companions.extend(scan.index);
        }
        survey.columns.extend(chosen.contains(&"data").then_some(data));
        if chosen.contains(&"label") {
            labels::add_columns(&mut survey, seen, request);
            survey.warnings.extend(seen.and_then(LabelSummary::too_large_for_f32).map(|largest| {
                format!(
                    "labels reach {largest}, but RecordIO holds them as f32, which rounds whole \
                     numbers above 16777216; take exact ones from the .lst file with --labels"
                )
            }));
        }
        let ids = chosen.iter().filter(|name| name.starts_with("id"));
        survey.columns.extend(ids.map(|name| Column::tensor(*name, DType::U64, &[])));
        Ok(survey)
    }

    fn read(&self, recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
        let Detail { first_record, faces } = span.detail()?;
        let (mut frames, mut rows) = (Frames::new(Stream::of(span)?), Rows::new(recipe, sink)?);
        let mut payload = Vec::new();
        for number in first_record.. {
            let Some(record) = frames.next(&mut payload, Header::bytes_for_read)? else { break };
            let at = span.file.at().record(number);
            let row = match record.damage.map_or_else(|| Header::parse(&payload), Err) {
                Ok(header) if faces && header.is_range(&payload) => continue,
                Ok(header) => Row::new(at, &recipe.columns, |column| match &column.name[..] {
                    "data" if payload.len() == header.bytes => {
                        Err("it holds labels, but no image".into())
                    }
                    "data" if !decode::is_image(&payload[header.bytes..]) => {
                        decode::check(&payload[header.bytes..]).map(|()| Vec::new())
                    }
                    "data" => Ok(payload[header.bytes..].into()),
                    "id" => Ok(header.id.to_le_bytes().into()),
                    "id2" => Ok(header.id2.to_le_bytes().into()),
                    _ if faces => labels::cell(column, &header.labels[..1]),
                    _ => labels::cell(column, &header.labels),
                }),
                Err(problem) => Err(at.error(problem)),
            };
            rows.push(row, || frames.stream.fraction())?;
        }
        rows.flush()
    }
}
