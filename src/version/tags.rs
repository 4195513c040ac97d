//! Reading and checking what a cache's tags keep.

use std::collections::HashSet;
use std::sync::Arc;

use super::VocabularyFile;
use super::open::Version;
use crate::error::{Count, Damage, Error, Result};
use crate::format::sealed::Sealed;
use crate::format::{CacheFile, Digest, Group, Index, MAX_INDEX_BYTES, ShardEntry, Tag};
use crate::memory;
use crate::progress::Progress;
use crate::storage::Folder;
use crate::table::{OpenOptions, Table};

/// The most names that a message lists.
const SHOWN: usize = 12;

/// The tag of this name in the index of the cache at `folder`.
pub(crate) fn find_tag<'a>(folder: &Folder, index: &'a Index, name: &str) -> Result<&'a Tag> {
    let tags = &index.amendments.tags;
    tags.iter().find(|tag| tag.name == name).ok_or_else(|| {
        let names = Vec::from_iter(tags.iter().take(SHOWN).map(|tag| format!("{:?}", tag.name)));
        let known = match tags.len() {
            0 => "it has no tags".into(),
            1..=SHOWN => format!("it has {}", names.join(", ")),
            all => format!("`rowmap tags` lists its {all}"),
        };
        Error::cache(folder.path(), format!("no tag is named {name:?}; {known}"))
    })
}

/// What is damaged among the files that only a tag keeps.
#[cfg_attr(not(feature = "ingest"), expect(dead_code, reason = "only repair needs it all"))]
pub(crate) struct TagDamage<'a> {
    pub(crate) tag: &'a Tag,
    pub(crate) shards: Vec<ShardEntry>,
    /// It names no rows, since those of the current version are not affected.
    pub(crate) damage: Vec<Damage>,
}

impl Version {
    /// The version that a tag names. This reads its index, and no shard.
    pub(crate) fn of_tag(folder: &Folder, tag: &Tag, options: &OpenOptions) -> Result<Self> {
        let file = CacheFile::TaggedIndex(tag.index);
        let version =
            Self::open(folder, folder.read_named(file, tag.index, MAX_INDEX_BYTES)?, options)?;
        let rows = version.index.rows;
        let fits = match (tag.view, tag.list) {
            (None, _) => tag.rows == rows,
            (_, None) => tag.start + tag.rows <= rows,
            _ => true,
        };
        if fits && version.identity == tag.identity {
            return Ok(version);
        }
        let problem = format!("the tag {:?} does not fit its version", tag.name);
        Err(Error::corrupt(&folder.path_of(CacheFile::Index), problem))
    }

    /// The rows of this version that one of its tags lists, unless they are consecutive.
    pub(crate) fn listed_rows(&self, tag: &Tag) -> Result<Option<impl Iterator<Item = u64>>> {
        let Some(list) = tag.list else { return Ok(None) };
        let (file, size) = (CacheFile::TaggedRows(list), Tag::entry_bytes(self.index.rows));
        let len = tag.rows * size as u64;
        // The view makes a list of its own.
        memory::require(2 * len, format_args!("the rows of the tag {:?}", tag.name), "tag fewer")?;
        let bytes = self.folder.read_named(file, list, len)?;
        let row = move |bytes: &[u8], at: usize| match size {
            4 => u32::from_le_bytes(bytes.as_chunks().0[at]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[at]),
        };
        let places = 0..tag.rows as usize;
        if bytes.len() as u64 != len || places.clone().any(|at| row(&bytes, at) >= self.index.rows)
        {
            let problem = format!("it does not list {} of its version", Count(tag.rows, "row"));
            return Err(Error::corrupt(&self.folder.path_of(file), problem));
        }
        Ok(Some(places.map(move |at| row(&bytes, at))))
    }

    /// The index's file as it would be with no tags. Tagging changes nothing that goes by this.
    pub(crate) fn untagged_index(&self) -> Result<Vec<u8>> {
        match self.index.amendments.tags.is_empty() {
            true => Ok(self.index_bytes.clone()),
            false => self.index.sealed_without_tags(self.identity),
        }
    }

