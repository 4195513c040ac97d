//! What the stages of one column need while they make one batch.

use super::rows::{Row, Rows};
use crate::error::{Error, Result};
use crate::progress;
use crate::random::Draws;
use crate::value::BadRow;

pub(super) struct Run<'a> {
    /// The column's name.
    pub(super) name: &'a str,
    /// Each slot's row in the dataset.
    pub(super) rows: &'a [u64],
    pub(super) draws: Draws<'a>,
    /// Where bad rows are listed, unless the first of them ends the batch.
    pub(super) bad: Option<&'a mut Vec<BadRow>>,
}

impl Run<'_> {
    pub(super) fn error(&self, BadRow { slot, problem }: BadRow) -> Error {
        Error::row(self.name, self.rows[slot], problem)
    }

    pub(super) fn is_bad(&self, slot: usize) -> bool {
        self.bad.as_ref().is_some_and(|bad| bad.iter().any(|row| row.slot == slot))
    }

    /// Lists a bad row, or fails with it if there is no list.
    pub(super) fn reject(&mut self, slot: usize, problem: String) -> Result<()> {
        let row = BadRow { slot, problem };
        let Some(bad) = &mut self.bad else { return Err(self.error(row)) };
        bad.push(row);
        Ok(())
    }

    /// What `op` makes of each row that has a value and is not bad. Its inner error is a bad row.
    pub(super) fn each_row(
        &mut self,
        rows: &Rows<'_>,
        mut op: impl FnMut(usize, &Row<'_>) -> Result<Result<Option<Row<'static>>, String>>,
    ) -> Result<Vec<Option<Row<'static>>>> {
        let made = rows.rows.iter().enumerate().map(|(slot, row)| {
            progress::check()?;
            let Some(row) = row.as_ref().filter(|_| !self.is_bad(slot)) else { return Ok(None) };
            op(slot, row)?.or_else(|problem| self.reject(slot, problem).map(|()| None))
        });
        made.collect()
    }
}
