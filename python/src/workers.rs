//! What a job that Python drives needs of threads that run without the GIL.

use std::io::IsTerminal;
use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::Result;
use crate::notebook::NotebookBar;

/// A job's progress. Within `with`, it is drawn in a notebook, or if stderr is a terminal.
#[pyclass(module = "rowmap._native")]
pub(crate) struct Progress {
    handle: rowmap::Progress,
    /// The thread that draws ends when the sender is dropped.
    bar: Option<(Sender<()>, JoinHandle<()>)>,
    /// It is drawn as the job advances, so no other thread needs the GIL. With the job's start.
    notebook: Option<(NotebookBar, Instant)>,
}

impl Progress {
    pub(crate) fn new(handle: rowmap::Progress) -> Self {
        Self { handle, bar: None, notebook: None }
    }
}

#[pymethods]
impl Progress {
    fn advance(&mut self, py: Python<'_>, units: u64) -> Result<()> {
        self.handle.advance(units)?;
        if let Some((bar, start)) = &mut self.notebook {
            bar.draw(py, &self.handle, start.elapsed())?;
        }
        Ok(())
    }

    fn __enter__(&mut self, py: Python<'_>) -> PyResult<()> {
        self.notebook = NotebookBar::open(py)?.map(|bar| (bar, Instant::now()));
        if self.notebook.is_none() && std::io::stderr().is_terminal() {
            let ((stop, stopped), handle) = (channel(), self.handle.clone());
            let draw = move || rowmap_cli::watch(&handle, move || _ = stopped.recv(), || {});
            self.bar = Builder::new().spawn(draw).ok().map(|thread| (stop, thread));
        }
        Ok(())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Some((stop, thread)) = self.bar.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.notebook.take().map_or(Ok(()), |(bar, _)| bar.clear(py))
    }
}

#[allow(unsafe_code)]
// SAFETY: this is the C library's signature, and ending the process breaks no invariant.
unsafe extern "C" {
    /// Unlike `exit`, it runs no handler, which could wait for one of the other threads.
    safe fn _exit(status: std::ffi::c_int) -> !;
}

/// Ends this process soon after the process `parent` has ended, whatever holds the GIL by then.
#[pyfunction]
fn exit_with_parent(parent: u32) -> PyResult<()> {
    let watch = move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(Duration::from_millis(50));
        }
        _exit(1)
    };
    Ok(Builder::new().name("rowmap-parent".into()).spawn(watch).map(drop::<JoinHandle<()>>)?)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Progress>()?;
    module.add_function(wrap_pyfunction!(exit_with_parent, module)?)
}
