//! The iterators over CSV, MNIST and LibSVM files.

use std::path::{Path, PathBuf};

use super::DataIter;
use super::cached::{Caches, given, parameters, part};
use super::iter::{Ending, Reading};
use crate::any_path::{from_text, to_text};
use crate::error::{Error, Result, require};
use crate::transform::{Normalize, Transform};
use crate::{DType, Dataset, IngestOptions};

parameters! {
    /// The parameters of MXNet's `CSVIter`.
    CSVIter {
        /// A file, a folder, or several with `;` between them.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        data_csv: PathBuf = PathBuf::new(),
        /// The shape of one row.
        #[setters(into)]
        data_shape: Vec<usize> = Vec::new(),
        /// The labels, row for row. Without them, each label is 0.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        label_csv: PathBuf = "NULL".into(),
        /// The shape of one label.
        #[setters(into)]
        label_shape: Vec<usize> = vec![1],
        /// Rows in every batch.
        batch_size: usize = 0,
        /// Whether the next epoch goes on behind the last batch's filler.
        round_batch: bool = true,
    }
}

parameters! {
    /// The parameters of MXNet's `MNISTIter`, which divides by 256 and drops the last rows.
    MNISTIter {
        /// The IDX file of images.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        image: PathBuf = "./train-images-idx3-ubyte".into(),
        /// The IDX file of labels.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        label: PathBuf = "./train-labels-idx1-ubyte".into(),
        /// Rows in every batch.
        batch_size: usize = 128,
        /// Whether each epoch is shuffled.
        shuffle: bool = true,
        /// Keys the shuffle.
        seed: u64 = 0,
        /// Gives each image one axis, instead of 1 × height × width.
        flat: bool = false,
        /// How many parts the rows are cut into.
        num_parts: u64 = 1,
        /// The part to read.
        part_index: u64 = 0,
        /// A hint that changes nothing.
        silent: bool = false,
    }
}

parameters! {
    /// The parameters of MXNet's `LibSVMIter`.
    LibSVMIter {
        /// A file, a folder or a list. Indices count from 0, unless it ends in `?indexing_mode=1`.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        data_libsvm: PathBuf = PathBuf::new(),
        /// The number of features, as a shape with one axis.
        #[setters(into)]
        data_shape: Vec<usize> = Vec::new(),
        /// A file whose features are the labels, in place of each row's first number.
        #[setters(into)]
        #[serde(with = "crate::any_path")]
        label_libsvm: PathBuf = "NULL".into(),
        /// The number of that file's features.
        #[setters(into)]
        label_shape: Vec<usize> = vec![1],
        /// Rows in every batch.
        batch_size: usize = 0,
        /// Whether the next epoch goes on behind the last batch's filler.
        round_batch: bool = true,
        /// How many parts the rows are cut into.
        num_parts: u64 = 1,
        /// The part to read.
        part_index: u64 = 0,
    }
}

/// The `data` of one dataset, with the `data` of another as its `label`.
fn labelled(data: &Dataset, labels: &Dataset, parameter: &str) -> Result<Dataset> {
    if labels.len() != data.len() {
        return Err(Error::mismatch(format!("the rows of {parameter}"), data.len(), labels.len()));
    }
    crate::zip(&[data.select(&["data"])?, labels.select(&["data"])?.rename("data", "label")?])
}

/// MXNet's arithmetic, in floats, so that its parts are kept to the row.
fn even_part(all: &Dataset, index: u64, parts: u64) -> Result<(Dataset, u64)> {
    part(all, index, parts, |k| (all.len() as f64 / parts as f64 * k as f64) as u64)
}

impl CSVIter {
    /// The defaults, with the required parameters.
    pub fn new(
        data_csv: impl Into<PathBuf>,
        data_shape: impl Into<Vec<usize>>,
        batch_size: usize,
    ) -> Self {
        Self::default().data_csv(data_csv).data_shape(data_shape).batch_size(batch_size)
    }

