//! An archive's members by name, as unpacking it would leave them.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::inflate::Inflate;
use super::member::{Content, Member, Slice};
use super::saved::SavedIndex;
use super::seekable::{self, MAX_CACHE_BYTES, Seekable, Stream};
use super::{tar, zip};
use crate::any_path::from_bytes;
use crate::error::{Count, Location, Result};
use crate::progress;
use crate::storage::backend::{FileKind, Stat};
use crate::storage::compression::Compression;
use crate::storage::reader::{Reader, unreadable};

const MAX_MEMBERS: usize = 1 << 24;
/// The most folders that may lie above a member.
const MAX_DEPTH: usize = 256;
/// The most links that are followed from one.
const MAX_LINKS: usize = 8;
/// A gzipped tar's members are read in any order, so it starts with many checkpoints: 21 MiB.
const TAR_CHECKPOINTS: usize = 512;
/// How often reading a tar in the order of its names may have to decompress it from the start.
const MAX_RESTARTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArchiveKind {
    Zip,
    Tar,
}

impl ArchiveKind {
    pub(super) fn of(file: &Reader) -> io::Result<Option<Self>> {
        let (mut input, mut head) = (BufReader::new(file.starting_at(0)), Vec::new());
        if zip::begins(input.fill_buf()?) {
            return Ok(Some(Self::Zip));
        }
        match Compression::of(input.buffer()) {
            Some(compression) => {
                compression.decoder(input)?.take(tar::BLOCK_BYTES).read_to_end(&mut head)?
            }
            None => input.take(tar::BLOCK_BYTES).read_to_end(&mut head)?,
        };
        Ok(tar::header(&head).map(|_| Self::Tar))
    }
}

/// What a walk through an archive finds.
#[derive(Default)]
pub(super) struct Contents {
    /// A name has `/` between its parts. A folder need have no entry; one that has ends with `/`.
    pub(super) members: BTreeMap<Box<[u8]>, Member>,
    /// How many members replaced an earlier one of their name, and the first of those names.
    pub(super) repeated: Option<(usize, Vec<u8>)>,
}

pub(super) struct Archive {
    pub(super) path: PathBuf,
    stat: Stat,
    /// What lies around a tar.
    compression: Option<Compression>,
    contents: Contents,
    /// The folder that holds all else, if there is one.
    top: Option<Vec<u8>>,
    /// The streams that are being decompressed: a tar's own, or a zip's members by their offsets.
    streams: Mutex<HashMap<u64, Weak<Seekable>>>,
}

fn parts(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// A name without `..` or a leading `/`, which is how unpacking keeps a member in its folder.
fn normalised(name: &[u8]) -> Vec<u8> {
    Vec::from_iter(parts(name).filter(|part| *part != b"..")).join(&b'/')
}

/// How the names of a folder's members begin.
fn prefix(folder: &[u8]) -> Vec<u8> {
    if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() }
}

/// The name that the link `name` leads to, unless that is outside the archive.
fn link_target(name: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    let mut path = Vec::from_iter(parts(name));
    path.pop().filter(|_| !target.starts_with(b"/"))?;
    for part in parts(target) {
        match part {
            b".." => drop(path.pop()?),
            part => path.push(part),
        }
    }
    Some(path.join(&b'/'))
}

/// How often members at these offsets, in turn, lie further back than a stream's cache reaches.
fn restarts(offsets: impl Iterator<Item = u64>) -> usize {
    let mut furthest = 0;
    let is_restart = |&offset: &u64| {
        let is_behind = offset.saturating_add(MAX_CACHE_BYTES) < furthest;
        furthest = if is_behind { offset } else { furthest.max(offset) };
        is_behind
    };
    offsets.filter(is_restart).count()
}

impl Archive {
    /// Lists the members of `file`. `None` if it is no archive. If it is a compressed tar, `saved` is
    /// asked for them first.
    pub(super) fn read(
        path: &Path,
        stat: Stat,
        file: Reader,
        saved: impl FnOnce() -> Option<Contents>,
    ) -> Result<Option<Self>> {
        let failed = |error| unreadable(path, error);
        let Some(kind) = ArchiveKind::of(&file).map_err(failed)? else { return Ok(None) };
        let compression = Compression::of(BufReader::new(file.clone()).fill_buf().map_err(failed)?);
        let (contents, top, streams) = Default::default();
        let mut archive = Self { path: path.into(), stat, compression, contents, top, streams };
        if let Some(contents) = compression.and_then(|_| saved()) {
            archive.contents = contents;
        } else {
            let file = archive.decompressed(file);
            let add = &mut |name: &[u8], member| archive.add(name, member);
            match kind {
                ArchiveKind::Zip => zip::list(path, file, add)?,
                ArchiveKind::Tar => tar::list(path, file, add)?,
            }
            archive.check()?;
        }
        let mut entries = archive.entries(b"");
        entries.retain(|(name, _)| !name.starts_with(b"."));
        archive.top = match entries[..] {
            [(name, FileKind::Folder)] => Some(name.into()),
            _ => None,
        };
        Ok(Some(archive))
    }

