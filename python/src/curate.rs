//! Choosing rows, and keeping the choice under a tag.

use numpy::PyArray1;
use pyo3::prelude::*;

use crate::call::interruptible;
use crate::dataset::Dataset;
use crate::error::Result;

type Numbers<'py> = Bound<'py, PyArray1<i64>>;

/// The list's own memory becomes the array's.
fn signed(py: Python<'_>, numbers: Vec<u64>) -> Numbers<'_> {
    PyArray1::from_vec(py, numbers.into_iter().map(|number| number as i64).collect())
}

#[pyfunction]
fn lengths<'py>(py: Python<'py>, dataset: &Dataset, column: &str) -> Result<Numbers<'py>> {
    Ok(signed(py, interruptible(py, || dataset.0.lengths(column))?))
}

#[pyfunction]
fn source_rows<'py>(py: Python<'py>, dataset: &Dataset) -> Result<Numbers<'py>> {
    Ok(signed(py, interruptible(py, || dataset.0.source_rows())?))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(lengths, module)?)?;
    module.add_function(wrap_pyfunction!(source_rows, module)?)
}
