//! What `add_columns` can be asked for.

use std::collections::BTreeMap;

use derive_setters::Setters;
use serde::Deserialize;

use crate::ingest::MapOptions;
use crate::progress::Progress;
use crate::transform::Transform;

/// The options of [`Dataset::add_columns`](crate::Dataset::add_columns) and
/// [`Dataset::add_values`](crate::Dataset::add_values).
#[derive(Clone, Debug, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct AddColumnsOptions {
    /// Stands for what the function does, or for the values. Under one key, only missing rows are
    /// computed. With none, every call replaces the columns and nothing resumes.
    #[setters(into)]
    pub key: Option<String>,
    /// The rows that the function is given at a time: 1,024 by default.
    pub batch_size: u64,
    /// Each column's transforms, which its rows pass through on their way to the function.
    #[setters(skip)]
    pub transforms: BTreeMap<String, Vec<Transform>>,
    /// How many threads to use: one a core by default. The result never depends on it.
    pub threads: Option<usize>,
    /// A digest of the function's source, where the language can give one.
    #[doc(hidden)]
    #[setters(skip)]
    pub fingerprint: Option<String>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

impl Default for AddColumnsOptions {
    fn default() -> Self {
        let MapOptions { key, batch_size, threads, fingerprint, progress, .. } = Default::default();
        Self { key, batch_size, transforms: BTreeMap::new(), threads, fingerprint, progress }
    }
}

impl AddColumnsOptions {
    /// Sets one column's transforms.
    #[must_use]
    pub fn transform(
        mut self,
        column: &str,
        transforms: impl IntoIterator<Item = Transform>,
    ) -> Self {
        self.transforms.insert(column.into(), transforms.into_iter().collect());
        self
    }
}
