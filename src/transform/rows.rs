//! A batch's rows one by one, as they pass between stages that may give each its own shape.

use std::borrow::Cow;

use super::elements::is_null;
use crate::decode::Size;
use crate::error::{Error, Result};
use crate::schema::{Column, DType, Kind, Layout};
use crate::value::nested::Item;
use crate::value::{BadRow, Buffer, Cells, Tensor};

/// An axis of more elements than this is not taken for an image's channels.
const MAX_CHANNELS: usize = 4;

/// One row's value in one column, as a [`Lambda`](super::Lambda) takes and gives it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Row<'a> {
    /// A tensor's row, or a ragged row's items. A number has no axes.
    Array(Tensor<'a>),
    /// A string.
    Text(Cow<'a, str>),
    /// A byte string, such as a file.
    Bytes(Cow<'a, [u8]>),
    /// A nested row. A function may take one, but not give one.
    Nested(Item<'a>),
}

impl Row<'_> {
    /// The same value, with a copy of whatever it borrows. A nested row becomes its JSON.
    pub fn into_owned(self) -> Row<'static> {
        match self {
            Self::Array(tensor) => {
                let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
                let buffer = match tensor.buffer {
                    Buffer::Owned(owned) => Buffer::Owned(owned),
                    borrowed => Buffer::copy_of(&borrowed),
                };
                Row::Array(Tensor::new(dtype, shape, buffer))
            }
            Self::Text(text) => Row::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Row::Bytes(bytes.into_owned().into()),
            Self::Nested(item) => Row::Text(item.to_string().into()),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Array(tensor) => tensor.as_bytes(),
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Nested(_) => &[],
        }
    }

    fn borrowed(&self) -> Row<'_> {
        match self {
            Self::Array(tensor) => Row::Array(tensor.into()),
            Self::Text(text) => Row::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Row::Bytes(Cow::Borrowed(bytes)),
            Self::Nested(item) => Row::Nested(*item),
        }
    }

    /// Its type, for a message.
    pub(super) fn described(&self) -> String {
        match self {
            Self::Array(tensor) => format!("{}{:?}", tensor.dtype(), tensor.shape()),
            Self::Text(_) => "text".into(),
            Self::Bytes(_) => "bytes".into(),
            Self::Nested(_) => "nested".into(),
        }
    }
}

/// The layout of an array of three axes, if just one end of its shape could be an image's channels.
pub(crate) fn likely_layout(shape: &[usize]) -> Option<Layout> {
    match *shape {
        [..=MAX_CHANNELS, _, last] if last > MAX_CHANNELS => Some(Layout::Chw),
        [first, _, ..=MAX_CHANNELS] if first > MAX_CHANNELS => Some(Layout::Hwc),
        _ => None,
    }
}

/// Which axes of a column's arrays may differ from row to row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// None.
    Stacked,
    /// The first.
    Ragged,
    /// Height and width, which the column gives as 0.
    Images,
}

/// The rows of one column.
#[derive(Default)]
pub(crate) struct Rows<'a> {
    /// A null or bad row has no value.
    pub(super) rows: Vec<Option<Row<'a>>>,
    /// The axes that an array of three is taken to have.
    pub(super) layout: Option<Layout>,
    /// Whether a batch holds them as a ragged column.
    pub(super) is_ragged: bool,
}

impl<'a> Rows<'a> {
    /// The cells of a column that is not sparse.
    pub(super) fn of(column: &Column, cells: &Cells<'a>) -> Result<Self, BadRow> {
        let array =
            |shape, cell| Row::Array(Tensor::new(column.dtype, shape, Buffer::Borrowed(cell)));
        let row = |(slot, &cell): (usize, &&'a [u8])| {
            Ok(Some(match column.kind {
                _ if is_null(cells, slot) => return Ok(None),
                Kind::Ragged => {
                    array([&[cell.len() / column.item_bytes()], &column.shape[..]].concat(), cell)
                }
                Kind::Text => match str::from_utf8(cell) {
                    Ok(text) => Row::Text(text.into()),
                    Err(_) => return Err(BadRow { slot, problem: "its text is not UTF-8".into() }),
                },
                Kind::Bytes => Row::Bytes(cell.into()),
                Kind::Nested => Row::Nested(Item::of_row(cell)),
                _ => array(column.shape.clone(), cell),
            }))
        };
        let rows = cells.values.iter().enumerate().map(row).collect::<Result<_, _>>()?;
        Ok(Self { rows, layout: column.layout, is_ragged: column.kind == Kind::Ragged })
    }

