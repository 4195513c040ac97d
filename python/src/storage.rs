//! Keeping storage options in force.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::StorageOptions;
use serde::Deserialize;

use crate::call::{options, to_python};
use crate::error::Result;

#[pyclass(module = "rowmap._native", frozen)]
struct StorageScope {
    _scope: rowmap::StorageScope,
}

#[derive(Deserialize)]
struct Keywords {
    storage_options: StorageOptions,
}

#[pymethods]
impl StorageScope {
    #[new]
    fn new(urls: Vec<PathBuf>, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        Ok(Self { _scope: options::<Keywords>(keywords)?.storage_options.scope(urls)? })
    }
}

/// The options in force for a URL that are no secret, if any are in force.
#[pyfunction]
fn public_storage_options(py: Python<'_>, url: PathBuf) -> Result<Bound<'_, PyAny>> {
    to_python(py, &StorageOptions::in_scope(url))
}

#[pyfunction]
fn is_url(path: PathBuf) -> bool {
    rowmap::is_url(path)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<StorageScope>()?;
    module.add_function(wrap_pyfunction!(public_storage_options, module)?)?;
    module.add_function(wrap_pyfunction!(is_url, module)?)
}
