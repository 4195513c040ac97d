//! The binary versions of CIFAR-10 and CIFAR-100: rows of label bytes and then pixels.

use std::io::Read;

use crate::error::{Count, Result};
use crate::schema::{DType, Layout};
use crate::source::table::{self, Chunk, Fault, Field, Holds, Level, Table, Take, Values};
use crate::source::text::decode_head;
use crate::source::{BATCH_BYTES, IngestOptions, Probe, Request, SourceFile, Span, Survey, paths};

const SHAPE: [usize; 3] = [3, 32, 32];
const PIXELS: usize = 3 * 32 * 32;

struct Label {
    field: &'static str,
    classes: usize,
    /// The file beside the rows that names the classes.
    names: &'static str,
}

pub(crate) struct Cifar {
    name: &'static str,
    /// How the names of its archives and their folders begin.
    archive: &'static str,
    /// How the names of its files begin.
    files: [&'static str; 2],
    /// In the order of their bytes.
    labels: &'static [Label],
}

pub(crate) const CIFAR10: Cifar = Cifar {
    name: "cifar10",
    archive: "cifar-10-",
    files: ["data_batch_", "test_batch"],
    labels: &[Label { field: "label", classes: 10, names: "batches.meta.txt" }],
};

pub(crate) const CIFAR100: Cifar = Cifar {
    name: "cifar100",
    archive: "cifar-100-",
    files: ["train.bin", "test.bin"],
    labels: &[
        Label { field: "coarse_label", classes: 20, names: "coarse_label_names.txt" },
        Label { field: "label", classes: 100, names: "fine_label_names.txt" },
    ],
};

impl Label {
    fn names_file(&self, rows: &SourceFile) -> Option<SourceFile> {
        SourceFile::stat(&rows.path.with_file_name(self.names)).ok()
    }

    fn field(&self, rows: &SourceFile) -> Result<Field> {
        let mut field = Field::new(self.field, Holds::Numbers(DType::I64), Vec::new());
        let Some(file) = self.names_file(rows) else { return Ok(field) };
        let text = decode_head(&file.probe()?.head).unwrap_or_default();
        let text = String::from_utf8(text).map_err(|problem| file.at().error(problem))?;
        let names = text.lines().map(str::trim);
        field.about.classes = names.filter(|name| !name.is_empty()).map(Into::into).collect();
        match field.about.classes.len() {
            found if found == self.classes => Ok(field),
            found => Err(file.at().error(format!(
                "it names {}, not {}",
                Count(found, "class"),
                self.classes
            ))),
        }
    }
}

impl Cifar {
    fn row_bytes(&self) -> usize {
        self.labels.len() + PIXELS
    }

    /// The error for a file of this dataset that is not one of its binary files.
    fn wrong_version_problem(&self, probe: &Probe) -> Option<String> {
        let is_pickle = probe.head.starts_with(&[0x80, 2, b'}']);
        let is_tar = probe.head.get(257..262) == Some(b"ustar");
        let get = format!("run `rowmap get {}`", self.name);
        if is_tar && probe.head.starts_with(self.archive.as_bytes()) {
            Some(format!(
                "it is an archive of training and test rows together; unpack it, or {get}"
            ))
        } else if is_pickle && self.files.iter().any(|name| probe.name.starts_with(name)) {
            Some(format!(
                "it is the Python version, a pickle, which is unsafe to load; take the binary version, or {get}"
            ))
        } else {
            None
        }
    }

    fn describe_file(&self, file: &SourceFile, span_bytes: u64) -> Result<(Vec<Field>, Vec<Span>)> {
        let (probe, row_bytes) = (file.probe()?, self.row_bytes() as u64);
        self.wrong_version_problem(&probe)
            .map_or(Ok(()), |problem| Err(file.at().error(problem)))?;
        let spans = match probe.size {
            None => vec![Span { range: 0..u64::MAX, ..Span::whole(file) }],
            Some(size) if size % row_bytes != 0 => {
                return Err(file.at().error(format!(
                    "its size, {}, is no whole number of {} rows of {row_bytes}; it may be cut short",
Count(size, "byte"),
                    self.name
                )));
            }
            Some(size) => {
                let step = (span_bytes / row_bytes).max(1) * row_bytes;
                Vec::from_iter((0..size).step_by(step as usize).map(|start| {
                    let bytes = step.min(size - start);
                    let (range, rows) = (start..start + bytes, Some(bytes / row_bytes));
                    Span { range, bytes, rows, ..Span::whole(file) }
                }))
            }
        };
        let mut data = Field::new("data", Holds::Numbers(DType::U8), SHAPE.map(Some).into());
        data.about.layout = Some(Layout::Chw);
        let labels = self.labels.iter().rev().map(|label| label.field(file));
        Ok((std::iter::once(Ok(data)).chain(labels).collect::<Result<_>>()?, spans))
    }
}

impl Table for Cifar {
    fn options(&self) -> &'static [&'static str] {
        &["label", "drop", "shape", "dtype"]
    }

