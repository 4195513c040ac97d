//! How much memory reading some of a dataset's rows takes.

use std::collections::HashMap;
use std::sync::Arc;

use super::Dataset;
use super::origins::Run;
use crate::table::Table;

const PAGE_BYTES: f64 = 4096.0;
/// A view is sampled in this many places, for this many rows each.
const SAMPLES: u64 = 8;
const SAMPLE_ROWS: u64 = 128;

/// What reading some rows brings into memory, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    /// Pages that are read in place.
    pub(super) mapped: f64,
    /// Chunks that are decoded.
    pub(super) decoded: f64,
}

impl Footprint {
    /// Decoded rows are in memory twice, since their stored bytes are in the page cache.
    pub(super) fn resident(&self) -> f64 {
        self.mapped + 2.0 * self.decoded
    }
}

impl Dataset {
    /// An estimate for `rows` rows that lie in `pieces` runs of consecutive ones.
    pub(super) fn footprint(&self, rows: u64, pieces: u64) -> Footprint {
        let mut footprint = Footprint::default();
        let mut tables_of = HashMap::new();
        for (column, (origin, _)) in self.origins.columns.iter().enumerate() {
            let totals = tables_of.entry(Arc::as_ptr(origin)).or_insert_with(|| {
                let (mut rows, mut bytes, mut group) = (0.0, 0.0, None);
                self.origins.select([column]).tables(&mut |table| {
                    rows += table.index().rows as f64;
                    bytes += table.decoded_bytes as f64;
                    group = table.memory_use().decoded_together.map(|it| it as f64).or(group);
                });
                (rows, bytes, group)
            });
            let ((stored_rows, stored_bytes, group), size) = (*totals, self.column_bytes[column]);
            let bytes = match self.run(column, 0..self.rows.min(1)) {
                Some(_) => {
                    // A read brings in the page, or the decoded chunk, that it falls in.
                    let unit =
                        group.map_or(PAGE_BYTES / size, |it| it * stored_rows / stored_bytes);
                    let touched = rows as f64 * self.spread(column, unit) + pieces as f64 * unit;
                    touched.min(stored_rows) * size
                }
                None => {
                    // Values that are scattered bring in all the chunks between them.
                    let unit = group.map(|it| it + self.scattered_rows(column) as f64 * size);
                    rows as f64 * size + pieces as f64 * unit.unwrap_or(PAGE_BYTES)
                }
            };
            *if group.is_some() { &mut footprint.decoded } else { &mut footprint.mapped } +=
                bytes.min(stored_bytes);
        }
        footprint
    }

    /// Over how many rows' worth of a table the values of the first row are scattered.
    fn scattered_rows(&self, column: usize) -> u64 {
        let (first, mut rows) = (Vec::from_iter(0..self.rows.min(1)), 0);
        let found = self.origins.stored_rows(&[column], &first, |stored, _| {
            rows = stored.scattered_rows();
            Ok(())
        });
        found.map_or(0, |()| rows)
    }

    /// How many stored rows each row of this view brings in, if they come `unit` at a time.
    fn spread(&self, column: usize, unit: f64) -> f64 {
        let (mut sampled, mut skipped) = (0.0, 0.0);
        for place in 0..SAMPLES {
            let mut row = self.rows / SAMPLES * place;
            let (end, mut ends) = (self.rows.min(row + SAMPLE_ROWS), HashMap::new());
            sampled += (end - row) as f64;
            while row < end
                && let Some(Run { table, rows, .. }) = self.run(column, row..end)
            {
                let last = ends.insert(Arc::as_ptr(table), rows.end).unwrap_or(rows.start);
                skipped += (rows.start.abs_diff(last) as f64).min(unit.floor());
                row += rows.end - rows.start;
            }
        }
        1.0 + skipped / sampled
    }

    /// The sum over the tables that its rows come from.
    pub(super) fn sum_over_tables(&self, size: impl Fn(&Table) -> u64) -> f64 {
        let mut sum = 0.0;
        self.tables(&mut |table| sum += size(table) as f64);
        sum
    }
}
