//! The rows of a column whose values are all of one kind: scalars, text, bytes, or arrays.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::builder::{LargeListBuilder, NullBuilder};
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;

use super::cell::{Cell, Numbers};
use super::nested::KEEP;
use super::numbers::{Joined, MAX_EXACT_INTEGER, array_rows, common_type, null_rows};
use crate::error::{Error, Result};
use crate::ingest::Rows;
use crate::schema::DType;
use crate::source::table;
use crate::value::{Sparse, Tensor};

/// What all the values of a column have in common.
#[derive(Clone, PartialEq)]
enum Kind {
    Bool,
    Number,
    Text,
    Bytes,
    Time(DataType),
    Array,
    /// With its width.
    Sparse(usize),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => write!(f, "a bool"),
            Self::Number => write!(f, "a number"),
            Self::Text => write!(f, "text"),
            Self::Bytes => write!(f, "bytes"),
            Self::Time(data_type) => write!(f, "a {data_type}"),
            Self::Array => write!(f, "an array"),
            Self::Sparse(width) => write!(f, "a sparse row of width {width}"),
        }
    }
}

/// The lengths that a column's arrays have had along their first axis.
#[derive(Clone, Copy, Default, PartialEq)]
enum Lengths {
    #[default]
    Unknown,
    Equal(usize),
    Various,
}

/// Why a value does not go with the earlier ones.
pub(super) enum Misfit {
    Kind(String),
    Shape(String),
}

/// What has been seen of one column's values. The first decides the kind that the others must have.
#[derive(Default)]
pub(super) struct TypedColumn {
    kind: Option<Kind>,
    lengths: Lengths,
    /// The other axes of its arrays, once one has had an item.
    item_shape: Option<Vec<usize>>,
    /// The type of the last arrays that were made into rows.
    dtype: Option<DType>,
}

impl TypedColumn {
    /// One whose arrays are ragged rows even if all have one length.
    pub(super) fn ragged() -> Self {
        Self { lengths: Lengths::Various, ..Self::default() }
    }

    pub(super) fn has_only_nulls(&self) -> bool {
        self.kind.is_none()
    }

    pub(super) fn has_arrays(&self) -> bool {
        self.kind == Some(Kind::Array)
    }

    /// Whether JSON has its kind of values.
    pub(super) fn fits_json(&self) -> bool {
        !matches!(self.kind, Some(Kind::Bytes | Kind::Time(_) | Kind::Sparse(_)))
    }

    /// A small value of the type and depth of the arrays that have been made into rows.
    pub(super) fn example(&self) -> Result<Cell> {
        let Some((dtype, item_shape)) = self.dtype.zip(self.item_shape.as_ref()) else {
            return Ok(if self.has_arrays() { Cell::List(Vec::new()) } else { Cell::Null });
        };
        Ok(Joined::new(dtype, &vec![1; 1 + item_shape.len()])?.finish().into())
    }

    /// Takes note of a value, unless it disagrees with the earlier ones.
    pub(super) fn admit(&mut self, cell: &Cell) -> Result<(), Misfit> {
        let kind = match (cell, cell.numbers()) {
            (_, Some(Numbers { shape: [], dtype: DType::Bool, .. })) => Kind::Bool,
            (_, Some(Numbers { shape: [], .. })) => Kind::Number,
            (_, Some(_)) => Kind::Array,
            (Cell::Text(_), _) => Kind::Text,
            (Cell::Bytes(_), _) => Kind::Bytes,
            (&Cell::Timestamp(_, unit), _) => Kind::Time(DataType::Timestamp(unit, None)),
            (&Cell::Duration(_, unit), _) => Kind::Time(DataType::Duration(unit)),
            (Cell::Sparse(row), _) if row.len() == 1 => Kind::Sparse(row.width),
            (Cell::Sparse(rows), _) => {
                return Err(Misfit::Kind(format!("a sparse row is one row, not {}", rows.len())));
            }
            _ => return Err(Misfit::Shape(format!("{cell} is a dict, but other rows have none"))),
        };
        let first = self.kind.get_or_insert_with(|| kind.clone());
        if kind != *first {
            let problem = format!("{cell} is {kind}, but the first row has {first}");
            let could_keep = self.fits_json() && cell.fits_json();
            return Err(Misfit::Kind(if could_keep {
                format!("{problem}; {KEEP}")
            } else {
                problem
            }));
        }
        if let Some(Numbers { shape: [length, item_shape @ ..], .. }) = cell.numbers() {
            let first =
                (*length > 0).then(|| self.item_shape.get_or_insert_with(|| item_shape.into()));
            if let Some(first) = first.filter(|first| first[..] != *item_shape) {
                let [ours, first] = [item_shape, first]
                    .map(|axes| String::from_iter(axes.iter().map(|it| format!(", {it}"))));
                return Err(Misfit::Shape(format!(
                    "its shape is ({length}{ours}), but the first row's is (n{first}), and only \
                     the first axis may vary; if these are images, resize them, or give the bytes \
                     of their files"
                )));
            }
            self.lengths = match self.lengths {
                Lengths::Unknown => Lengths::Equal(*length),
                same if same == Lengths::Equal(*length) => same,
                _ => Lengths::Various,
            };
        }
        Ok(())
    }

