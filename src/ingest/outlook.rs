//! What an ingest finds left to do, and how it says so when the cache cannot be written.

use std::io::{self, ErrorKind};

use super::append::skip_aliases;
use super::current::Current;
use super::freshness::Stale;
use super::provenance::Inputs;
use super::twins::Twins;
use crate::error::{Error, Result, printable};
use crate::source::IngestOptions;
use crate::storage::Folder;

/// What a cache's present version leaves an ingest to do.
pub(super) struct Outlook {
    pub(super) current: Option<Current>,
    /// `None` if there is no version, or nothing to do.
    pub(super) stale: Option<Stale>,
    /// Where there is nothing to do, the files that the cache should record in place of its own.
    pub(super) twins: Option<Twins>,
    pub(super) warnings: Vec<String>,
}

impl Outlook {
    /// Also takes out of `inputs` the files that must not be read.
    pub(super) fn new(
        folder: &Folder,
        inputs: &mut Inputs,
        options: &IngestOptions,
    ) -> Result<Self> {
        let Some(current) = Current::before(folder, options.append)? else {
            let warnings = Vec::from_iter(options.append.then(|| skip_aliases(inputs)).flatten());
            return Ok(Self { current: None, stale: None, twins: None, warnings });
        };
        let (progress, mut twins) = (&options.progress, Twins::default());
        let mut warnings = Vec::from_iter(current.skip_itself(inputs, options.append, progress)?);
        let stale = if options.append {
            warnings.extend(current.skip_known_files(inputs, options)?);
            inputs.files.first().map(|file| Stale::of(file, "is not yet in it"))
        } else {
            warnings.extend(current.lost_appends(inputs, progress)?);
            progress.scope(|| current.staleness(inputs, options, &mut twins))?
        };
        let twins = (stale.is_none() && twins.outdate_record).then_some(twins);
        Ok(Self { current: Some(current), stale, twins, warnings })
    }
}

/// A refusal to write to a cache, with why the cache had to be written.
#[derive(Debug, thiserror::Error)]
#[error(
    "{source}, and the cache is stale: {reason}; ingest to a folder that can be written, or open the cache as it stands"
)]
struct Unwritable {
    source: io::Error,
    reason: String,
}

pub(super) fn is_unwritable(error: &Error, cache: &Folder) -> bool {
    matches!(error, Error::Io { path, source } if path.starts_with(cache.path())
        && matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem))
}

/// Makes a refusal to write to a stale cache say why it is stale.
pub(super) fn with_reason(error: Error, cache: &Folder, stale: Option<&Stale>) -> Error {
    match (is_unwritable(&error, cache), error, stale) {
        (true, Error::Io { path, source }, Some(stale)) => {
            let (kind, reason) = (source.kind(), printable(&stale.reason));
            Error::Io { path, source: io::Error::new(kind, Unwritable { source, reason }) }
        }
        (_, error, _) => error,
    }
}