    pub(super) fn borrowed(&self) -> Rows<'_> {
        let rows = self.rows.iter().map(|row| row.as_ref().map(Row::borrowed)).collect();
        Rows { rows, layout: self.layout, is_ragged: self.is_ragged }
    }

    pub(super) fn into_owned(self) -> Rows<'static> {
        let rows = self.rows.into_iter().map(|row| row.map(Row::into_owned)).collect();
        Rows { rows, layout: self.layout, is_ragged: self.is_ragged }
    }

    /// The rows at some slots of each part.
    pub(crate) fn joined(parts: impl IntoIterator<Item = (&'a Rows<'a>, &'a [usize])>) -> Self {
        let mut all = Self::default();
        for (part, slots) in parts {
            all.rows.extend(slots.iter().map(|&slot| part.rows[slot].as_ref().map(Row::borrowed)));
            (all.layout, all.is_ragged) = (part.layout, part.is_ragged);
        }
        all
    }

    /// Sets the layout after a function, which may have swapped the axes that it was given.
    pub(super) fn infer_layout(&mut self) {
        let telling = self.rows.iter().find_map(|row| match row {
            Some(Row::Array(array)) => likely_layout(array.shape()),
            _ => None,
        });
        self.layout = telling.or(self.layout).or(Some(Layout::Hwc));
    }

    fn layout_of(&self, shape: &[usize]) -> Option<Layout> {
        self.layout.filter(|_| shape.len() == 3)
    }

    /// The type of a column that holds this row.
    pub(super) fn column_for(&self, name: &str, row: &Row<'_>, form: Form) -> Result<Column> {
        let refuse = |problem: &str| {
            let found = row.described();
            Err(Error::usage(format!("column {name:?} has a row of {found} there, {problem}")))
        };
        let tensor = match row {
            Row::Array(tensor) => tensor,
            Row::Text(_) => return Ok(Column::new(name, Kind::Text, DType::U8, &[])),
            Row::Bytes(_) => return Ok(Column::new(name, Kind::Bytes, DType::U8, &[])),
            Row::Nested(_) => return refuse("which only a Lambda takes"),
        };
        let (dtype, layout) = (tensor.dtype(), self.layout_of(tensor.shape()));
        let shape = match (form, tensor.shape(), layout) {
            (Form::Stacked, shape, _) => shape.to_vec(),
            (Form::Ragged, [_, item @ ..], _) => {
                return Ok(Column::new(name, Kind::Ragged, dtype, item));
            }
            (Form::Ragged, ..) => return refuse("and a ragged or padded row needs an axis"),
            (Form::Images, [_, _], _) if dtype == DType::U8 => vec![0, 0],
            (Form::Images, &[channels @ (1..), _, _], Some(Layout::Chw)) if dtype == DType::U8 => {
                vec![channels, 0, 0]
            }
            (Form::Images, &[_, _, channels @ (1..)], Some(Layout::Hwc)) if dtype == DType::U8 => {
                vec![0, 0, channels]
            }
            (Form::Images, ..) => {
                return refuse("and the steps that follow take u8 images of two or three axes");
            }
        };
        Ok(Column { layout, ..Column::tensor(name, dtype, &shape) })
    }

    /// The type of a column that holds them all, unless none has a value.
    pub(super) fn column(&self, name: &str, form: Form) -> Result<Option<Column>> {
        // An empty list often has no type of its own.
        let is_typed = |row: &&Row<'_>| {
            form != Form::Ragged || !matches!(row, Row::Array(it) if it.shape().first() == Some(&0))
        };
        let mut typed = self.rows.iter().flatten().filter(is_typed);
        let Some(first) = typed.next().or_else(|| self.rows.iter().flatten().next()) else {
            return Ok(None);
        };
        let column = self.column_for(name, first, form)?;
        for row in typed {
            if self.column_for(name, row, form)? != column {
                let remedy = match form {
                    Form::Stacked => {
                        "give them one type and shape. For rows that differ in length, put \
                         PadSequence next, or give Lambda ragged=True; for images, crop them"
                    }
                    Form::Ragged => "only their first axis may differ",
                    Form::Images => "only their height and width may differ",
                };
                // Not a bad row: which of the two is wrong would depend on their order.
                return Err(Error::usage(format!(
                    "column {name:?} has a row of {} and one of {} in the same batch; {remedy}",
                    first.described(),
                    row.described()
                )));
            }
        }
        Ok(Some(column))
    }

    /// Their bytes. A row with no value is null, and has `null` for its cell.
    pub(super) fn cells<'b>(&'b self, null: &'b [u8]) -> Cells<'b> {
        Cells {
            values: self.rows.iter().map(|row| row.as_ref().map_or(null, Row::bytes)).collect(),
            indices: Vec::new(),
            nulls: self.rows.iter().map(Option::is_none).collect(),
        }
    }

    /// The size of each row that is an image.
    pub(super) fn sizes(&self) -> Vec<Size> {
        let size = |row: &Option<Row<'_>>| match row {
            Some(Row::Array(it)) => match (it.shape(), self.layout_of(it.shape())) {
                (&[height, width, _], Some(Layout::Hwc)) | (&[.., height, width], _) => {
                    Size { width, height }
                }
                _ => Size::default(),
            },
            _ => Size::default(),
        };
        self.rows.iter().map(size).collect()
    }
}
