//! Nested rows as Python's lists, dicts and scalars: what pyarrow's `to_pylist` gives.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyType};
use rowmap::{Item, RawItem};

static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
/// `rowmap._values` sets this function on the native module when it is imported.
static TIME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Text up to this many bytes, such as a role or a tag, is likely to come again.
const SHORT_TEXT: usize = 16;
const CACHED_STRINGS: usize = 128;

/// An object or the failure to make it, so that a list can be made at its full length.
struct Made<'py>(PyResult<Bound<'py, PyAny>>);

impl<'py> IntoPyObject<'py> for Made<'py> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, _: Python<'py>) -> PyResult<Self::Output> {
        self.0
    }
}

/// Makes the objects of one batch. They share their keys and short strings, so that each of those
/// is allocated and hashed about once.
pub(crate) struct Objects<'a, 'py> {
    py: Python<'py>,
    /// The latest string with each hash.
    strings: [Option<(&'a [u8], Bound<'py, PyString>)>; CACHED_STRINGS],
}

impl<'a, 'py> Objects<'a, 'py> {
    pub(crate) fn new(py: Python<'py>) -> Self {
        Self { py, strings: [const { None }; CACHED_STRINGS] }
    }

    fn cached(&mut self, text: &'a [u8]) -> PyResult<Bound<'py, PyString>> {
        let hash = text.iter().fold(0, |hash: usize, &byte| hash.wrapping_mul(33) ^ byte as usize);
        match &mut self.strings[hash % CACHED_STRINGS] {
            Some((known, string)) if *known == text => Ok(string.clone()),
            slot => Ok(slot.insert((text, PyString::from_bytes(self.py, text)?)).1.clone()),
        }
    }

    fn make_raw(&mut self, item: RawItem<'a>) -> PyResult<Bound<'py, PyAny>> {
        match item {
            RawItem::Text(text) if text.len() <= SHORT_TEXT => Ok(self.cached(text)?.into_any()),
            RawItem::Text(text) => Ok(PyString::from_bytes(self.py, text)?.into_any()),
            RawItem::Other(item) => self.make(item),
        }
    }

    pub(crate) fn make(&mut self, item: Item<'a>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        let time = |kind: &str, count: i64, unit: &dyn ToString, zone: Option<&str>| {
            TIME.import(py, "rowmap._native", "time_value")?.call1((
                kind,
                count,
                unit.to_string(),
                zone,
            ))
        };
        match item {
            Item::Text(text) => Ok(PyString::new(py, text).into_any()),
            Item::Struct(members) => {
                let dict = PyDict::new(py);
                for (name, value) in members.raw() {
                    dict.set_item(self.cached(name)?, self.make_raw(value)?)?;
                }
                Ok(dict.into_any())
            }
            Item::List(items) => {
                Ok(PyList::new(py, items.raw().map(|it| Made(self.make_raw(it))))?.into_any())
            }
            Item::Map(entries) => {
                let pair = |(key, value)| (Made(self.make(key)), Made(self.make(value)));
                Ok(PyList::new(py, entries.map(pair))?.into_any())
            }
            Item::Null => Ok(py.None().into_bound(py)),
            Item::Bool(value) => value.into_bound_py_any(py),
            Item::Int(number) => number.into_bound_py_any(py),
            Item::Float(number) => number.into_bound_py_any(py),
            Item::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Item::BigInt(digits) => py.get_type::<PyInt>().call1((digits,)),
            Item::Decimal(..) => {
                DECIMAL.import(py, "decimal", "Decimal")?.call1((item.to_string(),))
            }
            Item::Date(days) => time("date", days, &"", None),
            Item::Time(count, unit) => time("time", count, &unit, None),
            Item::Timestamp(count, unit, zone) => time("timestamp", count, &unit, zone),
            Item::Duration(count, unit) => time("duration", count, &unit, None),
            _ => Err(crate::error::bad_option(py, "this kind of value has no form in Python")),
        }
    }
}
