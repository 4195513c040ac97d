//! A dataset in one line, which reads no row.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use super::Dataset;
use crate::error::{Count, printable};

const SHOWN_COLUMNS: usize = 12;

impl Dataset {
    /// Where the rows come from: a cache's folder, a tag of it, or the caches under a view.
    pub(crate) fn place(&self) -> String {
        let mut caches = BTreeSet::new();
        self.tables(&mut |table| _ = caches.insert(printable(table.folder().path().display())));
        let count = caches.len();
        match (caches.pop_first().filter(|_| count == 1), self.as_tag()) {
            (Some(cache), Some((tag, _))) => format!("the tag {:?} of {cache}", tag.name),
            (Some(cache), _) if self.whole.is_some() => cache,
            (Some(cache), _) => format!("a view of {cache}"),
            _ if count == 0 => "a view".into(),
            _ => format!("a view of {count} caches"),
        }
    }

    /// Writes the first columns and their types, each after a comma.
    pub(super) fn write_columns(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for column in self.columns.shared().iter().take(SHOWN_COLUMNS) {
            write!(f, ", {:?}: {}", column.bare.name, column.bare)?;
            if !column.classes.is_empty() {
                write!(f, " of {}", Count(column.classes.len(), "class"))?;
            }
        }
        match self.columns.len().saturating_sub(SHOWN_COLUMNS) {
            0 => Ok(()),
            more => write!(f, ", and {}", Count(more, "more column")),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} in {}", Count(self.rows, "row"), self.place())?;
        self.write_columns(f)?;
        write!(f, ")")
    }
}
