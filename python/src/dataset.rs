//! Opening a dataset, reading its rows, and making views.

use std::path::{Path, PathBuf};

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{BenchOptions, ChecksumOptions, OpenOptions, Snapshot};

use crate::batch::batch;
use crate::call::{Report, interruptible, options, report, run_with_progress, to_python};
use crate::error::Result;

#[pyclass(frozen, module = "rowmap._native")]
pub(crate) struct Dataset(pub(crate) rowmap::Dataset);

type Object<'py> = Bound<'py, PyAny>;
type NamedPlace<'a> = (String, &'a [String]);

impl Dataset {
    pub(crate) fn row_numbers(&self, indices: &PyReadonlyArray1<'_, i64>) -> Result<Vec<u64>> {
        let (py, indices) = (indices.py(), indices.as_array());
        let count = indices.len() as u64;
        let what = format_args!("a list of {count} rows");
        rowmap::require_memory(count.saturating_mul(8), what, "give fewer rows")?;
        let mut rows = Vec::with_capacity(indices.len());
        for &index in indices {
            rows.push(self.0.row_number(index)?);
            if rows.len() % (1 << 20) == 0 {
                py.check_signals()?;
            }
        }
        Ok(rows)
    }

    fn inner_datasets(datasets: &[Bound<'_, Self>]) -> Vec<rowmap::Dataset> {
        datasets.iter().map(|dataset| dataset.get().0.clone()).collect()
    }
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn open(py: Python<'_>, cache: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options: OpenOptions = options(keywords)?;
        if options.expect.is_none() {
            return interruptible(py, || options.open(cache)).map(Self);
        }
        let hashing = ChecksumOptions::default();
        Ok(Self(run_with_progress(py, &hashing.progress, || options.open_with(cache, &hashing))?))
    }

    #[staticmethod]
    fn reopen(snapshot: &Bound<'_, PyDict>) -> Result<Self> {
        let (py, snapshot) = (snapshot.py(), options::<Snapshot>(snapshot)?);
        interruptible(py, || snapshot.open()).map(Self)
    }

    #[staticmethod]
    fn concat(py: Python<'_>, datasets: Vec<Bound<'_, Self>>) -> Result<Self> {
        let datasets = Self::inner_datasets(&datasets);
        interruptible(py, || rowmap::concat(&datasets)).map(Self)
    }

    #[staticmethod]
    fn zip(datasets: Vec<Bound<'_, Self>>) -> Result<Self> {
        Ok(Self(rowmap::zip(&Self::inner_datasets(&datasets))?))
    }

    #[staticmethod]
    fn mix(
        py: Python<'_>,
        datasets: Vec<Bound<'_, Self>>,
        proportions: Vec<f64>,
        rows: Option<u64>,
    ) -> Result<Self> {
        let datasets = Self::inner_datasets(&datasets);
        interruptible(py, || rowmap::mix(&datasets, &proportions, rows)).map(Self)
    }

    fn __len__(&self) -> usize {
        self.0.len() as usize
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    fn to_html(&self, py: Python<'_>) -> Result<String> {
        interruptible(py, || self.0.to_html())
    }

    fn path(&self) -> Option<&Path> {
        self.0.path()
    }

    fn url(&self) -> Option<&str> {
        self.0.url()
    }

    fn snapshot<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        to_python(py, &self.0.snapshot())
    }

    fn names(&self) -> &[String] {
        self.0.column_names()
    }

    /// It has no fields and no classes, which may be many.
    fn column<'py>(&self, py: Python<'py>, name: &str) -> Result<Object<'py>> {
        let mut bare = self.0.shared_column(name)?.bare.clone();
        bare.nested = None;
        to_python(py, &bare)
    }

    fn fields_of(&self, column: &str) -> Result<&[String]> {
        Ok(&self.0.shared_column(column)?.fields)
    }

    fn classes_of(&self, column: &str) -> Result<&[String]> {
        Ok(&self.0.shared_column(column)?.classes)
    }

    /// A nested column's type, and the class names at each place in it.
    fn nested_of(&self, column: &str) -> Result<Option<(String, Vec<NamedPlace<'_>>)>> {
        let nested = self.0.shared_column(column)?.bare.nested.as_ref();
        Ok(nested.map(|nested| (nested.to_string(), nested.classes())))
    }

    fn class_count(&self, column: &str) -> Result<usize> {
        Ok(self.classes_of(column)?.len())
    }

    /// Each name's id, or NaN if it is no class.
    fn class_ids(&self, column: &str, names: Vec<Bound<'_, PyAny>>) -> Result<Vec<f64>> {
        let classes = &self.0.shared_column(column)?.classes;
        let id = |name: &Bound<'_, PyAny>| classes.find(&name.extract::<String>().ok()?);
        Ok(names.iter().map(|name| id(name).map_or(f64::NAN, |id| id as f64)).collect())
    }

    fn classes(&self) -> &[String] {
        self.0.classes()
    }

    fn row_number(&self, index: i64) -> Result<u64> {
        Ok(self.0.row_number(index)?)
    }

    fn slice<'py>(&self, py: Python<'py>, start: u64, end: u64) -> Result<Object<'py>> {
        batch(py, interruptible(py, || self.0.slice(start..end))?, false)
    }

    fn take<'py>(
        &self,
        py: Python<'py>,
        indices: PyReadonlyArray1<'py, i64>,
        writable: bool,
    ) -> Result<Object<'py>> {
        let rows = self.row_numbers(&indices)?;
        batch(py, interruptible(py, || self.0.take(&rows))?, writable)
    }

    fn sample<'py>(&self, py: Python<'py>, count: u64, seed: u64) -> Result<Object<'py>> {
        batch(py, interruptible(py, || self.0.sample(count, seed))?, true)
    }

    fn segment_end(&self, py: Python<'_>, start: u64, max_bytes: u64) -> Result<u64> {
        interruptible(py, || self.0.segment_end(start, max_bytes))
    }

    fn segments(&self, py: Python<'_>, max_bytes: u64) -> Result<Vec<(u64, u64)>> {
        let segments = interruptible(py, || self.0.segments(max_bytes))?;
        Ok(segments.into_iter().map(|rows| (rows.start, rows.end)).collect())
    }

    fn pieces(&self, py: Python<'_>, start: u64, end: u64) -> Result<Vec<(u64, u64)>> {
        let pieces = interruptible(py, || self.0.pieces(start..end))?;
        Ok(pieces.into_iter().map(|rows| (rows.start, rows.end)).collect())
    }

    fn select(&self, columns: Vec<String>) -> Result<Self> {
        Ok(Self(self.0.select(&columns)?))
    }

    fn rename(&self, column: &str, name: &str) -> Result<Self> {
        Ok(Self(self.0.rename(column, name)?))
    }

    fn range(&self, start: u64, end: u64) -> Result<Self> {
        Ok(Self(self.0.range(start..end)?))
    }

    fn subset(&self, indices: PyReadonlyArray1<'_, i64>) -> Result<Self> {
        let rows = self.row_numbers(&indices)?;
        interruptible(indices.py(), || self.0.subset(rows)).map(Self)
    }

    fn info<'py>(&self, py: Python<'py>) -> Result<Report<'py>> {
        report(py, &interruptible(py, || self.0.info())?)
    }

    fn bench<'py>(&self, py: Python<'py>, keywords: &Bound<'py, PyDict>) -> Result<Report<'py>> {
        let options: BenchOptions = options(keywords)?;
        report(py, &run_with_progress(py, &options.progress, || self.0.bench(&options))?)
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Dataset>()
}
