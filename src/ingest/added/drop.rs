//! Taking added columns out of a cache.

use derive_setters::Setters;
use serde::Deserialize;

use super::request::same_rows;
use crate::error::{Error, Result};
use crate::format::Index;
use crate::load::Dataset;
use crate::progress::Progress;
use crate::version::{Amending, drop_columns};

const JOB: &str = "drop_columns";

/// The options of [`Dataset::drop_columns`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DropColumnsOptions {
    /// A handle through which to cancel the wait for another writer.
    #[serde(skip)]
    pub progress: Progress,
}

impl Dataset {
    /// Removes added columns from the cache, and returns this dataset or view without them.
    ///
    /// Their shards stay until [`gc`](crate::gc), so datasets that are open keep them.
    pub fn drop_columns(
        &self,
        columns: &[impl AsRef<str>],
        options: &DropColumnsOptions,
    ) -> Result<Self> {
        self.on_version(&self.cache_without(columns, options)?, &[])
    }

    /// As [`Self::drop_columns`], and returns the whole cache.
    #[doc(hidden)]
    pub fn cache_without(
        &self,
        columns: &[impl AsRef<str>],
        options: &DropColumnsOptions,
    ) -> Result<Self> {
        // The current version may have other values under these names, which nothing else keeps.
        if let Some(tag) = self.tag_name() {
            return Err(Error::usage(format!(
                "the columns of the tag {tag:?} cannot change; leave them out with select, or open \
                 the cache with no tag to drop them from its current version"
            )));
        }
        let (version, sources) = (self.source_version(JOB)?, self.source_columns(JOB)?);
        // A view may have renamed them, or left them out.
        let in_cache = |name: &str| match self.column_names().iter().position(|it| it == name) {
            Some(at) => sources[at].name.clone(),
            None => name.into(),
        };
        let names = Vec::from_iter(columns.iter().map(|name| in_cache(name.as_ref())));
        let amending = Amending::begin(&version.folder, &version.options, &options.progress)?;
        let index = &amending.current.index;
        same_rows(&version, &amending.current)?;
        let has = |index: &Index, name: &String| {
            index.amendments.added_columns().any(|it| it.name == *name)
        };
        for name in &names {
            if index.columns.iter().any(|it| it.name == *name) {
                return Err(Error::usage(format!(
                    "{name:?} was ingested, and only added columns can be dropped; leave it out \
                     with select, or ingest the cache into another with --drop"
                )));
            }
            // Another rank may have dropped it since this dataset was opened.
            if !has(index, name) && !has(&version.index, name) {
                let known = index.columns.iter().chain(index.amendments.added_columns());
                let known = known.map(|it| it.name.clone()).collect();
                return Err(Error::NoColumn { name: name.clone(), known });
            }
        }
        if sources.iter().all(|it| names.contains(&it.name)) {
            return Err(Error::usage(
                "this view would have no column left; drop them from the whole cache",
            ));
        }
        let mut amendments = index.amendments.clone();
        drop_columns(&mut amendments.groups, |name| names.iter().any(|it| it == name));
        Ok(Self::from_version(amending.commit(amendments)?.0))
    }
}
