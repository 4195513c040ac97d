//! The parts of a pass that Python runs a function or workers over, and the steps on whole batches.

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::transform::{CutMix, MixUp};
use rowmap::{Applied, Error, Job};

use crate::arrays::{from_numpy, to_numpy};
use crate::batch::batch;
use crate::call::{interruptible, options};
use crate::error::Result;

/// A pass whose items are tasks. Iterating it delivers nothing.
#[pyclass(module = "rowmap._native")]
pub(crate) struct Tasks(pub(crate) Applied<rowmap::Task>);

#[pymethods]
impl Tasks {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> Result<Option<Task>> {
        let task = interruptible(py, || self.0.fetch().transpose())?;
        Ok(task.map(|(job, batch)| Task { job, batch }))
    }

    fn undelivered(&self) -> usize {
        self.0.undelivered()
    }

    fn deliver_all_but(&mut self, kept: usize) -> bool {
        self.0.deliver_all_but(kept)
    }

    fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}

/// One batch of a pass. It pickles as its job, and can be run again, which builds it again.
#[pyclass(module = "rowmap._native")]
struct Task {
    job: Job,
    batch: Option<rowmap::Batch>,
}

#[pymethods]
impl Task {
    #[new]
    fn new(job: &str) -> Result<Self> {
        Ok(Self { job: serde_json::from_str(job).map_err(Error::usage)?, batch: None })
    }

    fn __getnewargs__(&self) -> Result<(String,)> {
        Ok((serde_json::to_string(&self.job).map_err(Error::usage)?,))
    }

    fn key(&self) -> u64 {
        self.job.key()
    }
}

#[pyclass(frozen, module = "rowmap._native")]
pub(crate) struct Runner(pub(crate) rowmap::Runner);

#[pymethods]
impl Runner {
    /// The task's batch, or what `function` makes of it.
    fn run(&self, task: &Bound<'_, Task>, function: Option<Py<PyAny>>) -> Result<Py<PyAny>> {
        let py = task.py();
        let (job, built) = {
            let mut task = task.borrow_mut();
            (task.job.clone(), task.batch.take())
        };
        let build = || built.map_or_else(|| self.0.build(job.clone()), Ok);
        let Some(function) = function else {
            return Ok(batch(py, interruptible(py, build)?, true)?.unbind());
        };
        let call = |rows| {
            Python::attach(|py| {
                let given = batch(py, rows, true).map_err(PyErr::from);
                match given.and_then(|given| function.call1(py, (given,))) {
                    Ok(result) => Ok(Ok(result)),
                    Err(raised) if may_blame_a_row(py, &raised) => Ok(Err(raised.into())),
                    Err(raised) => Err(Error::function(0..0, raised)),
                }
            })
        };
        interruptible(py, || self.0.apply(&job, build()?, call))
    }

    fn name_rows(&self, task: PyRef<'_, Task>) -> String {
        self.0.name_rows(&task.job)
    }
}

fn may_blame_a_row(py: Python<'_>, raised: &PyErr) -> bool {
    raised.is_instance_of::<PyException>(py) && !raised.is_instance_of::<PyMemoryError>(py)
}

/// The rows and the labels after `MixUp`, or after `CutMix` if it `cuts`.
#[pyfunction]
fn mix_rows<'py>(
    cuts: bool,
    keywords: &Bound<'py, PyDict>,
    rows: &Bound<'py, PyUntypedArray>,
    labels: &Bound<'py, PyUntypedArray>,
    pad: usize,
    seed: u64,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let (py, rows, labels) = (rows.py(), &from_numpy(rows)?, &from_numpy(labels)?);
    let mixed = if cuts {
        let step: CutMix = options(keywords)?;
        py.detach(|| step.mix(rows, labels, pad, seed))
    } else {
        let step: MixUp = options(keywords)?;
        py.detach(|| step.mix(rows, labels, pad, seed))
    };
    Ok(mixed?.into_iter().map(|it| to_numpy(py, it, true)).collect::<PyResult<_>>()?)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Task>()?;
    module.add_function(wrap_pyfunction!(mix_rows, module)?)
}
