//! The record of a version's checksum. It only saves time, so nothing here fails or takes a lock.

use serde::{Deserialize, Serialize};

use super::open::Version;
use crate::format::sealed::Sealed;
use crate::format::{CacheFile, Digest};

#[derive(Serialize, Deserialize)]
struct Record {
    /// The version's digest, so that a record under another version's name is not believed.
    index: Digest,
    checksum: String,
}

impl Version {
    /// The checksum of its rows, if a sound record of that can be read.
    pub(crate) fn recorded_checksum(&self) -> Option<String> {
        let record: Record =
            self.folder.load(Sealed::Checksum, CacheFile::Checksum(self.digest)).ok()??;
        let checksum = blake3::Hash::from_hex(record.checksum).ok()?;
        (record.index == self.digest).then(|| checksum.to_string())
    }

    /// Records a checksum that was computed from this version's table, if the table verified what
    /// it read and the cache can be written.
    #[cfg(feature = "ingest")]
    pub(crate) fn record_checksum(&self, checksum: &str) {
        if self.options.verify
            && self.check_writable().is_ok()
            && self.recorded_checksum().is_none_or(|recorded| recorded != checksum)
        {
            let _ = self.write_record(&Record { index: self.digest, checksum: checksum.into() });
        }
    }

    /// It is not synced: a record that a power cut tears fails its seal.
    #[cfg(feature = "ingest")]
    fn write_record(&self, record: &Record) -> crate::Result<()> {
        use crate::error::At;
        let folder = self.folder.located();
        let path = folder.path_of(CacheFile::Checksum(self.digest));
        let bytes = crate::format::sealed::seal(Sealed::Checksum, record)?;
        let mut file = folder.create(crate::storage::Durability::Scratch)?;
        file.write_all(&bytes).at(&path)?;
        file.publish(&path)
    }
}
