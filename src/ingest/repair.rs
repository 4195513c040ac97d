//! Making a cache's damaged files again, byte for byte.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::categories;
use super::index_copy::copy_of_index;
use super::provenance::Provenance;
use super::rebuild::rebuild;
use super::repair_tags::mend_tags;
use crate::error::{Count, Damage, Error, Result, lossy_path, printable};
use crate::format::{CacheFile, Group, Index, ShardEntry};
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
    /// Give up the damaged shards of added columns, which no source can rebuild. Their rows become
    /// null, so that adding the columns again under their key computes only those.
    pub discard: bool,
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
    /// How many vocabularies were.
    pub vocabularies_rebuilt: usize,
    /// Whether the index was restored from its copy.
    pub index_restored: bool,
    /// How many indexes of tagged versions were.
    pub tags_restored: usize,
    /// How many rows of added columns were given up.
    pub rows_discarded: u64,
    /// The damage that the shards had.
    pub damage: Vec<Damage>,
    /// What the user should know, such as that the record of the sources was lost.
    pub warnings: Vec<String>,
}

impl fmt::Display for Repaired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = if self.index_restored { "restored the index; " } else { "" };
        write!(f, "{}: {index}", printable(self.path.display()))?;
        if self.tags_restored > 0 {
            write!(f, "restored {}; ", Count(self.tags_restored, "tagged version"))?;
        }
        if self.vocabularies_rebuilt > 0 {
            write!(f, "rebuilt {}; ", Count(self.vocabularies_rebuilt, "vocabulary file"))?;
        }
        match self.shards_rebuilt {
            0 if self.rows_discarded == 0 => write!(f, "no shard is damaged")?,
            shards => write!(f, "rebuilt {}", Count(shards, "shard"))?,
        }
        if self.rows_discarded > 0 {
            write!(f, ", and discarded {} of added columns", Count(self.rows_discarded, "row"))?;
        }
        Ok(())
    }
}

/// Checks every byte of a cache, and rebuilds its damaged or missing shards from their sources.
///
/// It fails, and leaves the cache as it was, unless the sources give the very bytes that the index
/// names. A dataset that has already read a damaged shard must be opened again.
///
/// What only tags keep is mended last, so a tag that is beyond repair fails the call but does not
/// hold up the current version.
pub fn repair(cache: impl AsRef<Path>, options: &RepairOptions) -> Result<Repaired> {
    let folder = Folder::new(cache.as_ref())?;
    folder.job(|| repair_folder(folder.clone(), options))
}

fn repair_folder(folder: Folder, options: &RepairOptions) -> Result<Repaired> {
    let progress = &options.progress;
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
    let mended = threads::install_for(progress, options.threads, || {
        let mended = mend_groups(&version, options, &mut done)?;
        let (damaged, mut damage) = find_damage(&version, progress)?;
        let records = provenance.as_ref().map_or(&[][..], |it| &it.ingests);
        // Shards are made with the vocabularies, so these come first.
        let vocabularies = categories::mend(&version, records, progress)?;
        done.vocabularies_rebuilt += vocabularies.len();
        damage.extend(vocabularies);
        if !damaged.is_empty() {
            let rebuilt = rebuild(&version, records, &damaged, progress)?;
            replace(&version, &damaged, &rebuilt)?;
        }
        if !damage.is_empty() {
            lock.sync()?;
        }
        done.shards_rebuilt += damaged.len();
        done.damage.splice(0..0, damage);
        Ok(mended)
    })
    .map_err(|error| lock.explain(error))?;
    done.index_restored = copy.is_some();
    if let Some(groups) = mended {
        let mut index = Index::clone(&version.index);
        index.amendments.groups = groups;
        if lock.commit_as(index, version.identity)? != version.index_bytes && copy.is_some() {
            lock.remove(&folder.path_of(CacheFile::Provenance(version.digest)))?;
        }
    } else {
        copy.map_or(Ok(()), |copy| lock.replace_index(&copy))?;
        // An amended version's own provenance holds only the copy of its index.
        if version.digest != version.identity && Provenance::read(&folder, version.digest).is_err()
        {
            Provenance::default().write(&folder, version.digest, &version.index)?;
            lock.sync()?;
        }
    }
    if provenance.is_err() {
        lock.remove(&folder.path_of(CacheFile::Provenance(version.identity)))?;
        let warning = "the record of the cache's sources was damaged, and has been removed; \
                       the rows are intact, and ingesting them again makes a new record";
        done.warnings.push(warning.into());
    }
    if !version.index.amendments.tags.is_empty() {
        let current = Version::current(&folder, &reading)?;
        let mend = || mend_tags(&lock, &current, progress, &mut done);
        threads::install_for(progress, options.threads, mend).map_err(|it| lock.explain(it))?;
    }
    done.warnings.extend(lock.warning());
    Ok(done)
}

/// The groups of added columns without their damaged shards, if there are any. The commit writes a
/// null row again, but values come from a program, so they are given up only if that was asked.
fn mend_groups(
    version: &Version,
    options: &RepairOptions,
    done: &mut Repaired,
) -> Result<Option<Vec<Group>>> {
    let mut groups = version.index.amendments.groups.clone();
    for (group, added) in groups.iter_mut().zip(&version.added) {
        let (lost, damage): (HashSet<_>, Vec<_>) =
            added.verify(&options.progress)?.into_iter().collect();
        done.shards_rebuilt += usize::from(group.null.as_ref().is_some_and(|it| lost.contains(it)));
        let rows = group.discard(|shard| lost.contains(shard));
        if rows > 0 {
            let names = group.live_columns().map(|(_, column)| format!("{:?}", column.name));
            let (rows, names) = (Count(rows, "row"), Vec::from_iter(names).join(", "));
            if !options.discard {
                let problem = format!(
                    "the shards of {rows} of {names} are damaged, and no source gives back what was \
                     added; repair with --discard, which makes them null, and call add_columns again"
                );
                return Err(Error::cache(version.folder.path(), problem));
            }
            let verb = rows.agree("is", "are");
            done.warnings
                .push(format!("{rows} of {names} {verb} null until add_columns is called again"));
        }
        done.rows_discarded += rows;
        done.damage.extend(damage.concat());
    }
    Ok((!done.damage.is_empty()).then_some(groups))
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
pub(super) fn replace(
    version: &Version,
    shards: &HashSet<&ShardEntry>,
    rebuilt: &Folder,
) -> Result<()> {
    let (cache, store) = (&version.folder, version.index.store);
    for file in HashSet::<_>::from_iter(shards.iter().flat_map(|shard| shard.files(store))) {
        cache.storage().rename(&rebuilt.path_of(file), &cache.path_of(file))?;
    }
    Ok(())
}
