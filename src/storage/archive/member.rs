//! One member of an archive, and its bytes as a file.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::seekable::{BLOCK_BYTES, Seekable};
use crate::storage::backend::{File, Hint};
use crate::storage::reader::Reader;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    /// Unpacked.
    pub(super) size: u64,
    pub(super) content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Content {
    /// Bytes that lie as they are from `start` on.
    Tar {
        start: u64,
        modified: i64,
    },
    #[serde(skip)]
    Zip(Packed),
    /// A file that cannot be read, and why.
    Refused(Cow<'static, str>),
    Folder,
    /// A symbolic link, and its target.
    Link(Box<[u8]>),
    /// Another name for an earlier member.
    HardLink(Box<[u8]>),
    Device,
}

/// Where a zip's member is, and how it is compressed.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    /// The offset of its local header.
    pub(super) header: u64,
    pub(super) size: u64,
    pub(super) method: Method,
    pub(super) crc: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Stored,
    Deflate,
    Deflate64,
    Lzma,
    Whole(crate::storage::compression::Compression),
}

/// Takes the members of an archive in order, each with its name.
pub(super) type Add<'a> = dyn FnMut(&[u8], Member) -> crate::Result<()> + 'a;

enum Source {
    /// A file, from an offset on.
    File(Reader, u64),
    /// A stream, and the block that was read last, which others' reads must not evict.
    Stream(Arc<Seekable>, Mutex<Option<(u64, Bytes)>>),
}

/// A part of a file, or a decompressed stream, as a file of its own.
pub(super) struct Slice {
    source: Source,
    len: u64,
}

impl Slice {
    pub(super) fn of(file: Reader, start: u64, len: u64) -> Reader {
        Reader::new(Arc::new(Self { source: Source::File(file, start), len }))
    }

    pub(super) fn of_stream(stream: Arc<Seekable>, len: u64) -> Reader {
        Reader::new(Arc::new(Self { source: Source::Stream(stream, Mutex::new(None)), len }))
    }
}

impl File for Slice {
    fn len(&self) -> u64 {
        self.len
    }

    fn mapping(&self) -> Option<Bytes> {
        None
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let wanted = self.len.saturating_sub(offset).min(bytes.len() as u64) as usize;
        match &self.source {
            _ if wanted == 0 => Ok(0),
            Source::File(file, start) => {
                file.starting_at(start.saturating_add(offset)).read(&mut bytes[..wanted])
            }
            Source::Stream(stream, last) => {
                let (number, skipped) = (offset / BLOCK_BYTES, (offset % BLOCK_BYTES) as usize);
                let last = || last.lock().unwrap_or_else(PoisonError::into_inner);
                let held = last().clone().filter(|(held, _)| *held == number);
                let block = held.map_or_else(|| stream.block(number), |(_, block)| Ok(block))?;
                *last() = Some((number, block.clone()));
                block.get(skipped..).unwrap_or_default().read(&mut bytes[..wanted])
            }
        }
    }

    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_at(bytes, offset)
    }

    fn is_resident(&self, _: usize) -> Option<bool> {
        None
    }

    fn hint(&self, _: Range<usize>, _: Hint) {}
}
