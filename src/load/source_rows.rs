//! Which cache a view's rows come from, and their numbers there.

use std::ops::Range;
use std::sync::Arc;

use super::Dataset;
use crate::error::{Count, Error, Result};
use crate::memory;
use crate::version::Version;

/// Rows are traced this many at a time.
const STEP: usize = 1 << 16;

impl Dataset {
    /// Each row's number in the cache that it comes from.
    ///
    /// It fails unless every row is one row of the same version of one cache. Windows are not, nor
    /// is a join of two caches, or a zip of views with different rows.
    pub fn source_rows(&self) -> Result<Vec<u64>> {
        self.source_rows_in(0..self.rows, "source_rows")
    }

    /// As [`Self::source_rows`] for some of the rows, which are in range. Errors name the `job`.
    pub(crate) fn source_rows_in(&self, rows: Range<u64>, job: &str) -> Result<Vec<u64>> {
        let count = rows.end.saturating_sub(rows.start);
        let what = format!("the numbers of {}", Count(count, "row"));
        let mut numbers = memory::list(count, what, "work on a subset at a time")?;
        self.trace(rows, job, |some| numbers.extend(some))?;
        Ok(numbers)
    }

    /// The version of the cache that [`Self::source_rows`] count in. It fails where that does, and
    /// keeps no list of rows. Errors name the `job`.
    #[cfg(feature = "ingest")]
    pub(crate) fn source_version(&self, job: &str) -> Result<Arc<Version>> {
        self.whole.clone().map_or_else(|| self.trace(0..self.rows, job, |_| ()), Ok)
    }

    /// Hands over the numbers of `rows` in order, and returns the version that they count in.
    fn trace(
        &self,
        rows: Range<u64>,
        job: &str,
        mut take: impl FnMut(Vec<u64>),
    ) -> Result<Arc<Version>> {
        let refuse = |problem: String| {
            Error::usage(format!(
                "{job} needs rows of one cache, and {problem}; ingest the view into a cache of its \
                 own first"
            ))
        };
        let derived = || refuse("this view's rows are cut or packed from others".into());
        let ours = self.origins.first_version()?.ok_or_else(derived)?;
        let columns = Vec::from_iter(0..self.columns.len());
        for first in rows.clone().step_by(STEP) {
            let some = Vec::from_iter((first..rows.end).take(STEP));
            let mut numbers = vec![None; some.len()];
            self.origins.stored_rows(&columns, &some, |stored, found| {
                let theirs = stored.version().ok_or_else(derived)?;
                let [path, other] = [&ours, theirs].map(|version| version.folder.path());
                if path != other {
                    let [path, other] = [path, other].map(|path| path.display());
                    return Err(refuse(format!("this view has some of {path} and of {other}")));
                }
                if ours.identity != theirs.identity {
                    return Err(refuse(format!(
                        "this view has two versions of {}",
                        path.display()
                    )));
                }
                for (slot, row) in found {
                    let known = *numbers[slot].get_or_insert(row);
                    if known != row {
                        let at = some[slot];
                        return Err(refuse(format!("its row {at} zips rows {known} and {row}")));
                    }
                }
                Ok(())
            })?;
            take(numbers.into_iter().flatten().collect());
        }
        Ok(ours)
    }
}
