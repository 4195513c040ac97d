//! `--storage-option`, which every command takes.

use std::ffi::OsString;

use rowmap::{StorageOptions, StorageScope, is_url};

use crate::output::{Failure, Result};

/// Puts options in force for each URL among the command's arguments.
pub(crate) fn scope(given: &[String], arguments: &[OsString]) -> Result<Vec<StorageScope>> {
    if given.is_empty() {
        return Ok(Vec::new());
    }
    let mut options = StorageOptions::default();
    for pair in given {
        // The message must not repeat what may be a key.
        let malformed = || Failure::Usage("--storage-option takes NAME=VALUE".into());
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        options = options.set(name, value);
    }
    let values = arguments.iter().filter_map(|it| it.to_str()).map(|text| {
        let of_flag = || text.strip_prefix("--")?.split_once('=').map(|(_, value)| value);
        of_flag().or(text.strip_prefix("-o")).unwrap_or(text)
    });
    // The command reports a URL that it cannot use.
    Ok(values.filter(|it| is_url(it)).filter_map(|url| options.scope([url]).ok()).collect())
}
