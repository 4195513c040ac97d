//! A source's file, and what is kept in order to know it again.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Pinned, Standing};
use crate::any_path;
use crate::error::{Location, Result};
use crate::format::{CacheFile, Digest, Index, MAX_INDEX_BYTES};
use crate::storage::{self, FileKind, Reader, Splices, Stat};

/// Stays with a file through links, renames and mounts. An inode's number alone would not do,
/// since a removed file's is given to the next, and some file systems make theirs up at each mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    inode: u64,
    created: (i64, i64),
}

impl FileId {
    pub(crate) fn of(stat: &Stat) -> Option<Self> {
        // Where times are whole seconds, as in an image of a disk, many files share them.
        Some(Self { inode: stat.inode?.1, created: stat.created.filter(|time| time.1 != 0)? })
    }
}

/// A file as it was when it was listed. It may be a member of an archive, whose path then leads
/// through the archive's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    /// Absolute.
    #[serde(with = "any_path")]
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    pub(crate) modified: (i64, i64),
    /// As in [`Stat`]: an edit that restores the modification time still changes this.
    pub(crate) changed: (i64, i64),
    /// How many parts of its path lie below the folder that was given; 0 if it was named itself.
    pub(crate) depth: usize,
    /// Release 1 recorded none, and some file systems have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<FileId>,
    /// The digest of its bytes, where that has been taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) digest: Option<Digest>,
    /// As in [`Stat`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) crc: Option<u32>,
    /// It is a broken link, a FIFO or the like, which cannot be read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_irregular: bool,
    /// Release 1 recorded none.
    #[serde(default, skip_serializing_if = "Standing::is_data")]
    pub(crate) standing: Standing,
    /// It is the index of a cache that has tags. Its size and digest are as without those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_tags: bool,
    /// The open dataset whose index it is.
    #[serde(skip)]
    pub(crate) pinned: Option<Pinned>,
    /// The bytes that a spool's file leaves out. Its size counts them.
    #[serde(skip)]
    pub(crate) splices: Option<Arc<Splices>>,
}

impl SourceFile {
    /// Whether its tool's own list of files lacks it.
    pub(crate) fn is_unlisted(&self) -> bool {
        self.standing == Standing::Unlisted
    }

    pub(crate) fn stat(path: &Path) -> Result<Self> {
        Self::new(&storage::absolute(path)?, storage::stat(path)?, 0)
    }

    pub(super) fn new(path: &Path, stat: Stat, depth: usize) -> Result<Self> {
        if stat.kind != FileKind::File {
            let problem = "a source is read more than once, so it must be a regular file";
            return Err(Location::file(path).error(problem));
        }
        let (Stat { size, modified, changed, crc, .. }, id) = (stat, FileId::of(&stat));
        // An object is known by its ETag, so one that is put again with the same bytes is unchanged.
        // A tar's member keeps its own time, which has a fraction.
        let is_object = storage::is_url(path) && changed.0 == 0 && modified.1 == 0;
        let modified = if is_object { changed } else { modified };
        let file =
            Self { path: path.into(), size, modified, changed, depth, id, crc, ..Self::default() };
        Ok(match file.untagged_index() {
            Some(bytes) => Self {
                size: bytes.len() as u64,
                digest: Some(Digest::of(&bytes)),
                has_tags: true,
                ..file
            },
            None => file,
        })
    }

    /// What it would hold with no tags, if it is the index of a cache that has some. It is known by
    /// that, since a tag changes no row.
    fn untagged_index(&self) -> Option<Vec<u8>> {
        if self.path.extension()? != "index" || self.size > MAX_INDEX_BYTES {
            return None;
        }
        let bytes = self.cache().and_then(|_| self.bytes().ok())?;
        memchr::memmem::find(&bytes, b"\"tags\"")?;
        let index = Index::parse(&bytes, &self.path).ok()?;
        index.amendments.tags.first()?;
        index.sealed_without_tags(index.identity?).ok()
    }

    /// Puts back the bytes that it leaves out, for all that read it.
    pub(crate) fn splice(&mut self, splices: &Arc<Splices>) {
        self.size += splices.bytes();
        self.splices = Some(splices.clone());
    }

    /// Reads its bytes as they are, with no compression undone.
    pub(super) fn reader(&self) -> Result<Reader> {
        let stored = Reader::open(&self.path)?;
        Ok(self.splices.iter().cloned().fold(stored, Reader::spliced))
    }

    pub(super) fn irregular(path: &Path, depth: usize) -> Self {
        Self { path: path.into(), depth, is_irregular: true, ..Self::default() }
    }

    /// The index of an open dataset. It has times only if it is still the file at its path.
    pub(super) fn of_dataset(pinned: &Pinned) -> Self {
        let version = pinned.version();
        let bytes = version.untagged_index().unwrap_or_else(|_| version.index_bytes.clone());
        let (size, digest) = (bytes.len(), Digest::of(&bytes));
        let path = CacheFile::Index.path(&pinned.location());
        let current = Self::stat(&path).ok();
        let current = current.filter(|file| file.hash().is_ok_and(|it| it == digest));
        let file = current.unwrap_or(Self { path, size: size as u64, ..Self::default() });
        Self { digest: Some(digest), pinned: Some(pinned.clone()), ..file }
    }

