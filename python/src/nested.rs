//! Nested rows as Python's lists, dicts and scalars: what pyarrow's `to_pylist` gives.

use std::collections::HashMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyType};
use rowmap::Item;

static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
/// `rowmap._values` sets this function on the native module when it is imported.
static TIME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Names are compared one by one with this many earlier ones, which is quicker than hashing them.
const LISTED_NAMES: usize = 16;
/// More names than this are data, and seldom come again.
const MAX_NAMES: usize = 1024;

/// Makes the objects of one batch. Its dicts share their keys, which are then hashed only once.
pub(crate) struct Objects<'a, 'py> {
    py: Python<'py>,
    first_names: Vec<(&'a str, Bound<'py, PyString>)>,
    later_names: HashMap<&'a str, Bound<'py, PyString>>,
}

impl<'a, 'py> Objects<'a, 'py> {
    pub(crate) fn new(py: Python<'py>) -> Self {
        Self { py, first_names: Vec::new(), later_names: HashMap::new() }
    }

    fn key(&mut self, name: &'a str) -> Bound<'py, PyString> {
        let first = self.first_names.iter().find(|it| it.0 == name).map(|it| &it.1);
        if let Some(key) = first.or_else(|| self.later_names.get(name)) {
            return key.clone();
        }
        let key = PyString::new(self.py, name);
        if self.first_names.len() < LISTED_NAMES {
            self.first_names.push((name, key.clone()));
        } else if self.later_names.len() < MAX_NAMES {
            self.later_names.insert(name, key.clone());
        }
        key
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
                for (name, value) in members {
                    dict.set_item(self.key(name), self.make(value)?)?;
                }
                Ok(dict.into_any())
            }
            Item::List(items) => {
                let list = PyList::empty(py);
                items.into_iter().try_for_each(|item| list.append(self.make(item)?))?;
                Ok(list.into_any())
            }
            Item::Map(entries) => {
                let list = PyList::empty(py);
                for (key, value) in entries {
                    list.append((self.make(key)?, self.make(value)?))?;
                }
                Ok(list.into_any())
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
