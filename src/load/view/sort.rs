//! A view of the rows in the order of some columns' values.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::dates;
use super::keys::{Dictionary, Key, REMEDY};
use crate::error::{Count, Error, Result, require};
use crate::load::Dataset;
use crate::{memory, progress};

/// Where a sort puts the rows whose value is null or NaN, in either direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NullPlacement {
    /// After all others.
    #[default]
    AtEnd,
    /// Before all others.
    AtStart,
}

crate::schema::named_by_serde!(NullPlacement);

/// The options of [`Dataset::sort`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SortOptions {
    /// Whether the largest value comes first: one answer for all columns, or one for each.
    #[setters(into)]
    pub reverse: Vec<bool>,
    /// Where nulls and NaN go.
    pub null_placement: NullPlacement,
}

/// A row's value above a position, so that sorting these is a stable sort of the values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry(u128);

impl Entry {
    /// They hold any row number.
    const POSITION_BITS: u32 = 56;

    fn new(value: u128, position: u64) -> Self {
        Self(value << Self::POSITION_BITS | u128::from(position))
    }

    pub(super) fn value(self) -> u128 {
        self.0 >> Self::POSITION_BITS
    }

    pub(super) fn position(self) -> u64 {
        self.0 as u64 & ((1 << Self::POSITION_BITS) - 1)
    }
}

impl Dataset {
    /// A view of the rows in rising order of the first column, then of the second, and so on. Rows
    /// that are equal in all keep their order, also in reverse.
    ///
    /// Numbers and times sort by value, classes by id, and text and bytes by their bytes. Text
    /// that spells dates in a way that does not sort by time, as `9/3/2024` does, is an error.
    pub fn sort(&self, columns: &[impl AsRef<str>], options: &SortOptions) -> Result<Self> {
        let SortOptions { reverse, null_placement } = options;
        require(!columns.is_empty(), "name at least one column to sort by")?;
        if reverse.len() > 1 && reverse.len() != columns.len() {
            return Err(Error::usage(format!(
                "reverse has {} values for {}; give one for all, or one for each",
                reverse.len(),
                Count(columns.len(), "column")
            )));
        }
        self.key_columns(columns)?;
        let what = format!("sorting {}", Count(self.rows, "row"));
        let row_bytes = if columns.len() == 1 { 20 } else { 32 };
        memory::require(self.rows.saturating_mul(row_bytes), &what, REMEDY)?;

        // Stable sorts from the last column to the first. Between them, positions are row numbers.
        let mut order: Option<Vec<Entry>> = None;
        for (at, name) in columns.iter().enumerate().rev() {
            let reverse = reverse.get(at).or(reverse.first()) == Some(&true);
            let (mut entries, texts) = self.entries(name.as_ref(), reverse, *null_placement)?;
            dates::check_sortable(name.as_ref(), texts.entries().map(|(text, _)| text))?;
            drop(texts);
            let Some(before) = &mut order else {
                sort_in_steps(&mut entries)?;
                order = Some(entries);
                continue;
            };
            let mut position = 0;
            progress::in_chunks(before, |some| {
                for row in some {
                    let entry = &mut entries[row.position() as usize];
                    *entry = Entry::new(entry.value(), position);
                    position += 1;
                }
            })?;
            sort_in_steps(&mut entries)?;
            progress::in_chunks(&mut entries, |some| {
                some.iter_mut().for_each(|entry| *entry = before[entry.position() as usize]);
            })?;
            *before = entries;
        }
        self.subset(order.unwrap_or_default().into_iter().map(Entry::position))
    }

    /// Each row's value in a column, with the row's number as its position; and its distinct texts.
    pub(super) fn entries(
        &self,
        column: &str,
        reverse: bool,
        nulls: NullPlacement,
    ) -> Result<(Vec<Entry>, Dictionary)> {
        const PRESENT: u128 = 1 << 64;
        let present = |rank: u64| PRESENT | u128::from(if reverse { !rank } else { rank });
        let missing = if nulls == NullPlacement::AtStart { 0 } else { 2 * PRESENT };
        let what = format!("the values of {}", Count(self.rows, "row"));
        let mut entries = memory::list(self.rows, &what, REMEDY)?;
        let mut texts = Dictionary::default();
        self.key_columns(&[column])?.scan_keys(|keys| {
            for key in &keys[0] {
                let value = match *key {
                    Key::Missing => missing,
                    Key::Number(number) => present(number),
                    Key::Bytes(bytes) => PRESENT | u128::from(texts.number(bytes)?),
                };
                entries.push(Entry::new(value, entries.len() as u64));
            }
            Ok(())
        })?;
        // Each text has been given a number, which now makes way for its rank.
        let count = texts.entries().len() as u64;
        if count > 0 {
            let mut sorted = memory::list(count, &what, REMEDY)?;
            sorted.extend(texts.entries());
            sort_in_steps(&mut sorted)?;
            let mut ranks = memory::zeroed::<u64>(count, &what, REMEDY)?;
            (0..).zip(sorted).for_each(|(rank, (_, number))| ranks[number as usize] = rank);
            progress::in_chunks(&mut entries, |some| {
                for entry in some.iter_mut().filter(|entry| entry.value() != missing) {
                    let rank = ranks[(entry.value() - PRESENT) as usize];
                    *entry = Entry::new(present(rank), entry.position());
                }
            })?;
        }
        Ok((entries, texts))
    }
}

/// An unstable sort that can be cancelled. It halves the list about its median until a part is small.
pub(super) fn sort_in_steps<T: Ord>(list: &mut [T]) -> Result<()> {
    const AT_ONCE: usize = 1 << 19;
    let mut pending = vec![list];
    while let Some(part) = pending.pop() {
        progress::check()?;
        if part.len() <= AT_ONCE {
            part.sort_unstable();
        } else if !part.is_sorted() {
            let (lower, _, upper) = part.select_nth_unstable(part.len() / 2);
            pending.extend([lower, upper]);
        }
    }
    Ok(())
}
