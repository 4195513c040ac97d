//! Reading a dense array that follows a header.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Result};
use crate::schema::{Column, DType, Layout};
use crate::source::{BATCH_BYTES, Input, Recipe, Request, Sink, SourceFile, Span, Survey};
use crate::value::arrow::{Parts, record_batch};
use crate::value::{Buffer, Rounding, convert};

pub(super) const OPTIONS: &[&str] = &["shape", "dtype", "layout", "transpose"];

const MAX_ROW_BYTES: u64 = 1 << 30;
/// A batch of a Fortran array needs a pass over the whole file, so its batches are larger.
const FORTRAN_BATCH_BYTES: usize = 32 << 20;
const MAX_COMPRESSED_FORTRAN_BYTES: u64 = 512 << 20;

/// What a header says of the array that follows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Array {
    pub(super) dtype: DType,
    pub(super) big_endian: bool,
    /// The first axis varies fastest.
    pub(super) fortran: bool,
    pub(super) rows: u64,
    /// The shape of one row.
    pub(super) shape: Vec<usize>,
    /// Where the elements begin.
    pub(super) offset: u64,
}

impl Array {
    fn row_bytes(&self) -> usize {
        self.shape.iter().fold(self.dtype.size(), |bytes, &size| bytes.saturating_mul(size))
    }

    fn check(&self, file: &SourceFile, compressed: bool) -> Result<()> {
        let Self { rows, shape, dtype, .. } = self;
        let bytes = rows.saturating_mul(self.row_bytes() as u64);
        let (expected, actual) = (bytes.saturating_add(self.offset), file.size);
        let problem = if !(1..=MAX_ROW_BYTES).contains(&(self.row_bytes() as u64)) {
            format!("its rows are {dtype}{shape:?}, and a row must be 1 byte to 1 GiB")
        } else if !compressed && actual != expected {
            let state = if actual < expected { "it is cut short" } else { "it is too long" };
            format!(
                "{state}: its header promises {rows} rows of {dtype}{shape:?} in {expected} bytes, but it has {actual}"
            )
        } else if compressed && self.fortran && bytes > MAX_COMPRESSED_FORTRAN_BYTES {
            "a compressed array in Fortran order can hold at most 512 MiB; decompress it first"
                .into()
        } else {
            return Ok(());
        };
        Err(file.at().error(problem))
    }

    /// The column that its rows become.
    fn column(&self, request: &Request<'_>, file: &SourceFile) -> Result<Column> {
        let (options, name) = (request.options, if request.as_labels { "label" } else { "data" });
        let like = request.like_column(name);
        let mut own = self.shape.clone();
        if options.transpose {
            let [.., height, width] = &mut own[..] else {
                return Err(Error::usage(format!(
                    "--transpose needs rows of two axes or more, not {own:?}"
                )));
            };
            std::mem::swap(height, width);
        }
        let elements =
            |shape: &[usize]| shape.iter().fold(1usize, |all, &size| all.saturating_mul(size));
        // Only a flat row takes another's shape unasked: between any others, axes may be in another order.
        let earlier = like.map(|like| &like.shape).filter(|shape| shape.len().min(own.len()) <= 1);
        let shape = options.shape.as_ref().or(earlier).unwrap_or(&own);
        if elements(shape) != elements(&own) {
            return Err(file
                .at()
                .error(format!("its rows have shape {own:?}, which cannot become {shape:?}")));
        }
        let whole_labels = request.as_labels && !self.dtype.is_float();
        let dtype = options.dtype.or(like.map(|like| like.dtype));
        let dtype = dtype.unwrap_or(if whole_labels { DType::I64 } else { self.dtype });
        let layout = options.layout.or(like.and_then(|like| like.layout));
        if options.transpose && layout == Some(Layout::Hwc) && own.len() > 2 {
            return Err(Error::usage(
                "--transpose swaps the last two axes, so it cannot be used with --layout hwc",
            ));
        }
        let classes = like.map_or_else(Vec::new, |like| like.classes.clone());
        Ok(Column { layout, classes, ..Column::tensor(name, dtype, shape) })
    }
}

/// Surveys files of one array each. `header` reads a file's header from its start.
pub(super) fn survey(
    request: &Request<'_>,
    header: impl Fn(&SourceFile, &mut Input) -> Result<Array>,
) -> Result<Survey> {
    let mut survey = Survey::default();
    for file in request.files {
        let mut input = file.open()?;
        let array = header(file, &mut input)?;
        array.check(file, input.is_compressed())?;
        let column = array.column(request, file)?;
        match survey.columns.first() {
            Some(first) if *first != column => {
                let other = request.files[0].path.display();
                return Err(file.at().error(format!(
                    "its rows are {column}, but those of {other} are {first}; if it holds labels, give it to --labels"
                )));
            }
            Some(_) => {}
            None => survey.columns.push(column),
        }
        let row_bytes =
            (array.row_bytes() / array.dtype.size() * survey.columns[0].dtype.size()) as u64;
        let step =
            if input.is_compressed() { array.rows } else { request.span_bytes / row_bytes }.max(1);
        // A file of no rows still has a span, so that what follows its header is checked.
        survey.spans.extend((0..array.rows.max(1)).step_by(step as usize).map(|start| {
            let rows = step.min(array.rows - start);
            let (range, bytes) = (start..start + rows, rows.saturating_mul(row_bytes));
            Span { file: file.clone(), range, bytes, rows: Some(rows), detail: json!(array) }
        }));
        request.advance(file.size)?;
    }
    Ok(survey)
}