    /// The rows of values that were admitted. Any that does not fit their type is added to `bad`.
    pub(super) fn rows(&mut self, cells: &[Cell], bad: &mut Bad) -> Result<Rows<'static>> {
        let rows = match self.kind.clone() {
            None => None,
            Some(Kind::Bool | Kind::Number) => scalars(cells, bad)?,
            Some(Kind::Array) => Some(self.arrays(cells, bad)?),
            Some(Kind::Sparse(width)) => sparse(cells, width, bad)?,
            Some(Kind::Text) => Some(Rows::text(cells.iter().map(|cell| match cell {
                Cell::Text(text) => &text[..],
                _ => "",
            }))),
            Some(Kind::Bytes) => Some(Rows::bytes(cells.iter().map(|cell| match cell {
                Cell::Bytes(bytes) => &bytes[..],
                _ => &[],
            }))),
            Some(Kind::Time(data_type)) => {
                let counts = Int64Array::from_iter(cells.iter().map(|cell| match cell {
                    Cell::Timestamp(count, _) | Cell::Duration(count, _) => *count,
                    _ => None,
                }));
                Some(table::cast(&counts, &data_type).map_err(Error::usage)?.into())
            }
        };
        Ok(rows.unwrap_or_else(|| null_rows(cells.len())))
    }

    /// A tensor while all arrays have had one length, and from then on ragged rows.
    fn arrays(&mut self, cells: &[Cell], bad: &mut Bad) -> Result<Rows<'static>> {
        let rows = cells.iter().map(|cell| cell.numbers().filter(|it| it.shape[0] > 0));
        let Some(dtype) = type_of_rows(rows.clone()) else {
            if cells.iter().all(|cell| *cell == Cell::Null) && self.lengths != Lengths::Equal(0) {
                return Ok(null_rows(cells.len()));
            }
            let mut lists = LargeListBuilder::new(NullBuilder::new());
            cells.iter().for_each(|_| lists.append(true));
            return Ok(Rows::from(Arc::new(lists.finish()) as ArrayRef));
        };
        self.dtype = Some(dtype);
        let item_shape = self.item_shape.as_deref().unwrap_or_default();
        if let Lengths::Equal(length) = self.lengths {
            let shape = [&[cells.len(), length], item_shape].concat();
            return array_rows(
                join(rows, (dtype, &shape), shape[1..].iter().product(), bad)?,
                None,
            );
        }
        let offsets = offsets(rows.clone());
        let shape = [&[offsets[cells.len()] as usize], item_shape].concat();
        array_rows(join(rows, (dtype, &shape), 0, bad)?, Some(offsets))
    }
}

/// Why rows are bad, by their numbers.
type Bad = BTreeMap<usize, String>;

/// Lays the rows' numbers end to end, with `gap` zeros for a row that has none.
fn join<'a>(
    rows: impl Iterator<Item = Option<Numbers<'a>>>,
    (dtype, shape): (DType, &[usize]),
    gap: usize,
    bad: &mut Bad,
) -> Result<Tensor<'static>> {
    let mut joined = Joined::new(dtype, shape)?;
    for (row, numbers) in rows.enumerate() {
        match numbers.map(|numbers| joined.push(numbers)) {
            None => joined.skip(gap),
            Some(Ok(())) => {}
            Some(Err(misfit)) => _ = bad.insert(row, format!("{misfit}, which other rows need")),
        }
    }
    Ok(joined.finish())
}

fn scalars(cells: &[Cell], bad: &mut Bad) -> Result<Option<Rows<'static>>> {
    let rows = cells.iter().map(Cell::numbers);
    let Some(mut dtype) = rows.clone().flatten().map(|it| it.dtype).reduce(common_type) else {
        return Ok(None);
    };
    let is_large = |it: Numbers<'_>| match it.dtype {
        DType::I64 => bytemuck::from_bytes::<i64>(it.bytes).unsigned_abs() >= MAX_EXACT_INTEGER,
        DType::U64 => *bytemuck::from_bytes::<u64>(it.bytes) >= MAX_EXACT_INTEGER,
        _ => false,
    };
    if dtype == DType::F64 && rows.clone().flatten().any(is_large) {
        dtype = type_of_rows(rows.clone()).unwrap_or(dtype);
    }
    array_rows(join(rows, (dtype, &[cells.len()]), 1, bad)?, None).map(Some)
}

fn sparse(cells: &[Cell], width: usize, bad: &mut Bad) -> Result<Option<Rows<'static>>> {
    let each = |part: fn(&Sparse) -> &Tensor<'static>| {
        cells.iter().map(move |cell| match cell {
            Cell::Sparse(row) => Some(Numbers::of(part(row))),
            _ => None,
        })
    };
    let (data, indices) = (each(|row| &row.data), each(|row| &row.indices));
    let Some(dtype) = type_of_rows(data.clone()) else { return Ok(None) };
    let indptr = offsets(data.clone());
    let shape = [indptr[cells.len()] as usize];
    let data = join(data, (dtype, &shape), 0, bad)?;
    let indices = join(indices, (DType::I32, &shape), 0, bad)?;
    Ok(Some(Sparse { data, indices, indptr, width }.into()))
}

/// The common type of rows' numbers. Integers stay integers: u64 with a signed type gives u64.
fn type_of_rows<'a>(rows: impl Iterator<Item = Option<Numbers<'a>>> + Clone) -> Option<DType> {
    let dtypes = rows.flatten().map(|it| it.dtype);
    // Two integer types together may need a wider float than either does.
    let float = dtypes.clone().find(|it| it.is_float());
    let common = float.into_iter().chain(dtypes).reduce(common_type)?;
    Some(if common.is_float() && float.is_none() { DType::U64 } else { common })
}

fn offsets<'a>(rows: impl Iterator<Item = Option<Numbers<'a>>>) -> Vec<i64> {
    let ends = rows.scan(0, |end, row| {
        *end += row.map_or(0, |it| it.shape[0] as i64);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}
