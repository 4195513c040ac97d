//! Views that choose, rename and join columns.

use std::sync::Arc;

use super::identity;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::schema::{self, Column};

impl Dataset {
    /// A view with only these columns, in this order. The others are then never read.
    pub fn select(&self, columns: &[impl AsRef<str>]) -> Result<Self> {
        let chosen = columns
            .iter()
            .map(|name| schema::position(&self.columns, name.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let origins = chosen.iter().map(|&at| self.origins[at].clone()).collect();
        Self { origins, ..self.clone() }
            .with_columns(chosen.iter().map(|&at| self.columns[at].clone()).collect())
    }

    /// A view in which one column has another name, as [`zip()`] may need.
    pub fn rename(&self, column: &str, name: &str) -> Result<Self> {
        let mut columns = self.columns.to_vec();
        columns[schema::position(&self.columns, column)?].name = name.into();
        self.clone().with_columns(columns.into())
    }

    fn with_columns(self, columns: Arc<[Column]>) -> Result<Self> {
        Column::check_all(&columns).map_err(Error::usage)?;
        Ok(Self { columns, whole: None, ..self })
    }
}

/// A view with the columns of all these datasets, which have the same number of rows.
pub fn zip(datasets: &[Dataset]) -> Result<Dataset> {
    let first = datasets.first().ok_or_else(|| Error::usage("zip needs at least one dataset"))?;
    if let Some(other) = datasets.iter().find(|other| other.rows != first.rows) {
        return Err(Error::mismatch("the rows of zipped datasets", first.rows, other.rows));
    }
    let origins = datasets.iter().flat_map(|dataset| dataset.origins.iter().cloned()).collect();
    Dataset { origins, identity: identity("zip", datasets, &[first.rows]), ..first.clone() }
        .with_columns(datasets.iter().flat_map(|dataset| dataset.columns.iter().cloned()).collect())
        .map_err(|problem| Error::usage(format!("{problem}; select or rename before zip")))
}
