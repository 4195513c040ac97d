//! The progress bar of a notebook's cell, which stderr does not reach.

use std::time::Duration;

use pyo3::prelude::*;
use rowmap::Progress;
use rowmap_cli::BAR_DELAY;

/// Each drawing is a message to the browser.
const INTERVAL: Duration = Duration::from_millis(200);

/// Its methods run Python code, and so may fail with what a signal's handler raises.
pub(crate) struct NotebookBar {
    bar: Py<PyAny>,
    due: Duration,
}

impl NotebookBar {
    /// `None` unless this process is a notebook's kernel. Nothing is shown yet.
    pub(crate) fn open(py: Python<'_>) -> PyResult<Option<Self>> {
        // An import could fail while the interpreter ends, so others make none.
        let modules = py.import("sys").and_then(|sys| sys.getattr("modules"));
        if !modules.and_then(|it| it.contains("ipykernel")).unwrap_or(false) {
            return Ok(None);
        }
        let bar = py.import("rowmap._notebook")?.call_method0("progress_bar")?;
        Ok((!bar.is_none()).then(|| Self { bar: bar.unbind(), due: BAR_DELAY }))
    }

    pub(crate) fn draw(
        &mut self,
        py: Python<'_>,
        progress: &Progress,
        elapsed: Duration,
    ) -> PyResult<()> {
        if elapsed > self.due {
            self.due = elapsed + INTERVAL;
            let state = (progress.stage(), progress.fraction(), elapsed.as_secs());
            self.bar.call_method1(py, "draw", state)?;
        }
        Ok(())
    }

    pub(crate) fn clear(self, py: Python<'_>) -> PyResult<()> {
        self.bar.call_method0(py, "clear").map(drop)
    }
}
