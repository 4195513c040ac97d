//! Drawing a contact sheet.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::SheetOptions;

use crate::call::{interruptible, options};
use crate::dataset::Dataset;
use crate::error::Result;

#[pyfunction]
fn contact_sheet(dataset: &Dataset, png: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<()> {
    let mut options: SheetOptions = options(keywords)?;
    crate::lambda::bind(&mut options.transforms, keywords)?;
    interruptible(keywords.py(), || dataset.0.contact_sheet(png, &options))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(contact_sheet, module)?)
}
