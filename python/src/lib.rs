//! The native module behind the `rowmap` package. It converts arguments and results, and no more.

mod added;
mod apply;
mod arrays;
mod arrow_stream;
mod batch;
mod call;
mod cells;
mod compat;
mod curate;
mod dataset;
mod device;
mod error;
mod export;
mod get;
mod ingest;
mod integer_lists;
mod integrity;
mod lambda;
mod loader;
mod map;
mod metrics;
mod mixture;
mod nested;
mod notebook;
mod program;
mod row;
mod sampler;
mod sequences;
mod sheet;
mod splits;
mod stats;
mod storage;
mod vocabulary;
mod workers;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `rowmap` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| rowmap_cli::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    let parts = [
        added::register,
        apply::register,
        arrays::register,
        arrow_stream::register,
        batch::register,
        compat::register,
        curate::register,
        dataset::register,
        device::register,
        export::register,
        get::register,
        ingest::register,
        integrity::register,
        lambda::register,
        loader::register,
        map::register,
        metrics::register,
        mixture::register,
        program::register,
        row::register,
        sequences::register,
        sheet::register,
        splits::register,
        stats::register,
        storage::register,
        vocabulary::register,
        workers::register,
    ];
    parts.iter().try_for_each(|register| register(module))
}
