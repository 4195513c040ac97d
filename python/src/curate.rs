//! Choosing rows, and keeping the choice under a tag.

use std::path::PathBuf;

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{DeleteTagOptions, TagOptions, UniqueOptions};

use crate::call::{Report, interruptible, options, report, run_with_progress};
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

/// Returns the view, and the rows that it keeps.
#[pyfunction]
fn unique<'py>(
    dataset: &Dataset,
    columns: Vec<String>,
    against: Option<&Dataset>,
    keywords: &Bound<'py, PyDict>,
) -> Result<(Dataset, Numbers<'py>)> {
    let (py, mut options) = (keywords.py(), options::<UniqueOptions>(keywords)?);
    options.against = against.map(|against| against.0.clone());
    let rows =
        run_with_progress(py, &options.progress, || dataset.0.unique_rows(&columns, &options))?;
    let view = interruptible(py, || dataset.0.subset(rows.iter().copied()))?;
    Ok((Dataset(view), signed(py, rows)))
}

/// Returns the warnings.
#[pyfunction]
fn tag(dataset: &Dataset, name: &str, keywords: &Bound<'_, PyDict>) -> Result<Vec<String>> {
    let (py, options) = (keywords.py(), options::<TagOptions>(keywords)?);
    Ok(run_with_progress(py, &options.progress, || dataset.0.tag(name, &options))?.warnings)
}

#[pyfunction]
fn tags(py: Python<'_>, cache: PathBuf) -> Result<Vec<Report<'_>>> {
    interruptible(py, || rowmap::tags(cache))?.tags.iter().map(|tag| report(py, tag)).collect()
}

/// Returns the warnings.
#[pyfunction]
fn delete_tag(py: Python<'_>, cache: PathBuf, name: &str) -> Result<Vec<String>> {
    let options = DeleteTagOptions::default();
    let delete = || rowmap::delete_tag(cache, name, &options);
    Ok(run_with_progress(py, &options.progress, delete)?.warnings)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(tag, module)?)?;
    module.add_function(wrap_pyfunction!(tags, module)?)?;
    module.add_function(wrap_pyfunction!(delete_tag, module)?)?;
    module.add_function(wrap_pyfunction!(unique, module)?)?;
    module.add_function(wrap_pyfunction!(lengths, module)?)?;
    module.add_function(wrap_pyfunction!(source_rows, module)?)
}
