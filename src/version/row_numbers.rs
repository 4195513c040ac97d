//! Some row numbers in some order, which take no memory while they are consecutive.

use std::ops::Range;

use crate::error::Result;
use crate::memory;

/// Row numbers in order.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub enum RowNumbers {
    /// Consecutive ones.
    Range(Range<u64>),
    /// Any others.
    List(Vec<u64>),
}

impl Default for RowNumbers {
    fn default() -> Self {
        Self::Range(0..0)
    }
}

impl RowNumbers {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Range(rows) => rows.end - rows.start,
            Self::List(rows) => rows.len() as u64,
        }
    }

    /// The one at a place below [`Self::len`].
    pub(crate) fn get(&self, at: u64) -> u64 {
        match self {
            Self::Range(rows) => rows.start + at,
            Self::List(rows) => rows[at as usize],
        }
    }

    /// Adds consecutive rows at the end.
    pub(crate) fn extend(&mut self, mut more: Range<u64>) -> Result<()> {
        let (what, remedy) = ("a list of rows", "work on a subset at a time");
        match self {
            Self::Range(rows) if rows.is_empty() => *rows = more,
            Self::Range(rows) if rows.end == more.start => rows.end = more.end,
            Self::Range(rows) => {
                let mut list = memory::list(rows.end - rows.start, what, remedy)?;
                list.extend(rows);
                *self = Self::List(list);
                self.extend(more)?;
            }
            Self::List(rows) => more.try_for_each(|row| memory::push(rows, row, what, remedy))?,
        }
        Ok(())
    }
}
