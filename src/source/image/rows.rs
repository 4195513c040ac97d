//! Collects rows into record batches, and checks or decodes their images on the way.

use rayon::prelude::*;

use super::storing::ImageEncoding;
use crate::decode;
use crate::error::{Location, Result};
use crate::schema::{Column, Kind};
use crate::source::{BATCH_BYTES, Recipe, Sink};
use crate::value::arrow::{Parts, record_batch};

/// The most bytes that a source may have for one row.
pub(super) const MAX_ROW_BYTES: u64 = 1 << 30;
/// Enough decoded photographs to share between many threads.
const DECODED_BATCH_BYTES: usize = 32 << 20;
/// About the overhead of a pending row, besides its values.
const ROW_OVERHEAD_BYTES: usize = 256;

/// One row in its source's form.
pub(super) struct Row {
    pub(super) at: Location,
    /// Each column's little-endian values, or `None` for a null. An image is still a file.
    pub(super) cells: Vec<Option<Vec<u8>>>,
}

impl Row {
    /// A row with no nulls. A problem with a cell makes it a bad row.
    pub(super) fn new(
        at: Location,
        columns: &[Column],
        cell: impl FnMut(&Column) -> Result<Vec<u8>, String>,
    ) -> Result<Self> {
        match columns.iter().map(cell).map(|cell| cell.map(Some)).collect() {
            Ok(cells) => Ok(Self { at, cells }),
            Err(problem) => Err(at.error(problem)),
        }
    }
}

/// Takes the rows of one span in order, and writes them to the sink in batches.
pub(super) struct Rows<'a> {
    columns: &'a [Column],
    storing: ImageEncoding,
    /// The index of the column that `storing` applies to. Other images are stored as they are.
    data: Option<usize>,
    sink: &'a mut dyn Sink,
    pending: Vec<Result<Row>>,
    pending_bytes: usize,
    rows_flushed: u64,
}

impl<'a> Rows<'a> {
    pub(super) fn new(recipe: &'a Recipe, sink: &'a mut dyn Sink) -> Result<Self> {
        let (columns, storing, pending) = (&recipe.columns[..], recipe.settings()?, Vec::new());
        let is_data = |it: &Column| it.name == "data" && (it.image || it.kind == Kind::Tensor);
        let data = columns.iter().position(is_data);
        Ok(Self { columns, storing, data, sink, pending, pending_bytes: 0, rows_flushed: 0 })
    }

    /// Adds a row, or the error of a bad one. `reached` gives the fraction of the span that is
    /// read.
    pub(super) fn push(&mut self, row: Result<Row>, reached: impl FnOnce() -> f64) -> Result<()> {
        if let Ok(Row { cells, .. }) = &row {
            let image = self.data.and_then(|data| cells[data].as_deref());
            self.pending_bytes += cells.iter().flatten().map(Vec::len).sum::<usize>()
                + image.map_or(0, |image| self.storing.growth(image));
        }
        self.pending_bytes += ROW_OVERHEAD_BYTES;
        self.pending.push(row);
        let full = if self.storing.decodes() { DECODED_BATCH_BYTES } else { BATCH_BYTES };
        if self.pending_bytes >= full {
            self.flush()?;
            self.sink.reached(reached())?;
        }
        Ok(())
    }

    /// Writes a span that has one row.
    pub(super) fn write_one(mut self, row: Result<Row>) -> Result<()> {
        self.pending.push(row);
        self.flush()
    }

    /// Writes the pending rows. They are decoded in parallel, since a compressed file is only one
    /// part.
    pub(super) fn flush(&mut self) -> Result<()> {
        let (columns, storing, data) = (self.columns, self.storing, self.data);
        let store = |row: Result<Row>| {
            crate::progress::check()?;
            let Row { at, mut cells } = row?;
            for (index, (cell, column)) in cells.iter_mut().zip(columns).enumerate() {
                *cell = match cell.take() {
                    Some(file) if Some(index) == data => match storing.store(file) {
                        Ok(stored) => Some(stored),
                        Err(problem) => return Err(at.error(problem)),
                    },
                    Some(file) if column.image => match decode::check(&file) {
                        Ok(()) => Some(file),
                        Err(problem) => return Err(at.error(format!("{}: {problem}", column.name))),
                    },
                    other => other,
                };
            }
            Ok(cells)
        };
        let stored: Vec<_> = std::mem::take(&mut self.pending).into_par_iter().map(store).collect();
        self.pending_bytes = 0;
        let mut good = Vec::with_capacity(stored.len());
        for row in stored {
            match row {
                Ok(cells) => good.push(cells),
                Err(error) => self.sink.bad_row(self.rows_flushed, error)?,
            }
            self.rows_flushed += 1;
        }
        if good.is_empty() {
            return Ok(());
        }
        let parts = columns.iter().enumerate().map(|(index, column)| {
            join(column, good.iter_mut().map(|cells| cells[index].take()).collect())
        });
        self.sink.rows(record_batch(columns, parts)?)
    }
}

/// Concatenates a column's cells.
pub(in crate::source) fn join(column: &Column, cells: Vec<Option<Vec<u8>>>) -> Parts {
    let (is_tensor, item) = (column.kind == Kind::Tensor, column.item_bytes());
    let nulls = cells.contains(&None).then(|| cells.iter().map(Option::is_some).collect());
    let null = || vec![0; if is_tensor { item } else { 0 }];
    let mut cells = Vec::from_iter(cells.into_iter().map(|cell| cell.unwrap_or_else(null)));
    let mut offsets = vec![0];
    for cell in &cells {
        offsets.push(offsets[offsets.len() - 1] + (cell.len() / item) as i64);
    }
    let values = if cells.len() == 1 { cells.remove(0) } else { cells.concat() }.into();
    let parts =
        if is_tensor { Parts::tensor(column, values) } else { Parts::list(offsets, values) };
    Parts { nulls, ..parts }
}
