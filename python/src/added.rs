//! Adding and dropping columns.

use std::ops::Range;

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice};
use rowmap::{AddColumnsOptions, DropColumnsOptions, Error, RowNumbers, WithColumns};

use crate::call::{interruptible, options, run_with_progress};
use crate::cells::CellReader;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::map::{Parts, call_python, decode_part, encode_parts};
use crate::workers::Progress;

/// The whole cache, the columns' names, and the warnings.
type Done = (Dataset, Vec<String>, Vec<String>);

fn done(WithColumns { cache, names, warnings, .. }: WithColumns) -> Done {
    (Dataset(cache), names, warnings)
}

#[pyclass(module = "rowmap._native")]
struct AddColumns(Option<rowmap::AddColumns>, rowmap::Progress);

fn already_finished() -> Error {
    Error::usage("this add_columns is over")
}

impl AddColumns {
    fn open(&self) -> Result<&rowmap::AddColumns> {
        Ok(self.0.as_ref().ok_or_else(already_finished)?)
    }
}

#[pymethods]
impl AddColumns {
    #[new]
    fn plan(view: &Dataset, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options: AddColumnsOptions = options(keywords)?;
        let plan = || rowmap::AddColumns::plan(&view.0, &options);
        Ok(Self(Some(run_with_progress(keywords.py(), &options.progress, plan)?), options.progress))
    }

    fn stale(&self) -> Result<Option<String>> {
        Ok(self.open()?.stale())
    }

    /// The view's columns and rows that the function is to be given, unless there are none.
    fn input<'py>(&self, py: Python<'py>) -> Result<Option<(Vec<String>, Bound<'py, PyAny>)>> {
        Ok(self.open()?.input().map(|(columns, rows)| {
            let rows = match rows {
                RowNumbers::Range(rows) => {
                    PySlice::new(py, rows.start as isize, rows.end as isize, 1).into_any()
                }
                RowNumbers::List(rows) => {
                    PyArray1::from_iter(py, rows.iter().map(|&row| row as i64)).into_any()
                }
            };
            (columns.into(), rows)
        }))
    }

    fn progress(&self) -> Progress {
        Progress::new(self.1.clone())
    }

    fn parts(&self, py: Python<'_>) -> Result<Parts> {
        let plan = self.open()?;
        encode_parts(interruptible(py, || plan.parts())?)
    }

    fn collect(&self, py: Python<'_>, part: &str) -> Result<()> {
        let (plan, part) = (self.open()?, decode_part(part)?);
        interruptible(py, || plan.collect(&part))
    }

    fn commit(&mut self, py: Python<'_>) -> Result<Done> {
        let job = self.0.take().ok_or_else(already_finished)?;
        run_with_progress(py, &self.1, || job.commit()).map(done)
    }

    /// Gives up the cache's lock without committing.
    fn close(&mut self) {
        self.0 = None;
    }
}

/// `pieces` is called with the start and the end of some of the view's rows.
#[pyfunction]
fn add_values(
    view: &Dataset,
    pieces: Py<PyAny>,
    keywords: &Bound<'_, PyDict>,
    plain_value: Bound<'_, PyAny>,
) -> Result<Done> {
    let (py, options) = (keywords.py(), options::<AddColumnsOptions>(keywords)?);
    let cells = CellReader::new(plain_value, Vec::new())?;
    let mut piece = |rows: Range<u64>| call_python(&pieces, &cells, &view.0, rows);
    run_with_progress(py, &options.progress, || view.0.add_pieces(&mut piece, &options)).map(done)
}

/// Returns the whole cache.
#[pyfunction]
fn drop_columns(py: Python<'_>, view: &Dataset, columns: Vec<String>) -> Result<Dataset> {
    let options = DropColumnsOptions::default();
    run_with_progress(py, &options.progress, || view.0.cache_without(&columns, &options))
        .map(Dataset)
}

#[pyfunction]
fn on_version(
    py: Python<'_>,
    view: &Dataset,
    cache: &Dataset,
    added: Vec<String>,
) -> Result<Dataset> {
    interruptible(py, || view.0.on_version(&cache.0, &added)).map(Dataset)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<AddColumns>()?;
    module.add_function(wrap_pyfunction!(add_values, module)?)?;
    module.add_function(wrap_pyfunction!(drop_columns, module)?)?;
    module.add_function(wrap_pyfunction!(on_version, module)?)
}
