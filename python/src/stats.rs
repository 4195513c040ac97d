//! Bindings for stats.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::StatsOptions;

use crate::call::{Report, options, report, run_with_progress};
use crate::dataset::Dataset;
use crate::error::Result;

/// Returns the report and its HTML.
#[pyfunction]
fn stats<'py>(
    py: Python<'py>,
    dataset: &Dataset,
    column: &str,
    keywords: &Bound<'py, PyDict>,
) -> Result<(Report<'py>, String)> {
    let options: StatsOptions = options(keywords)?;
    let stats =
        run_with_progress(py, &options.progress, || dataset.0.stats_with(column, &options))?;
    Ok((report(py, &stats)?, stats.to_html()))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(stats, module)?)
}