    /// Whether it lies in an object store, and has its ETag in place of times.
    pub(crate) fn is_known_by_tag(&self) -> bool {
        self.is_object() && self.changed.1 != 0
    }

    /// Whether its server gives neither an ETag nor a time, so that only its bytes show a change.
    pub(crate) fn is_undated(&self) -> bool {
        self.is_object() && self.changed.1 == 0 && self.pinned.is_none()
    }

    fn is_object(&self) -> bool {
        self.modified == self.changed && self.changed.0 == 0 && storage::is_url(&self.path)
    }

    /// Whether another file is unlikely to have its `changed`. A web server's ETag is often made of
    /// a size and whole seconds.
    pub(crate) fn has_fine_time(&self) -> bool {
        self.changed.1 != 0 && !["http:", "https:"].iter().any(|it| self.path.starts_with(it))
    }

    /// Whether it is an open dataset's earlier index, which no other process can find.
    pub(crate) fn is_replaced_index(&self) -> bool {
        self.pinned.is_some() && self.changed == (0, 0)
    }

    /// Fails with the reason why an irregular file cannot be read.
    pub(super) fn check_regular(&self) -> Result<()> {
        if !self.is_irregular {
            return Ok(());
        } else if storage::stat(&self.path)?.kind != FileKind::Folder {
            Self::stat(&self.path)?;
        }
        Err(self.at().error("it is a link to a folder that holds it; remove it, or name the files"))
    }

    /// Whether the two have one size and the same times, and nothing says that they are two files.
    pub(crate) fn has_stat_of(&self, other: &Self) -> bool {
        (self.size, self.modified, self.changed) == (other.size, other.modified, other.changed)
            && self.crc == other.crc
            && self.id.zip(other.id).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Whether the file is still as it was. Fails if it is gone.
    pub(crate) fn is_unchanged(&self) -> Result<bool> {
        if self.is_irregular {
            return Ok(Self::stat(&self.path).is_err());
        }
        if self.pinned.is_some() {
            return Ok(true);
        }
        let mut now = Self::stat(&self.path)?;
        self.splices.iter().for_each(|splices| now.splice(splices));
        Ok(self.has_stat_of(&now))
    }

    /// Fails unless what was read of it since it was listed came from the file that was listed.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if self.is_unchanged()? {
            return Ok(());
        }
        Err(self.at().error("it changed while it was being read; run the ingest again"))
    }

    /// The digest of its bytes, as they were when it was listed.
    pub(crate) fn hash(&self) -> Result<Digest> {
        if let Some(digest) = self.digest {
            return Ok(digest);
        }
        self.check_regular()?;
        let mut hasher = blake3::Hasher::new();
        let capacity = self.size.clamp(512, 1 << 20) as usize;
        let mut file = io::BufReader::with_capacity(capacity, self.reader()?);
        io::copy(&mut file, &mut hasher).map_err(|error| storage::unreadable(&self.path, error))?;
        self.check_unchanged()?;
        Ok(hasher.finalize().into())
    }

    /// Its bytes as they are, with no compression undone.
    pub(super) fn bytes(&self) -> Result<Vec<u8>> {
        self.check_regular()?;
        let mut bytes = Vec::with_capacity(self.size as usize);
        let read = self.reader()?.take(self.size).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|error| storage::unreadable(&self.path, error))
    }

    /// Its name in lower case, without the extension of a compression.
    pub(crate) fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let extensions = [".gz", ".gzip", ".zst", ".zstd", ".bz2", ".bzip2", ".xz"];
        let bare = extensions.iter().find_map(|end| name.strip_suffix(end));
        bare.unwrap_or(&name).into()
    }

    /// The file of the same name, with this extension in place of its own.
    pub(super) fn sibling(&self, extension: &str) -> Option<Self> {
        let named = |extension: &str| Self::stat(&self.path.with_extension(extension)).ok();
        named(extension).or_else(|| named(&extension.to_uppercase()))
    }

    /// The last `parts` of its path.
    pub(crate) fn tail(&self, parts: usize) -> PathBuf {
        self.path.iter().skip(self.path.iter().count().saturating_sub(parts)).collect()
    }

    /// The folder that was given, or its own if it was named itself.
    pub(crate) fn given_folder(&self) -> &Path {
        self.path.ancestors().nth(self.depth.max(1)).unwrap_or(&self.path)
    }

    /// The cache whose index it is.
    pub(crate) fn cache(&self) -> Option<&Path> {
        self.path.parent().filter(|folder| CacheFile::Index.path(folder) == self.path)
    }

    pub(crate) fn at(&self) -> Location {
        Location::file(&self.path)
    }
}
