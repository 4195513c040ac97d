//! Bindings for export.

use std::path::PathBuf;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use rowmap::ExportOptions;

use crate::call::{interruptible, options, run_with_progress};
use crate::dataset::Dataset;
use crate::error::Result;

#[pyfunction]
fn export(dataset: &Dataset, path: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<()> {
    let options: ExportOptions = options(keywords)?;
    run_with_progress(keywords.py(), &options.progress, || dataset.0.export(path, &options))
}

/// Some rows in the types that shards store, for any library that takes an Arrow stream.
#[pyclass(frozen, module = "rowmap._native")]
struct ArrowRows(RecordBatch);

#[pymethods]
impl ArrowRows {
    #[new]
    fn new(py: Python<'_>, dataset: &Dataset, start: u64, end: u64) -> Result<Self> {
        interruptible(py, || dataset.0.slice(start..end)?.into_arrow()).map(Self)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // Arrow's protocol lets a producer give its own schema instead.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            c"arrow_array_stream",
        )
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ArrowRows>()?;
    module.add_function(wrap_pyfunction!(export, module)?)
}
