//! Downloading a well-known dataset.

use std::path::PathBuf;

use pyo3::prelude::*;
use rowmap::GetOptions;

use crate::call::run_with_progress;
use crate::dataset::Dataset;
use crate::error::Result;

#[pyfunction]
fn get(
    py: Python<'_>,
    name: &str,
    folder: PathBuf,
    mirror: Option<String>,
) -> Result<(Dataset, Dataset, Vec<String>)> {
    let mut options = GetOptions::default();
    options.mirror = mirror;
    let splits = run_with_progress(py, &options.progress, || rowmap::get(name, folder, &options))?;
    Ok((Dataset(splits.train), Dataset(splits.test), splits.warnings))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(get, module)?)
}
