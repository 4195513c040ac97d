//! The sparse matrices that `scipy.sparse.save_npz` writes.

use serde::{Deserialize, Serialize};

use super::elements::{Array, Elements};
use super::numpy::{self, Member};
use crate::error::{Count, Error, Result};
use crate::schema::DType;
use crate::source::table::{Chunk, Field, Holds, Level, Take, Values};
use crate::source::{BATCH_BYTES, SourceFile};
use crate::value::{Buffer, Rounding, convert_all};

/// CSC and COO are sorted by row in memory, at up to 40 bytes a value.
const MAX_UNORDERED_VALUES: u64 = 1 << 26;
const MAX_BATCH_ROWS: u64 = 1 << 16;
/// What a stored value takes, at most, with its index.
const ENTRY_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
enum Order {
    Csr { indptr: Array, indices: Array },
    Csc { indptr: Array, indices: Array },
    Coo { row: Array, col: Array },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Matrix {
    pub(super) rows: u64,
    width: usize,
    data: Array,
    order: Order,
}

fn inconsistent(file: &SourceFile) -> Error {
    file.unreadable(std::io::Error::other("the arrays of its sparse matrix do not fit together"))
}

/// The next `count` elements, as another type of integer.
fn integers(
    file: &SourceFile,
    (array, elements): (&Array, &mut Elements<'_>),
    count: usize,
    to: DType,
) -> Result<Buffer<'static>> {
    let found = elements.rows(count)?;
    if array.dtype == to {
        return Ok(found);
    }
    convert_all(array.dtype, &found, to, Rounding::FloatsOnly)?.map_err(|_| inconsistent(file))
}

fn read_all(file: &SourceFile, array: &Array, to: DType) -> Result<Buffer<'static>> {
    let mut elements = Elements::open(file, array, 0)?;
    let all = integers(file, (array, &mut elements), array.rows as usize, to)?;
    elements.finish().map(|()| all)
}

impl Matrix {
    /// The matrix that an archive holds, if it holds one.
    pub(super) fn of(file: &SourceFile, members: &[Member]) -> Result<Option<Self>> {
        let array = |name: &str| match members.iter().find(|member| member.0 == name) {
            Some((_, Ok(array))) if array.shape.is_empty() || name == "format" => Ok(array.clone()),
            Some((_, Err(why))) => Err(file.at().field(name).error(why)),
            _ => Err(inconsistent(file)),
        };
        let (Ok(format @ Array { is_string: true, rows: 1, .. }), Ok(shape)) =
            (array("format"), array("shape"))
        else {
            return Ok(None);
        };
        let refuse = |what: String| {
            Err(file
                .at()
                .error(format!("it is {what}; save a matrix of two dimensions after .tocsr()")))
        };
        if shape.rows != 2 {
            return refuse(format!("a sparse array of {}", Count(shape.rows, "dimension")));
        }
        let (shape, data) = (read_all(file, &shape, DType::U64)?, array("data"));
        let (rows, width) = (shape.cast::<u64>()[0], shape.cast::<u64>()[1]);
        let order = match &numpy::names(file, &format)?.concat()[..] {
            "csr" => Order::Csr { indptr: array("indptr")?, indices: array("indices")? },
            "csc" => Order::Csc { indptr: array("indptr")?, indices: array("indices")? },
            "coo" => Order::Coo { row: array("row")?, col: array("col")? },
            other => return refuse(format!("a sparse matrix in the format {other:.10}")),
        };
        let data = data?;
        let fits = match &order {
            Order::Csr { indptr, indices } => {
                (indptr.rows, indices.rows) == (rows.wrapping_add(1), data.rows)
            }
            Order::Csc { indptr, indices } => {
                (indptr.rows, indices.rows) == (width.wrapping_add(1), data.rows)
            }
            Order::Coo { row, col } => (row.rows, col.rows) == (data.rows, data.rows),
        };
        let in_memory = match &order {
            Order::Csr { .. } => 0,
            Order::Csc { .. } => data.rows.max(rows).max(width),
            Order::Coo { .. } => data.rows.max(rows),
        };
        if !fits {
            return Err(inconsistent(file));
        } else if in_memory > MAX_UNORDERED_VALUES {
            return refuse(format!(
                "not CSR, and past the limit of {MAX_UNORDERED_VALUES} values or rows for that"
            ));
        }
        Ok(Some(Self { rows, width: width as usize, data, order }))
    }

    pub(super) fn field(&self) -> Field {
        Field::new("data", Holds::Sparse(self.data.dtype, self.width), Vec::new())
    }