    /// Ingests the files unless that is done, and begins the first epoch.
    pub fn open(&self) -> Result<DataIter> {
        require(!self.data_shape.is_empty(), "data_shape is required")?;
        let (mut caches, reading) = (self.caches()?, self.reading(Ending::of(self.round_batch)));
        let mut read = |parameter, path, shape: &[usize]| {
            let options =
                IngestOptions::default().format("csv").header(false).delimiter(',').skip_rows(0);
            let table = caches.open(parameter, path, options.shape(shape).dtype(reading.dtype))?;
            match table.columns().iter().find(|column| column.name != "data") {
                Some(text) => {
                    Err(Error::mismatch(format!("{} of {parameter}", text.name), "numbers", text))
                }
                None => Ok(table),
            }
        };
        let mut rows = read("data_csv", &self.data_csv, &self.data_shape)?;
        if let Some(labels) = given(&self.label_csv) {
            rows = labelled(&rows, &read("label_csv", labels, &self.label_shape)?, "label_csv")?;
        }
        DataIter::new(rows, reading, caches.warnings)
    }
}

impl MNISTIter {
    /// The defaults, with these files.
    pub fn new(image: impl Into<PathBuf>, label: impl Into<PathBuf>) -> Self {
        Self::default().image(image).label(label)
    }

    /// Ingests the files unless that is done, and begins the first epoch.
    pub fn open(&self) -> Result<DataIter> {
        let (mut caches, options) = (self.caches()?, IngestOptions::default().format("idx"));
        let images = caches.open("image", &self.image, options.clone())?;
        let all = labelled(&images, &caches.open("label", &self.label, options)?, "label")?;
        let [images, labels] = [all.column("data")?, all.column("label")?];
        let (DType::U8, &[height, width], []) =
            (images.dtype, &images.shape[..], &labels.shape[..])
        else {
            let actual = format!("{images} and {labels}");
            return Err(Error::mismatch("image and label", "u8 images and one label each", actual));
        };
        let (rows, first_row) = even_part(&all, self.part_index, self.num_parts)?;
        let shape = Some(if self.flat { vec![height * width] } else { vec![1, height, width] });
        let mut reading = Reading { shape, first_row, ..self.reading(Ending::Drop) };
        let scale = Transform::from(Normalize::new([0.0], [256.0]));
        reading.loader =
            reading.loader.shuffle(self.shuffle).seed(self.seed).transform("data", [scale]);
        DataIter::new(rows, reading, caches.warnings)
    }
}

fn sparse(caches: &mut Caches, parameter: &str, path: &Path, width: usize) -> Result<Dataset> {
    let mut options =
        IngestOptions::default().format("libsvm").width(width).sort_indices(true).index_base(0);
    let text = to_text(path);
    let Some((path, mode)) = text.split_once("?indexing_mode=") else {
        return caches.open(parameter, path, options);
    };
    let mode: i8 =
        mode.parse().map_err(|_| Error::usage(format!("indexing_mode cannot be {mode:?}")))?;
    // A negative mode asks for the base to be found.
    options.index_base = (mode >= 0).then_some(u8::from(mode > 0));
    caches.open(parameter, &from_text(path), options)
}

impl LibSVMIter {
    /// The defaults, with the required parameters.
    pub fn new(
        data_libsvm: impl Into<PathBuf>,
        data_shape: impl Into<Vec<usize>>,
        batch_size: usize,
    ) -> Self {
        Self::default().data_libsvm(data_libsvm).data_shape(data_shape).batch_size(batch_size)
    }

    /// Ingests the files unless that is done, and begins the first epoch.
    pub fn open(&self) -> Result<DataIter> {
        let (&[width], &[label_width]) = (&self.data_shape[..], &self.label_shape[..]) else {
            return Err(Error::usage(
                "data_shape is required, and it and label_shape have one axis",
            ));
        };
        let labels = given(&self.label_libsvm);
        require(
            labels.is_some() == (label_width > 1),
            "label_shape is above 1 with label_libsvm, and only then",
        )?;
        let mut caches = self.caches()?;
        let data = sparse(&mut caches, "data_libsvm", &self.data_libsvm, width)?;
        let all = match labels {
            Some(path) => labelled(
                &data,
                &sparse(&mut caches, "label_libsvm", path, label_width)?,
                "label_libsvm",
            )?,
            None => data.select(&["data", "label"])?,
        };
        let (rows, first_row) = even_part(&all, self.part_index, self.num_parts)?;
        DataIter::new(
            rows,
            Reading { first_row, ..self.reading(Ending::of(self.round_batch)) },
            caches.warnings,
        )
    }
}
