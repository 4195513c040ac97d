//! What most calls share: reading keyword options, converting results, and handling Ctrl-C.

use std::cell::Cell;
use std::ffi::OsString;
use std::fmt::Display;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString, PyTuple};
use pythonize::{depythonize, pythonize};
use rowmap::Progress;
use rowmap_cli::{BAR_DELAY, TerminalBar, supervise};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, bad_option};
use crate::notebook::NotebookBar;

/// No option needs half as many levels, and reading thousands would overflow the stack.
const MAX_NESTING: usize = 16;

fn is_too_deep(value: &Bound<'_, PyAny>, levels: usize) -> bool {
    let is_deep = |inner: Bound<'_, PyAny>| levels == 0 || is_too_deep(&inner, levels - 1);
    if let Ok(dict) = value.cast::<PyDict>() {
        dict.iter().any(|(key, inner)| is_deep(key) || is_deep(inner))
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.try_iter().into_iter().flatten().map_while(PyResult::ok).any(is_deep)
    } else {
        false
    }
}

/// Fills a struct of options from keywords. An error names the keyword.
pub(crate) fn options<T: DeserializeOwned>(keywords: &Bound<'_, PyDict>) -> PyResult<T> {
    if let Some((name, _)) = keywords.iter().find(|(_, value)| is_too_deep(value, MAX_NESTING)) {
        let problem = format!("{name}: its lists or dicts are nested over {MAX_NESTING} deep");
        return Err(bad_option(keywords.py(), problem));
    }
    let keywords = &keywords.copy()?;
    for (name, value) in keywords.items().extract::<Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)>>()? {
        // Serde's strings are UTF-8, so any other path goes in the form that it has for an `OsString`.
        if value.cast::<PyString>().is_ok_and(|text| text.to_str().is_err()) {
            keywords.set_item(name, pythonize(keywords.py(), &value.extract::<OsString>()?)?)?;
        }
    }
    depythonize(keywords).map_err(|problem| {
        let error_of_keyword = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            let problem =
                depythonize::<T>([(&name, value)].into_py_dict(keywords.py()).ok()?.as_any())
                    .err()?;
            Some(format!("{name}: {problem}")).filter(|text| !text.contains("missing field"))
        };
        bad_option(
            keywords.py(),
            keywords.iter().find_map(error_of_keyword).unwrap_or_else(|| problem.to_string()),
        )
    })
}

/// A report as dicts and lists, with the keys that `--json` prints.
pub(crate) fn to_python<'py>(
    py: Python<'py>,
    report: &impl Serialize,
) -> Result<Bound<'py, PyAny>> {
    Ok(pythonize(py, report).map_err(PyErr::from)?)
}

/// What `--json` prints, and the text.
pub(crate) type Report<'py> = (Bound<'py, PyAny>, String);

pub(crate) fn report<'py>(
    py: Python<'py>,
    report: &(impl Display + Serialize),
) -> Result<Report<'py>> {
    Ok((to_python(py, report)?, report.to_string()))
}

/// Runs a job on this thread with the GIL released. Ctrl-C stops it if it turns out to be long.
pub(crate) fn interruptible<T: Send>(
    py: Python<'_>,
    job: impl FnOnce() -> rowmap::Result<T> + Send,
) -> Result<T> {
    thread_local! {
        /// What a signal's handler raised during the job.
        static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    }
    fn handler_raised() -> bool {
        Python::attach(|py| py.check_signals()).map_err(|error| RAISED.set(Some(error))).is_err()
    }
    let result = py.detach(|| rowmap::with_polling(handler_raised, job));
    RAISED.take().map_or(Ok(()), Err)?;
    Ok(result?)
}

/// Runs a job on other threads with the GIL released and a progress bar. Ctrl-C cancels it through
/// `progress`.
pub(crate) fn run_with_progress<T: Send>(
    py: Python<'_>,
    progress: &Progress,
    job: impl FnOnce() -> rowmap::Result<T> + Send,
) -> Result<T> {
    let (mut signal, mut notebook) = (None, NotebookBar::open(py)?);
    let result = py.detach(|| {
        let mut terminal = TerminalBar::default();
        supervise(progress, job, |elapsed| {
            let checked = Python::attach(|py| {
                py.check_signals()?;
                notebook.as_mut().map_or(Ok(()), |bar| bar.draw(py, progress, elapsed))
            });
            if let Err(raised) = checked {
                signal = Some(raised);
                progress.cancel();
            }
            if notebook.is_none() && elapsed > BAR_DELAY {
                terminal.draw(progress);
            }
        })
    });
    notebook.map_or(Ok(()), |bar| bar.clear(py))?;
    signal.map_or(Ok(()), Err)?;
    Ok(result?)
}
