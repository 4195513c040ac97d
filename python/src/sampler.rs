//! A batch sampler that is written in Python.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use rowmap::{BatchSampler, RowLists, SamplerError};

use crate::dataset::Dataset;

/// A `rowmap._sampler.Sampler`, and the dataset whose rows it names.
pub(crate) struct Sampler {
    pub(crate) sampler: Py<PyAny>,
    pub(crate) dataset: Py<Dataset>,
}

impl Sampler {
    fn number(&self, method: &str) -> Option<u64> {
        Python::attach(|py| self.sampler.call_method0(py, method).ok()?.extract(py).ok())
    }
}

impl BatchSampler for Sampler {
    fn lists(&self, epoch: u64) -> Result<RowLists, SamplerError> {
        let (lists, dataset) = Python::attach(|py| {
            let lists = self.sampler.bind(py).call_method1("lists", (epoch,))?.try_iter()?;
            PyResult::Ok((lists.unbind(), self.dataset.clone_ref(py)))
        })?;
        let next =
            move || Python::attach(|py| next_rows(lists.bind(py), dataset.get())).transpose();
        Ok(Box::new(std::iter::from_fn(next).map(|rows| Ok(rows?))))
    }

    fn count(&self) -> Option<u64> {
        self.number("count")
    }

    fn picked_epoch(&self) -> Option<u64> {
        self.number("picked_epoch")
    }
}

fn next_rows(lists: &Bound<'_, PyIterator>, dataset: &Dataset) -> PyResult<Option<Vec<u64>>> {
    let Some(list) = lists.clone().next().transpose()? else { return Ok(None) };
    Ok(Some(dataset.row_numbers(&list.extract::<PyReadonlyArray1<'_, i64>>()?)?))
}