    /// There is no magic number, so it uses the name or the size, and checks that labels are in
    /// range.
    fn recognises(&self, probe: &Probe) -> bool {
        let is_named = self.files.iter().any(|name| probe.name.starts_with(name));
        let is_sized = probe.size.is_some_and(|size| size % self.row_bytes() as u64 == 0);
        let is_row =
            |row: &[u8]| self.labels.iter().zip(row).all(|(it, &id)| usize::from(id) < it.classes);
        let has_rows =
            probe.head.len() >= self.row_bytes() && probe.head.chunks(self.row_bytes()).all(is_row);
        self.wrong_version_problem(probe).is_some()
            || (probe.name.ends_with(".bin") && (is_named || is_sized) && has_rows)
    }

    fn wants(&self, file: &SourceFile) -> bool {
        let name = file.name();
        name.ends_with(".bin") || self.files.iter().any(|start| name.starts_with(start))
    }

    fn companions(&self, files: &mut dyn Iterator<Item = &SourceFile>) -> Vec<SourceFile> {
        let names = |file| self.labels.iter().filter_map(move |label| label.names_file(file));
        files.flat_map(names).collect()
    }

    fn describe(&self, request: &Request<'_>) -> Result<(Vec<Field>, Vec<Span>)> {
        table::describe_each(request, |file| self.describe_file(file, request.span_bytes))
    }

    fn annotate(&self, request: &Request<'_>, survey: &mut Survey) -> Result<()> {
        paths::refuse_folder_of_splits(request.files)?;
        survey.companions.extend(self.companions(&mut request.files.iter()));
        Ok(())
    }

    fn read(
        &self,
        _: &IngestOptions,
        span: &Span,
        fields: &[Field],
        take: &mut Take<'_>,
    ) -> Result<()> {
        let (file, row_bytes) = (&span.file, self.row_bytes());
        let (mut input, unreadable) = (file.open()?, |error| file.unreadable(error));
        input.skip(span.range.start).map_err(unreadable)?;
        let (mut position, mut bytes) = (span.range.start, Vec::new());
        loop {
            bytes.clear();
            let wanted =
                (span.range.end - position).min((BATCH_BYTES / row_bytes * row_bytes) as u64);
            match input.by_ref().take(wanted).read_to_end(&mut bytes).map_err(unreadable)? {
                0 => return Ok(()),
                count if count % row_bytes == 0 => {}
                _ => return Err(unreadable(std::io::ErrorKind::UnexpectedEof.into())),
            }
            let (rows, mut faults) = (bytes.chunks_exact(row_bytes), Vec::new());
            let values = |field: &Field| {
                let Some(at) = self.labels.iter().position(|label| label.field == field.name)
                else {
                    let pixels = Vec::from_iter(rows.clone().map(|row| &row[self.labels.len()..]));
                    let levels = SHAPE.map(Level::fixed).into();
                    return Values::new(rows.len(), levels, DType::U8, pixels.concat().into());
                };
                let (ids, classes) =
                    (Vec::from_iter(rows.clone().map(|row| row[at])), self.labels[at].classes);
                for (row, id) in ids.iter().enumerate().filter(|it| usize::from(*it.1) >= classes) {
                    faults.push(Fault::new(
                        row,
                        field,
                        format!("{id} is not one of its {classes} classes"),
                    ));
                }
                Values::new(ids.len(), Vec::new(), DType::U8, ids.into())
            };
            let (values, first) =
                (fields.iter().map(values).collect(), position / row_bytes as u64);
            position += bytes.len() as u64;
            let reached =
                input.file_position().saturating_sub(span.range.start) as f64 / span.bytes as f64;
            let place = &|row| file.at().record(first + row as u64);
            if take(Chunk { values, faults, place, reached })?.is_break() {
                return Ok(());
            }
        }
    }
}
