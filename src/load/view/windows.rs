//! A view of fixed-length windows over a column's items, read as one stream.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::identity;
use crate::error::{Error, Result};
use crate::format::MAX_ROWS;
use crate::load::Dataset;
use crate::load::origins::{Run, Stored};
use crate::schema::{Column, Kind, Schema};
use crate::table::{Advice, Locator, Scratch, Table};
use crate::value::Cells;
use crate::{memory, progress};

/// About what a piece of the stream takes in all.
const PIECE_BYTES: u64 = 32;

/// One column of one table.
struct StoredColumn {
    table: Arc<Table>,
    column: usize,
    shards: Locator,
}

struct Windows {
    sources: Vec<StoredColumn>,
    /// The stream's pieces: each one's source, and its first item there.
    pieces: Vec<(usize, u64)>,
    starts: Locator,
    /// Elements in one of the table's items. The stream is cut by tokens, which may be smaller.
    tokens_per_item: u64,
    token_bytes: usize,
    length: u64,
    stride: u64,
}

impl Dataset {
    /// A view whose row `i` is tokens `i * stride..i * stride + length` of a column.
    ///
    /// The tokens are the items of a ragged column, or the first axis of a tensor's rows, laid
    /// end to end across rows and shards. `stride` defaults to `length`, and a last partial
    /// window is left out. Over a whole cache without nulls this reads nothing.
    pub fn windows(&self, column: &str, length: u64, stride: Option<u64>) -> Result<Self> {
        let at = self.columns.position(column)?;
        let (about, stride) = (&self.columns[at], stride.unwrap_or(length));
        let (tokens_per_item, token_shape) = match (about.kind, &about.shape[..]) {
            (Kind::Tensor, [first, rest @ ..]) => (*first as u64, rest),
            (Kind::Tensor | Kind::Ragged, shape) => (1, shape),
            _ => {
                return Err(Error::mismatch(
                    format!("column {column:?}"),
                    "a tensor or ragged column of tokens",
                    about,
                ));
            }
        };
        if length == 0 || stride == 0 {
            return Err(Error::usage("a window's length and stride must be at least 1"));
        }
        let output =
            [Column::tensor(column, about.dtype, &[&[length as usize], token_shape].concat())];
        Column::check_all(&output).map_err(Error::usage)?;
        if about.kind == Kind::Tensor && about.nullable {
            self.select(&[column])?.refuse_nulls(column)?;
        }

        let (mut sources, mut pieces, mut lengths) =
            (Vec::<StoredColumn>::new(), Vec::new(), Vec::new());
        let (mut row, mut total, mut known) = (0, 0u64, HashMap::new());
        while row < self.rows {
            if pieces.len() % 256 == 0 {
                progress::check()?;
            }
            if pieces.len() >= 1 << 16 && pieces.len().is_power_of_two() {
                // Lists double as they grow, and a quarter of the forecast allows for longer runs.
                let forecast = pieces.len() as f64 * self.rows as f64 / row as f64;
                let bytes = (forecast as u64 / 4).max(2 * pieces.len() as u64) * PIECE_BYTES;
                let what = format_args!("windows over {} scattered rows", self.rows);
                memory::require(bytes, what, "cut the windows first, and mix or split those")?;
            }
            let Run { table, column, rows } = self
                .run(at, row..self.rows)
                .ok_or_else(|| Error::usage("windows cannot be cut from other windows"))?;
            let source = *known.entry((Arc::as_ptr(table), column)).or_insert_with(|| {
                sources.push(StoredColumn {
                    table: table.clone(),
                    column,
                    shards: table.item_locator(column),
                });
                sources.len() - 1
            });
            let before = |row| table.items_before(column, &sources[source].shards, row);
            let first = before(rows.start)?;
            let tokens = before(rows.end)?.saturating_sub(first).saturating_mul(tokens_per_item);
            total = total.saturating_add(tokens);
            if total > MAX_ROWS {
                return Err(Error::usage("a stream holds at most 2^53 tokens"));
            }
            pieces.push((source, first));
            lengths.push(tokens);
            row += rows.end - rows.start;
        }
        let rows = total.checked_sub(length).map_or(0, |spare| spare / stride + 1);
        let token_bytes = about.item_bytes() / tokens_per_item as usize;
        let windows = Windows {
            sources,
            pieces,
            starts: Locator::new(lengths),
            tokens_per_item,
            token_bytes,
            length,
            stride,
        };
        let identity = identity(&format!("windows {column}"), [self], &[length, stride])?;
        let bytes = [length as f64 * token_bytes as f64].into();
        Ok(Self::stored(windows, rows, Schema::of(&output), bytes, identity))
    }

