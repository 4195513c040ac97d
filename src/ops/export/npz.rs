//! NumPy's .npz: one array for a tensor or text column, and several for any other. A nested column
//! is text, with each row as JSON.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::mem::ManuallyDrop;

use zip::ZipWriter;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;

use super::{Job, Output};
use crate::error::{At, Error, Result};
use crate::schema::{Column, DType, Kind};
use crate::value::arrow::Parts;
use crate::value::{Rounding, Value, convert_all};

/// NumPy pads all strings to the longest. A column is refused if that takes more than this many
/// bytes, and more than this many times its characters.
const MAX_PADDING: (u64, u64) = (1 << 30, 100);

/// NumPy's name for an element type. It has no bf16, and f32 holds every one exactly.
fn descr(dtype: DType) -> String {
    let letter = match dtype {
        DType::Bool => 'b',
        DType::BF16 => return descr(DType::F32),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => 'u',
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => 'i',
        DType::F16 | DType::F32 | DType::F64 => 'f',
    };
    format!("{}{letter}{}", if dtype.size() == 1 { '|' } else { '<' }, dtype.size())
}

/// A column's name as that of a member, which `unzip` must not take for a path.
fn member_name(column: &str) -> String {
    let escape = |c: char| match c == '/' || c == '\\' || c.is_control() {
        true => format!("%{:02X}", u32::from(c)),
        false => c.into(),
    };
    column.chars().map(escape).collect()
}

fn io_error(error: ZipError) -> io::Error {
    match error {
        ZipError::Io(error) => error,
        other => other.into(),
    }
}

struct Archive<'a, 'b> {
    /// If it were dropped after a failure, it would try to finish the file and complain on stderr.
    zip: ManuallyDrop<ZipWriter<&'b mut BufWriter<&'a Output<'a>>>>,
    names: HashSet<String>,
    job: Job<'a>,
}

impl Archive<'_, '_> {
    /// Begins an array, whose elements [`Self::put`] then adds.
    fn begin(&mut self, name: &str, descr: &str, shape: &[usize]) -> Result<()> {
        if !self.names.insert(name.into()) {
            return Err(Error::usage(format!(
                "two arrays would be named {name:?}; select or rename columns, or export to \
                 .parquet or .arrow"
            )));
        }
        let options = SimpleFileOptions::DEFAULT
            .compression_method(zip::CompressionMethod::Stored)
            .large_file(true);
        let begun = self.zip.start_file(format!("{name}.npy"), options);
        begun.map_err(io_error).at(self.job.path)?;
        let shape = String::from_iter(shape.iter().map(|size| format!("{size},")));
        let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");
        // With the 10 bytes before it and its newline, the header fills a multiple of 64.
        let width = (text.len() + 11).next_multiple_of(64) - 11;
        self.put(b"\x93NUMPY\x01\x00")?;
        self.put(&(width as u16 + 1).to_le_bytes())?;
        self.put(format!("{text:width$}\n").as_bytes())
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.zip.write_all(bytes).at(self.job.path)
    }

    fn put_text(&mut self, text: &str, width: usize) -> Result<()> {
        let mut characters = Vec::from_iter(text.chars().map(u32::from));
        characters.resize(width, 0);
        self.put(bytemuck::cast_slice(&characters))
    }

    /// Reads one column once, and calls `take` with each batch's values and nulls.
    fn scan(
        &mut self,
        column: &Column,
        mut take: impl FnMut(&mut Self, Value, Option<Vec<bool>>) -> Result<()>,
    ) -> Result<()> {
        let dataset = &self.job.dataset.select(&[&column.name])?;
        Job { dataset, ..self.job }.scan(|batch| {
            batch.into_values().try_for_each(|(value, nulls)| take(self, value, nulls))
        })
    }

    fn values(&mut self, name: &str, column: &Column, items: usize) -> Result<()> {
        let inner = if column.kind == Kind::Sparse { &[] } else { &column.shape[..] };
        self.begin(name, &descr(column.dtype), &[&[items], inner].concat())?;
        self.scan(column, |archive, value, _| {
            let values = Parts::from_value(value, None).values;
            if column.dtype != DType::BF16 {
                return archive.put(&values);
            }
            let wide = convert_all(DType::BF16, &values, DType::F32, Rounding::Any)?;
            archive.put(&wide.map_err(Error::usage)?)
        })
    }

