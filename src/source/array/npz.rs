//! NumPy's .npz archives, read as tables in which each array is a field.

use std::io::{self, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::json;
use zip::{CompressionMethod, ZipArchive};

use super::elements::{Array, Deflated, Elements};
use super::numpy::{self, Member, names, strings};
use super::scipy;
use crate::error::{Count, Error, Result};
use crate::schema::DType;
use crate::source::table::{self, Chunk, Fault, Field, Holds, Level, Table, Take, Values};
use crate::source::{IngestOptions, Probe, Request, SourceFile, Span};
use crate::storage::Reader;

/// Each is read through a file handle of its own.
const MAX_ARRAYS: usize = 256;

pub(crate) struct Npz;

#[derive(Serialize, Deserialize)]
pub(super) enum Detail {
    Arrays(Vec<(String, Array)>),
    Sparse(Box<scipy::Matrix>),
}

/// A lone .npy file counts as an archive of one array, `data`.
fn members(file: &SourceFile, request: &Request<'_>) -> Result<Vec<Member>> {
    let probe = file.probe()?;
    if probe.head.starts_with(numpy::MAGIC) {
        let array = numpy::header(file, &file.at(), &mut file.open()?)?;
        array.check(&file.at(), probe.size, probe.size.is_none())?;
        return Ok(vec![("data".into(), Ok(array))]);
    } else if probe.size.is_none() {
        return Err(file
            .at()
            .error("a .npz is read out of order; undo the compression around it first"));
    }
    let damaged = |error: zip::result::ZipError| file.unreadable(io::Error::other(error));
    let handle = BufReader::new(Reader::open(&file.path)?);
    let mut archive = ZipArchive::new(handle).map_err(damaged)?;
    if archive.len() > MAX_ARRAYS {
        return Err(file.at().error(format!(
            "it has {} arrays, and the limit is {MAX_ARRAYS}; each becomes a column, so stack those that are rows",
            archive.len()
        )));
    }
    let (count, mut buffer) = (archive.len(), vec![0; 1 << 18]);
    let member = |number| {
        let mut member = archive.by_index(number).map_err(damaged)?;
        let name = member.name().map_err(damaged)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let (at, start) = (file.at().field(&name), member.data_start().unwrap_or(0));
        let deflated = (member.compression() != CompressionMethod::Stored)
            .then(|| Deflated { start, crc: member.crc32() });
        let array = numpy::header(file, &at, &mut member).and_then(|array| {
            array.check(&at, Some(member.size()), deflated.is_some())?;
            let offset = array.offset + if deflated.is_some() { 0 } else { start };
            Ok(Array { deflated, offset, ..array })
        });
        let array = match array {
            Err(Error::Source { at, problem }) if at.field.is_some() => Err(problem),
            array => Ok(array?),
        };
        // A stored array is read in pieces later, so its checksum is tested now.
        while deflated.is_none()
            && array.is_ok()
            && member.read(&mut buffer).map_err(|error| file.unreadable(error))? > 0
        {
            request.advance(0)?;
        }
        Ok((name, array))
    };
    (0..count).map(member).collect()
}

fn field((name, array): &Member) -> Field {
    match array {
        Err(why) => Field::new(name, Holds::Nothing, Vec::new()).refused(why),
        Ok(Array { is_string: true, dtype: DType::U8, .. }) => {
            Field::new(name, Holds::Bytes, Vec::new())
        }
        Ok(Array { is_string: true, .. }) => Field::new(name, Holds::Text, Vec::new()),
        Ok(Array { dtype, shape, .. }) => {
            Field::new(name, Holds::Numbers(*dtype), shape.iter().copied().map(Some).collect())
        }
    }
}

fn describe(file: &SourceFile, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
    let mut members = members(file, request)?;
    if let Some(matrix) = scipy::Matrix::of(file, &members)? {
        let (field, rows) = (matrix.field(), matrix.rows);
        let detail = json!(Detail::Sparse(matrix.into()));
        return Ok((vec![field], vec![Span { rows: Some(rows), detail, ..Span::whole(file) }]));
    }
    // `rowmap export` saves a column's names beside it.
    let all = Vec::from_iter(members.iter().map(|(name, _)| name.clone()));
    let describes = |name: &str| {
        let (column, what) = name.rsplit_once('.')?;
        (["classes", "fields"].contains(&what) && all.iter().any(|it| it == column)).then_some(())
    };
    let beside = Vec::from_iter(members.extract_if(.., |(name, _)| describes(name).is_some()));
    let mut fields = Vec::from_iter(members.iter().map(field));
    for Field { name, about, .. } in &mut fields {
        for (what, list) in [("classes", &mut about.classes), ("fields", &mut about.fields)] {
            if let Some((_, Ok(array))) = beside.iter().find(|it| it.0 == format!("{name}.{what}"))
            {
                *list = names(file, array)?;
            }
        }
    }

    let roles = table::roles(&fields, request.options)?;
    let is_read = |at: usize| match request.as_labels {
        true => members.len() == 1 || members[at].0 == "label",
        false => !roles[at].drop,
    };
    let read = members.iter().enumerate().filter(|(at, _)| is_read(*at));
    let arrays =
        Vec::from_iter(read.filter_map(|(_, (name, it))| Some((name.clone(), it.clone().ok()?))));
    let Some((longest, Array { rows, .. })) = arrays.iter().rev().max_by_key(|it| it.1.rows) else {
        return Ok((fields, Vec::new()));
    };
    for (field, (_, array)) in fields.iter_mut().zip(&members) {
        if let Some(own) = array.as_ref().ok().map(|it| it.rows).filter(|own| own != rows) {
            *field = field.clone().refused(format!(
                "it has {own}, but {longest:?} has {rows}",
                own = Count(own, "row")
            ));
        }
    }
    let row_bytes: u64 = arrays.iter().map(|(_, array)| array.row_bytes() as u64).sum();
    let is_whole = file.open()?.is_compressed() || arrays.iter().any(|it| it.1.deflated.is_some());
    let (rows, step) =
        (*rows, if is_whole { *rows } else { request.span_bytes / row_bytes }.max(1));
    let detail = json!(Detail::Arrays(arrays));
    let spans = (0..rows).step_by(step as usize).map(|start| {
        let (count, detail) = (step.min(rows - start), detail.clone());
        let (range, bytes) = (start..start + count, count.saturating_mul(row_bytes));
        Span { range, bytes, rows: Some(count), detail, ..Span::whole(file) }
    });
    Ok((fields, spans.collect()))
}

impl Table for Npz {
    fn extension(&self) -> Option<&'static str> {
        Some("npz")
    }

    fn recognises(&self, probe: &Probe) -> bool {
        // The name of a ZIP archive's first member follows its header of 30 bytes.
        let first = probe.head.get(26..28).and_then(|length| {
            probe.head.get(30..30 + usize::from(u16::from_le_bytes([length[0], length[1]])))
        });
        let holds_arrays =
            probe.name.ends_with(".npz") || first.is_some_and(|it| it.ends_with(b".npy"));
        probe.head.starts_with(b"PK") && holds_arrays
    }

    fn describe(&self, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
        table::describe_each(request, |file| describe(file, request))
    }

    fn read(
        &self,
        _: &IngestOptions,
        span: &Span,
        fields: &[Field],
        take: &mut Take<'_>,
    ) -> Result<()> {
        let (file, range) = (&span.file, &span.range);
        let all = match span.detail()? {
            Detail::Arrays(all) => all,
            Detail::Sparse(matrix) => return matrix.read(file, take),
        };
        let array = |field: &Field| {
            let found = all.iter().find(|(name, _)| *name == field.name).map(|(_, array)| array);
            found.ok_or_else(|| {
                file.at().field(&field.name).error("drop it by name, since its place varies")
            })
        };
        let arrays = fields.iter().map(array).collect::<Result<Vec<_>>>()?;
        let readers = arrays.iter().map(|array| Elements::open(file, array, range.start));
        let mut readers = readers.collect::<Result<Vec<_>>>()?;
        let batch_bytes = arrays.iter().map(|array| array.batch_bytes()).max().unwrap_or(0);
        let step =
            (batch_bytes / arrays.iter().map(|array| array.row_bytes()).sum::<usize>()).max(1);
        for start in range.clone().step_by(step) {
            let (count, mut faults) = (step.min((range.end - start) as usize), Vec::new());
            let mut values = Vec::new();
            for ((field, array), reader) in fields.iter().zip(&arrays).zip(&mut readers) {
                let rows = reader.rows(count)?;
                let levels = array.shape.iter().copied().map(Level::fixed).collect();
                values.push(match array.is_string {
                    true => strings(array, &rows, |row| {
                        faults.push(Fault::new(row, field, "it is not Unicode"))
                    }),
                    false => Values::new(count, levels, array.dtype, rows.into()),
                });
            }
            let place = &|row| file.at().record(start + row as u64);
            let reached = (start - range.start) as f64 / (range.end - range.start) as f64;
            if take(Chunk { values, faults, place, reached })?.is_break() {
                return Ok(());
            }
        }
        readers.into_iter().try_for_each(Elements::finish)
    }
}
