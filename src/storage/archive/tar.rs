//! A tar file's members. `tar::Archive` would read a long name of any length into memory.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use tar::{EntryType, GnuExtSparseHeader, Header, PaxExtensions};

use super::member::{self, Add, Content};
use crate::error::{Location, Result};
use crate::storage::reader::{Reader, unreadable};

pub(super) const BLOCK_BYTES: u64 = 512;
/// The limit on each extended header: a GNU long name or PAX records.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
pub(super) const MAX_NAME_BYTES: usize = 4096;

pub(crate) const SPARSE: &str = "the tar holds it as a sparse file, which rowmap does not read; \
    unpack the tar, and pack it again without --sparse (bsdtar needs --no-read-sparse)";

/// A tar's bytes, which are read only forwards.
pub(crate) trait Input {
    fn position(&self) -> u64;

    /// Appends up to `bytes` bytes, and says whether there were as many.
    fn read(&mut self, bytes: u64, to: &mut Vec<u8>) -> Result<bool>;

    /// Passes over up to `bytes` bytes, and says whether there were as many.
    fn skip(&mut self, bytes: u64) -> Result<bool>;
}

/// A member whose content comes next in the stream.
pub(crate) struct Member {
    pub(crate) name: Vec<u8>,
    pub(crate) size: u64,
    /// `GNUSparse` also stands for the sparse forms of PAX.
    pub(crate) kind: EntryType,
    modified: u64,
    link: Vec<u8>,
}

/// A member, or the damage that was found in its place.
pub(crate) struct Entry {
    /// Where its first header begins.
    pub(crate) start: u64,
    pub(crate) member: Result<Member, String>,
}

/// The header that a block holds, if its checksum is right.
pub(crate) fn header(block: &[u8]) -> Option<&Header> {
    let header = Header::from_byte_slice(block.get(..BLOCK_BYTES as usize)?);
    let mut summed = header.clone();
    summed.set_cksum();
    (header.cksum().ok()? == summed.cksum().ok()?).then_some(header)
}

/// Reads members in order. After damage it resynchronises at the next header that it finds.
pub(crate) struct Members<I> {
    pub(crate) stream: I,
    /// No member that begins here or later is read.
    stop: u64,
    /// Where the next header is.
    next: u64,
    block: Vec<u8>,
    needs_resync: bool,
    /// Whether the last block was zeros. Those end an archive, but another may follow after `cat`.
    may_end: bool,
}

impl<I: Input> Members<I> {
    pub(crate) fn new(stream: I, stop: u64) -> Self {
        Self {
            next: stream.position(),
            stream,
            stop,
            block: Vec::new(),
            needs_resync: false,
            may_end: false,
        }
    }

    /// The next entry. Any unread content of the last one is skipped.
    pub(crate) fn next(&mut self) -> Result<Option<Entry>> {
        let (mut start, mut name, mut size, mut link) = (None, None, None, None);
        let (mut is_sparse, mut sparse_name) = (false, None);
        let problem = loop {
            self.stream.skip(self.next.saturating_sub(self.stream.position()))?;
            let at = self.stream.position();
            if at >= self.stop {
                return Ok(None);
            }
            self.block.clear();
            let is_complete = self.stream.read(BLOCK_BYTES, &mut self.block)?;
            let is_zero = self.block.iter().all(|&byte| byte == 0);
            if !is_complete && start.is_none() && (self.needs_resync || self.may_end && is_zero) {
                return Ok(None);
            } else if !is_complete {
                start.get_or_insert(at);
                break format!("the tar is cut short at byte {}", self.stream.position());
            }
            self.may_end = is_zero;
            let found = (!is_zero).then(|| header(&self.block)).flatten();
            // GNU tar leaves the size of a volume's label blank.
            let is_label = |header: &Header| header.entry_type().as_byte() == b'V';
            let sized = found.map(|it| (it, if is_label(it) { Ok(0) } else { it.entry_size() }));
            let Some((header, Ok(own_size))) = sized else {
                if start.is_none() && (is_zero || self.needs_resync) {
                    continue;
                }
                start.get_or_insert(at);
                break format!("the tar's header at byte {at} is damaged");
            };
            let (kind, start) = (header.entry_type(), *start.get_or_insert(at));
            let is_extension = b"LKVxg".contains(&kind.as_byte());
            let bytes = if is_extension { own_size } else { size.unwrap_or(own_size) };
            let padded = bytes.checked_next_multiple_of(BLOCK_BYTES).unwrap_or(u64::MAX);
            (self.next, self.needs_resync) = (self.stream.position().saturating_add(padded), false);
            if !is_extension {
                let name: Vec<u8> =
                    sparse_name.or(name).unwrap_or_else(|| header.path_bytes().into());
                if name.len() > MAX_NAME_BYTES {
                    break format!(
                        "the name of the member at byte {at} is over {MAX_NAME_BYTES} bytes long"
                    );
                }
                let link = link.or_else(|| header.link_name_bytes().map(Into::into));
                let (link, modified) = (link.unwrap_or_default(), header.mtime().unwrap_or(0));
                if kind.is_gnu_sparse() && header.as_gnu().is_some_and(|it| it.is_extended()) {
                    self.skip_sparse_map()?;
                }
                let kind = if is_sparse { EntryType::GNUSparse } else { kind };
                let member = Ok(Member { name, size: bytes, kind, modified, link });
                return Ok(Some(Entry { start, member }));
            } else if bytes > MAX_EXTENSION_BYTES {
                break format!("the extended header at byte {at} is over 1 MiB long");
            }
            self.block.clear();
            self.stream.read(bytes, &mut self.block)?;
            let text = || self.block.split(|&byte| byte == 0).next().map(Into::into);
            if kind.is_gnu_longname() {
                name = text();
            } else if kind.is_gnu_longlink() {
                link = text();
            } else if kind.is_pax_local_extensions() {
                for record in PaxExtensions::new(&self.block).flatten() {
                    match record.key_bytes() {
                        b"path" => name = Some(record.value_bytes().into()),
                        b"size" => size = record.value().ok().and_then(|it| it.parse().ok()),
                        b"linkpath" => link = Some(record.value_bytes().into()),
                        b"GNU.sparse.name" => sparse_name = Some(record.value_bytes().into()),
                        key => is_sparse |= key.starts_with(b"GNU.sparse."),
                    }
                }
            }
        };
        self.needs_resync = true;
        Ok(Some(Entry { start: start.unwrap_or(self.stream.position()), member: Err(problem) }))
    }

