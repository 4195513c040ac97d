//! What tells one dataset from another without reading a row.

use std::fmt;

use crate::format::Digest;

/// It prints as the identity of the rows, which saved states hold.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    /// Tells these rows, in this order, from any others, whichever of their columns are shown.
    pub(super) rows: Digest,
    /// Also tells the columns apart. Datasets that agree in this have the same values.
    pub(super) content: Digest,
}

impl Identity {
    /// That of a cache's rows, in the version whose index has the digest `version`, less its tags.
    pub(super) fn of_cache(rows: Digest, version: Digest) -> Self {
        Self { rows, content: version }
    }

    /// That of a view whose rows have the digest `rows`.
    pub(super) fn of_view(rows: Digest, parents: impl IntoIterator<Item = Self>) -> Self {
        let parents = String::from_iter(parents.into_iter().map(|it| it.content.to_string()));
        Self { rows, content: Digest::of(format!("{rows} {parents}").as_bytes()) }
    }

    /// That of the same rows after a `change` of their columns.
    pub(super) fn with_columns(self, change: fmt::Arguments<'_>) -> Self {
        Self { content: Digest::of(format!("{} {change}", self.content).as_bytes()), ..self }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows.fmt(f)
    }
}