    /// The digest of [`Self::untagged_index`].
    pub(crate) fn untagged_digest(&self) -> Digest {
        let tagged = !self.index.amendments.tags.is_empty();
        let bytes = tagged.then(|| self.untagged_index().ok()).flatten();
        bytes.map_or(self.digest, |bytes| Digest::of(&bytes))
    }

    /// The files that one of its tags keeps. It fails if the tag's index cannot be read.
    #[cfg(feature = "ingest")]
    pub(super) fn files_of_tag(&self, tag: &Tag) -> Result<Vec<CacheFile>> {
        let version = Self::of_tag(&self.folder, tag, &self.options)?;
        version.check_writable()?;
        // Only the current version keeps the copy of an amended index.
        let copy = (tag.index != tag.identity).then_some(CacheFile::Provenance(tag.index));
        let own = [CacheFile::TaggedIndex(tag.index), CacheFile::Checksum(tag.checksum_name())];
        let of_version = version.files().filter(|&file| Some(file) != copy);
        Ok(of_version.chain(own).chain(tag.list.map(CacheFile::TaggedRows)).collect())
    }

    /// Verifies every byte that these tags keep and this version lacks, on the current thread
    /// pool. A file that several keep is read once, and counts for the first.
    pub(crate) fn verify_tags<'a>(
        &self,
        tags: impl IntoIterator<Item = &'a Tag>,
        progress: &Progress,
    ) -> Result<Vec<TagDamage<'a>>> {
        let mut shards_seen = HashSet::<_>::from_iter(self.tables().flat_map(|index| index.shards));
        let mut seen = HashSet::from([CacheFile::Provenance(self.identity)]);
        seen.extend(VocabularyFile::all(self.index.all_columns()).map(VocabularyFile::file));
        let mut all = Vec::new();
        for tag in tags {
            let (mut shards, mut damage) = (Vec::new(), Vec::new());
            let mut note =
                |file, check: &dyn Fn() -> Result<()>| match seen.insert(file).then(check) {
                    Some(Err(Error::Corrupt(found))) => {
                        damage.push(*found);
                        Ok(())
                    }
                    other => other.unwrap_or(Ok(())),
                };
            let record = CacheFile::Provenance(tag.identity);
            let load = || self.folder.load::<serde::de::IgnoredAny>(Sealed::Provenance, record);
            note(record, &|| load().map(drop))?;
            let version = match Self::of_tag(&self.folder, tag, &self.options) {
                Err(Error::Corrupt(found)) => {
                    note(CacheFile::TaggedIndex(tag.index), &|| {
                        Err(Error::Corrupt(found.clone()))
                    })?;
                    None
                }
                version => Some(version?),
            };
            if let Some((version, list)) = version.as_ref().zip(tag.list) {
                note(CacheFile::TaggedRows(list), &|| version.listed_rows(tag).map(drop))?;
            }
            for file in VocabularyFile::all(version.iter().flat_map(|it| it.index.all_columns())) {
                if seen.insert(file.file()) {
                    damage.extend(file.damage(&self.folder)?);
                }
            }
            for mut index in version.iter().flat_map(Self::tables) {
                index.shards.retain(|shard| shards_seen.insert(shard.clone()));
                let index = Arc::new(Index::new(index.store, index.columns, index.shards));
                let table = Table::open(&self.folder, &index, tag.identity, &self.options)?;
                for (shard, found) in index.shards.iter().zip(table.verify(progress)?) {
                    shards.extend((!found.is_empty()).then(|| shard.clone()));
                    damage.extend(found);
                }
            }
            for Damage { rows, problem, .. } in &mut damage {
                (*rows, *problem) = (None, format!("{problem}; the tag {:?} keeps it", tag.name));
            }
            damage.dedup();
            all.extend((!damage.is_empty()).then_some(TagDamage { tag, shards, damage }));
        }
        Ok(all)
    }

    /// An index for each of its tables.
    pub(super) fn tables(&self) -> impl Iterator<Item = Index> {
        let Index { store, rows, columns, shards, amendments, .. } = &*self.index;
        let added = amendments
            .groups
            .iter()
            .flat_map(|it: &Group| [Index::of_values(it, *rows), Index::of_lists(it, *rows)]);
        std::iter::once(Index::new(*store, columns.clone(), shards.clone())).chain(added)
    }
}
