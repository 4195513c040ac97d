//! NumPy's headers and strings, which .npy files and the members of a .npz share.

use std::io::Read;

use super::elements::{Array, Elements};
use crate::error::{Location, Result};
use crate::schema::DType;
use crate::source::SourceFile;
use crate::source::table::{Level, Values};
use crate::value::Buffer;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;
const MAX_NAMES_BYTES: u64 = 256 << 20;

/// An array and its name, or why it cannot be read.
pub(super) type Member = (String, Result<Array, String>);

/// The text after a key in the header, which is a Python dict.
fn value_of<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = header.split_once(key)?;
    Some(rest.strip_prefix(['\'', '"'])?.trim_start().strip_prefix(':')?.trim_start())
}

/// An array of no rows of the type that `descr` names.
fn element(descr: &str) -> Result<Array, String> {
    let name = descr.trim_start_matches(['\'', '"']).split(['\'', '"']).next().unwrap_or_default();
    let bare = name.trim_start_matches(['<', '>', '|', '=']);
    let length = bare.strip_prefix(['U', 'S']).and_then(|length| length.parse::<usize>().ok());
    let dtype = match bare {
        _ if length.is_some() && bare.starts_with('U') => DType::U32,
        _ if length.is_some() => DType::U8,
        "b1" => DType::Bool,
        "u1" => DType::U8,
        "i1" => DType::I8,
        "u2" => DType::U16,
        "i2" => DType::I16,
        "u4" => DType::U32,
        "i4" => DType::I32,
        "u8" => DType::U64,
        "i8" => DType::I64,
        "f2" => DType::F16,
        "f4" => DType::F32,
        "f8" => DType::F64,
        other => {
            let (what, hint) = match other.as_bytes().first() {
                Some(b'O') => (
                    "pickled Python objects, which are unsafe to load",
                    "save it with a numeric dtype",
                ),
                Some(b'[') => (
                    "records",
                    "pass numpy.load's result to rowmap.ingest, or numpy.savez each field",
                ),
                Some(b'c') => {
                    ("complex numbers", "save the real and imaginary parts along a last axis")
                }
                _ => ("a type that no column has", "convert it to a bool, integer or float dtype"),
            };
            return Err(format!("it holds {what} ({name:.20}); {hint}"));
        }
    };
    let (big_endian, is_string) = (name.starts_with('>'), length.is_some());
    Ok(Array { big_endian, is_string, ..Array::new(dtype, 0, length.into_iter().collect(), 0) })
}

/// Reads a header. `at` names the array, which may be one of several in `file`.
pub(super) fn header(file: &SourceFile, at: &Location, input: &mut dyn Read) -> Result<Array> {
    let wrong = |problem: &str| at.clone().error(problem);
    let mut read = |len: usize| {
        let mut bytes = vec![0; len];
        input.read_exact(&mut bytes).map(|()| bytes).map_err(|error| file.unreadable(error))
    };
    let width = match read(8)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some(_) => return Err(wrong("its .npy version is not 1, 2 or 3")),
        None => return Err(wrong("it is not a .npy array: it does not begin with NumPy's magic")),
    };
    let len = read(width)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
    if len > MAX_HEADER_BYTES {
        return Err(wrong("its header is longer than the limit of 1 MiB"));
    }
    let text = String::from_utf8_lossy(&read(len)?).into_owned();
    let damaged = || wrong("its header is damaged: it needs a descr, a fortran_order and a shape");
    let element =
        element(value_of(&text, "descr").ok_or_else(damaged)?).map_err(|it| wrong(&it))?;
    let order = value_of(&text, "fortran_order")
        .filter(|it| it.starts_with("True") || it.starts_with("False"));
    let fortran = order.ok_or_else(damaged)?.starts_with("True");
    let sizes = value_of(&text, "shape")
        .and_then(|it| it.strip_prefix('(')?.split_once(')'))
        .ok_or_else(damaged)?
        .0;
    // Python 2 wrote long integers with an L.
    let sizes =
        sizes.trim().split_terminator(',').map(|size| size.trim().trim_end_matches('L').parse());
    let mut shape: Vec<usize> = sizes.collect::<Result<_, _>>().map_err(|_| damaged())?;
    let rows = if shape.is_empty() { 1 } else { shape.remove(0) as u64 };
    let fortran = fortran && !shape.is_empty();
    if element.is_string && !shape.is_empty() {
        return Err(wrong("it holds several strings a row, and a column holds one"));
    }
    shape.extend(&element.shape);
    Ok(Array { fortran, rows, shape, offset: (8 + width + len) as u64, ..element })
}

/// Rows of NumPy's strings without their padding.
pub(super) fn strings(array: &Array, rows: &Buffer<'_>, mut bad: impl FnMut(usize)) -> Values {
    let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
    for (number, row) in rows.chunks_exact(array.row_bytes()).enumerate() {
        let length = row.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let row = &row[..length.next_multiple_of(array.dtype.size())];
        if array.dtype == DType::U8 {
            bytes.extend_from_slice(row);
        } else {
            let points =
                row.as_chunks().0.iter().map(|&point| char::from_u32(u32::from_le_bytes(point)));
            match points.collect::<Option<String>>() {
                Some(text) => bytes.extend(text.into_bytes()),
                None => bad(number),
            }
        }
        offsets.push(bytes.len() as i64);
    }
    Values::new(offsets.len() - 1, vec![Level::offsets(offsets)], DType::U8, bytes.into())
}

/// All of a small array of strings.
pub(super) fn names(file: &SourceFile, array: &Array) -> Result<Vec<String>> {
    if !array.is_string || array.rows.saturating_mul(array.row_bytes() as u64) > MAX_NAMES_BYTES {
        return Ok(Vec::new());
    }
    let mut elements = Elements::open(file, array, 0)?;
    let values = strings(array, &elements.rows(array.rows as usize)?, |_| ());
    let name = |row| String::from_utf8_lossy(values.bytes(row).unwrap_or_default()).into();
    elements.finish().map(|()| (0..values.rows).map(name).collect())
}
