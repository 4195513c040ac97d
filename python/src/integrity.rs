//! Verify, repair, checksum, diff, copy and gc.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{ChecksumOptions, CopyOptions, DiffOptions, GcOptions, RepairOptions, VerifyOptions};

use crate::call::{Report, options, report, run_with_progress, to_python};
use crate::dataset::Dataset;
use crate::error::Result;

/// Returns the report, and the first damage as an exception for the caller to raise.
#[pyfunction]
fn verify<'py>(
    cache: &Bound<'py, PyAny>,
    keywords: &Bound<'py, PyDict>,
) -> Result<(Report<'py>, Option<PyErr>)> {
    let (py, options) = (cache.py(), options::<VerifyOptions>(keywords)?);
    let found = if let Ok(dataset) = cache.cast::<Dataset>() {
        let dataset = &dataset.get().0;
        run_with_progress(py, &options.progress, || dataset.verify(&options))?
    } else {
        let cache: PathBuf = cache.extract()?;
        run_with_progress(py, &options.progress, || rowmap::verify(cache, &options))?
    };
    let report = report(py, &found)?;
    Ok((report, found.into_result().err().map(|error| crate::error::Failure::from(error).into())))
}

#[pyfunction]
fn repair<'py>(cache: PathBuf, keywords: &Bound<'py, PyDict>) -> Result<Report<'py>> {
    let (py, options) = (keywords.py(), options::<RepairOptions>(keywords)?);
    report(py, &run_with_progress(py, &options.progress, || rowmap::repair(cache, &options))?)
}

#[pyfunction]
fn gc<'py>(cache: PathBuf, keywords: &Bound<'py, PyDict>) -> Result<Report<'py>> {
    let (py, options) = (keywords.py(), options::<GcOptions>(keywords)?);
    report(py, &run_with_progress(py, &options.progress, || rowmap::gc(cache, &options))?)
}

#[pyfunction]
fn copy<'py>(source: PathBuf, to: PathBuf, keywords: &Bound<'py, PyDict>) -> Result<Report<'py>> {
    let (py, options) = (keywords.py(), options::<CopyOptions>(keywords)?);
    report(py, &run_with_progress(py, &options.progress, || rowmap::copy(source, to, &options))?)
}

#[pyfunction]
fn checksum<'py>(dataset: &Dataset, keywords: &Bound<'py, PyDict>) -> Result<Bound<'py, PyAny>> {
    let (py, options) = (keywords.py(), options::<ChecksumOptions>(keywords)?);
    to_python(py, &run_with_progress(py, &options.progress, || dataset.0.checksum(&options))?)
}

#[pyfunction]
fn diff<'py>(a: &Dataset, b: &Dataset, keywords: &Bound<'py, PyDict>) -> Result<Report<'py>> {
    let (py, options) = (keywords.py(), options::<DiffOptions>(keywords)?);
    report(py, &run_with_progress(py, &options.progress, || rowmap::diff(&a.0, &b.0, &options))?)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(verify, module)?)?;
    module.add_function(wrap_pyfunction!(repair, module)?)?;
    module.add_function(wrap_pyfunction!(copy, module)?)?;
    module.add_function(wrap_pyfunction!(gc, module)?)?;
    module.add_function(wrap_pyfunction!(diff, module)?)?;
    module.add_function(wrap_pyfunction!(checksum, module)?)
}