pub(super) fn read(recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
    let (array, file, column) = (span.detail::<Array>()?, &span.file, &recipe.columns[0]);
    let unreadable = |error| file.unreadable(error);
    let batch_bytes = if array.fortran { FORTRAN_BATCH_BYTES } else { BATCH_BYTES };
    let step = (batch_bytes / array.row_bytes().max(column.item_bytes())).max(1);
    let mut input = file.open()?;
    let before = if array.fortran { 0 } else { span.range.start * array.row_bytes() as u64 };
    input.skip(array.offset + before).map_err(unreadable)?;
    for start in span.range.clone().step_by(step) {
        let count = step.min((span.range.end - start) as usize);
        let mut rows = Buffer::zeroed(count * array.row_bytes())?;
        if array.fortran {
            input = file.open()?;
            read_fortran(&array, &mut input, start, rows.to_mut())
        } else {
            input.read_exact(rows.to_mut())
        }
        .map_err(unreadable)?;
        if array.big_endian {
            rows.to_mut().chunks_exact_mut(array.dtype.size()).for_each(<[u8]>::reverse);
        }
        if recipe.options.transpose {
            transpose(&array, rows.to_mut());
        }
        let mut bad_row = |row: usize, problem: String| {
            let row = start + row as u64;
            sink.bad_row(row - span.range.start, file.at().record(row).error(problem))
        };
        let values = convert_rows(array.dtype, rows, column, &mut bad_row)?;
        sink.rows(record_batch(&recipe.columns, [Parts::tensor(column, values)])?)?;
        sink.reached((start - span.range.start) as f64 / span.range.clone().count() as f64)?;
    }
    // Only at its end is a compressed stream's own checksum tested.
    if input.is_compressed() && input.read(&mut [0]).map_err(unreadable)? > 0 {
        let problem = format!(
            "it is too long: more follows the {} rows that its header promises",
            array.rows
        );
        return Err(file.at().error(problem));
    }
    Ok(())
}

/// Converts rows to the column's type, leaving out each that `bad_row` is told about.
pub(crate) fn convert_rows(
    from: DType,
    mut rows: Buffer<'static>,
    column: &Column,
    bad_row: &mut dyn FnMut(usize, String) -> Result<()>,
) -> Result<arrow_buffer::Buffer> {
    if from == DType::Bool {
        // NumPy reads any byte but zero as true.
        rows.to_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if from == column.dtype {
        return Ok(rows.into());
    }
    let (narrow, wide) = (column.item_elements() * from.size(), column.item_bytes());
    let count = rows.len() / narrow;
    let mut converted = Buffer::zeroed(count * wide)?;
    let (mut next, mut kept) = (0, 0);
    while next < count {
        let target = &mut converted.to_mut()[kept * wide..][..(count - next) * wide];
        let good =
            match convert(from, &rows[next * narrow..], column.dtype, target, Rounding::Decimals) {
                Ok(()) => count - next,
                Err(misfit) => {
                    let good = misfit.at / column.item_elements();
                    bad_row(next + good, format!("{misfit}; choose another --dtype"))?;
                    good
                }
            };
        (next, kept) = (next + good + 1, kept + good);
    }
    Ok(arrow_buffer::Buffer::from(converted).slice_with_length(0, kept * wide))
}

/// Fills `rows` from row `start` on. In the file, each element's values for all rows lie together.
fn read_fortran(array: &Array, input: &mut Input, start: u64, rows: &mut [u8]) -> io::Result<()> {
    let (size, row_bytes) = (array.dtype.size(), array.row_bytes());
    let mut run = vec![0; rows.len() / row_bytes * size];
    let (before, all) = (start * size as u64, array.rows * size as u64);
    input.skip(array.offset)?;
    for element in 0..row_bytes / size {
        let (mut place, mut rest) = (0, element);
        for &length in &array.shape {
            (place, rest) = (place * length + rest % length, rest / length);
        }
        input.skip(before)?;
        input.read_exact(&mut run)?;
        input.skip(all - before - run.len() as u64)?;
        for (row, value) in rows.chunks_exact_mut(row_bytes).zip(run.chunks_exact(size)) {
            row[place * size..][..size].copy_from_slice(value);
        }
    }
    Ok(())
}

/// Swaps the last two axes.
fn transpose(array: &Array, rows: &mut [u8]) {
    let (&[.., height, width], size) = (&array.shape[..], array.dtype.size()) else { return };
    let mut stored = vec![0; height * width * size];
    for plane in rows.chunks_exact_mut(stored.len()) {
        stored.copy_from_slice(plane);
        for (at, value) in stored.chunks_exact(size).enumerate() {
            plane[(at % width * height + at / width) * size..][..size].copy_from_slice(value);
        }
    }
}
