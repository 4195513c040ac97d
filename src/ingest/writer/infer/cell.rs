//! One value of one row, as a program holds it.

use std::fmt;

use arrow_schema::TimeUnit;
use bytemuck::bytes_of;
use serde_json::Value as Json;

use crate::error::Count;
use crate::schema::DType;
use crate::value::{Sparse, Tensor};

/// How much of a value a message shows.
const SHOWN_CHARS: usize = 40;
const SHOWN_ITEMS: usize = 6;
const SHOWN_LEVELS: usize = 3;
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

/// One value of one row, for [`Writer::write_row`](crate::Writer::write_row), which infers the
/// columns' types from them. JSON values, numbers, strings, options and vectors convert into one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell {
    /// A missing value.
    Null,
    /// A bool.
    Bool(bool),
    /// An i64.
    Int(i64),
    /// A u64.
    UInt(u64),
    /// An f64.
    Float(f64),
    /// Text.
    Text(String),
    /// Bytes, such as an image file's.
    Bytes(Vec<u8>),
    /// The time since 1970. `None` is a null that has a type.
    Timestamp(Option<i64>, TimeUnit),
    /// The time since 1970 in UTC, and the zone to show it in, which only a nested column keeps.
    ZonedTimestamp(i64, TimeUnit, Box<str>),
    /// Days since 1970. Outside a nested column it is a timestamp.
    Date(i32),
    /// A decimal number, such as `-1.25` or `3E+2`. Outside a nested column it is an f64.
    Decimal(String),
    /// A length of time. `None` is a null that has a type.
    Duration(Option<i64>, TimeUnit),
    /// Numbers that keep their type and shape. With no axis, it is a scalar.
    Array(Box<Tensor<'static>>),
    /// One sparse row.
    Sparse(Box<Sparse>),
    /// A list. One of numbers, or of equal lists or arrays of them, is an array. Any other makes its
    /// column nested.
    List(Vec<Cell>),
    /// Named members. Outside a list, each is a column with a dotted name.
    Record(Vec<(String, Cell)>),
    /// Why the program could not make the value. It makes a bad row.
    Invalid(String),
}

/// The elements of a number or an array.
#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    pub(super) dtype: DType,
    pub(super) shape: &'a [usize],
    pub(super) bytes: &'a [u8],
}

impl<'a> Numbers<'a> {
    pub(super) fn of(array: &'a Tensor<'_>) -> Self {
        Self { dtype: array.dtype(), shape: array.shape(), bytes: array.as_bytes() }
    }
}

impl Cell {
    pub(super) fn numbers(&self) -> Option<Numbers<'_>> {
        let (dtype, bytes) = match self {
            Self::Bool(value) => (DType::Bool, bytes_of(value)),
            Self::Int(value) => (DType::I64, bytes_of(value)),
            Self::UInt(value) => (DType::U64, bytes_of(value)),
            Self::Float(value) => (DType::F64, bytes_of(value)),
            Self::Array(array) => return Some(Numbers::of(array)),
            _ => return None,
        };
        Some(Numbers { dtype, shape: &[], bytes })
    }

    /// The value in the form that a column which is not nested holds.
    #[inline]
    pub(super) fn into_column_value(self) -> Self {
        match self {
            Self::ZonedTimestamp(count, unit, _) => Self::Timestamp(Some(count), unit),
            Self::Date(days) => match i64::from(days).checked_mul(MICROSECONDS_A_DAY) {
                None => Self::Invalid("its date is out of range".into()),
                count => Self::Timestamp(count, TimeUnit::Microsecond),
            },
            Self::Decimal(text) => match text.parse() {
                Ok(number) => Self::Float(number),
                Err(_) => Self::Invalid(format!("{} is no number", Self::Text(text))),
            },
            other => other,
        }
    }

    /// Whether it is a list, or an array that is no scalar.
    pub(super) fn is_list(&self) -> bool {
        matches!(self, Self::List(_)) || self.numbers().is_some_and(|it| !it.shape.is_empty())
    }

    pub(super) fn is_container(&self) -> bool {
        matches!(self, Self::Record(_)) || self.is_list()
    }

    /// Whether JSON has this kind of column value, whatever may be inside it.
    pub(super) fn fits_json(&self) -> bool {
        !matches!(self, Self::Bytes(_) | Self::Timestamp(..) | Self::Duration(..) | Self::Sparse(_))
    }

    /// About how much memory it takes.
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) | Self::Decimal(text) | Self::Invalid(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Array(array) => 3 * size_of::<Tensor<'_>>() + array.as_bytes().len(),
                Self::Sparse(row) => {
                    3 * size_of::<Sparse>() + row.data.as_bytes().len() + 4 * row.indices.len()
                }
                Self::List(items) => items.iter().map(Self::memory).sum(),
                Self::Record(members) => members
                    .iter()
                    .map(|(name, it)| size_of::<String>() + name.len() + it.memory())
                    .sum(),
                _ => 0,
            }
    }

    fn show(&self, f: &mut fmt::Formatter<'_>, levels: usize) -> fmt::Result {
        match self {
            Self::Null | Self::Timestamp(None, _) | Self::Duration(None, _) => write!(f, "null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::UInt(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => match text.char_indices().nth(SHOWN_CHARS) {
                Some((end, _)) => write!(f, "'{}'…", &text[..end]),
                None => write!(f, "'{text}'"),
            },
            Self::Decimal(text) => write!(f, "{text:.SHOWN_CHARS$}"),
            Self::Bytes(bytes) => write!(f, "<{}>", Count(bytes.len(), "byte")),
            Self::Array(array) => write!(f, "<{}{:?}>", array.dtype(), array.shape()),
            Self::List(items) => {
                let shown = if levels == 0 { 0 } else { SHOWN_ITEMS };
                write!(f, "[")?;
                for (at, item) in items.iter().enumerate().take(shown + 1) {
                    f.write_str(if at == 0 { "" } else { ", " })?;
                    if at < shown { item.show(f, levels - 1) } else { write!(f, "…") }?;
                }
                write!(f, "]")
            }
            Self::Record(_) => write!(f, "{{…}}"),
            _ => write!(f, "the value"),
        }
    }
}

/// The start of the value, for a message.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.show(f, SHOWN_LEVELS)
    }
}

macro_rules! cell_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

cell_from!(
    bool => Bool, i64 => Int, f64 => Float, String => Text, &str => Text, &[u8] => Bytes,
    Tensor<'static> => Array, Sparse => Sparse
);

/// An i64 if it fits one.
impl From<u64> for Cell {
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Self::UInt(value), Self::Int)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Cell {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<Json> for Cell {
    fn from(value: Json) -> Self {
        match value {
            Json::Null => Self::Null,
            Json::Bool(value) => value.into(),
            Json::Number(number) => (number.as_i64().map(Self::Int))
                .or(number.as_u64().map(Self::UInt))
                .unwrap_or_else(|| number.as_f64().into()),
            Json::String(text) => text.into(),
            Json::Array(items) => items.into(),
            Json::Object(members) => {
                Self::Record(members.into_iter().map(|(name, it)| (name, it.into())).collect())
            }
        }
    }
}
