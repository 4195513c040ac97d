//! A `Lambda` whose function is written in Python, and is called on a loader's threads.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use rowmap::Error;
use rowmap::transform::{Row, RowFunction, RowResult, Transform};

use crate::arrays::{from_numpy, to_numpy};
use crate::error::{Result, bad_option};
use crate::nested::Objects;

/// Whether the interpreter is about to end. It would kill a thread that then asked for the GIL.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// The threads that are in a function, or waiting for the GIL to call one.
static CALLERS: AtomicUsize = AtomicUsize::new(0);
/// How many threads are about to fork. A child would inherit any lock that a function holds.
static FORKS: AtomicUsize = AtomicUsize::new(0);
/// The longest that a fork waits for the calls in progress.
const FORK_WAIT: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(1);

thread_local! {
    /// Whether this thread is in a function.
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the interpreter from ending or forking.
struct Caller {
    is_nested: bool,
}

impl Caller {
    /// The GIL must not be held.
    fn enter() -> rowmap::Result<Self> {
        loop {
            CALLERS.fetch_add(1, SeqCst);
            let caller = Self { is_nested: IS_CALLING.replace(true) };
            if caller.is_nested || FORKS.load(SeqCst) == 0 {
                return check_open().map(|()| caller);
            }
            drop(caller);
            std::thread::sleep(NAP);
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        IS_CALLING.set(self.is_nested);
        // The count is 0 in a child that the function itself forked.
        let _ = CALLERS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

fn check_open() -> rowmap::Result<()> {
    match IS_CLOSED.load(SeqCst) {
        true => Err(Error::usage("a Lambda cannot run, since the interpreter is exiting")),
        false => Ok(()),
    }
}

/// What a function raised on one row. It prints without the GIL.
#[derive(Debug)]
pub(crate) struct Raised {
    text: String,
    /// Kept only if the caller will see it.
    pub(crate) exception: Option<PyErr>,
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// It takes a value and a seed, and gives a contiguous array, a string or bytes.
struct Function(Py<PyAny>);

impl Function {
    fn call_one(&self, py: Python<'_>, row: Row<'_>, seed: u64) -> Result<Row<'static>> {
        let value = match row {
            Row::Text(text) => PyString::new(py, &text).into_any(),
            Row::Bytes(bytes) => PyBytes::new(py, &bytes).into_any(),
            Row::Nested(item) => Objects::new(py).make(item)?,
            other => match other.into_owned() {
                Row::Array(array) => to_numpy(py, array, true)?,
                _ => return Err(bad_option(py, "this kind of row has no form in Python").into()),
            },
        };
        let result = self.0.bind(py).call1((value, seed))?;
        let row = if let Ok(bytes) = result.cast::<PyBytes>() {
            Row::Bytes(bytes.as_bytes().into())
        } else if let Ok(array) = result.cast::<PyUntypedArray>() {
            Row::Array(from_numpy(array)?)
        } else {
            Row::Text(result.extract::<String>()?.into())
        };
        Ok(row.into_owned())
    }
}

impl RowFunction for Function {
    fn call(&self, rows: Vec<(Row<'_>, u64)>, stops: bool) -> rowmap::Result<Vec<RowResult>> {
        let _caller = Caller::enter()?;
        Python::attach(|py| {
            let mut results = Vec::with_capacity(rows.len());
            for (row, seed) in rows {
                check_open()?;
                let raised = match self.call_one(py, row, seed) {
                    Ok(row) => {
                        results.push(Ok(row));
                        continue;
                    }
                    Err(failure) => PyErr::from(failure),
                };
                // Ctrl-C, an exit and a lack of memory are no fault of the row.
                if !raised.is_instance_of::<PyException>(py)
                    || raised.is_instance_of::<PyMemoryError>(py)
                {
                    return Err(Error::function(0..0, raised));
                }
                let (text, exception) = (raised.to_string(), stops.then_some(raised));
                results.push(Err(Raised { text, exception }.into()));
                if stops {
                    break;
                }
            }
            Ok(results)
        })
    }
}

/// Gives each `Lambda` the function that it has in `keywords`, from which the transforms were read.
pub(crate) fn bind(
    transforms: &mut BTreeMap<String, Vec<Transform>>,
    keywords: &Bound<'_, PyDict>,
) -> PyResult<()> {
    let Some(specs) = keywords.get_item("transforms")? else { return Ok(()) };
    for (column, steps) in transforms {
        let lambdas = Vec::from_iter(steps.iter_mut().flat_map(Transform::lambdas_mut));
        if !lambdas.is_empty() {
            let mut functions = Vec::new();
            find_functions(&specs.get_item(column)?, &mut functions)?;
            for (lambda, function) in lambdas.into_iter().zip(functions) {
                lambda.set_function(function);
            }
        }
    }
    Ok(())
}

/// Adds those of a list of steps, in order. A `Lambda`'s options are a dict with a method `call`.
fn find_functions(spec: &Bound<'_, PyAny>, found: &mut Vec<Function>) -> PyResult<()> {
    if let Ok(list) = spec.cast::<PyList>() {
        list.iter().try_for_each(|inner| find_functions(&inner, found))?;
    } else if let Ok(dict) = spec.cast::<PyDict>() {
        found.extend(dict.getattr_opt("call")?.map(|call| Function(call.unbind())));
        find_functions(&dict.values(), found)?;
    }
    Ok(())
}

/// Lets no further call begin, and waits for those in progress.
#[pyfunction]
fn end_lambda_calls(py: Python<'_>) -> PyResult<()> {
    IS_CLOSED.store(true, SeqCst);
    while CALLERS.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(NAP));
        py.check_signals()?;
    }
    Ok(())
}

/// Before a fork: holds back further calls, and waits for those in progress.
#[pyfunction]
fn pause_lambda_calls(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    let since = Instant::now();
    while !IS_CALLING.get() && CALLERS.load(SeqCst) > 0 && since.elapsed() < FORK_WAIT {
        py.detach(|| std::thread::sleep(NAP));
    }
}

/// After a fork. A child has none of its parent's other threads.
#[pyfunction]
fn resume_lambda_calls(is_child: bool) {
    if is_child {
        CALLERS.store(0, SeqCst);
        FORKS.store(0, SeqCst);
    } else {
        let _ = FORKS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(end_lambda_calls, module)?)?;
    module.add_function(wrap_pyfunction!(pause_lambda_calls, module)?)?;
    module.add_function(wrap_pyfunction!(resume_lambda_calls, module)?)
}
