//! A dataset's rows through Arrow's PyCapsule interface.

use arrow_array::RecordBatchReader;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use rowmap::{ArrowOptions, Error};

use crate::call::{interruptible, options};
use crate::dataset::Dataset;
use crate::error::Result;

/// Stays at the first row, and hands out clones. Those never call Python, so any thread may read
/// or release them, with the GIL or without.
#[pyclass(frozen, module = "rowmap._native")]
struct ArrowStream(rowmap::ArrowStream);

#[pymethods]
impl ArrowStream {
    #[new]
    fn new(dataset: &Dataset, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options: ArrowOptions = options(keywords)?;
        let stream = Self(interruptible(keywords.py(), || dataset.0.arrow_stream(&options))?);
        stream.c_schema()?;
        Ok(stream)
    }

    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        Ok(PyCapsule::new_with_value(py, self.c_schema()?, c"arrow_schema")?)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let stream = FFI_ArrowArrayStream::new(Box::new(self.0.clone()));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}

impl ArrowStream {
    fn c_schema(&self) -> rowmap::Result<FFI_ArrowSchema> {
        FFI_ArrowSchema::try_from(&*self.0.schema()).map_err(|problem| {
            Error::usage(format!("{problem}; rename that column, or leave it out with select"))
        })
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ArrowStream>()
}
