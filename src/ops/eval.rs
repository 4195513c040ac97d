//! Runs a metric over whole columns, in place.

use std::collections::HashSet;
use std::ops::Range;

use derive_setters::Setters;
use ndarray::{ArrayBase, Data, Dimension};

use super::present_runs;
use crate::error::{Count, Error, Result};
use crate::load::{Dataset, zip};
use crate::metric::{Metric, reduce_in_order, unpadded_rows};
use crate::progress::Progress;
use crate::schema::{Column, Element, Kind};
use crate::threads;
use crate::value::{Tensor, Value};

/// A segment of this size stays in the processor's cache while each member of a collection reads
/// it.
const SEGMENT_BYTES: usize = 2 << 20;

const PREDICTIONS: &str = "predictions";
const LABELS: &str = "labels";

/// Predictions or labels, for [`eval`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EvalInput<'a> {
    /// An array in memory.
    Tensor(Tensor<'a>),
    /// A dataset's only column. Of several, `data` is the predictions and `label` the labels.
    Column(Dataset),
}

impl From<&Dataset> for EvalInput<'_> {
    fn from(dataset: &Dataset) -> Self {
        Self::Column(dataset.clone())
    }
}

impl<'a> From<&'a Tensor<'_>> for EvalInput<'a> {
    fn from(tensor: &'a Tensor<'_>) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl<'a, T: Element> From<&'a [T]> for EvalInput<'a> {
    fn from(elements: &'a [T]) -> Self {
        Self::Tensor(elements.into())
    }
}

impl<'a, T: Element, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for EvalInput<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        Self::Tensor(array.into())
    }
}

/// Updates `metric` with whole columns, in place and on all cores. An error changes nothing.
///
/// Rows whose label is null are left out. Sparse rows are made dense a few at a time, and each
/// item of a ragged column counts as a row.
///
/// ```no_run
/// use rowmap::metric::{Accuracy, Metric};
///
/// let (logits, test) = (rowmap::open("logits.rowmap")?, rowmap::open("test.rowmap")?);
/// let mut accuracy = Accuracy::default();
/// rowmap::eval(&mut accuracy, &logits, &test.select(&["label"])?)?;
/// println!("{}", accuracy.compute());
/// # Ok::<(), rowmap::Error>(())
/// ```
pub fn eval<'a>(
    metric: &mut impl Metric,
    predictions: impl Into<EvalInput<'a>>,
    labels: impl Into<EvalInput<'a>>,
) -> Result<()> {
    eval_with(metric, predictions.into(), Some(labels.into()), &EvalOptions::default())
}

/// The options of [`eval_with`].
#[derive(Clone, Debug, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct EvalOptions {
    /// How many of the last rows to leave out.
    pub pad: usize,
    /// One a core by default. The result does not depend on it.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    pub progress: Progress,
}

/// Like [`eval`], with options, and with labels only if the metric needs them.
pub fn eval_with<M: Metric>(
    metric: &mut M,
    predictions: EvalInput<'_>,
    labels: Option<EvalInput<'_>>,
    options: &EvalOptions,
) -> Result<()> {
    let predictions = predictions.select_column("data", PREDICTIONS)?;
    let labels = labels.map(|labels| labels.select_column("label", LABELS)).transpose()?;
    metric.expect_rows_first(predictions.axes())?;
    let rows = unpadded_rows(predictions.len(), labels.as_ref().map(EvalInput::len), options.pad)?;
    if let Some((ours, theirs)) = predictions.column().zip(labels.as_ref().and_then(|l| l.column()))
    {
        expect_same_classes(ours, theirs)?;
    }
    let sides = Vec::from_iter([&predictions].into_iter().chain(&labels));
    let stored = stored_columns(&sides)?;
    let segments = segments(&sides, stored.as_ref(), rows)?;
    if segments.is_empty() {
        return Ok(());
    }
    options.progress.begin("scoring", rows);
    let part = |at: usize| {
        let (segment, mut part) = (segments[at].clone(), metric.empty());
        let pieces = stored.as_ref().map(|stored| stored.pieces(segment.clone())).transpose()?;
        for rows in pieces.unwrap_or_else(|| vec![segment]) {
            let labels = labels.as_ref().map(|labels| labels.read(&rows)).transpose()?;
            add_segment(&mut part, &predictions.read(&rows)?, labels.as_ref())
                .map_err(|error| renumbered(error, |row| rows.start + row))?;
            options.progress.advance(rows.end - rows.start)?;
        }
        Ok(part)
    };
    let all = || reduce_in_order(segments.len(), part, M::merge);
    let total = threads::install(options.threads, all)?;
    metric.merge(&total)
}

