//! The library's errors as the exceptions of `rowmap._errors`.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::Error;

use crate::lambda::Raised;

/// A failure on either side of the boundary, so that `?` takes both.
pub(crate) enum Failure {
    Rowmap(Error),
    Python(PyErr),
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            // What a sampler in Python raised reaches the caller as it was.
            Error::Sampler(cause) => match cause.downcast() {
                Ok(raised) => Self::Python(*raised),
                Err(cause) => Self::Rowmap(Error::Sampler(cause)),
            },
            // So does what a function over batches raised.
            Error::Function { rows, source, .. } => match source.downcast() {
                Ok(raised) => Self::Python(*raised),
                Err(source) => Self::Rowmap(Error::function(rows, source)),
            },
            Error::Apply { source, .. } if source.is::<PyErr>() => {
                Error::function(0..0, source).into()
            }
            error => Self::Rowmap(error),
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Rowmap(error) => {
                Python::attach(|py| exception(py, &error).unwrap_or_else(|other| other))
            }
        }
    }
}

/// An argument that has the wrong name or type.
pub(crate) fn bad_option(py: Python<'_>, problem: impl Display) -> PyErr {
    raise(py, "OptionError", rowmap::printable(problem), &PyDict::new(py))
        .unwrap_or_else(|other| other)
}

fn raise(
    py: Python<'_>,
    class: &str,
    message: String,
    details: &Bound<'_, PyDict>,
) -> PyResult<PyErr> {
    Ok(PyErr::from_value(
        py.import("rowmap._errors")?.getattr(class)?.call((message,), Some(details))?,
    ))
}

/// A URL stays text, since `pathlib` would drop one of its slashes. So does a path if `pathlib`
/// cannot be imported: the error may be that the process can open no more files.
fn place<'py>(py: Python<'py>, path: &Path) -> PyResult<Bound<'py, PyAny>> {
    let text = || path.as_os_str().into_bound_py_any(py);
    match rowmap::is_url(path) {
        true => text(),
        false => path.into_bound_py_any(py).or_else(|_| text()),
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let details = PyDict::new(py);
    macro_rules! with {
        ($class:expr $(, $name:ident = $value:expr)*) => {{
            $(details.set_item(stringify!($name), $value)?;)*
            $class
        }};
    }
    let class = match error {
        Error::Io { path, source, .. } => {
            let missing = source.kind() == ErrorKind::NotFound;
            with!(
                if missing { "NotFoundError" } else { "FileError" },
                path = place(py, path)?,
                errno = source.raw_os_error().or_else(|| {
                    let cause = std::error::Error::source(source)?;
                    cause.downcast_ref::<std::io::Error>()?.raw_os_error()
                })
            )
        }
        Error::Source { at, .. } => {
            with!(
                "SourceError",
                path = place(py, &at.path)?,
                line = at.line,
                record = at.record,
                field = &at.field
            )
        }
        Error::Corrupt(damage) => {
            let range = py.import("builtins")?.getattr("range")?;
            let rows =
                damage.rows.as_ref().map(|rows| range.call1((rows.start, rows.end))).transpose()?;
            with!(
                "CorruptError",
                path = place(py, &damage.path)?,
                column = &damage.column,
                rows = rows
            )
        }
        Error::Cache { path, .. } => with!("CacheError", path = place(py, path)?),
        Error::Row { column, row, .. } => with!("RowError", column = column, row = row),
        Error::Mismatch { what, expected, actual, .. } => {
            with!("MismatchError", what = what, expected = expected, actual = actual)
        }
        Error::OutOfRange { .. } => "OutOfRangeError",
        Error::NoColumn { .. } => "NoColumnError",
        Error::Usage { .. } => "UsageError",
        Error::Interrupted => return Ok(PyKeyboardInterrupt::new_err(())),
        _ => "Error",
    };
    let exception = raise(py, class, error.to_string(), &details)?;
    if let Error::Row { source: Some(source), .. } = error
        && let Some(Raised { exception: Some(cause), .. }) = source.downcast_ref()
    {
        exception.set_cause(py, Some(cause.clone_ref(py)));
    }
    Ok(exception)
}
