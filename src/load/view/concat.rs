//! A view of several datasets, one after another.

use std::ops::Range;

use super::identity;
use crate::error::{Error, Result};
use crate::format::MAX_ROWS;
use crate::load::Dataset;
use crate::load::dataset::{Origin, Run};
use crate::schema::{Column, Kind};
use crate::table::{Advice, Locator, Scratch, Table};
use crate::value::Cells;

struct Concat {
    parts: Vec<Dataset>,
    starts: Locator,
}

/// A view of the rows of all these datasets, whose columns and classes must agree.
pub fn concat(datasets: &[Dataset]) -> Result<Dataset> {
    let first = datasets.first().ok_or_else(|| Error::usage("at least one dataset is needed"))?;
    let mut columns = first.columns.to_vec();
    let names: Vec<&str> = first.columns.iter().map(|column| &column.name[..]).collect();
    let mut parts = Vec::new();
    for dataset in datasets {
        if dataset.columns.len() != names.len()
            || names.iter().any(|name| dataset.column(name).is_err())
        {
            return Err(Error::mismatch(
                "the columns of joined datasets",
                format!("{first:?}"),
                format!("{dataset:?}"),
            ));
        }
        let part = dataset.select(&names)?;
        for (column, theirs) in columns.iter_mut().zip(part.columns.iter()) {
            column.expect_same(theirs)?;
            column.nullable |= theirs.nullable;
        }
        parts.push(part);
    }
    let rows = datasets
        .iter()
        .try_fold(0u64, |rows, dataset| rows.checked_add(dataset.rows))
        .filter(|&rows| rows <= MAX_ROWS);
    let rows = rows.ok_or_else(|| Error::usage("a dataset holds at most 2^53 rows"))?;
    let starts = Locator::new(datasets.iter().map(Dataset::len));
    Ok(Dataset::over(
        Concat { parts, starts },
        rows,
        columns.into(),
        identity("concat", datasets, &[rows]),
    ))
}

impl Concat {
    /// The part that holds the first of `rows`, and as many of them as it holds.
    fn first_part(&self, rows: &Range<u64>) -> (&Dataset, Range<u64>) {
        let (part, start) = self.starts.find(rows.start);
        (&self.parts[part], start..self.parts[part].rows.min(start + rows.end - rows.start))
    }
}

impl Origin for Concat {
    fn gather<'a>(
        &self,
        columns: &[usize],
        rows: &[u64],
        scratch: &'a Scratch,
    ) -> Result<Vec<Cells<'a>>> {
        // For each part, its rows and the slots that they go to.
        let mut shares = vec![(Vec::new(), Vec::new()); self.parts.len()];
        for (slot, &row) in rows.iter().enumerate() {
            let (part, row) = self.starts.find(row);
            shares[part].0.push(row);
            shares[part].1.push(slot);
        }
        let blank = |column: &Column| Cells {
            values: vec![&[][..]; rows.len()],
            indices: vec![&[][..]; if column.kind == Kind::Sparse { rows.len() } else { 0 }],
            nulls: Vec::new(),
        };
        let mut all: Vec<Cells<'a>> =
            columns.iter().map(|&column| blank(&self.parts[0].columns[column])).collect();
        for (part, (theirs, slots)) in
            self.parts.iter().zip(shares).filter(|(_, share)| !share.0.is_empty())
        {
            for (all, cells) in all.iter_mut().zip(part.gather(columns, &theirs, scratch)?) {
                if !cells.nulls.is_empty() {
                    all.nulls.resize(rows.len(), false);
                }
                scatter(&mut all.values, &slots, cells.values);
                scatter(&mut all.indices, &slots, cells.indices);
                scatter(&mut all.nulls, &slots, cells.nulls);
            }
        }
        Ok(all)
    }

    fn run(&self, column: usize, rows: Range<u64>) -> Option<Run<'_>> {
        let (part, rows) = self.first_part(&rows);
        part.run(column, rows)
    }

    fn advise(&self, column: usize, mut rows: Range<u64>, advice: Advice<'_>) -> Result<()> {
        while !rows.is_empty() {
            let (part, theirs) = self.first_part(&rows);
            rows.start += theirs.end - theirs.start;
            part.advise(column, theirs, advice)?;
        }
        Ok(())
    }

    fn row_bytes(&self, column: usize) -> f64 {
        let bytes = self.parts.iter().map(|part| part.column_bytes(column) * part.rows as f64);
        bytes.sum::<f64>() / self.starts.total().max(1) as f64
    }

    fn tables(&self, visit: &mut dyn FnMut(&Table)) {
        self.parts.iter().for_each(|part| part.tables(visit));
    }
}

fn scatter<T>(all: &mut [T], slots: &[usize], some: Vec<T>) {
    for (&slot, value) in slots.iter().zip(some) {
        all[slot] = value;
    }
}