impl EvalInput<'_> {
    /// Selects the one column that is meant, and renames it to `role`.
    fn select_column(self, default: &str, role: &str) -> Result<Self> {
        let Self::Column(dataset) = &self else { return Ok(self) };
        let column = if let [only] = dataset.columns() { only } else { dataset.column(default)? };
        if matches!(column.kind, Kind::Text | Kind::Bytes | Kind::Nested) {
            let what = format!("the {role} in column {:?}", column.name);
            return Err(Error::mismatch(what, "numbers", column));
        }
        Ok(Self::Column(dataset.select(&[&column.name])?.rename(&column.name, role)?))
    }

    fn len(&self) -> u64 {
        match self {
            Self::Tensor(tensor) => tensor.len() as u64,
            Self::Column(dataset) => dataset.len(),
        }
    }

    /// How many axes a metric gets, that of the rows included.
    fn axes(&self) -> usize {
        match self {
            Self::Tensor(tensor) => tensor.shape().len(),
            Self::Column(dataset) => 1 + dataset.columns()[0].shape.len(),
        }
    }

    fn column(&self) -> Option<&Column> {
        match self {
            Self::Tensor(_) => None,
            Self::Column(dataset) => dataset.columns().first(),
        }
    }

    /// The size of a row as a metric gets it, where that is fixed.
    fn dense_row_bytes(&self) -> usize {
        match self {
            Self::Tensor(tensor) => tensor.as_bytes().len() / tensor.len().max(1),
            Self::Column(dataset) => {
                let column = &dataset.columns()[0];
                column.shape.iter().product::<usize>() * column.dtype.size()
            }
        }
    }

    fn read(&self, rows: &Range<u64>) -> Result<Segment<'_>> {
        let mut batch = match self {
            Self::Column(dataset) => dataset.slice(rows.clone())?.into_values(),
            Self::Tensor(tensor) => {
                let items = tensor.rows(rows.start as usize..rows.end as usize);
                return Ok(Segment { items, offsets: None, nulls: None });
            }
        };
        let (value, nulls) = batch.next().expect("a dataset has a column");
        let (items, offsets) = match value {
            Value::Tensor(tensor) => (tensor, None),
            Value::Ragged(ragged) => (ragged.values, Some(ragged.offsets)),
            Value::Sparse(sparse) => (sparse.to_dense()?, None),
            Value::Text(_) | Value::Bytes(_) | Value::Nested(_) => {
                unreachable!("they are refused beforehand")
            }
        };
        Ok(Segment { items, offsets, nulls })
    }
}

/// Fails if the two sides name their class ids differently, which would silently give a wrong
/// score.
fn expect_same_classes(predictions: &Column, labels: &Column) -> Result<()> {
    let fields = HashSet::<&String>::from_iter(&predictions.fields);
    let fields_are_classes = fields == HashSet::from_iter(&labels.classes);
    let ours = if fields_are_classes { &predictions.fields } else { &predictions.classes };
    match ours.iter().zip(&labels.classes).enumerate().find(|(_, (a, b))| a != b) {
        None => Ok(()),
        Some((id, (ours, theirs))) => Err(Error::mismatch(
            format!("the name of class {id} in the predictions"),
            format!("{theirs:?}, as in the labels"),
            format!("{ours:?}; ingest class names with --like, and scores in the classes' order"),
        )),
    }
}

