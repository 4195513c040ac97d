//! Opening a cache with options, one of which may need its checksum.

use std::path::Path;

use super::ChecksumOptions;
use crate::error::{Error, Result};
use crate::load::Dataset;
use crate::storage::StorageOptions;
use crate::table::OpenOptions;
use crate::version::Version;

impl OpenOptions {
    /// Opens a cache with these options. This reads the index and no shard, unless a checksum is
    /// expected and none has been recorded.
    pub fn open(&self, cache: impl AsRef<Path>) -> Result<Dataset> {
        self.open_with(cache, &ChecksumOptions::default())
    }

    /// The same, with the threads and the progress handle for a checksum that must be computed.
    pub fn open_with(&self, cache: impl AsRef<Path>, hashing: &ChecksumOptions) -> Result<Dataset> {
        let expected = self.expect.as_deref().map(parse).transpose()?;
        let mut own = self.clone();
        own.storage_options =
            own.storage_options.or_else(|| StorageOptions::for_opening(cache.as_ref()));
        let folder = own.folder(cache.as_ref())?;
        let dataset = match &self.tag {
            Some(name) => Dataset::by_tag(&folder, name, self)?,
            None => Dataset::from_version(Version::current(&folder, self)?),
        };
        if let Some(expected) = expected {
            let found = checksum(&dataset, hashing)?;
            if found != expected {
                let tag =
                    self.tag.as_ref().map_or(String::new(), |it| format!("the tag {it:?} of "));
                let what = format!("the checksum of {tag}{}", folder.path().display());
                return Err(Error::mismatch(what, expected, found));
            }
        }
        Ok(dataset)
    }
}

fn parse(digest: &str) -> Result<String> {
    blake3::Hash::from_hex(digest.trim()).map(|hash| hash.to_string()).map_err(|_| {
        let form = "the 64 hexadecimal digits that `rowmap checksum` prints";
        Error::usage(format!("expect must be {form}, not \"{digest:.80}\""))
    })
}

/// The recorded checksum, or else that of verified bytes, whatever the version was opened with.
fn checksum(dataset: &Dataset, hashing: &ChecksumOptions) -> Result<String> {
    let (version, tag) = dataset.opened("expect")?;
    if let Some(recorded) = version.recorded_checksum(tag) {
        return Ok(recorded);
    }
    let options = version.options.clone().verify(true);
    let verifying = Version::open(&version.folder, version.index_bytes.clone(), &options)?;
    Ok(Dataset::from_tag(verifying, tag)?.checksum(hashing)?.digest)
}
