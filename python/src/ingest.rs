//! Ingest of files, in the steps that let its parts run elsewhere.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{Error, IngestOptions, Part, Progress};

use crate::call::{options, run_with_progress};
use crate::dataset::Dataset;
use crate::error::Result;

#[pyclass(module = "rowmap._native")]
struct Ingest(Option<rowmap::Ingest>, Progress);

#[pymethods]
impl Ingest {
    #[new]
    fn plan(sources: Vec<PathBuf>, cache: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options: IngestOptions = options(keywords)?;
        let plan = run_with_progress(keywords.py(), &options.progress, || {
            rowmap::Ingest::plan(sources, cache, &options)
        })?;
        Ok(Self(Some(plan), options.progress))
    }

    /// The unfinished parts, each as text for `run_part`.
    fn parts(&self) -> Result<Vec<String>> {
        let parts = self.0.iter().flat_map(rowmap::Ingest::parts);
        Ok(parts
            .map(|part| serde_json::to_string(&part))
            .collect::<serde_json::Result<_>>()
            .map_err(Error::usage)?)
    }

    /// Returns the dataset and the warnings.
    fn commit(&mut self, py: Python<'_>) -> Result<(Dataset, Vec<String>)> {
        let plan = self.0.take().ok_or_else(|| Error::usage("this ingest is over"))?;
        let done = run_with_progress(py, &self.1, || plan.commit())?;
        Ok((Dataset(done.dataset), done.warnings))
    }

    /// Gives up the cache's lock without committing.
    fn close(&mut self) {
        self.0 = None;
    }
}

#[pyfunction]
fn run_part(py: Python<'_>, part: &str) -> Result<()> {
    let part: Part = serde_json::from_str(part).map_err(Error::usage)?;
    run_with_progress(py, &Progress::default(), || part.run())
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Ingest>()?;
    module.add_function(wrap_pyfunction!(run_part, module)?)
}
