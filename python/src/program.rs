//! Rows from a Python program, in the forms that `rowmap._cells` gives them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow_array::builder::{LargeBinaryBuilder, LargeListBuilder, LargeStringBuilder, NullBuilder};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{
    ArrayReader, ArrayRef, Int64Array, NullArray, RecordBatch, RecordBatchReader, make_array,
};
use arrow_schema::ArrowError;
use arrow_schema::ffi::FFI_ArrowSchema;
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use rowmap::{Error, Progress, Ragged, Rows, Sparse};

use crate::arrays::from_numpy;
use crate::call::run_with_progress;
use crate::dataset::Dataset;
use crate::error::{Failure, Result};
use crate::ingest::ingest_options;

/// Arrow's files hold no more levels, and importing many more would overflow the stack.
const MAX_NESTING: usize = 64;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// A `rowmap._cells.Piece`: some rows of one column.
#[derive(FromPyObject)]
struct Piece<'py> {
    kind: String,
    arrays: Vec<Array<'py>>,
    /// What the kind needs besides arrays.
    rest: Bound<'py, PyAny>,
    nulls: Option<Array<'py>>,
    bad: Vec<(usize, String)>,
}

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

impl Piece<'_> {
    fn rows(&self) -> Result<Rows<'_>> {
        let array = |array: ArrayRef| Rows::from(array);
        let tensors = self.arrays.iter().map(from_numpy).collect::<Result<Vec<_>>>()?;
        let mut rows = match (&self.kind[..], &tensors[..]) {
            ("tensor", [_]) => from_numpy(&self.arrays[0])?.into(),
            ("ragged", [values, offsets]) => {
                Ragged::new(values.into(), offsets.as_slice()?.into())?.into()
            }
            ("sparse", [data, indices, indptr]) => {
                let (indptr, width) = (indptr.as_slice()?.into(), self.rest.extract()?);
                Sparse::new(data.into(), indices.as_slice()?, indptr, width)?.into()
            }
            ("time", [counts]) => {
                let data_type = self.rest.extract::<&str>()?.parse().map_err(arrow_error)?;
                let counts = Int64Array::from(counts.as_slice::<i64>()?.to_vec());
                let data =
                    arrow_array::Array::into_data(counts).into_builder().data_type(data_type);
                array(make_array(data.build().map_err(arrow_error)?))
            }
            ("text", []) => {
                let mut builder = LargeStringBuilder::new();
                for text in self.rest.try_iter()? {
                    builder.append_value(text?.extract::<&str>()?);
                }
                array(Arc::new(builder.finish()))
            }
            ("bytes", []) => {
                let mut builder = LargeBinaryBuilder::new();
                for bytes in self.rest.try_iter()? {
                    builder.append_value(bytes?.extract::<&[u8]>().map_err(PyErr::from)?);
                }
                array(Arc::new(builder.finish()))
            }
            ("empty", []) => {
                let mut lists = LargeListBuilder::new(NullBuilder::new());
                (0..self.rest.extract::<usize>()?).for_each(|_| lists.append(true));
                array(Arc::new(lists.finish()))
            }
            ("arrow", []) => {
                let mut reader =
                    ArrayStreamReader::try_new(stream(&self.rest)?).map_err(arrow_error)?;
                let field = ArrayReader::field(&reader).clone();
                let none = || Ok(arrow_array::new_empty_array(field.data_type()));
                Rows::arrow(&field, reader.next().unwrap_or_else(none).map_err(arrow_error)?)
            }
            _ => array(Arc::new(NullArray::new(self.rest.extract()?))),
        };
        if let Some(nulls) = &self.nulls {
            rows = rows.with_nulls(from_numpy(nulls)?.as_slice()?);
        }
        Ok(rows.with_bad_rows(self.bad.iter().cloned()))
    }
}

#[pyclass(module = "rowmap._native")]
struct Writer(Mutex<Option<rowmap::Writer>>, Progress);

fn already_finished() -> Error {
    Error::usage("this ingest is over")
}

impl Writer {
    fn run(
        &mut self,
        py: Python<'_>,
        job: impl FnOnce(&mut rowmap::Writer) -> rowmap::Result<()> + Send,
    ) -> Result<()> {
        let writer = self.0.get_mut().ok().and_then(Option::as_mut).ok_or_else(already_finished)?;
        run_with_progress(py, &self.1, || job(writer))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(cache: PathBuf, keywords: &Bound<'_, PyDict>) -> Result<Self> {
        let options = ingest_options(keywords)?;
        let writer = run_with_progress(keywords.py(), &options.progress, || {
            rowmap::Writer::new(cache, &options)
        })?;
        Ok(Self(Mutex::new(Some(writer)), options.progress))
    }

    fn is_fresh(&mut self) -> bool {
        self.0.get_mut().ok().and_then(|it| it.as_ref()).is_some_and(rowmap::Writer::is_fresh)
    }

    fn write(&mut self, py: Python<'_>, columns: Vec<(String, Piece<'_>)>) -> Result<()> {
        let rows = columns.iter().map(|(name, piece)| Ok((name, piece.rows()?)));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        self.run(py, |writer| writer.write(rows))
    }

    fn write_stream(&mut self, source: &Bound<'_, PyAny>) -> Result<()> {
        use arrow_array::ffi_stream::RecordBatchStreamReader;
        let py = source.py();
        let mut reader = RecordBatchStreamReader::try_new(stream(source)?).map_err(arrow_error)?;
        // A stream with no batch still has columns.
        let mut batch = Some(RecordBatch::new_empty(reader.schema()));
        while let Some(rows) = batch {
            self.run(py, |writer| writer.write_batch(&rows))?;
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
        let writer = self.0.get_mut().ok().and_then(Option::take).ok_or_else(already_finished)?;
        let done = run_with_progress(py, &self.1, || writer.commit())?;
        Ok((Dataset(done.dataset), done.warnings))
    }

    /// Gives up the cache's lock without committing.
    fn close(&mut self) {
        self.0 = Mutex::new(None);
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Writer>()
}
