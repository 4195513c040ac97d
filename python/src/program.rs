//! The writer of rows from a Python program.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{ArrayReader, ArrayRef, RecordBatch, RecordBatchReader};
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{ArrowError, Field};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use rowmap::{Error, Progress, RowBuilder, Rows};

use crate::call::{interruptible, run_with_progress};
use crate::cells::{CellReader, MAX_NESTING, Piece};
use crate::dataset::Dataset;
use crate::error::{Failure, Result};
use crate::ingest::ingest_options;

fn arrow_error(problem: ArrowError) -> Error {
    Error::usage(format!("the Arrow stream cannot be read: {problem}"))
}

/// Takes over the stream of an object with Arrow's stream interface.
#[allow(unsafe_code)]
fn stream(source: &Bound<'_, PyAny>) -> PyResult<FFI_ArrowArrayStream> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: by Arrow's protocol a capsule of this name points to a stream. This moves it out and
    // leaves a released one, which the capsule's destructor skips.
    let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let (get, mut schema) = (stream.release().and(stream.get_schema()), FFI_ArrowSchema::empty());
    // SAFETY: the stream has not been released, and `schema` is a place for its answer.
    let has_schema = get.is_some_and(|get| unsafe { get(&mut stream, &mut schema) } == 0);
    if has_schema && is_too_deep(&schema, MAX_NESTING) {
        let problem = format!("the rows' lists or structs are nested over {MAX_NESTING} deep");
        return Err(Failure::from(Error::usage(problem + "; leave that column out")).into());
    }
    Ok(stream)
}

fn is_too_deep(schema: &FFI_ArrowSchema, levels: usize) -> bool {
    let mut inner = schema.children().chain(schema.dictionary());
    inner.any(|inner| levels == 0 || is_too_deep(inner, levels - 1))
}

/// The array of a stream that has at most one, and its field under this name.
pub(crate) fn only_array(source: &Bound<'_, PyAny>, name: &str) -> Result<(Field, ArrayRef)> {
    let mut reader = ArrayStreamReader::try_new(stream(source)?).map_err(arrow_error)?;
    let field = Field::clone(ArrayReader::field(&reader)).with_name(name);
    let none = || Ok(arrow_array::new_empty_array(field.data_type()));
    let array = reader.next().unwrap_or_else(none).map_err(arrow_error)?;
    Ok((field, array))
}

#[pyclass(module = "rowmap._native")]
struct Writer {
    writer: Mutex<Option<rowmap::Writer>>,
    progress: Progress,
    cells: CellReader,
    /// For each column that is given value by value.
    builders: HashMap<String, RowBuilder>,
}

fn already_finished() -> Error {
    Error::usage("this ingest is over")
}

impl Writer {
    fn open(&mut self) -> Result<&mut rowmap::Writer> {
        Ok(self.writer.get_mut().ok().and_then(Option::as_mut).ok_or_else(already_finished)?)
    }

    fn run(
        &mut self,
        py: Python<'_>,
        job: impl FnOnce(&mut rowmap::Writer) -> rowmap::Result<()> + Send,
    ) -> Result<()> {
        let (progress, writer) = (self.progress.clone(), self.open()?);
        run_with_progress(py, &progress, || job(writer))
    }

