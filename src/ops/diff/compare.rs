//! Finding the rows in which one column of two datasets differs.

use std::ops::Range;

use crate::error::Result;
use crate::load::{Batch, Dataset, Scan};
use crate::schema::{DType, Names, with_number};
use crate::value::{Number, Value};

/// About this many bytes of each side's rows are read at a time.
const READ_BYTES: u64 = 4 << 20;

/// One column of both datasets, with the same kind, element type and shape.
pub(super) struct ColumnPair {
    a: Dataset,
    b: Dataset,
    dtype: DType,
    /// `None` unless an id names different classes on the two sides.
    renumbered: Option<Renumbered>,
}

/// For the classes of A, and for those of B: the place of each one's name among those of B.
struct Renumbered([Vec<Option<usize>>; 2]);

impl Renumbered {
    /// Ids that have names are equal if the names are, and others if they are the same number.
    fn are_equal<T: Number>(&self, a: T, b: T) -> bool {
        let name = |side: usize, id: T| self.0[side].get(usize::try_from(id.to_whole()?).ok()?);
        match (name(0, a), name(1, b)) {
            (None, None) => are_same(a, b),
            (ours, theirs) => ours == theirs,
        }
    }
}

/// As in a checksum, all NaNs are one value, and the two zeros are not.
fn are_same<T: Number>(a: T, b: T) -> bool {
    bytemuck::bytes_of(&a) == bytemuck::bytes_of(&b) || (a.to_f64().is_nan() && b.to_f64().is_nan())
}

impl ColumnPair {
    pub(super) fn new(a: &Dataset, b: &Dataset, name: &str) -> Result<Self> {
        let (ours, theirs) = (a.shared_column(name)?, b.shared_column(name)?);
        let agree = ours.classes.iter().zip(theirs.classes.iter()).all(|(a, b)| a == b);
        let in_b = |classes: &Names| classes.iter().map(|it| theirs.classes.find(it)).collect();
        let renumbered = (!agree).then(|| Renumbered([in_b(&ours.classes), in_b(&theirs.classes)]));
        Ok(Self {
            a: a.select(&[name])?,
            b: b.select(&[name])?,
            dtype: ours.bare.dtype,
            renumbered,
        })
    }

    /// Those of `rows` that differ, in order.
    pub(super) fn differing_rows(&self, rows: Range<u64>) -> Result<Vec<u64>> {
        let (unknown, mut found) = (self.not_known_equal(rows), Vec::new());
        let (a, b) = match &unknown[..] {
            [] => return Ok(found),
            [rows] => (self.a.range(rows.clone())?, self.b.range(rows.clone())?),
            _ => {
                let rows = || unknown.iter().cloned().flatten();
                (self.a.subset(rows())?, self.b.subset(rows())?)
            }
        };
        // Either side may have the larger rows, so what one can read at once is cut for the other.
        let mut scan = Scan::new(READ_BYTES);
        while let Some(rows) = scan.next(&a)? {
            let (b, mut scan) = (b.range(rows.clone())?, Scan::new(READ_BYTES));
            while let Some(part) = scan.next(&b)? {
                let (start, end) = (rows.start + part.start, rows.start + part.end);
                let slots = self.differing_slots(a.slice(start..end)?, b.slice(part)?);
                found.extend(slots.into_iter().map(|slot| start + slot as u64));
            }
        }
        // So far they count the rows that were read.
        let (mut ranges, mut before) = (&unknown[..], 0);
        for row in &mut found {
            while *row - before >= ranges[0].end - ranges[0].start {
                (before, ranges) = (before + ranges[0].end - ranges[0].start, &ranges[1..]);
            }
            *row = ranges[0].start + *row - before;
        }
        Ok(found)
    }

    /// What is left of `rows` without those that both sides take from one place of equal shards.
    fn not_known_equal(&self, rows: Range<u64>) -> Vec<Range<u64>> {
        if self.renumbered.is_some() {
            return Vec::from([rows]);
        }
        let (mut unknown, mut row) = (Vec::<Range<u64>>::new(), rows.start);
        let (mut a, mut b) = (self.a.shard_runs(0, rows.clone()), self.b.shard_runs(0, rows));
        let (mut ours, mut theirs) = (a.next(), b.next());
        while let (Some(run), Some(other)) = (ours, theirs) {
            let count = run.rows.min(other.rows);
            if run.first.is_none() || run.first != other.first {
                match unknown.last_mut().filter(|last| last.end == row) {
                    Some(last) => last.end += count,
                    None => unknown.push(row..row + count),
                }
            }
            row += count;
            ours = run.after(count).or_else(|| a.next());
            theirs = other.after(count).or_else(|| b.next());
        }
        unknown
    }

    fn differing_slots(&self, a: Batch, b: Batch) -> Vec<usize> {
        let Some((a, b)) = a.into_values().zip(b.into_values()).next() else { return Vec::new() };
        if self.renumbered.is_none() && a == b {
            return Vec::new();
        }
        let is_null = |(_, nulls): &(Value, Option<Vec<bool>>), slot: usize| {
            nulls.as_ref().is_some_and(|nulls| nulls[slot])
        };
        let (ours, theirs) = (a.0.cells(), b.0.cells());
        let differs = |&slot: &usize| match (is_null(&a, slot), is_null(&b, slot)) {
            (false, false) => {
                ours.indices.get(slot) != theirs.indices.get(slot)
                    || !self.are_equal(ours.values[slot], theirs.values[slot])
            }
            (ours, theirs) => ours != theirs,
        };
        (0..a.0.len()).filter(differs).collect()
    }

    fn are_equal(&self, a: &[u8], b: &[u8]) -> bool {
        if a.len() != b.len() || a.is_empty() {
            return a.len() == b.len();
        }
        with_number!(self.dtype, T => {
            let mut pairs = bytemuck::cast_slice::<_, T>(a).iter().zip(bytemuck::cast_slice(b));
            match &self.renumbered {
                Some(ids) => pairs.all(|(&a, &b)| ids.are_equal(a, b)),
                None => a == b || (self.dtype.is_float() && pairs.all(|(&a, &b)| are_same(a, b))),
            }
        })
    }
}