/// The sides that are read from datasets, side by side, if there are any.
fn stored_columns(sides: &[&EvalInput<'_>]) -> Result<Option<Dataset>> {
    let columns = Vec::from_iter(sides.iter().filter_map(|side| match side {
        EvalInput::Column(column) => Some(column.clone()),
        EvalInput::Tensor(_) => None,
    }));
    (!columns.is_empty()).then(|| zip(&columns)).transpose()
}

/// Splits the first `rows` so that no segment crosses a chunk of either side.
fn segments(
    sides: &[&EvalInput<'_>],
    stored: Option<&Dataset>,
    rows: u64,
) -> Result<Vec<Range<u64>>> {
    let row_bytes: usize = sides.iter().map(|side| side.dense_row_bytes()).sum();
    let chunks = match stored {
        None => Vec::from_iter(Some(0..rows)),
        Some(stored) => stored.segments(SEGMENT_BYTES as u64)?,
    };
    let longest = (SEGMENT_BYTES / row_bytes.max(1)).max(1);
    let cut = |chunk: Range<u64>| {
        let end = chunk.end.min(rows);
        (chunk.start..end).step_by(longest).map(move |start| start..end.min(start + longest as u64))
    };
    Ok(chunks.into_iter().flat_map(cut).collect())
}

/// Consecutive rows of the predictions or the labels.
struct Segment<'a> {
    items: Tensor<'a>,
    /// Where a ragged column's rows start among the items.
    offsets: Option<Vec<i64>>,
    nulls: Option<Vec<bool>>,
}

impl Segment<'_> {
    fn rows(&self) -> usize {
        self.offsets.as_ref().map_or(self.items.len(), |offsets| offsets.len() - 1)
    }

    fn items_of(&self, rows: &Range<usize>) -> Range<usize> {
        let item = |row| self.offsets.as_ref().map_or(row, |offsets| offsets[row] as usize);
        item(rows.start)..item(rows.end)
    }

    fn row_of(&self, item: u64) -> u64 {
        let after = |offsets: &Vec<i64>| offsets.partition_point(|&start| start as u64 <= item);
        self.offsets.as_ref().map_or(item, |offsets| after(offsets) as u64 - 1)
    }
}

fn add_segment(
    metric: &mut impl Metric,
    predictions: &Segment<'_>,
    labels: Option<&Segment<'_>>,
) -> Result<()> {
    let deciding = labels.unwrap_or(predictions);
    for rows in present_runs(deciding.rows(), deciding.nulls.as_deref()) {
        labels.map_or(Ok(()), |labels| expect_pairs(predictions, labels, rows.clone()))?;
        let items = predictions.items_of(&rows);
        let labels = labels.map(|labels| labels.items.rows(labels.items_of(&rows)));
        metric
            .add(&predictions.items.rows(items.clone()), labels.as_ref())
            .map_err(|error| renumbered(error, |at| predictions.row_of(items.start as u64 + at)))?;
    }
    Ok(())
}

/// Fails unless each of these labelled rows has a prediction for each label.
fn expect_pairs(predictions: &Segment<'_>, labels: &Segment<'_>, rows: Range<usize>) -> Result<()> {
    if predictions.nulls.is_none() && predictions.offsets.is_none() && labels.offsets.is_none() {
        return Ok(());
    }
    for row in rows {
        let [ours, theirs] = [predictions, labels].map(|side| side.items_of(&(row..row + 1)).len());
        if predictions.nulls.as_ref().is_some_and(|nulls| nulls[row]) {
            return Err(Error::row(PREDICTIONS, row as u64, "it is null, but it has a label"));
        } else if ours != theirs {
            let problem = format!(
                "it has {theirs}, but its predictions have {ours}",
                theirs = Count(theirs, "item")
            );
            return Err(Error::row(LABELS, row as u64, problem));
        }
    }
    Ok(())
}

fn renumbered(mut error: Error, number: impl FnOnce(u64) -> u64) -> Error {
    if let Error::Row { row, .. } = &mut error {
        *row = number(*row);
    }
    error
}