    fn add(&mut self, name: &[u8], mut member: Member) -> Result<()> {
        progress::check()?;
        let (mut name, at) = (normalised(name), || Location::file(&self.path));
        if self.contents.members.len() == MAX_MEMBERS {
            return Err(at().error(format!(
                "it has more than the limit of {MAX_MEMBERS} members; unpack it, and give the folder"
            )));
        } else if name.len() > tar::MAX_NAME_BYTES
            || parts(&name).count() > MAX_DEPTH
            || name.contains(&0)
        {
            return Err(at().error(format!(
                "a member's name has a NUL, over {} bytes or over {MAX_DEPTH} parts; pack it again \
                 under another",
                tar::MAX_NAME_BYTES
            )));
        } else if name.is_empty()
            || parts(&name).any(|it| it == b"__MACOSX" || it.starts_with(b"._"))
        {
            return Ok(());
        }
        match &member.content {
            Content::Folder => name.push(b'/'),
            Content::HardLink(target) => {
                member =
                    self.contents.members.get(&normalised(target)[..]).cloned().unwrap_or(member);
            }
            _ => {}
        }
        if self.contents.members.insert(name.clone().into(), member).is_some()
            && !name.ends_with(b"/")
        {
            self.contents.repeated.get_or_insert((0, name)).0 += 1;
        }
        Ok(())
    }

    /// Fails if the members make no folder, or cannot be read in about linear time.
    fn check(&self) -> Result<()> {
        let at = Location::file(&self.path);
        if let Some(name) = self.contents.members.keys().find(|name| self.has_folder(name)) {
            let name = String::from_utf8_lossy(name);
            return Err(at.error(format!(
                "{name:?} is both a file and a folder in it; pack it again without one of them"
            )));
        }
        let offsets = self.contents.members.values().filter_map(|member| match member.content {
            Content::Tar { start, .. } => Some(start),
            _ => None,
        });
        match self.compression.filter(|&it| it != Compression::Gzip).map(Compression::tool) {
            Some(tool) if restarts(offsets) > MAX_RESTARTS => Err(at.error(format!(
                "it holds over 1 GiB that is not in the order of its names, and {tool} is read only \
                 from the start; run `{tool} -dk` on it, and give the plain tar"
            ))),
            _ => Ok(()),
        }
    }

    /// Its index, if that is costly to make again.
    pub(super) fn saved_index(&self) -> Option<SavedIndex> {
        self.compression.and_then(|_| SavedIndex::new(&self.path, self.stat, &self.contents))
    }

    pub(super) fn warning(&self) -> Option<String> {
        let (count, name) = self.contents.repeated.as_ref()?;
        Some(format!(
            "{} has {} whose name an earlier one has, such as {:?}; as in unpacking, the last of \
             each name is read",
            self.path.display(),
            Count(*count, "member"),
            String::from_utf8_lossy(name)
        ))
    }

    /// The first name from `start` on that begins with `prefix`.
    fn first(&self, prefix: &[u8], start: &[u8]) -> Option<(&[u8], &Member)> {
        let bounds = (std::ops::Bound::Included(start), std::ops::Bound::Unbounded);
        let (name, member) = self.contents.members.range::<[u8], _>(bounds).next()?;
        Some((name.strip_prefix(prefix)?, member))
    }

    pub(super) fn has_folder(&self, name: &[u8]) -> bool {
        let prefix = prefix(name);
        name.is_empty() || self.first(&prefix, &prefix).is_some()
    }

    /// The name of `part` in `folder`. A path may leave out the folder that holds all else.
    pub(super) fn child(&self, folder: &[u8], part: &[u8]) -> Vec<u8> {
        let top = self.top.as_deref().filter(|&top| folder.is_empty() && top != part);
        [&prefix(top.unwrap_or(folder)), part].concat()
    }

    pub(super) fn path_of(&self, name: &[u8]) -> PathBuf {
        self.path.join(from_bytes(name.into()))
    }

    fn entries(&self, folder: &[u8]) -> Vec<(&[u8], FileKind)> {
        let (prefix, mut entries) = (prefix(folder), Vec::new());
        let mut start = [&prefix, &b"\0"[..]].concat();
        while let Some((rest, member)) = self.first(&prefix, &start) {
            // `0` is the byte after `/`, so that passes over all that a subfolder holds.
            let (name, kind, after) = match (memchr::memchr(b'/', rest), &member.content) {
                (Some(end), _) => (&rest[..end], FileKind::Folder, b"0"),
                (None, Content::Tar { .. } | Content::Zip(_)) => (rest, FileKind::File, b"\0"),
                (None, _) => (rest, FileKind::Other, b"\0"),
            };
            start = [&prefix, name, after].concat();
            entries.push((name, kind));
        }
        entries
    }

