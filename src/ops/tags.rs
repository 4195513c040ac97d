//! Making, listing and deleting a cache's tags.

use std::fmt;
use std::path::{Path, PathBuf};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::error::{Count, Error, Result, lossy_path, printable};
use crate::format::{CacheFile, Digest, Tag};
use crate::load::Dataset;
use crate::memory;
use crate::progress::Progress;
use crate::storage::Folder;
use crate::table::OpenOptions;
use crate::version::{Amending, Version, find_tag};

const JOB: &str = "a tag";
/// A view's rows are listed this many at a time.
const STEP: u64 = 1 << 20;

/// The options of [`Dataset::tag`].
#[derive(Clone, Debug, Default, Deserialize, Setters)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TagOptions {
    /// Move the name if it stands for other rows or columns, instead of failing.
    pub replace: bool,
    /// A handle through which to watch or cancel.
    #[serde(skip)]
    pub progress: Progress,
}

/// The options of [`delete_tag`].
#[derive(Clone, Debug, Default, Setters)]
#[non_exhaustive]
pub struct DeleteTagOptions {
    /// A handle through which to cancel the wait for another writer.
    pub progress: Progress,
}

/// A cache's tags. It prints as `rowmap tags` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tags {
    /// The cache's folder.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// The tags, in the byte order of their names.
    pub tags: Vec<TagInfo>,
    /// What the user should know, such as that the file system has no locks.
    pub warnings: Vec<String>,
}

/// One tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TagInfo {
    /// Its name.
    pub name: String,
    /// Its number of rows.
    pub rows: u64,
    /// Whether it was made of a view, and not of a whole version.
    pub selection: bool,
    /// The digest of its version, which the tags of one version share.
    pub version: String,
    /// Whether the cache still has that version's rows and columns.
    pub current: bool,
}

impl Tags {
    fn of(version: &Version, warning: Option<String>) -> Self {
        let current = version.untagged_digest();
        let info = |tag: &Tag| TagInfo {
            name: tag.name.clone(),
            rows: tag.rows,
            selection: tag.view.is_some(),
            version: tag.index.to_string(),
            current: tag.index == current,
        };
        let tags = version.index.amendments.tags.iter().map(info).collect();
        Self { path: version.folder.path().into(), tags, warnings: Vec::from_iter(warning) }
    }
}

/// Lists a cache's tags. This reads only its index.
pub fn tags(cache: impl AsRef<Path>) -> Result<Tags> {
    let version = Version::current(&Folder::new(cache.as_ref())?, &OpenOptions::default())?;
    Ok(Tags::of(&version, None))
}

/// Deletes a tag, and returns the others. It waits for any other writer.
///
/// What only this tag kept stays until [`gc`](crate::gc).
pub fn delete_tag(cache: impl AsRef<Path>, name: &str, options: &DeleteTagOptions) -> Result<Tags> {
    let folder = Folder::new(cache.as_ref())?;
    let amending = Amending::begin(&folder, &OpenOptions::default(), &options.progress)?;
    find_tag(&folder, &amending.current.index, name)?;
    let mut amendments = amending.current.index.amendments.clone();
    amendments.tags.retain(|tag| tag.name != name);
    let (version, warning) = amending.commit(amendments)?;
    Ok(Tags::of(&version, warning))
}

/// A tag that is yet to be committed, with the bytes of its files.
struct NewTag {
    tag: Tag,
    files: Vec<(CacheFile, Digest, Vec<u8>)>,
}

impl Dataset {
    /// Names this version of a cache, or this view's rows of it, and returns all the cache's tags.
    ///
    /// [`OpenOptions::tag`] opens those rows with all of the version's columns, whatever becomes of
    /// the cache, and [`gc`](crate::gc) keeps them. Giving the same rows the same name again changes
    /// nothing, so every rank may do it.
    pub fn tag(&self, name: &str, options: &TagOptions) -> Result<Tags> {
        Tag::check_name(name).map_err(Error::usage)?;
        options.progress.scope(|| {
            let version = self.source_version(JOB)?;
            let new = self.new_tag(name, &version)?;
            // This needs no lock, and no right to write.
            let if_done = || {
                let current = Version::current(&version.folder, &version.options).ok()?;
                new.is_in(&current).then(|| Tags::of(&current, None))
            };
            match if_done().map_or_else(|| new.commit(&version, options), Ok) {
                // Where a storage has no locks, another rank may have committed first.
                Err(error @ Error::Cache { .. }) => if_done().ok_or(error),
                tags => tags,
            }
        })
    }

