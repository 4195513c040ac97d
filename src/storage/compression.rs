//! The compressions that may lie around a whole file.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use lzma_rust2::XzReader;

use super::reader::Reader;

/// The most memory that a file may ask of an LZMA decoder. `xz -9` asks for 65 MiB.
pub(super) const MAX_LZMA_BYTES: u32 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    /// It has no magic number, so [`Self::of`] never gives it.
    Zlib,
    Zstd,
    Bzip2,
    Xz,
}

impl Compression {
    /// That of a file which begins with these bytes. Ten are enough.
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            // A block follows, or the end of an empty stream.
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..]
            | [b'B', b'Z', b'h', _, 0x17, 0x72, 0x45, 0x38, 0x50, 0x90, ..] => Self::Bzip2,
            _ => return None,
        })
    }

    /// The command that undoes it.
    pub(super) fn tool(self) -> &'static str {
        match self {
            Self::Gzip | Self::Zlib => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }

    /// Decodes every stream of `input`, since parallel compressors and `cat` write several.
    pub(crate) fn decoder(self, input: BufReader<Reader>) -> io::Result<Decoder> {
        Ok(match self {
            Self::Gzip => Decoder::Gzip(MultiGzDecoder::new(input)),
            Self::Zlib => Decoder::Zlib(ZlibDecoder::new(input)),
            Self::Zstd => Decoder::Zstd(zstd::Decoder::with_buffer(input)?),
            Self::Bzip2 => Decoder::Bzip2(MultiBzDecoder::new(input)),
            Self::Xz => {
                Decoder::Xz(XzReader::new_mem_limit(input, true, MAX_LZMA_BYTES >> 10).into())
            }
        })
    }
}

pub(crate) enum Decoder {
    Gzip(MultiGzDecoder<BufReader<Reader>>),
    Zlib(ZlibDecoder<BufReader<Reader>>),
    Zstd(zstd::Decoder<'static, BufReader<Reader>>),
    Bzip2(MultiBzDecoder<BufReader<Reader>>),
    Xz(Box<XzReader<BufReader<Reader>>>),
}

impl Decoder {
    /// About how many compressed bytes it has read.
    pub(crate) fn file_position(&self) -> u64 {
        let input = match self {
            Self::Gzip(decoder) => decoder.get_ref(),
            Self::Zlib(decoder) => decoder.get_ref(),
            Self::Zstd(decoder) => decoder.get_ref(),
            Self::Bzip2(decoder) => decoder.get_ref(),
            Self::Xz(decoder) => decoder.inner(),
        };
        input.get_ref().position()
    }
}

/// The error of an LZMA decoder that is asked for more than [`MAX_LZMA_BYTES`].
pub(super) fn dictionary_too_large() -> io::Error {
    let problem = format!(
        "undoing its compression takes more than the limit of {} MiB of memory; unpack it first",
        MAX_LZMA_BYTES >> 20
    );
    io::Error::new(ErrorKind::OutOfMemory, problem)
}

impl Read for Decoder {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self {
            // The xz decoder would take a read of nothing for the end of a block.
            _ if bytes.is_empty() => Ok(0),
            Self::Gzip(decoder) => decoder.read(bytes),
            Self::Zlib(decoder) => match decoder.read(bytes)? {
                0 if !decoder.get_mut().fill_buf()?.is_empty() => {
                    Err(io::Error::other("more follows the end of its zlib stream"))
                }
                len => Ok(len),
            },
            Self::Zstd(decoder) => decoder.read(bytes),
            Self::Bzip2(decoder) => decoder.read(bytes),
            Self::Xz(decoder) => decoder.read(bytes).map_err(|error| match error.kind() {
                ErrorKind::OutOfMemory => dictionary_too_large(),
                _ => error,
            }),
        }
    }
}