    pub(super) fn read(&self, file: &SourceFile, take: &mut Take<'_>) -> Result<()> {
        let (rows, columns) = match &self.order {
            Order::Csr { indptr, indices } => return self.read_csr(file, indptr, indices, take),
            Order::Coo { row, col } => {
                (read_all(file, row, DType::U32)?, read_all(file, col, DType::I32)?)
            }
            Order::Csc { indptr, indices } => {
                let ends = read_all(file, indptr, DType::U32)?;
                let ends = ends.cast::<u32>();
                if !ends.is_sorted() || (ends[0], ends[self.width]) != (0, self.data.rows as u32) {
                    return Err(inconsistent(file));
                }
                let mut columns = Buffer::zeroed(self.data.rows as usize * size_of::<i32>())?;
                for (column, ends) in (0..).zip(ends.windows(2)) {
                    columns.cast_mut::<i32>()[ends[0] as usize..ends[1] as usize].fill(column);
                }
                (read_all(file, indices, DType::U32)?, columns)
            }
        };
        let (rows, columns) = (rows.cast::<u32>(), columns.cast::<i32>());
        if rows.iter().any(|&row| u64::from(row) >= self.rows) {
            return Err(inconsistent(file));
        }
        let (data, size) = (read_all(file, &self.data, self.data.dtype)?, self.data.dtype.size());
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_by_key(|&entry| rows[entry as usize]);
        let (mut next_row, mut end, mut left) = (0, 0, &order[..]);
        let mut ends = |count| {
            let each = |_| {
                end += order[end..]
                    .iter()
                    .take_while(|&&entry| rows[entry as usize] < next_row)
                    .count();
                next_row += 1;
                end as i64
            };
            Ok((0..count).map(each).collect())
        };
        self.batches(file, take, &mut ends, &mut |count| {
            let entries = left.split_off(..count).unwrap_or_default().iter().map(|&it| it as usize);
            let values = entries.clone().flat_map(|entry| &data[entry * size..][..size]);
            let indices = Vec::from_iter(entries.map(|entry| columns[entry]));
            Ok((
                Buffer::copy_of(&Vec::from_iter(values.copied())),
                Buffer::copy_of(bytemuck::cast_slice(&indices)),
            ))
        })
    }

    fn read_csr(
        &self,
        file: &SourceFile,
        indptr: &Array,
        indices: &Array,
        take: &mut Take<'_>,
    ) -> Result<()> {
        let [ends, columns, data] =
            [indptr, indices, &self.data].map(|it| Elements::open(file, it, 0));
        let (mut ends, mut columns, mut data) = (ends?, columns?, data?);
        self.batches(
            file,
            take,
            &mut |count| {
                Ok(integers(file, (indptr, &mut ends), count, DType::I64)?.cast().to_vec())
            },
            &mut |count| {
                Ok((data.rows(count)?, integers(file, (indices, &mut columns), count, DType::I32)?))
            },
        )?;
        [ends, columns, data].into_iter().try_for_each(Elements::finish)
    }

    /// Splits CSR arrays into batches. `ends` reads the next values of `indptr`, and `entries` the
    /// next values and indices.
    fn batches(
        &self,
        file: &SourceFile,
        take: &mut Take<'_>,
        ends: &mut dyn FnMut(usize) -> Result<Vec<i64>>,
        entries: &mut dyn FnMut(usize) -> Result<(Buffer<'static>, Buffer<'static>)>,
    ) -> Result<()> {
        let (mut first, mut known) = (0, ends(1)?);
        while first < self.rows {
            if known.len() == 1 {
                known.extend(ends(MAX_BATCH_ROWS.min(self.rows - first) as usize)?);
                let is_within =
                    known.is_sorted() && known[known.len() - 1] as u64 <= self.data.rows;
                if !is_within || (first == 0 && known[0] != 0) {
                    return Err(inconsistent(file));
                }
            }
            let limit = known[0] + (BATCH_BYTES / ENTRY_BYTES) as i64;
            let rows = (known.partition_point(|&end| end <= limit) - 1).max(1);
            let offsets = Vec::from_iter(known[..=rows].iter().map(|end| end - known[0]));
            let (data, indices) = entries(offsets[rows] as usize)?;
            let mut values =
                Values::new(rows, vec![Level::offsets(offsets)], self.data.dtype, data.into());
            values.indices = Some(indices.cast::<i32>().to_vec().into());
            let place = &|row| file.at().record(first + row as u64);
            let reached = first as f64 / self.rows as f64;
            if take(Chunk { values: vec![values], faults: Vec::new(), place, reached })?.is_break()
            {
                return Ok(());
            }
            known.drain(..rows);
            first += rows as u64;
        }
        if known[0] as u64 == self.data.rows { Ok(()) } else { Err(inconsistent(file)) }
    }
}
