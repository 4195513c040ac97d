//! MXNet's way of iterating: explicit resets, full batches, and padding that carries over.

use std::fmt;

use super::Stream;
use crate::error::{Error, Result};
use crate::transform::Transform;
use crate::{
    Batch, Batches, DType, Dataset, Kind, Last, Loader, LoaderOptions, Shuffle, Tensor, Value,
};

/// One batch. `data` and `label` each hold one value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DataBatch {
    /// A tensor, or sparse rows from LibSVM.
    pub data: Vec<Value>,
    /// A tensor, or sparse rows from a LibSVM label file.
    pub label: Vec<Value>,
    /// How many of the last rows are filler.
    pub pad: usize,
    /// Each row's number in its source, or each image's id.
    pub index: Vec<u64>,
}

/// The name, shape and type of a batch's data or label.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DataDesc {
    /// Its name.
    pub name: String,
    /// Its shape, with the batch size first.
    pub shape: Vec<usize>,
    /// Its element type.
    pub dtype: DType,
}

/// What becomes of the rows that do not fill an epoch's last batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Drop,
    /// The batch is padded from the start, and the next epoch starts there too.
    Pad,
    /// The batch is padded from the start, and the next epoch skips those rows.
    Carry,
}

impl Ending {
    pub(super) fn of(round_batch: bool) -> Self {
        if round_batch { Self::Carry } else { Self::Pad }
    }
}

/// How an iterator reads a dataset with the column `data`, and perhaps `label` and `id`.
pub(super) struct Reading {
    pub(super) loader: LoaderOptions,
    pub(super) ending: Ending,
    /// The data's type, to which labels are converted unless it is a type of pixels.
    pub(super) dtype: DType,
    pub(super) names: [String; 2],
    /// The shape of a row of data, if it is not the column's.
    pub(super) shape: Option<Vec<usize>>,
    /// The source's row at which the dataset begins.
    pub(super) first_row: u64,
}

/// An iterator over one epoch at a time. After its last batch, [`Self::reset`] begins the next.
pub struct DataIter {
    dataset: Dataset,
    loader: Loader,
    reading: Reading,
    provides: [DataDesc; 2],
    warnings: Vec<String>,
    epoch: u64,
    /// The position at which this epoch began, and how many batches it has yielded.
    start: u64,
    yielded: usize,
    /// The padding rows in the last batch yielded.
    pad: u64,
    epoch_batches: Option<Batches>,
}

impl DataIter {
    pub(super) fn new(
        dataset: Dataset,
        mut reading: Reading,
        mut warnings: Vec<String>,
    ) -> Result<Self> {
        let label_dtype = if reading.dtype.size() == 1 { DType::F32 } else { reading.dtype };
        let options = &mut reading.loader;
        options.last = if reading.ending == Ending::Drop { Last::Drop } else { Last::Pad };
        for (name, dtype) in [("data", reading.dtype), ("label", label_dtype)] {
            match dataset.column(name) {
                Ok(column)
                    if column.kind == Kind::Ragged
                        || column.nullable
                        || !column.classes.is_empty() =>
                {
                    return Err(Error::usage(format!(
                        "every row's {name} must be the same count of numbers; use rowmap::ingest for this file"
                    )));
                }
                Ok(_) => {
                    options.transforms.entry(name.into()).or_default().push(Transform::Cast(dtype))
                }
                Err(_) => {}
            }
        }
        let loader = dataset.loader(options)?;
        warnings.extend(loader.warnings());
        let row_shape = |name| {
            loader.columns().iter().find(|column| column.name == name).map(|it| &it.shape[..])
        };
        let data = reading.shape.as_deref().or(row_shape("data"));
        let label = row_shape("label").filter(|&shape| shape != [1]);
        let provides =
            [(0, data, reading.dtype), (1, label, label_dtype)].map(|(at, shape, dtype)| {
                DataDesc {
                    name: reading.names[at].clone(),
                    shape: [&[loader.batch_size()], shape.unwrap_or_default()].concat(),
                    dtype,
                }
            });
        Ok(Self {
            dataset,
            loader,
            reading,
            provides,
            warnings,
            epoch: 0,
            start: 0,
            yielded: 0,
            pad: 0,
            epoch_batches: None,
        })
    }