    /// The entries of `folder`, which was reached by `path`.
    pub(super) fn list(&self, folder: &[u8], path: &Path) -> Vec<(PathBuf, FileKind)> {
        let entry = |(name, kind): (&[u8], _)| (path.join(from_bytes(name.into())), kind);
        self.entries(folder).into_iter().map(entry).collect()
    }

    /// The entries of the folder that it stands for: the one that holds all else, or its own.
    pub(super) fn list_top(&self, path: &Path) -> Vec<(PathBuf, FileKind)> {
        match &self.top {
            Some(top) => self.list(top, &path.join(from_bytes(top.clone()))),
            None => self.list(b"", path),
        }
    }

    /// The member of this name or, if that is a link to a member, what it leads to.
    fn follow<'a>(&'a self, name: &[u8]) -> Option<(&'a [u8], &'a Member)> {
        let mut found = self.contents.members.get_key_value(name)?;
        for _ in 0..MAX_LINKS {
            let Content::Link(target) = &found.1.content else { break };
            let target = link_target(found.0, target);
            found =
                target.and_then(|it| self.contents.members.get_key_value(&it[..])).unwrap_or(found);
        }
        Some((found.0, found.1))
    }

    fn describe(&self, name: &[u8], kind: FileKind) -> Stat {
        // A member is the same file for as long as its archive is, and it keeps its name.
        let number = u64::from_le_bytes(blake3::hash(name).as_bytes().as_chunks().0[0]);
        let inode = self.stat.inode.map(|(device, inode)| (device, inode.rotate_left(1) ^ number));
        Stat { kind, size: 0, inode, crc: None, ..self.stat }
    }

    pub(super) fn stat_of_file(&self, name: &[u8]) -> Option<Stat> {
        let (name, member) = self.follow(name)?;
        let stat = Stat { size: member.size, ..self.describe(name, FileKind::File) };
        match &member.content {
            // A time with no fraction would be taken for that of a coarse clock, and waited for.
            Content::Tar { modified, .. } => Some(Stat { modified: (*modified, 1), ..stat }),
            Content::Zip(packed) => Some(Stat { crc: Some(packed.crc), ..stat }),
            Content::Refused(_) => Some(stat),
            _ => None,
        }
    }

    pub(super) fn stat(&self, name: &[u8]) -> Result<Option<Stat>> {
        match self.stat_of_file(name) {
            None if self.contents.members.contains_key(name) => {
                Err(Location::file(&self.path_of(name)).error(
                    "it is a device, or a link that leads to no file in its archive; unpack the \
                     archive, and give the folder",
                ))
            }
            None => Ok(self.has_folder(name).then(|| self.describe(name, FileKind::Folder))),
            stat => Ok(stat),
        }
    }

    /// The stream that has this key, which all its readers share.
    fn shared(&self, key: u64, new: impl FnOnce() -> Seekable) -> Arc<Seekable> {
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        let stream = streams.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| new().into());
        streams.insert(key, Arc::downgrade(&stream));
        seekable::retain(&stream);
        stream
    }

    /// The archive's `file`, without any compression around it.
    fn decompressed(&self, file: Reader) -> Reader {
        let Some(compression) = self.compression else { return file };
        let start = move || -> io::Result<Box<dyn Stream>> {
            Ok(match compression {
                Compression::Gzip => Box::new(Inflate::gzip(file.clone())),
                other => Box::new(other.decoder(BufReader::new(file.clone()))?),
            })
        };
        // Its length is not known until it has been read.
        let stream = self.shared(0, || Seekable::new(start, u64::MAX, TAR_CHECKPOINTS));
        Slice::of_stream(stream, u64::MAX)
    }

    /// Opens a member, given the archive's `file`.
    pub(super) fn open(&self, name: &[u8], file: Reader) -> Result<Option<Reader>> {
        let Some((_, member)) = self.follow(name) else { return Ok(None) };
        let (size, path) = (member.size, || self.path_of(name));
        Ok(Some(match &member.content {
            Content::Tar { start, .. } => Slice::of(self.decompressed(file), *start, size),
            Content::Zip(packed) => {
                let stream = packed.open(file, size).map_err(|error| unreadable(&path(), error))?;
                let is_small = size <= zip::UNSHARED_BYTES;
                let stream =
                    if is_small { stream.into() } else { self.shared(packed.header, || stream) };
                Slice::of_stream(stream, size)
            }
            Content::Refused(problem) => return Err(Location::file(&path()).error(problem)),
            _ => return self.stat(name).map(|_| None),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_that_the_cache_has_lost_restarts_a_stream() {
        let count = |gib: &[u64]| restarts(gib.iter().map(|gib| gib * MAX_CACHE_BYTES));
        assert_eq!(count(&[0, 1, 2, 3, 9]), 0);
        assert_eq!(count(&[1, 0, 3, 2, 4]), 0);
        assert_eq!(count(&[5, 0, 1, 9, 2]), 2);
    }
}
