//! The rows of a tag as the source of an ingest.

use std::path::Path;

use super::{Ingest, Ingested, Writer};
use crate::error::Result;
use crate::source::{IngestOptions, IngestSource};
use crate::table::OpenOptions;

/// Ingests the rows that a tag of the cache `source` names, unless `cache` already has them.
///
/// `cache` may be `source` itself, whose current version then has the tag's rows.
pub fn ingest_tag(
    source: impl AsRef<Path>,
    tag: &str,
    cache: impl AsRef<Path>,
    options: &IngestOptions,
) -> Result<Ingested> {
    let rows = OpenOptions::default().tag(tag).open(source)?;
    if rows.location().is_some() {
        return Ingest::plan_sources(&[IngestSource::Dataset(rows)], cache, options)?.commit();
    }
    // The key goes by the rows and not by the name, which may move.
    let mut writer = Writer::new(cache, &options.clone().key(format!("tag {}", rows.content())))?;
    writer.write_dataset(&rows)?;
    writer.commit()
}