    /// Where the next epoch begins. Padding carries over only from an epoch that was read to its
    /// end.
    fn next_start(&self) -> u64 {
        let is_over = self.yielded > 0 && self.yielded == self.count_from(self.start);
        if is_over && self.reading.ending == Ending::Carry {
            self.pad % self.dataset.len()
        } else {
            0
        }
    }

    fn count_from(&self, start: u64) -> usize {
        let (rows, size) = ((self.dataset.len() - start) as usize, self.batch_size());
        if self.reading.ending == Ending::Drop { rows / size } else { rows.div_ceil(size) }
    }

    /// Begins the next epoch.
    pub fn reset(&mut self) {
        self.start = self.next_start();
        self.epoch += u64::from(self.yielded > 0);
        (self.yielded, self.epoch_batches) = (0, None);
    }

    /// A whole epoch: this one if it has not begun, or else the next.
    pub fn stream(&mut self) -> Stream<&mut Self> {
        if self.yielded > 0 {
            self.reset();
        }
        let batch_size = self.batch_size();
        Stream::new(self).with_batch_size(batch_size)
    }

    /// How many batches [`Self::stream`] would give now. Nothing is read.
    pub fn batches(&self) -> usize {
        self.count_from(if self.yielded > 0 { self.next_start() } else { self.start })
    }

    /// The rows in every batch.
    pub fn batch_size(&self) -> usize {
        self.loader.batch_size()
    }

    /// Describes a batch's `data`.
    pub fn provide_data(&self) -> &[DataDesc] {
        &self.provides[..1]
    }

    /// Describes a batch's `label`.
    pub fn provide_label(&self) -> &[DataDesc] {
        &self.provides[1..]
    }

    /// What ingest and the loader warned of.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn next_batch(&mut self) -> Option<Result<Batch>> {
        if self.epoch_batches.is_none() {
            let mut state = self.loader.state();
            (state.epoch, state.position) = (self.epoch, self.start);
            if let Err(error) = self.loader.load_state(&state) {
                return Some(Err(error));
            }
        }
        self.epoch_batches.get_or_insert_with(|| self.loader.iter()).next()
    }

    /// Rebuilds a last batch so that its padding is the start of the next epoch's order, which then
    /// skips it.
    fn pad_from_next_epoch(&self, batch: &Batch) -> Result<Batch> {
        let options = LoaderOptions::new(batch.pad()).shuffle(true).seed(self.reading.loader.seed);
        let next_epoch =
            self.dataset.select(&["label"])?.loader(&options.last(Last::Pad).threads(1))?;
        next_epoch.set_epoch(self.epoch + 1);
        let mut rows = batch.indices()[..batch.len() - batch.pad()].to_vec();
        for filler in next_epoch.iter().take(1) {
            rows.extend(&*filler?.indices());
        }
        self.loader.take(&rows, self.epoch)
    }

    fn finish_batch(&mut self, mut batch: Batch) -> Result<DataBatch> {
        let pad = batch.pad();
        (self.yielded, self.pad) = (self.yielded + 1, pad as u64);
        if pad > 0
            && self.reading.ending == Ending::Carry
            && self.reading.loader.shuffle != Shuffle::Off
        {
            batch = self.pad_from_next_epoch(&batch)?;
        }
        let index = match batch.columns().iter().any(|column| column.name == "id") {
            true => batch.tensor("id")?.cast(DType::U64)?.as_slice()?.to_vec(),
            false => batch.indices().iter().map(|row| row + self.reading.first_row).collect(),
        };
        let mut values = batch.into_values().map(|(value, _)| value);
        let [data, label] = self.provides.each_ref().map(|desc| match values.next() {
            Some(Value::Tensor(tensor)) => tensor.reshape(&desc.shape).map(Value::Tensor),
            Some(sparse) => Ok(sparse),
            None => Tensor::from(&vec![0u8; desc.shape[0]][..]).cast(desc.dtype).map(Value::Tensor),
        });
        Ok(DataBatch { data: vec![data?], label: vec![label?], pad, index })
    }
}

impl fmt::Debug for DataIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataIter").field("batch_size", &self.batch_size()).finish_non_exhaustive()
    }
}

impl Iterator for DataIter {
    type Item = Result<DataBatch>;

    fn next(&mut self) -> Option<Result<DataBatch>> {
        Some(self.next_batch()?.and_then(|batch| self.finish_batch(batch)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.count_from(self.start) - self.yielded))
    }
}