    /// Passes over the blocks that follow a GNU sparse header, which its size does not count.
    fn skip_sparse_map(&mut self) -> Result<()> {
        let mut block = GnuExtSparseHeader::new();
        loop {
            self.block.clear();
            self.next = self.next.saturating_add(BLOCK_BYTES);
            if !self.stream.read(BLOCK_BYTES, &mut self.block)? {
                return Ok(());
            }
            block.as_mut_bytes().copy_from_slice(&self.block);
            if !block.is_extended() {
                return Ok(());
            }
        }
    }

    /// Skips the rest of the last member, and says whether all of it was there.
    pub(crate) fn finish_member(&mut self) -> Result<bool> {
        self.needs_resync = !self.stream.skip(self.next.saturating_sub(self.stream.position()))?;
        Ok(!self.needs_resync)
    }
}

/// A tar whose members' content can be passed over without reading it.
struct Seeking<'a> {
    path: &'a Path,
    file: Reader,
}

impl Input for Seeking<'_> {
    fn position(&self) -> u64 {
        self.file.position()
    }

    fn read(&mut self, bytes: u64, to: &mut Vec<u8>) -> Result<bool> {
        to.reserve(bytes as usize);
        let read = self.file.by_ref().take(bytes).read_to_end(to);
        Ok(read.map_err(|error| unreadable(self.path, error))? as u64 == bytes)
    }

    fn skip(&mut self, bytes: u64) -> Result<bool> {
        let Some(before_last) = bytes.checked_sub(1) else { return Ok(true) };
        let last = self.position().saturating_add(before_last).min(self.file.size());
        self.file.seek(SeekFrom::Start(last)).map_err(|error| unreadable(self.path, error))?;
        self.read(1, &mut Vec::new())
    }
}

pub(super) fn list(path: &Path, file: Reader, add: &mut Add<'_>) -> Result<()> {
    let damaged =
        |problem| Location::file(path).error(format!("{problem}; copy or download it again"));
    let mut members = Members::new(Seeking { path, file }, u64::MAX);
    while let Some(entry) = members.next()? {
        let Member { name, size, kind, modified, link } = entry.member.map_err(damaged)?;
        let start = members.stream.position();
        if !members.finish_member()? {
            let name = String::from_utf8_lossy(&name);
            return Err(damaged(format!("the tar is cut short in {name:?}")));
        }
        let content = match kind {
            _ if kind.is_dir() || name.ends_with(b"/") => Content::Folder,
            EntryType::Regular | EntryType::Continuous => {
                Content::Tar { start, modified: modified as i64 }
            }
            EntryType::GNUSparse => Content::Refused(SPARSE.into()),
            EntryType::Symlink => Content::Link(link.into()),
            EntryType::Link => Content::HardLink(link.into()),
            _ => Content::Device,
        };
        add(&name, member::Member { size, content })?;
    }
    Ok(())
}
