//! Bindings for export.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::ExportOptions;

use crate::call::{options, run_with_progress};
use crate::dataset::Dataset;
use crate::error::Result;

#[pyfunction]
fn export(dataset: &Dataset, path: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<()> {
    let options: ExportOptions = options(keywords)?;
    run_with_progress(keywords.py(), &options.progress, || dataset.0.export(path, &options))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(export, module)?)
}