    fn new_tag(&self, name: &str, version: &Version) -> Result<NewTag> {
        let bytes = version.index.sealed_without_tags(version.identity)?;
        let (index, identity) = (Digest::of(&bytes), version.identity);
        let mut sources = self.source_columns(JOB).unwrap_or_default();
        sources.dedup_by_key(|source| source.version.digest);
        for other in sources.iter().map(|it| &it.version).filter(|it| it.identity == identity) {
            if other.digest != version.digest && other.index.sealed_without_tags(identity)? != bytes
            {
                return Err(Error::usage(
                    "this view has columns from before and after some were added or dropped; open \
                     the cache again, and tag the subset of this view's source_rows",
                ));
            }
        }
        let mut files = vec![(CacheFile::TaggedIndex(index), index, bytes)];
        let (view, rows) = (self.view_identity(version), self.len());
        let mut tag = Tag { name: name.into(), index, identity, rows, start: 0, list: None, view };
        if view.is_some() {
            match self.first_of_consecutive_rows()? {
                Some(start) => tag.start = start,
                None => {
                    let bytes = self.list_of_rows(Tag::entry_bytes(version.index.rows))?;
                    let list = *tag.list.insert(Digest::of(&bytes));
                    files.push((CacheFile::TaggedRows(list), list, bytes));
                }
            }
        }
        Ok(NewTag { tag, files })
    }

    fn source_rows_by_step(&self) -> impl Iterator<Item = Result<Vec<u64>>> {
        let starts = (0..self.len()).step_by(STEP as usize);
        starts.map(|start| self.source_rows_in(start..self.len().min(start + STEP), JOB))
    }

    fn first_of_consecutive_rows(&self) -> Result<Option<u64>> {
        let start = self.source_rows_in(0..self.len().min(1), JOB)?.pop().unwrap_or(0);
        let mut expected = start..;
        for rows in self.source_rows_by_step() {
            if !rows?.into_iter().all(|row| Some(row) == expected.next()) {
                return Ok(None);
            }
        }
        Ok(Some(start))
    }

    fn list_of_rows(&self, entry_bytes: usize) -> Result<Vec<u8>> {
        let what = format!("a tag's list of {}", Count(self.len(), "row"));
        let mut bytes = memory::list(self.len() * entry_bytes as u64, what, "tag fewer")?;
        for rows in self.source_rows_by_step() {
            rows?.iter().for_each(|row| bytes.extend_from_slice(&row.to_le_bytes()[..entry_bytes]));
        }
        Ok(bytes)
    }
}

impl NewTag {
    /// How what `other` stands for differs, if it does. Two ways to the same rows are alike.
    fn difference(&self, other: &Tag) -> Option<&'static str> {
        let rows = |tag: &Tag| (tag.identity, tag.rows, tag.start, tag.list);
        if rows(&self.tag) != rows(other) {
            return Some("other rows");
        }
        (self.tag.index != other.index).then_some("these rows with other added columns")
    }

    /// Whether `current` already has it, with sound files.
    fn is_in(&self, current: &Version) -> bool {
        let Version { folder, index, .. } = current;
        find_tag(folder, index, &self.tag.name).is_ok_and(|it| self.difference(it).is_none())
            && self.files.iter().all(|(file, digest, bytes)| {
                folder.read_named(*file, *digest, bytes.len() as u64).is_ok()
            })
    }

    fn commit(&self, version: &Version, options: &TagOptions) -> Result<Tags> {
        let amending = Amending::begin(&version.folder, &version.options, &options.progress)?;
        version.check_writable()?;
        let (folder, name) = (&amending.lock.folder, &self.tag.name);
        let mut amendments = amending.current.index.amendments.clone();
        match amendments.tags.binary_search_by(|tag| tag.name.cmp(name)) {
            Err(at) => amendments.tags.insert(at, self.tag.clone()),
            Ok(at) => match self.difference(&amendments.tags[at]) {
                None => {}
                Some(_) if options.replace => amendments.tags[at] = self.tag.clone(),
                Some(what) => {
                    let problem = format!(
                        "the tag {name:?} already stands for {what}; choose another name, or move \
                         it with replace=True or --replace"
                    );
                    return Err(Error::cache(folder.path(), problem));
                }
            },
        }
        let listed = folder.listed()?;
        let is_lost = |file| {
            matches!(file, CacheFile::Shard(..) | CacheFile::Sidecar(_)) && !listed.has(file)
        };
        if folder.job(|| Ok(version.files().any(is_lost)))? {
            let problem = match amending.current.untagged_digest() == version.untagged_digest() {
                true => "some of its shards are missing; run `rowmap repair` first",
                false => {
                    "the version that this dataset opened has since been removed; open it again"
                }
            };
            return Err(Error::cache(folder.path(), problem));
        }
        for (file, _, bytes) in &self.files {
            folder.put(*file, bytes).map_err(|error| amending.lock.explain(error))?;
        }
        let (committed, warning) = amending.commit(amendments)?;
        Ok(Tags::of(&committed, warning))
    }
}

impl fmt::Display for TagInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, width) = (printable(&self.name), f.width().unwrap_or(0));
        let which = if self.selection { "a selection from" } else { "all of" };
        let age = if self.current { "the current" } else { "an earlier" };
        let rows = Count(self.rows, "row");
        write!(f, "{name:width$}  {rows}, {which} {age} version ({:.8})", self.version)
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(width) = self.tags.iter().map(|tag| printable(&tag.name).chars().count()).max()
        else {
            return write!(f, "{} has no tags", printable(self.path.display()));
        };
        let lines = Vec::from_iter(self.tags.iter().map(|tag| format!("{tag:width$}")));
        f.write_str(&lines.join("\n"))
    }
}
