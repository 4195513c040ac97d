//! How to open a cache.

use std::path::{Path, PathBuf};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::storage::{Folder, LocalOptions, StorageOptions};

/// How shards are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Access {
    /// Map them, and read in place.
    #[default]
    Mmap,
    /// Copy from them with `pread`, for file systems on which a map is slow or unsafe.
    Pread,
}

crate::schema::named_by_serde!(Access);

/// How to open a cache.
#[derive(Clone, Debug, Serialize, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Check each block against its CRC the first time that it is read. On by default, and always
    /// on for a Parquet store, where it costs nothing beside decoding.
    pub verify: bool,
    /// How shards are read.
    pub access: Access,
    /// The most bytes of rows to keep in the process's own memory: a Parquet store's decoded row
    /// groups, a loader's windows of an aligned store that is larger than memory, its copy of
    /// many scalar columns, or fetched bytes that `local` has no room for. 2 GiB by default, and less where memory is short. Open caches share it
    /// for row groups: any of them together keep no more than the largest of their sizes.
    #[serde(deserialize_with = "crate::schema::byte_size")]
    pub cache_size: u64,
    /// For a URL: the folder in which a machine's processes keep what they fetch. The default is
    /// `ROWMAP_LOCAL`, or else `rowmap/local` in the user's cache folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[setters(strip_option, into)]
    pub local: Option<PathBuf>,
    /// The most bytes in that folder; 0 keeps nothing on disk. The default is `ROWMAP_LOCAL_SIZE`,
    /// or else half of what the folder holds and its disk has free.
    #[serde(
        deserialize_with = "crate::schema::optional_byte_size",
        skip_serializing_if = "Option::is_none"
    )]
    #[setters(strip_option)]
    pub local_size: Option<u64>,
    /// For a URL: how to reach its store. They stay in [scope](StorageOptions::scope) while the
    /// dataset is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[setters(strip_option)]
    pub storage_options: Option<StorageOptions>,
    /// Fail unless this is the dataset's checksum. That reads every row the first time. The result
    /// is recorded if the cache can be written, and the feature `ingest` is on.
    // A snapshot names its version, and so needs no checksum.
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub expect: Option<String>,
    /// Open the rows that this tag names, instead of the current version.
    // A snapshot holds the tag itself, since its name may move.
    #[serde(skip_serializing)]
    #[setters(skip)]
    pub tag: Option<String>,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            verify: true,
            access: Access::default(),
            cache_size: 2 << 30,
            local: None,
            local_size: None,
            storage_options: None,
            expect: None,
            tag: None,
        }
    }
}

impl OpenOptions {
    /// A cache's folder, which is reached and kept as these options say.
    pub(crate) fn folder(&self, cache: &Path) -> Result<Folder> {
        let _scope = self.storage_options.as_ref().map(|it| it.scope([cache])).transpose()?;
        let local = LocalOptions {
            folder: self.local.clone(),
            size: self.local_size,
            memory: Some(self.cache_size),
        };
        let folder = Folder::keeping(cache, &local)?;
        // A local folder that cannot be used is reported now, and not at the first row.
        folder.room().map(|_| folder)
    }

    /// Sets the name of the tag to open.
    #[must_use]
    pub fn tag(self, name: impl Into<String>) -> Self {
        Self { tag: Some(name.into()), ..self }
    }

    /// Sets the expected checksum: a [`Checksum`](crate::Checksum), or its digits in either case.
    #[must_use]
    pub fn expect(self, checksum: impl std::fmt::Display) -> Self {
        Self { expect: Some(checksum.to_string()), ..self }
    }
}
