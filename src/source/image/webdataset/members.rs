//! A tar file's members. `tar::Archive` would read a long name of any length into memory.

use tar::{EntryType, Header, PaxExtensions};

use crate::error::Result;
use crate::source::image::stream::Stream;

const BLOCK_BYTES: u64 = 512;
/// The limit on each extended header: a GNU long name or PAX records.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 4096;

/// A member whose content comes next in the stream.
pub(super) struct Member {
    pub(super) name: Vec<u8>,
    pub(super) size: u64,
    pub(super) kind: EntryType,
}

/// A member, or the damage that was found in its place.
pub(super) struct Entry {
    /// Where its first header begins.
    pub(super) start: u64,
    pub(super) member: Result<Member, String>,
}

/// The header that a block holds, if its checksum is right.
pub(super) fn header(block: &[u8]) -> Option<&Header> {
    let header = Header::from_byte_slice(block.get(..BLOCK_BYTES as usize)?);
    let mut summed = header.clone();
    summed.set_cksum();
    (header.cksum().ok()? == summed.cksum().ok()?).then_some(header)
}

/// Reads members in order. After damage it resynchronises at the next header that it finds.
pub(super) struct Members<'a> {
    pub(super) stream: Stream<'a>,
    /// Where the next header is.
    next: u64,
    block: Vec<u8>,
    needs_resync: bool,
    /// Whether the last block was zeros. Those end an archive, but another may follow after `cat`.
    may_end: bool,
}

impl<'a> Members<'a> {
    pub(super) fn new(stream: Stream<'a>) -> Self {
        Self {
            next: stream.position,
            stream,
            block: Vec::new(),
            needs_resync: false,
            may_end: false,
        }
    }

    /// The next entry. Any unread content of the last one is skipped.
    pub(super) fn next(&mut self) -> Result<Option<Entry>> {
        let (mut start, mut name, mut size) = (None, None, None);
        let problem = loop {
            self.stream.skip(self.next.saturating_sub(self.stream.position))?;
            let at = self.stream.position;
            if at >= self.stream.stop {
                return Ok(None);
            }
            self.block.clear();
            let is_complete = self.stream.read(BLOCK_BYTES, &mut self.block)?;
            let is_zero = self.block.iter().all(|&byte| byte == 0);
            if !is_complete && start.is_none() && (self.needs_resync || self.may_end && is_zero) {
                return Ok(None);
            } else if !is_complete {
                start.get_or_insert(at);
                break format!("the tar is cut short at byte {}", self.stream.position);
            }
            self.may_end = is_zero;
            let found = (!is_zero).then(|| header(&self.block)).flatten();
            let Some((header, Ok(own_size))) = found.map(|it| (it, it.entry_size())) else {
                if start.is_none() && (is_zero || self.needs_resync) {
                    continue;
                }
                start.get_or_insert(at);
                break format!("the tar's header at byte {at} is damaged");
            };
            let (kind, start) = (header.entry_type(), *start.get_or_insert(at));
            let is_extension = b"LKxg".contains(&kind.as_byte());
            let bytes = if is_extension { own_size } else { size.unwrap_or(own_size) };
            let padded = bytes.checked_next_multiple_of(BLOCK_BYTES).unwrap_or(u64::MAX);
            (self.next, self.needs_resync) = (self.stream.position.saturating_add(padded), false);
            if !is_extension {
                let name: Vec<u8> = name.unwrap_or_else(|| header.path_bytes().into());
                if name.len() > MAX_NAME_BYTES {
                    break format!(
                        "the name of the member at byte {at} is over {MAX_NAME_BYTES} bytes long"
                    );
                }
                return Ok(Some(Entry { start, member: Ok(Member { name, size: bytes, kind }) }));
            } else if bytes > MAX_EXTENSION_BYTES {
                break format!("the extended header at byte {at} is over 1 MiB long");
            }
            self.block.clear();
            self.stream.read(bytes, &mut self.block)?;
            if kind.is_gnu_longname() {
                name = self.block.split(|&byte| byte == 0).next().map(Into::into);
            } else if kind.is_pax_local_extensions() {
                for record in PaxExtensions::new(&self.block).flatten() {
                    match record.key_bytes() {
                        b"path" => name = Some(record.value_bytes().into()),
                        b"size" => size = record.value().ok().and_then(|it| it.parse().ok()),
                        _ => {}
                    }
                }
            }
        };
        self.needs_resync = true;
        Ok(Some(Entry { start: start.unwrap_or(self.stream.position), member: Err(problem) }))
    }

    /// Skips the rest of the last member, and says whether all of it was there.
    pub(super) fn finish_member(&mut self) -> Result<bool> {
        self.needs_resync = !self.stream.skip(self.next.saturating_sub(self.stream.position))?;
        Ok(!self.needs_resync)
    }
}
