//! Batches and their values as the classes of `rowmap._batch` and `rowmap._values`.

use numpy::{PyArray1, PyReadonlyArray1, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyType};
use pyo3::{IntoPyObjectExt, intern};
use rowmap::{Batch, DType, Ragged, Sparse, Tensor, Value};

use crate::arrays::{copy_to_numpy, from_numpy, to_numpy};
use crate::error::{Result, bad_option};
use crate::nested::Objects;

static BATCH: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static RAGGED: PyOnceLock<Py<PyType>> = PyOnceLock::new();
static SPARSE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
/// `rowmap._values` sets `Ragged` and `Sparse` on this module when it is imported.
const MODULE: &str = "rowmap._native";
const READ_FEWER: &str = "read fewer rows at a time, as a loader does";

/// Text, bytes or nested rows as a list, with `None` for a null.
fn list<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    rows: impl ExactSizeIterator<Item = PyResult<T>>,
    bytes: usize,
    nulls: Option<&[bool]>,
) -> Result<Bound<'py, PyAny>> {
    /// A pointer to an object, and the least that such an object takes.
    const OBJECT_BYTES: usize = 56;
    let bytes = (bytes + rows.len() * OBJECT_BYTES) as u64;
    rowmap::require_memory(bytes, format_args!("a list of {} rows", rows.len()), READ_FEWER)?;
    let list = PyList::empty(py);
    for (at, row) in rows.enumerate() {
        list.append(Some(row?).filter(|_| !nulls.is_some_and(|nulls| nulls[at])))?;
        if (at + 1) % (1 << 14) == 0 {
            py.check_signals()?;
        }
    }
    Ok(list.into_any())
}

pub(crate) fn value<'py>(
    py: Python<'py>,
    value: Value,
    nulls: Option<&[bool]>,
    writable: bool,
) -> Result<Bound<'py, PyAny>> {
    let array = |tensor| to_numpy(py, tensor, writable);
    let offsets = |offsets: &[i64], dtype| Result::Ok(array(Tensor::from(offsets).cast(dtype)?)?);
    Ok(match value {
        Value::Tensor(tensor) => array(tensor)?,
        Value::Ragged(ragged) => {
            let parts = (array(ragged.values)?, offsets(&ragged.offsets, DType::I64)?);
            RAGGED.import(py, MODULE, "Ragged")?.call1(parts)?
        }
        Value::Sparse(sparse) => {
            // SciPy and torch copy the indices unless `indptr` has their type.
            let fits_i32 = i32::try_from(sparse.data.len()).is_ok();
            let indptr = offsets(&sparse.indptr, if fits_i32 { DType::I32 } else { DType::I64 })?;
            let shape = (sparse.len(), sparse.width);
            SPARSE.import(py, MODULE, "Sparse")?.call1((
                array(sparse.data)?,
                array(sparse.indices)?,
                indptr,
                shape,
            ))?
        }
        Value::Text(text) => list(py, text.iter().map(Ok), text.byte_len(), nulls)?,
        Value::Bytes(blobs) => list(py, blobs.iter().map(Ok), blobs.byte_len(), nulls)?,
        Value::Nested(rows) => {
            let mut objects = Objects::new(py);
            // Small values take several times as much in Python.
            list(py, rows.iter().map(|row| objects.make(row)), 2 * rows.byte_len(), nulls)?
        }
        _ => return Err(bad_option(py, "this kind of column has no form in Python").into()),
    })
}

/// A batch that has no columns yet, of the rows with these 64-bit numbers.
pub(crate) fn new_batch<'py>(
    indices: &Tensor<'_>,
    pad: usize,
    nulls: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyDict>> {
    static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = nulls.py();
    // Its `__init__` would take long to find that it has nothing to do.
    let class = BATCH.import(py, "rowmap._batch", "Batch")?;
    let new = NEW.get_or_try_init(py, || class.getattr("__new__").map(Bound::unbind))?;
    let batch = new.bind(py).call1((class,))?;
    let indices = copy_to_numpy(py, DType::I64, indices.shape(), indices.as_bytes())?;
    batch.setattr(intern!(py, "indices"), indices)?;
    batch.setattr(intern!(py, "pad"), pad)?;
    batch.setattr(intern!(py, "nulls"), nulls)?;
    Ok(batch.cast_into()?)
}

pub(crate) fn batch(py: Python<'_>, batch: Batch, writable: bool) -> Result<Bound<'_, PyAny>> {
    let masks = PyDict::new(py);
    let dict = new_batch(&Tensor::from(&batch.indices()[..]), batch.pad(), &masks)?;
    if let Some(sources) = batch.source() {
        let sources = sources.iter().map(|&source| i64::from(source));
        dict.setattr(intern!(py, "source"), PyArray1::from_iter(py, sources))?;
    }
    let names = batch.column_names().iter().map(|name| name.into_bound_py_any(py));
    for (name, (rows, nulls)) in
        names.collect::<PyResult<Vec<_>>>()?.into_iter().zip(batch.into_values())
    {
        dict.set_item(&name, value(py, rows, nulls.as_deref(), writable)?)?;
        nulls.map_or(Ok(()), |nulls| masks.set_item(name, PyArray1::from_vec(py, nulls)))?;
    }
    Ok(dict.into_any())
}

#[pyfunction]
fn padded<'py>(
    values: &Bound<'py, PyUntypedArray>,
    offsets: PyReadonlyArray1<'py, i64>,
    fill: f64,
    length: Option<usize>,
) -> Result<Bound<'py, PyAny>> {
    let ragged = Ragged::new(from_numpy(values)?, offsets.as_array().to_vec())?;
    Ok(to_numpy(values.py(), ragged.padded(fill, length)?, true)?)
}

#[pyfunction]
fn dense<'py>(
    data: &Bound<'py, PyUntypedArray>,
    indices: &Bound<'py, PyUntypedArray>,
    indptr: PyReadonlyArray1<'py, i64>,
    width: usize,
) -> Result<Bound<'py, PyAny>> {
    let sparse = Sparse::new(
        from_numpy(data)?,
        from_numpy(indices)?.as_slice()?,
        indptr.as_array().to_vec(),
        width,
    )?;
    Ok(to_numpy(data.py(), sparse.to_dense()?, true)?)
}

/// For what NumPy is about to allocate, since the system may grant it more than there is.
#[pyfunction]
fn require_memory(bytes: f64, what: &str) -> Result<()> {
    Ok(rowmap::require_memory(bytes as u64, what, READ_FEWER)?)
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(require_memory, module)?)?;
    module.add_function(wrap_pyfunction!(padded, module)?)?;
    module.add_function(wrap_pyfunction!(dense, module)?)
}