    /// A null row of a tensor is stored as zeros, which would pass for tokens.
    fn refuse_nulls(&self, column: &str) -> Result<()> {
        self.scan(1 << 20, |batch| {
            let nulls = batch.nulls(column)?.unwrap_or_default();
            let problem = "it is null, which a window cannot hold; leave it out with subset";
            let null = nulls.iter().position(|&null| null);
            null.map_or(Ok(()), |slot| Err(Error::row(column, batch.indices()[slot], problem)))
        })
    }
}

impl Windows {
    /// The source and items under the first of `tokens`, as far as one piece goes, and which bytes
    /// of those items are wanted.
    fn first_piece(&self, tokens: &Range<u64>) -> (usize, Range<u64>, Range<usize>) {
        let (piece, start) = self.starts.find(tokens.start);
        let count = tokens.end.min(self.starts.range(piece).end) - tokens.start;
        let (source, first) = self.pieces[piece];
        let skip = (start % self.tokens_per_item) as usize;
        let items = first + start / self.tokens_per_item
            ..first + (start + count).div_ceil(self.tokens_per_item);
        (source, items, skip * self.token_bytes..(skip + count as usize) * self.token_bytes)
    }

    /// For each run of tokens, as many of its first tokens as lie together.
    fn prefixes<'a>(&self, runs: &[Range<u64>], scratch: &'a Scratch) -> Result<Vec<&'a [u8]>> {
        let found: Vec<_> = runs.iter().map(|tokens| self.first_piece(tokens)).collect();
        let mut cells = Vec::with_capacity(runs.len());
        for group in found.chunk_by(|a, b| a.0 == b.0) {
            let StoredColumn { table, column, shards } = &self.sources[group[0].0];
            let items: Vec<_> = group.iter().map(|(_, items, _)| items.clone()).collect();
            let stored = table.items(*column, shards, &items, scratch)?;
            cells.extend(
                stored
                    .into_iter()
                    .zip(group)
                    .map(|(bytes, (.., wanted))| &bytes[wanted.start..wanted.end.min(bytes.len())]),
            );
        }
        Ok(cells)
    }
}

impl Stored for Windows {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        let runs: Vec<_> =
            rows.iter().map(|row| row * self.stride..row * self.stride + self.length).collect();
        let mut values = self.prefixes(&runs, scratch)?;
        let size = self.length as usize * self.token_bytes;
        for (cell, tokens) in values.iter_mut().zip(runs).filter(|(cell, _)| cell.len() < size) {
            let (joined, mut filled) = (scratch.room(size)?, 0);
            while filled < size {
                progress::check()?;
                let rest = tokens.start + (filled / self.token_bytes) as u64..tokens.end;
                let next = self.prefixes(&[rest], scratch)?[0];
                joined[filled..][..next.len()].copy_from_slice(next);
                filled += next.len();
            }
            *cell = joined;
        }
        Ok(columns.iter().map(|_| Cells { values: values.clone(), ..Cells::default() }).collect())
    }

    fn as_table(&self) -> Option<&Arc<Table>> {
        None
    }

    fn advise(&self, _: usize, rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let mut tokens = rows.start * self.stride..(rows.end - 1) * self.stride + self.length;
        while !tokens.is_empty() {
            let (source, items, bytes) = self.first_piece(&tokens);
            let StoredColumn { table, column, shards } = &self.sources[source];
            table.advise_items(*column, shards, items, advice)?;
            tokens.start += (bytes.len() / self.token_bytes) as u64;
        }
        Ok(())
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.sources.iter().for_each(|source| visit(&source.table));
    }
}
