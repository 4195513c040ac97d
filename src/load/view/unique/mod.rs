//! A view of the first row of each value.
//!
//! Rows are grouped by a hash, and each is then compared with the first of its group. Those that
//! differ from it go into another round, under another hash. So a row is dropped only for an equal.

mod encoding;
mod groups;
mod keys;

use std::hash::{BuildHasher, RandomState};

use derive_setters::Setters;
use rayon::prelude::*;
use serde::Deserialize;

use self::groups::Groups;
use self::keys::Keys;
use crate::error::{Count, Result};
use crate::load::Dataset;
use crate::progress::Progress;
use crate::{memory, threads};

/// A row's hash, its share of the table of groups, and its verdict.
const ROW_BYTES: u64 = 8 + 12 + 1;
const REMEDY: &str = "work on a subset at a time, such as the rows of one length";

/// The options of [`Dataset::unique`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct UniqueOptions {
    /// Also leave out each row whose value this dataset has, in its columns of the same names.
    #[serde(skip)]
    pub against: Option<Dataset>,
    /// How many threads to use: one a core by default. The result never depends on it.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    First,
    Repeat,
    /// It has the hash of an earlier row, but not that row's value.
    Undecided,
}

impl Dataset {
    /// A view of the first row of each value of these columns, in order. With no column, all count.
    ///
    /// Numbers are equal by value and class ids by name. All NaNs are one value, and so are all
    /// nulls. It takes 21 bytes of memory for each row of this dataset and of `against`.
    pub fn unique(&self, columns: &[impl AsRef<str>], options: &UniqueOptions) -> Result<Self> {
        self.subset(self.unique_rows(columns, options)?)
    }

    /// The rows that [`Self::unique`] keeps.
    #[doc(hidden)]
    pub fn unique_rows(
        &self,
        columns: &[impl AsRef<str>],
        options: &UniqueOptions,
    ) -> Result<Vec<u64>> {
        self.unique_rows_by(columns, options, RandomState::new)
    }

    /// The same, where `new_hasher` gives each round's hash.
    pub(crate) fn unique_rows_by<H: BuildHasher + Sync>(
        &self,
        columns: &[impl AsRef<str>],
        options: &UniqueOptions,
        new_hasher: fn() -> H,
    ) -> Result<Vec<u64>> {
        let ours = if columns.is_empty() { self.clone() } else { self.select(columns)? };
        let (keys, progress) = (Keys::new(ours, options.against.as_ref())?, &options.progress);
        let job = || first_rows(&keys, new_hasher, progress);
        progress.scope(|| threads::install(options.threads, job))
    }
}

/// The rows of the dataset itself whose keys no earlier row has.
fn first_rows<H: BuildHasher + Sync>(
    keys: &Keys,
    new_hasher: impl Fn() -> H,
    progress: &Progress,
) -> Result<Vec<u64>> {
    let what = format!("the values of {}", Count(keys.len(), "row"));
    memory::require(keys.len().saturating_mul(ROW_BYTES), &what, REMEDY)?;
    let rows_with = |verdicts: &[Verdict], wanted: Verdict| {
        let rows = || (0..).zip(verdicts).filter(|it| *it.1 == wanted).map(|it| it.0);
        let mut listed = memory::list(rows().count() as u64, &what, REMEDY)?;
        listed.extend(rows());
        Result::<Vec<u64>>::Ok(listed)
    };
    let mut verdicts = round(keys, keys.len(), |at| at as u64, &new_hasher(), progress)?;
    let mut undecided = rows_with(&verdicts, Verdict::Undecided)?;
    while !undecided.is_empty() {
        let count = undecided.len() as u64;
        let found = round(keys, count, |at| undecided[at], &new_hasher(), progress)?;
        undecided.iter().zip(found).for_each(|(&row, verdict)| verdicts[row as usize] = verdict);
        undecided.retain(|&row| verdicts[row as usize] == Verdict::Undecided);
    }
    rows_with(&verdicts[keys.first_own_row() as usize..], Verdict::First)
}

/// Judges `count` rows among themselves. `row_at` gives them in rising order.
fn round(
    keys: &Keys,
    count: u64,
    row_at: impl Fn(usize) -> u64 + Sync,
    hasher: &(impl BuildHasher + Sync),
    progress: &Progress,
) -> Result<Vec<Verdict>> {
    let (what, step) = (format!("the values of {}", Count(count, "row")), keys.rows_at_once());
    let mut hashes = memory::zeroed::<u64>(count, &what, REMEDY)?;
    progress.begin("hashing", count);
    hashes.par_chunks_mut(step).enumerate().try_for_each(|(task, hashes)| {
        let rows = Vec::from_iter((task * step..).take(hashes.len()).map(&row_at));
        for piece in keys.pieces(&rows)? {
            let hashes = &mut hashes[piece.clone()];
            keys.for_each(&rows[piece], |slot, key| hashes[slot] = hasher.hash_one(key))?;
        }
        progress.advance(rows.len() as u64)
    })?;

    let groups = Groups::new(&hashes, &what, progress)?;
    let mut verdicts = memory::list(count, &what, REMEDY)?;
    verdicts.resize(count as usize, Verdict::First);
    progress.begin("comparing", count);
    verdicts.par_chunks_mut(step).enumerate().try_for_each(|(task, verdicts)| {
        let start = task * step;
        let (mut slots, mut later, mut firsts) = (Vec::new(), Vec::new(), Vec::new());
        for at in start..start + verdicts.len() {
            let first = groups.first(at);
            if first != at {
                slots.push(at - start);
                later.push(row_at(at));
                firsts.push(row_at(first));
            }
        }
        for (slot, is_equal) in slots.into_iter().zip(keys.are_equal(&later, &firsts)?) {
            verdicts[slot] = if is_equal { Verdict::Repeat } else { Verdict::Undecided };
        }
        progress.advance(verdicts.len() as u64)
    })?;
    Ok(verdicts)
}
