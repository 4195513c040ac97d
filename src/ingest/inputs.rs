//! What an ingest is given, with the files that its paths stand for.

use std::path::PathBuf;

use serde_json::json;

use super::current::{Current, like_cache};
use super::provenance::Inputs;
use crate::error::{Error, Result};
use crate::format::Digest;
use crate::source::{self, IngestOptions, IngestSource, Like, Listing, Pinned};
use crate::storage::{self, ArchiveScope, Folder};
use crate::threads;

/// The result of [`list`].
pub(super) struct Listed {
    pub(super) inputs: Inputs,
    pub(super) like: Option<Like>,
    pub(super) warnings: Vec<String>,
    pub(super) archives: ArchiveScope,
}

/// Checks the options, whose paths are absolute, and lists what they and `sources` stand for.
pub(super) fn list(
    sources: &[IngestSource],
    cache: &Folder,
    options: &IngestOptions,
) -> Result<Listed> {
    threads::count(options.threads)?;
    if options.shard_size == Some(0) {
        return Err(Error::usage("--shard-size must be at least 1 byte"));
    }
    super::categories::check_options(options)?;
    if options.labels.is_some() && options.files.is_some() {
        return Err(Error::usage(
            "give --files or --labels, not both; --label names the label's field",
        ));
    } else if options.labels.is_none() && options.on.is_some() {
        return Err(Error::usage(
            "--on names a field of the table that --labels gives; add --labels",
        ));
    }
    options.progress.begin("listing files", 0);
    let folder = cache.clone();
    let saved = move || Current::read(&folder).map(|it| it.provenance.archives).unwrap_or_default();
    let archives = ArchiveScope::new(saved);
    let [mut data, mut labels] = [(); 2].map(|()| Listing::new(cache, &options.progress));
    data.format = options.format.as_deref().and_then(|name| name.parse().ok());
    let add = |source: &IngestSource| match source {
        IngestSource::Path(path) => {
            let path = storage::absolute(path)?;
            options.progress.run(|| data.add(&path)).map(|()| path)
        }
        IngestSource::Dataset(dataset) => {
            let pinned = Pinned::new(dataset)?;
            data.add_dataset(&pinned);
            Ok(pinned.location())
        }
    };
    let sources = sources.iter().map(add).collect::<Result<Vec<PathBuf>>>()?;
    match (&options.pinned_labels, &options.labels) {
        (Some(pinned), _) => labels.add_dataset(pinned),
        (None, Some(path)) => options.progress.run(|| labels.add(path))?,
        (None, None) => {}
    }
    let mut warnings = [data.warnings, labels.warnings].concat();
    options.progress.run(|| {
        warnings.extend(source::sift(&mut data.files, &sources)?);
        source::sift(&mut labels.files, options.labels.as_slice()).map(|more| warnings.extend(more))
    })?;
    let like = options.like.as_deref().map(|path| like_cache(path, options.pinned_like.as_ref()));
    let like = like.transpose()?;
    let digest =
        |like: &Like| Digest::of(json!([like.columns, like.choices]).to_string().as_bytes());
    let inputs = Inputs {
        sources,
        key: options.key.clone(),
        options: IngestOptions { like: None, append: false, ..options.clone() }.given(),
        files: data.files,
        label_files: labels.files,
        held: Vec::new(),
        like: like.as_ref().map(digest),
    };
    Ok(Listed { inputs, like, warnings, archives })
}
