//! A Python function over a dataset's batches, in the steps that let its parts run elsewhere.

use std::ops::Range;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowmap::{Error, InputRows, MapOptions, MapOutput, MapPart, Rows};

use crate::call::{interruptible, options, run_with_progress};
use crate::cells::{CellReader, Piece};
use crate::dataset::Dataset;
use crate::error::{Failure, Result};
use crate::program::only_array;
use crate::workers::Progress;

/// Each part as text, with the start and the end of its rows.
pub(crate) type Parts = Vec<(String, u64, u64)>;

pub(crate) fn encode_parts(parts: Vec<MapPart>) -> Result<Parts> {
    let encode = |part: MapPart| {
        Ok((
            serde_json::to_string(&part).map_err(Error::usage)?,
            part.rows().start,
            part.rows().end,
        ))
    };
    parts.into_iter().map(encode).collect()
}

pub(crate) fn decode_part(text: &str) -> Result<MapPart> {
    Ok(serde_json::from_str(text).map_err(Error::usage)?)
}

#[pyclass(module = "rowmap._native")]
struct Map(Option<rowmap::Map>, rowmap::Progress);

fn already_finished() -> Error {
    Error::usage("this map is over")
}

impl Map {
    fn open(&self) -> Result<&rowmap::Map> {
        Ok(self.0.as_ref().ok_or_else(already_finished)?)
    }
}

#[pymethods]
impl Map {
    #[new]
    fn plan(input: &Dataset, cache: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options: MapOptions = options(keywords)?;
        let plan = || rowmap::Map::plan(&input.0, cache, &options);
        Ok(Self(Some(run_with_progress(keywords.py(), &options.progress, plan)?), options.progress))
    }

    fn stale(&self) -> Result<Option<&str>> {
        Ok(self.open()?.stale())
    }

    fn progress(&self) -> Progress {
        Progress::new(self.1.clone())
    }

    fn parts(&self, py: Python<'_>) -> Result<Parts> {
        let plan = self.open()?;
        encode_parts(interruptible(py, || plan.parts())?)
    }

    fn collect(&self, py: Python<'_>, part: &str) -> Result<()> {
        let (plan, part) = (self.open()?, decode_part(part)?);
        interruptible(py, || plan.collect(&part))
    }

    /// Returns the dataset and the warnings.
    fn commit(&mut self, py: Python<'_>) -> Result<(Dataset, Vec<String>)> {
        let map = self.0.take().ok_or_else(already_finished)?;
        let done = run_with_progress(py, &self.1, || map.commit())?;
        Ok((Dataset(done.dataset), done.warnings))
    }

    /// Gives up the cache's lock without committing.
    fn close(&mut self) {
        self.0 = None;
    }
}

/// A function's result for these rows of `input`, from the pieces that `compute` makes of it.
fn output(
    compute: &Bound<'_, PyAny>,
    cells: &CellReader,
    input: &rowmap::Dataset,
    rows: &Range<u64>,
) -> Result<MapOutput> {
    let pieces: Vec<(String, Piece<'_>)> = compute.call1((rows.start, rows.end))?.extract()?;
    let mut columns = Vec::new();
    for (name, piece) in &pieces {
        let found = match &piece.kind[..] {
            "values" => cells.batch(&piece.rest, name)?,
            "arrow" => only_array(&piece.rest, name).map(|it| Rows::arrow(&it.0, it.1))?,
            "input" => {
                let passed: &str = piece.rest.extract()?;
                Rows::column(&input.select(&[passed])?.slice(rows.clone())?, passed)?
            }
            _ => piece.rows()?,
        };
        columns.push((name, piece.add_nulls(found)?));
    }
    Ok(MapOutput::new(rows, columns)?)
}

/// [`output`], on a thread that does not hold the GIL.
pub(crate) fn call_python(
    compute: &Py<PyAny>,
    cells: &CellReader,
    input: &rowmap::Dataset,
    rows: Range<u64>,
) -> rowmap::Result<MapOutput> {
    let output = Python::attach(|py| output(compute.bind(py), cells, input, &rows));
    output.map_err(|failure| match failure {
        Failure::Rowmap(error) => error,
        Failure::Python(raised) => Error::function(rows, raised),
    })
}

/// Runs parts. On this thread, `compute` is called with the start and the end of each batch, and
/// `finished` with each part.
#[pyfunction]
fn run_map_parts(
    parts: Vec<String>,
    input: &Dataset,
    compute: Py<PyAny>,
    finished: Py<PyAny>,
    plain_value: Bound<'_, PyAny>,
) -> Result<()> {
    let parts = parts.iter().map(|part| decode_part(part)).collect::<Result<Vec<_>>>()?;
    let (py, cells) = (plain_value.py(), CellReader::new(plain_value, Vec::new())?);
    let mut call = |rows| call_python(&compute, &cells, &input.0, rows);
    let mut finish = |part: &MapPart| {
        let text = serde_json::to_string(part).map_err(Error::usage)?;
        Python::attach(|py| finished.call1(py, (text,)).map(drop))
            .map_err(|raised| Error::function(part.rows(), raised))
    };
    interruptible(py, || MapPart::run_all(&parts, &mut call, &mut finish))
}

/// These rows of a function's input, for a message.
#[pyfunction]
fn input_rows(start: u64, end: u64) -> String {
    InputRows(&(start..end)).to_string()
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Map>()?;
    module.add_function(wrap_pyfunction!(input_rows, module)?)?;
    module.add_function(wrap_pyfunction!(run_map_parts, module)?)
}
