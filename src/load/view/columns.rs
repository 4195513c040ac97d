//! Views that choose, rename and join columns.

use std::sync::Arc;

use super::identity;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::load::origins::Origins;
use crate::schema::{Schema, SharedColumn};

impl Dataset {
    /// A view with only these columns, in this order. The others are then never read.
    pub fn select(&self, columns: &[impl AsRef<str>]) -> Result<Self> {
        let chosen = columns.iter().map(|name| self.columns.position(name.as_ref()));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let origins = self.origins.select(chosen.iter().copied());
        let column_bytes = chosen.iter().map(|&at| self.column_bytes[at]).collect();
        let column = |&at: &usize| match &self.columns.shared()[at] {
            it if it.is_added => {
                Arc::new(SharedColumn { is_added: false, ..SharedColumn::clone(it) })
            }
            it => it.clone(),
        };
        let identity = self.identity.with_columns(format_args!("select {chosen:?}"));
        Self { origins, column_bytes, identity, ..self.clone() }
            .with_columns(chosen.iter().map(column))
    }

    /// A view in which one column has another name, as [`zip()`] may need.
    pub fn rename(&self, column: &str, name: &str) -> Result<Self> {
        let mut columns = self.columns.shared().to_vec();
        Arc::make_mut(&mut columns[self.columns.position(column)?]).bare.name = name.into();
        let identity = self.identity.with_columns(format_args!("rename {column:?} {name:?}"));
        Self { identity, ..self.clone() }.with_columns(columns)
    }

    fn with_columns(self, columns: impl IntoIterator<Item = Arc<SharedColumn>>) -> Result<Self> {
        let columns = Schema::new(columns);
        columns.check()?;
        Ok(Self { columns, whole: None, ..self })
    }
}

/// A view with the columns of all these datasets, which have the same number of rows.
pub fn zip(datasets: &[Dataset]) -> Result<Dataset> {
    let first = datasets.first().ok_or_else(|| Error::usage("zip needs at least one dataset"))?;
    if let Some(other) = datasets.iter().find(|other| other.rows != first.rows) {
        return Err(Error::mismatch("the rows of zipped datasets", first.rows, other.rows));
    }
    let columns = datasets.iter().flat_map(|it| it.origins.columns.iter().cloned()).collect();
    let origins = Origins { rows: first.rows, columns: Arc::new(columns) };
    let column_bytes = datasets.iter().flat_map(|it| it.column_bytes.iter().copied()).collect();
    let identity = identity("zip", datasets, &[first.rows])?;
    Dataset { origins, column_bytes, identity, ..first.clone() }
        .with_columns(datasets.iter().flat_map(|it| it.columns.shared().iter().cloned()))
        .map_err(|problem| Error::usage(format!("{problem}; select or rename before zip")))
}
