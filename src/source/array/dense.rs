//! Reading a dense array that follows a header.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::elements::{Array, Elements};
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Layout};
use crate::source::shape::elements;
use crate::source::{Input, Recipe, Request, Sink, SourceFile, Span, Survey};
use crate::value::arrow::{Parts, record_batch};
use crate::value::{Buffer, Rounding, convert};

pub(super) const OPTIONS: &[&str] = &["shape", "dtype", "layout", "transpose"];

#[derive(Serialize, Deserialize)]
struct Detail {
    array: Array,
    is_transposed: bool,
}

impl Array {
    /// Whether its rows' last two axes are swapped: as asked, or as the earlier cache's were.
    fn is_transposed(&self, request: &Request<'_>) -> bool {
        request.options.transpose
            || (request.like.choices.contains_key("transpose") && self.shape.len() >= 2)
    }

    /// The column that its rows become.
    fn column(&self, request: &Request<'_>, file: &SourceFile) -> Result<Column> {
        let (options, name) = (request.options, if request.as_labels { "label" } else { "data" });
        let like = request.like_column(name);
        let mut own = self.shape.clone();
        if self.is_transposed(request) {
            let [.., height, width] = &mut own[..] else {
                return Err(Error::usage(format!(
                    "--transpose needs rows of two axes or more, not {own:?}"
                )));
            };
            std::mem::swap(height, width);
        }
        // An earlier cache's shape is inherited only if one of the two is flat: otherwise their
        // axes may be in different orders.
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
        if self.is_transposed(request) && layout == Some(Layout::Hwc) && own.len() > 2 {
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
    let (mut survey, mut all_transposed) = (Survey::default(), true);
    for file in request.files {
        let mut input = file.open()?;
        let array = header(file, &mut input)?;
        let compressed = input.is_compressed();
        array.check(&file.at(), (!compressed).then_some(file.size), compressed)?;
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
        let step = if compressed { array.rows } else { request.span_bytes / row_bytes }.max(1);
        let is_transposed = array.is_transposed(request);
        all_transposed &= is_transposed;
        let detail = json!(Detail { array: array.clone(), is_transposed });
        // A file of no rows still has a span, so that what follows its header is checked.
        survey.spans.extend((0..array.rows.max(1)).step_by(step as usize).map(|start| {
            let rows = step.min(array.rows - start);
            let (range, bytes) = (start..start + rows, rows.saturating_mul(row_bytes));
            Span { range, bytes, rows: Some(rows), detail: detail.clone(), ..Span::whole(file) }
        }));
        request.advance(file.size)?;
    }
    survey.choices.extend(all_transposed.then(|| ("transpose".into(), json!(true))));
    Ok(survey)
}

pub(super) fn read(recipe: &Recipe, span: &Span, sink: &mut dyn Sink) -> Result<()> {
    let Detail { array, is_transposed } = span.detail()?;
    let (file, column) = (&span.file, &recipe.columns[0]);
    let step = (array.batch_bytes() / array.row_bytes().max(column.item_bytes())).max(1);
    let mut elements = Elements::open(file, &array, span.range.start)?;
    for start in span.range.clone().step_by(step) {
        let mut rows = elements.rows(step.min((span.range.end - start) as usize))?;
        if is_transposed {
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
    elements.finish()
}

/// Converts rows to the column's type. Those that do not fit go to `bad_row`, and are left out.
fn convert_rows(
    from: DType,
    rows: Buffer<'static>,
    column: &Column,
    bad_row: &mut dyn FnMut(usize, String) -> Result<()>,
) -> Result<arrow_buffer::Buffer> {
    if from == column.dtype {
        return Ok(rows.into());
    }
    let (from_row_bytes, to_row_bytes) =
        (column.item_elements() * from.size(), column.item_bytes());
    let count = rows.len() / from_row_bytes;
    let mut converted = Buffer::zeroed(count * to_row_bytes)?;
    let (mut next, mut kept) = (0, 0);
    while next < count {
        let target =
            &mut converted.to_mut()[kept * to_row_bytes..][..(count - next) * to_row_bytes];
        let good = match convert(
            from,
            &rows[next * from_row_bytes..],
            column.dtype,
            target,
            Rounding::FloatsOnly,
        ) {
            Ok(()) => count - next,
            Err(misfit) => {
                let good = misfit.at / column.item_elements();
                bad_row(next + good, format!("{misfit}; choose another --dtype"))?;
                good
            }
        };
        (next, kept) = (next + good + 1, kept + good);
    }
    Ok(arrow_buffer::Buffer::from(converted).slice_with_length(0, kept * to_row_bytes))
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
