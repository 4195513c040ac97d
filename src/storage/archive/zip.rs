//! A zip's members. The `zip` crate reads the directory; its readers cannot seek or be shared.

use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use deflate64::Deflate64Decoder;
use lzma_rust2::LzmaReader;
use zip::CompressionMethod;
use zip::result::ZipError;
use zip::unstable::read::ZipIterable;

use super::inflate::Inflate;
use super::member::{Add, Content, Member, Method, Packed, Slice};
use super::seekable::{Seekable, Stream};
use super::tar::MAX_NAME_BYTES;
use crate::error::{Location, Result};
use crate::storage::compression::{Compression, MAX_LZMA_BYTES, dictionary_too_large};
use crate::storage::reader::{Reader, unreadable};

/// A member of up to this size is decoded anew each time that it is opened.
pub(super) const UNSHARED_BYTES: u64 = 4 << 20;
/// A large member is mostly read in order, from the starts of a few dozen parts.
const CHECKPOINTS: usize = 128;
const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const LOCAL_HEADER_BYTES: usize = 30;

const ENCRYPTED: &str = "it is encrypted; unpack the zip with its password, and give the folder";
const UNKNOWN_METHOD: &str = "its zip compresses it by a method that rowmap lacks; unpack the zip \
                              with 7-Zip, and give the folder";

/// Whether a file with this `head` begins as a zip does: with a member, or as an empty one.
pub(super) fn begins(head: &[u8]) -> bool {
    head.starts_with(LOCAL_HEADER) || head.starts_with(b"PK\x05\x06")
}

fn method(method: CompressionMethod) -> Option<Method> {
    let known = [
        (CompressionMethod::STORE, Method::Stored),
        (CompressionMethod::DEFLATE, Method::Deflate),
        (CompressionMethod::DEFLATE64, Method::Deflate64),
        (CompressionMethod::LZMA, Method::Lzma),
        (CompressionMethod::BZIP2, Method::Whole(Compression::Bzip2)),
        (CompressionMethod::ZSTD, Method::Whole(Compression::Zstd)),
        (CompressionMethod::XZ, Method::Whole(Compression::Xz)),
    ];
    known.into_iter().find(|(theirs, _)| *theirs == method).map(|(_, ours)| ours)
}

pub(super) fn list(path: &Path, file: Reader, add: &mut Add<'_>) -> Result<()> {
    let failed = |error| match error {
        ZipError::Io(error) => unreadable(path, error),
        ZipError::UnsupportedArchive(_) => Location::file(path).error(
            "it is one piece of a split zip; join the pieces with `zip -s 0 FILE --out whole.zip`",
        ),
        error => Location::file(path)
            .error(format!("it is cut short or damaged ({error}); copy or download it again")),
    };
    // The crate seeks to each entry, which empties a buffer.
    let directory = BufReader::with_capacity(512, file.clone());
    let mut directory = ZipIterable::try_new(directory, Default::default()).map_err(failed)?;
    for entry in directory.files().map_err(failed)? {
        let entry = entry.map_err(failed)?;
        // A name that is not UTF-8 is read as CP437. Some tools on Windows write backslashes.
        let (name, size) = (entry.name().map_err(failed)?.replace('\\', "/"), entry.size());
        let packed = method(entry.compression()).map(|method| Packed {
            header: entry.header_start(),
            size: entry.compressed_size(),
            method,
            crc: entry.crc32(),
        });
        let content = match packed {
            _ if name.ends_with('/') => Content::Folder,
            _ if entry.encrypted() => Content::Refused(ENCRYPTED.into()),
            None => Content::Refused(UNKNOWN_METHOD.into()),
            Some(packed) if entry.is_symlink() => {
                let mut target = Vec::new();
                let read = packed.open(file.clone(), size).and_then(|stream| {
                    let content = Slice::of_stream(stream.into(), size);
                    content.take(MAX_NAME_BYTES as u64).read_to_end(&mut target)
                });
                read.map_err(|error| unreadable(path, error))?;
                Content::Link(target.into())
            }
            Some(packed) => Content::Zip(packed),
        };
        add(name.as_bytes(), Member { size, content })?;
    }
    Ok(())
}

impl Packed {
    /// Its `size` bytes, given the zip's `file`. Reading the last of them tests the CRC of all.
    pub(super) fn open(self, file: Reader, size: u64) -> io::Result<Seekable> {
        let mut header = [0; LOCAL_HEADER_BYTES];
        file.starting_at(self.header.min(file.size())).read_exact(&mut header)?;
        if !header.starts_with(LOCAL_HEADER) {
            return Err(io::Error::other("the zip has no member where its directory says"));
        }
        // The name and the extra field come next, and these are their lengths.
        let length = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let start = self.header + LOCAL_HEADER_BYTES as u64 + length(26) + length(28);
        let input = Slice::of(file, start, self.size);
        let start = move || -> io::Result<Box<dyn Stream>> {
            let decoder = decoder(self.method, input.clone(), size)?;
            Ok(Box::new(Checked {
                decoder,
                left: size,
                crc: Default::default(),
                expected: self.crc,
            }))
        };
        Ok(Seekable::new(start, size, if size > UNSHARED_BYTES { CHECKPOINTS } else { 0 }))
    }
}

fn decoder(method: Method, mut input: Reader, size: u64) -> io::Result<Box<dyn Stream>> {
    Ok(match method {
        Method::Stored => Box::new(input),
        Method::Deflate => Box::new(Inflate::raw(input)),
        Method::Deflate64 => Box::new(Deflate64Decoder::new(input)),
        Method::Whole(compression) => Box::new(compression.decoder(BufReader::new(input))?),
        Method::Lzma => {
            let mut header = [0; 9];
            input.read_exact(&mut header)?;
            let [_, _, _, _, properties, dictionary @ ..] = header;
            let (input, dictionary) = (BufReader::new(input), u32::from_le_bytes(dictionary));
            if dictionary > MAX_LZMA_BYTES {
                return Err(dictionary_too_large());
            }
            Box::new(LzmaReader::new_with_props(input, size, properties, dictionary, None)?)
        }
    })
}

impl Stream for Reader {
    fn checkpoint(&self) -> Option<Box<dyn Stream>> {
        Some(Box::new(self.clone()))
    }
}

impl Stream for Deflate64Decoder<BufReader<Reader>> {}
impl Stream for LzmaReader<BufReader<Reader>> {}

/// Gives exactly the bytes that a zip's directory promises, or fails.
struct Checked {
    decoder: Box<dyn Stream>,
    left: u64,
    crc: crc32fast::Hasher,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.min(bytes.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let len = self.decoder.read(&mut bytes[..wanted])?;
        self.crc.update(&bytes[..len]);
        self.left -= len as u64;
        if len == 0 {
            Err(ErrorKind::UnexpectedEof.into())
        } else if self.left == 0 && self.crc.clone().finalize() != self.expected {
            Err(io::Error::other("it does not match the checksum that its zip has for it"))
        } else {
            Ok(len)
        }
    }
}

impl Stream for Checked {
    fn checkpoint(&self) -> Option<Box<dyn Stream>> {
        Some(Box::new(Self { decoder: self.decoder.checkpoint()?, crc: self.crc.clone(), ..*self }))
    }
}
