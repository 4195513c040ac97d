//! Making a cache's damaged files again, byte for byte.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::index_copy::copy_of_index;
use super::provenance::Provenance;
use super::rebuild::rebuild;
use crate::error::{Damage, Error, Result, lossy_path, printable};
use crate::format::{CacheFile, ShardEntry};
use crate::progress::Progress;
use crate::storage::Folder;
use crate::table::{Access, OpenOptions};
use crate::threads;
use crate::version::{Lock, Version, current_index};

/// The options of [`repair`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct RepairOptions {
    /// How many threads to use: one a core by default.
    pub threads: Option<usize>,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// What [`repair`] did. It prints as `rowmap repair` does.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Repaired {
    /// The cache's folder.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// How many shards were rebuilt.
    pub shards_rebuilt: usize,
    /// Whether the index was restored from its copy.
    pub index_restored: bool,
    /// The damage that the shards had.
    pub damage: Vec<Damage>,
    /// What the user should know, such as that the record of the sources was lost.
    pub warnings: Vec<String>,
}

impl fmt::Display for Repaired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = if self.index_restored { "restored the index; " } else { "" };
        write!(f, "{}: {index}", printable(self.path.display()))?;
        match self.shards_rebuilt {
            0 => write!(f, "no shard is damaged"),
            1 => write!(f, "rebuilt 1 shard"),
            shards => write!(f, "rebuilt {shards} shards"),
        }
    }
}

/// Checks every byte of a cache, and rebuilds its damaged or missing shards from their sources.
///
/// It fails, and leaves the cache as it was, unless the sources give the very bytes that the index
/// names. A dataset that has already read a damaged shard must be opened again.
pub fn repair(cache: impl AsRef<Path>, options: &RepairOptions) -> Result<Repaired> {
    let (folder, progress) = (Folder::new(cache.as_ref())?, &options.progress);
    if !folder.is_cache() {
        // Fail now with the reason: taking the lock would turn the folder into a cache.
        folder.read_index()?;
    }
    let lock = Lock::acquire(&folder, progress)?;
    let copy = match current_index(&folder) {
        Ok(_) => None,
        Err(error) if matches!(error, Error::Corrupt(_)) || !folder.has(CacheFile::Index) => {
            Some(copy_of_index(&folder)?)
        }
        Err(error) => return Err(error),
    };
    // A bad sector is an error to `pread`, and a signal to a map.
    let reading = OpenOptions::default().access(Access::Pread);
    let index_bytes = copy.clone().map_or_else(|| folder.read_index(), Ok)?;
    let version = Version::open(&folder, index_bytes, &reading)?;
    version.check_writable()?;
    let provenance = match Provenance::read(&folder, version.identity) {
        Err(Error::Corrupt(damage)) => Err(damage),
        other => Ok(other?.unwrap_or_default()),
    };

    let mut done = Repaired { path: folder.path().into(), ..Repaired::default() };
    threads::install_for(progress, options.threads, || {
        let (damaged, damage) = find_damage(&version, progress)?;
        if !damaged.is_empty() {
            let records = provenance.as_ref().map_or(&[][..], |it| &it.ingests);
            let rebuilt = rebuild(&version, records, &damaged, progress)?;
            replace(&version, &damaged, &rebuilt)?;
            lock.sync()?;
        }
        (done.shards_rebuilt, done.damage) = (damaged.len(), damage);
        Ok(())
    })
    .map_err(|error| lock.explain(error))?;
    if let Some(copy) = copy {
        lock.replace_index(&copy)?;
        done.index_restored = true;
    }
    if provenance.is_err() {
        lock.remove(&folder.path_of(CacheFile::Provenance(version.identity)))?;
        let warning = "the record of the cache's sources was damaged, and has been removed; \
                       the rows are intact, and ingesting them again makes a new record";
        done.warnings.push(warning.into());
    }
    if version.digest != version.identity && Provenance::read(&folder, version.digest).is_err() {
        // An amended version's own holds only the copy of its index.
        Provenance::default().write(&folder, version.digest, &version.index)?;
        lock.sync()?;
    }
    done.warnings.extend(lock.warning());
    Ok(done)
}

/// The damaged shards, and their damage.
fn find_damage<'a>(
    version: &'a Version,
    progress: &Progress,
) -> Result<(HashSet<&'a ShardEntry>, Vec<Damage>)> {
    let (shards, found) = (&version.index.shards, version.table.verify(progress)?);
    let damaged = shards.iter().zip(&found).filter(|(_, damage)| !damage.is_empty());
    Ok((damaged.map(|(shard, _)| shard).collect(), found.concat()))
}

/// Moves these shards and their sidecars from the folder `rebuilt` into the cache.
fn replace(version: &Version, shards: &HashSet<&ShardEntry>, rebuilt: &Folder) -> Result<()> {
    let (cache, store) = (&version.folder, version.index.store);
    for file in HashSet::<_>::from_iter(shards.iter().flat_map(|shard| shard.files(store))) {
        cache.storage().rename(&rebuilt.path_of(file), &cache.path_of(file))?;
    }
    Ok(())
}
