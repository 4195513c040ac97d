//! Ingest of files, in the steps that let its parts run elsewhere.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{Error, IngestOptions, IngestSource, Part, Progress};

use crate::call::{interruptible, options, run_with_progress};
use crate::dataset::Dataset;
use crate::error::Result;

/// Ingest's options, of which `labels` and `like` may be open datasets.
pub(crate) fn ingest_options(keywords: &Bound<'_, PyDict>) -> Result<IngestOptions> {
    let rest = keywords.copy()?;
    let [labels, like] = ["labels", "like"].map(|name| {
        let dataset = keywords.get_item(name).ok()??.cast_into::<Dataset>().ok()?;
        rest.del_item(name).ok().map(|()| dataset)
    });
    let delimiter = keywords.get_item("delimiter")?.and_then(|text| text.extract::<String>().ok());
    if delimiter.is_some() {
        rest.del_item("delimiter")?;
    }
    let mut options: IngestOptions = options(&rest)?;
    if let Some(text) = delimiter {
        options = options.delimiter_text(&text);
    }
    if let Some(labels) = labels {
        options = options.labels_dataset(&labels.get().0)?;
    }
    if let Some(like) = like {
        options = options.like_dataset(&like.get().0)?;
    }
    Ok(options)
}

#[derive(FromPyObject)]
enum Source {
    Dataset(Py<Dataset>),
    Path(PathBuf),
}

#[pyclass(module = "rowmap._native")]
struct Ingest(Option<rowmap::Ingest>, Progress);

#[pymethods]
impl Ingest {
    #[new]
    fn plan(sources: Vec<Source>, cache: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options = ingest_options(keywords)?;
        let sources = Vec::from_iter(sources.into_iter().map(|source| match source {
            Source::Dataset(dataset) => IngestSource::Dataset(dataset.get().0.clone()),
            Source::Path(path) => IngestSource::Path(path),
        }));
        let plan = run_with_progress(keywords.py(), &options.progress, || {
            rowmap::Ingest::plan_sources(&sources, cache, &options)
        })?;
        Ok(Self(Some(plan), options.progress))
    }

    /// The unfinished parts, each as text for `run_part`.
    fn parts(&self, py: Python<'_>) -> Result<Vec<String>> {
        let parts = || Ok(Vec::from_iter(self.0.iter().flat_map(rowmap::Ingest::parts)));
        Ok(interruptible(py, parts)?
            .into_iter()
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
    fn close(&mut self, py: Python<'_>) {
        py.detach(|| self.0 = None);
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