    /// Returns the number of items.
    fn offsets(&mut self, name: &str, column: &Column, rows: usize) -> Result<usize> {
        let mut items = 0i64;
        self.begin(name, &descr(DType::I64), &[rows + 1])?;
        self.put(&items.to_le_bytes())?;
        self.scan(column, |archive, value, _| {
            let offsets = Parts::from_value(value, None).offsets.unwrap_or_default();
            let ends = Vec::from_iter(offsets.typed_data::<i64>()[1..].iter().map(|it| items + it));
            items = ends.last().copied().unwrap_or(items);
            archive.put(bytemuck::cast_slice(&ends))
        })?;
        Ok(items as usize)
    }

    fn each_text(
        &mut self,
        column: &Column,
        mut take: impl FnMut(&mut Self, &str) -> Result<()>,
    ) -> Result<()> {
        self.scan(column, |archive, value, _| match value {
            Value::Text(text) => text.iter().try_for_each(|text| take(archive, text)),
            Value::Nested(rows) => rows.to_json().iter().try_for_each(|text| take(archive, text)),
            _ => unreachable!("the column is text"),
        })
    }

    fn text(&mut self, name: &str, column: &Column, rows: usize) -> Result<()> {
        let (mut row, mut width, mut total) = (0, 1, 0);
        self.each_text(column, |_, text| {
            if text.ends_with('\0') {
                let problem = "NumPy would drop the NUL that ends it; export to .parquet or .arrow";
                return Err(Error::row(&column.name, row, problem));
            }
            let len = text.chars().count();
            (row, width, total) = (row + 1, width.max(len), total + len as u64);
            Ok(())
        })?;
        let padded = row.saturating_mul(4 * width as u64);
        if padded > MAX_PADDING.0.max(total.saturating_mul(MAX_PADDING.1)) {
            return Err(Error::usage(format!(
                "NumPy pads each row of {:?} to the longest, which would take {}; select the \
                 other columns, or export to .parquet or .arrow",
                column.name,
                bytesize::ByteSize(padded)
            )));
        }
        self.begin(name, &format!("<U{width}"), &[rows])?;
        self.each_text(column, |archive, text| archive.put_text(text, width))
    }

    fn column(&mut self, column: &Column) -> Result<()> {
        let (name, rows) = (member_name(&column.name), self.job.dataset.len() as usize);
        let part = |part: &str| format!("{name}.{part}");
        match column.kind {
            Kind::Tensor => self.values(&name, column, rows)?,
            Kind::Text | Kind::Nested => self.text(&name, column, rows)?,
            Kind::Ragged | Kind::Bytes => {
                let items = self.offsets(&part("offsets"), column, rows)?;
                self.values(&part("values"), column, items)?;
            }
            Kind::Sparse => {
                let items = self.offsets(&part("indptr"), column, rows)?;
                self.values(&part("data"), column, items)?;
                self.begin(&part("indices"), &descr(DType::I32), &[items])?;
                self.scan(column, |archive, value, _| {
                    archive.put(&Parts::from_value(value, None).indices.unwrap_or_default())
                })?;
                self.begin(&part("shape"), &descr(DType::I64), &[2])?;
                self.put(bytemuck::cast_slice(&[rows, column.shape[0]]))?;
            }
        }
        if column.nullable {
            self.begin(&part("nulls"), &descr(DType::Bool), &[rows])?;
            self.scan(column, |archive, _, nulls| {
                archive.put(bytemuck::cast_slice(&nulls.unwrap_or_default()))
            })?;
        }
        for (what, names) in [("classes", &column.classes), ("fields", &column.fields)] {
            if let Some(width) = names.iter().map(|name| name.chars().count().max(1)).max() {
                self.begin(&part(what), &format!("<U{width}"), &[names.len()])?;
                names.iter().try_for_each(|name| self.put_text(name, width))?;
            }
        }
        Ok(())
    }
}

pub(super) fn write(job: &Job<'_>) -> Result<()> {
    let scans = |column: &Column| match column.kind {
        Kind::Tensor => 1 + u64::from(column.nullable),
        Kind::Ragged | Kind::Text | Kind::Bytes | Kind::Nested => 2 + u64::from(column.nullable),
        Kind::Sparse => 3 + u64::from(column.nullable),
    };
    let columns = job.dataset.columns();
    let total = job.dataset.len().saturating_mul(columns.iter().map(scans).sum());
    job.progress.begin("exporting", total);
    let mut file = BufWriter::with_capacity(1 << 20, job.file);
    let zip = ManuallyDrop::new(ZipWriter::new(&mut file));
    let mut archive = Archive { zip, names: HashSet::new(), job: *job };
    columns.iter().try_for_each(|column| archive.column(column))?;
    let finished = ManuallyDrop::into_inner(archive.zip).finish();
    finished.map_err(io_error).and_then(|file| file.flush()).at(job.path)
}
