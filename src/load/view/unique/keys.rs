//! Each row's key: bytes that are equal exactly where the rows' values are.

use std::ops::Range;

use super::encoding::Encoding;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::Kind;
use crate::table::Scratch;

/// A thread reads about this many bytes at a time, counting this many more for each cell.
const PIECE_BYTES: u64 = 1 << 20;
const CELL_BYTES: f64 = 64.0;

/// The rows of `against` and then those of the dataset itself, numbered through both.
pub(super) struct Keys(Vec<Side>);

struct Side {
    /// It has only the key's columns.
    dataset: Dataset,
    encodings: Vec<Encoding>,
    /// Its rows' numbers among all.
    rows: Range<u64>,
}

impl Keys {
    /// All the columns of `ours` make the key. Fails if those of `against` do not compare with them.
    pub(super) fn new(ours: Dataset, against: Option<&Dataset>) -> Result<Self> {
        let names = ours.column_names();
        let theirs = match against {
            Some(against) => against.select(names).map_err(|error| match error {
                Error::NoColumn { name, known } => Error::usage(format!(
                    "`against` has no column {name:?}, only {known:?}; rename one, or name the \
                     columns to compare"
                )),
                other => other,
            })?,
            None => ours.range(0..0)?,
        };
        let pairs = ours.columns.shared().iter().zip(theirs.columns.shared());
        let pairs = pairs.map(|(ours, theirs)| Encoding::pair(ours, theirs));
        let (own_encodings, encodings) = pairs.collect::<Result<_>>()?;
        let (start, end) = (theirs.rows, theirs.rows + ours.rows);
        Ok(Self(vec![
            Side { dataset: theirs, encodings, rows: 0..start },
            Side { dataset: ours, encodings: own_encodings, rows: start..end },
        ]))
    }

    pub(super) fn len(&self) -> u64 {
        self.0[1].rows.end
    }

    pub(super) fn first_own_row(&self) -> u64 {
        self.0[1].rows.start
    }

    /// How many rows of the mean size make a piece.
    pub(super) fn rows_at_once(&self) -> usize {
        let bytes =
            |side: &Side| side.dataset.row_bytes() + side.encodings.len() as f64 * CELL_BYTES;
        (PIECE_BYTES as f64 / self.0.iter().map(bytes).fold(1.0, f64::max)).ceil() as usize
    }

    /// Each side that has some of `rows`, with their slots and their numbers there.
    fn by_side(&self, rows: &[u64]) -> impl Iterator<Item = (&Side, Vec<usize>, Vec<u64>)> {
        self.0.iter().filter_map(move |side| {
            let own = rows.iter().enumerate().filter(|(_, row)| side.rows.contains(row));
            let (slots, rows): (Vec<_>, _) =
                own.map(|(slot, row)| (slot, row - side.rows.start)).unzip();
            (!slots.is_empty()).then_some((side, slots, rows))
        })
    }

    /// Cuts the slots of `rows` where they are far larger than the mean. It reads only offsets.
    pub(super) fn pieces(&self, rows: &[u64]) -> Result<Vec<Range<usize>>> {
        let mut sizes = vec![0; rows.len()];
        for (Side { dataset, .. }, slots, rows) in self.by_side(rows) {
            for (column, _) in
                dataset.columns.iter().enumerate().filter(|it| it.1.kind != Kind::Tensor)
            {
                let found = dataset.origins.row_sizes(column, &rows)?;
                slots.iter().zip(found).for_each(|(&slot, size)| sizes[slot] += size);
            }
        }
        Ok(crate::load::scan::cut(&sizes, 4 * PIECE_BYTES))
    }

    /// Calls `visit` with the slot and the key of each of `rows`, in any order.
    pub(super) fn for_each(&self, rows: &[u64], mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
        for (Side { dataset, encodings, .. }, slots, rows) in self.by_side(rows) {
            let (columns, scratch) = (Vec::from_iter(0..encodings.len()), Scratch::default());
            let cells = dataset.gather(&columns, &rows, &scratch)?;
            let mut key = Default::default();
            for (at, slot) in slots.into_iter().enumerate() {
                visit(slot, Encoding::key(encodings, &cells, at, &mut key));
            }
        }
        Ok(())
    }

    /// Whether each of `rows` has the key of the row at the same slot of `others`.
    pub(super) fn are_equal(&self, rows: &[u64], others: &[u64]) -> Result<Vec<bool>> {
        let mut are_equal = vec![false; rows.len()];
        for piece in self.pieces(rows)? {
            let (mut bytes, mut places) = (Vec::new(), vec![0..0; piece.len()]);
            self.for_each(&rows[piece.clone()], |slot, key| {
                places[slot] = bytes.len()..bytes.len() + key.len();
                bytes.extend_from_slice(key);
            })?;
            let are_equal = &mut are_equal[piece.clone()];
            self.for_each(&others[piece], |slot, key| {
                are_equal[slot] = *key == bytes[places[slot].clone()];
            })?;
        }
        Ok(are_equal)
    }
}