    /// A piece's columns. It has several if its values are dicts.
    fn columns<'a>(&mut self, name: &str, piece: &'a Piece<'_>) -> Result<Vec<(String, Rows<'a>)>> {
        let writer = self.writer.get_mut().ok().and_then(|it| it.as_ref());
        let writer = writer.ok_or_else(already_finished)?;
        let new = || writer.column_builder(name);
        Ok(match &piece.kind[..] {
            "values" => {
                let builder = self.builders.entry(name.into()).or_insert_with(new);
                for value in piece.rest.try_iter()? {
                    builder.push_value(name, self.cells.value(&value?, name)?)?;
                }
                builder.take()?
            }
            "arrow values" => {
                let (field, array) = only_array(&piece.rest, name)?;
                self.builders.entry(name.into()).or_insert_with(new).retype(&field, array)?
            }
            "arrow" => {
                let (field, array) = only_array(&piece.rest, name)?;
                vec![(name.into(), Rows::arrow(&field, array))]
            }
            _ => vec![(name.into(), piece.rows()?)],
        })
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        cache: PathBuf,
        keywords: &Bound<'_, PyDict>,
        plain_value: Bound<'_, PyAny>,
    ) -> Result<Self> {
        let options = ingest_options(keywords)?;
        let cells = CellReader::new(plain_value, options.drop.clone())?;
        let writer = run_with_progress(keywords.py(), &options.progress, || {
            rowmap::Writer::new(cache, &options)
        })?;
        Ok(Self {
            writer: Mutex::new(Some(writer)),
            progress: options.progress,
            cells,
            builders: HashMap::new(),
        })
    }

    fn is_fresh(&mut self) -> Result<bool> {
        Ok(self.open()?.is_fresh())
    }

    /// The kind of each column of the cache that `like` or `append` names.
    fn earlier_kinds(&mut self, py: Python<'_>) -> Result<HashMap<String, String>> {
        let writer = self.open()?;
        let columns = interruptible(py, move || rowmap::Writer::earlier_columns(writer))?;
        Ok(columns.into_iter().map(|column| (column.name, column.kind.to_string())).collect())
    }

    fn name_classes(&mut self, features: &str) -> Result<()> {
        self.open()?.name_classes(features);
        Ok(())
    }

    /// About how much memory one value of a column takes on its way.
    fn memory(&self, name: &str, value: &Bound<'_, PyAny>) -> Result<usize> {
        Ok(self.cells.value(value, name)?.memory())
    }

    fn write(&mut self, py: Python<'_>, pieces: Vec<(String, Piece<'_>)>) -> Result<()> {
        let mut columns = Vec::new();
        for (name, piece) in &pieces {
            for (name, rows) in self.columns(name, piece)? {
                columns.push((name, piece.add_nulls(rows)?));
            }
        }
        // A piece is too small to need a progress bar, or the thread that draws one.
        let writer = self.open()?;
        interruptible(py, || writer.write(columns))
    }

    /// Rows wait until they take `piece_bytes`, and are then written with the GIL released.
    fn write_row(&mut self, row: &Bound<'_, PyDict>, piece_bytes: usize) -> Result<()> {
        let cells = self.cells.row(row)?;
        match self.open()?.hold_row(cells)? {
            held if held < piece_bytes => Ok(()),
            _ => self.run(row.py(), rowmap::Writer::flush),
        }
    }

    /// The batches are lent if `source` keeps them in memory, unchanged, until the commit.
    fn write_stream(&mut self, source: &Bound<'_, PyAny>, is_lent: bool) -> Result<()> {
        use arrow_array::ffi_stream::RecordBatchStreamReader;
        let py = source.py();
        let mut reader = RecordBatchStreamReader::try_new(stream(source)?).map_err(arrow_error)?;
        // A stream with no batch still has columns.
        let mut batch = Some(RecordBatch::new_empty(reader.schema()));
        let write = if is_lent { rowmap::Writer::lend_batch } else { rowmap::Writer::write_batch };
        while let Some(rows) = batch {
            self.run(py, |writer| write(writer, &rows))?;
            let next = py.detach(|| reader.next()).transpose();
            py.check_signals()?;
            batch = next.map_err(arrow_error)?;
        }
        Ok(())
    }

    fn write_dataset(&mut self, py: Python<'_>, dataset: &Dataset) -> Result<()> {
        self.run(py, |writer| writer.write_dataset(&dataset.0))
    }

    /// Returns the dataset and the warnings.
    fn commit(&mut self, py: Python<'_>) -> Result<(Dataset, Vec<String>)> {
        let writer =
            self.writer.get_mut().ok().and_then(Option::take).ok_or_else(already_finished)?;
        let done = run_with_progress(py, &self.progress, || writer.commit())?;
        Ok((Dataset(done.dataset), done.warnings))
    }

    /// Gives up the cache's lock without committing.
    fn close(&mut self) {
        self.writer = Mutex::new(None);
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Writer>()
}
