//! The record of a version's checksum. It only saves time, so nothing here fails or takes a lock.

use serde::{Deserialize, Serialize};

use super::open::Version;
use crate::format::sealed::Sealed;
use crate::format::{CacheFile, Digest, Tag};

#[derive(Serialize, Deserialize)]
struct Record {
    /// Its own name, so that a record under another's is not believed.
    index: Digest,
    checksum: String,
}

impl Version {
    fn record_name(&self, tag: Option<&Tag>) -> Digest {
        tag.map_or_else(|| self.untagged_digest(), Tag::checksum_name)
    }

    /// The checksum of its rows, or of those that a tag names, if a sound record can be read.
    pub(crate) fn recorded_checksum(&self, tag: Option<&Tag>) -> Option<String> {
        let name = self.record_name(tag);
        let record: Record =
            self.folder.load(Sealed::Checksum, CacheFile::Checksum(name)).ok()??;
        let checksum = blake3::Hash::from_hex(record.checksum).ok()?;
        (record.index == name).then(|| checksum.to_string())
    }

    /// Records a checksum that was computed from this version's table, if the table verified what
    /// it read and the cache can be written.
    #[cfg(feature = "ingest")]
    pub(crate) fn record_checksum(&self, tag: Option<&Tag>, checksum: &str) {
        if self.options.verify
            && self.check_writable().is_ok()
            && self.recorded_checksum(tag).is_none_or(|recorded| recorded != checksum)
        {
            let _ = self
                .write_record(&Record { index: self.record_name(tag), checksum: checksum.into() });
        }
    }

    /// It is not synced: a record that a power cut tears fails its seal.
    #[cfg(feature = "ingest")]
    fn write_record(&self, record: &Record) -> crate::Result<()> {
        use crate::error::At;
        let folder = self.folder.located();
        let path = folder.path_of(CacheFile::Checksum(record.index));
        let bytes = crate::format::sealed::seal(Sealed::Checksum, record)?;
        let mut file = folder.create(crate::storage::Durability::Scratch)?;
        file.write_all(&bytes).at(&path)?;
        file.publish(&path)
    }
}
