//! One version of a cache: an index, and the tables that it describes.

use std::sync::Arc;

use super::added::Added;
use crate::error::Result;
use crate::format::{CacheFile, Digest, Group, Index};
use crate::storage::Folder;
use crate::table::{OpenOptions, Table};

pub(crate) struct Version {
    /// It is anchored, so the version keeps its place whatever becomes of the path.
    pub(crate) folder: Folder,
    /// The index's file, from which this same version can be opened again.
    pub(crate) index_bytes: Vec<u8>,
    /// The digest of that file, which names the version.
    pub(crate) digest: Digest,
    /// Names its ingested rows, and their provenance. No amendment changes it.
    pub(crate) identity: Digest,
    pub(crate) index: Arc<Index>,
    pub(crate) options: OpenOptions,
    /// The ingested columns.
    pub(crate) table: Arc<Table>,
    /// Each of the index's groups of added columns.
    pub(crate) added: Vec<Added>,
}

impl Version {
    /// The version that the cache has now. This reads the index, and no shard.
    pub(crate) fn current(folder: &Folder, options: &OpenOptions) -> Result<Self> {
        let folder = folder.anchored(None);
        Self::open(&folder, folder.read_index()?, options)
    }

    /// The version whose index had these bytes. This reads nothing.
    pub(crate) fn open(
        folder: &Folder,
        index_bytes: Vec<u8>,
        options: &OpenOptions,
    ) -> Result<Self> {
        let folder = &folder.anchored(None);
        let (index, digest) = parse(folder, &index_bytes)?;
        index.all_columns().for_each(|column| column.locate_vocabularies(folder));
        let (identity, index) = (index.identity.unwrap_or(digest), Arc::new(index));
        let table = Arc::new(Table::open(folder, &index, identity, options)?);
        let open = |group| Added::open(folder, group, (identity, index.rows), options);
        let added = index.amendments.groups.iter().map(open).collect::<Result<_>>()?;
        Ok(Self {
            folder: folder.clone(),
            index_bytes,
            digest,
            identity,
            index,
            options: options.clone(),
            table,
            added,
        })
    }

    /// Its options as another process needs them, which has its own working folder and scopes.
    pub(crate) fn portable_options(&self) -> OpenOptions {
        let mut options = self.options.clone();
        options.storage_options = self.folder.storage_options();
        options.local = options.local.map(|it| std::path::absolute(&it).unwrap_or(it));
        options
    }

    /// What the index says of each group of added columns, and that group opened.
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Group, &Added)> {
        self.index.amendments.groups.iter().zip(&self.added)
    }

    /// The one of [`Self::groups`] from which it has the added column of this name.
    pub(crate) fn group_of(&self, name: &str) -> Option<(&Group, &Added)> {
        self.groups().find(|(group, _)| group.live_columns().any(|(_, it)| it.name == name))
    }

    /// Fails if changing the cache needs a feature that this release lacks.
    #[cfg(feature = "ingest")]
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.index.features.check_writable(self.folder.path())
    }

    /// The files that it may have, besides the index. `gc` keeps these, and those of its tags.
    #[cfg(feature = "ingest")]
    pub(crate) fn files(&self) -> impl Iterator<Item = CacheFile> {
        let records = [self.identity, self.digest].map(CacheFile::Provenance);
        shard_files(&self.index)
            .chain(super::VocabularyFile::all(self.index.all_columns()).map(|it| it.file()))
            .chain(records)
            .chain([CacheFile::Checksum(self.untagged_digest())])
    }
}

/// The shards that an index names, with those of its added columns, and their sidecars.
#[cfg(feature = "ingest")]
pub(super) fn shard_files(index: &Index) -> impl Iterator<Item = CacheFile> {
    let of_groups = index.amendments.groups.iter();
    let of_groups = of_groups.flat_map(|it| it.entries().flat_map(|shard| shard.files(it.store)));
    index.shards.iter().flat_map(|shard| shard.files(index.store)).chain(of_groups)
}

fn parse(folder: &Folder, index_bytes: &[u8]) -> Result<(Index, Digest)> {
    Ok((Index::parse(index_bytes, &folder.path_of(CacheFile::Index))?, Digest::of(index_bytes)))
}

/// The current index and its digest, whether or not this build can read the version's shards.
pub(crate) fn current_index(folder: &Folder) -> Result<(Index, Digest)> {
    parse(folder, &folder.read_index()?)
}
