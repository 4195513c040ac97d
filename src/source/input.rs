//! A source file's bytes, with any gzip or zstd compression undone.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;

use super::SourceFile;
use crate::error::{At, Error, Result};
use crate::progress;
use crate::storage::{Reader, is_storage_failure};

const MIN_BUFFER_BYTES: usize = 512;
const BUFFER_BYTES: usize = 64 << 10;
const PROBE_BYTES: u64 = 64 << 10;

/// Reads a source file from its start.
pub(crate) enum Input {
    Plain(BufReader<Reader>),
    Gzip(Box<MultiGzDecoder<BufReader<Reader>>>),
    Zstd(zstd::Decoder<'static, BufReader<Reader>>),
}

impl SourceFile {
    pub(crate) fn open(&self) -> Result<Input> {
        self.check_regular()?;
        // The buffer is zeroed, which would be most of the cost of a small file.
        let capacity = (self.size as usize).clamp(MIN_BUFFER_BYTES, BUFFER_BYTES);
        let mut file = BufReader::with_capacity(capacity, Reader::open(&self.path)?);
        let refuse = |tool| {
            Err(self.at().error(format!(
                "rowmap undoes gzip and zstd, but not {tool}; run `{tool} -d` on it first"
            )))
        };
        match file.fill_buf().at(&self.path)? {
            [0x1f, 0x8b, 8, ..] => Ok(Input::Gzip(Box::new(MultiGzDecoder::new(file)))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                zstd::Decoder::with_buffer(file).map(Input::Zstd).at(&self.path)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => refuse("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => refuse("bzip2"),
            _ => Ok(Input::Plain(file)),
        }
    }

    /// The error for a failed read of this file's [`Input`].
    pub(crate) fn unreadable(&self, error: io::Error) -> Error {
        match error.kind() {
            _ if is_storage_failure(&error) => Error::Io { path: self.path.clone(), source: error },
            ErrorKind::UnexpectedEof => {
                self.at().error("it is cut short; copy or download it again")
            }
            _ => self.at().error(format!("it is damaged ({error}); copy or download it again")),
        }
    }

    pub(crate) fn probe(&self) -> Result<Probe> {
        let (mut input, mut head) = (self.open()?, Vec::new());
        input
            .by_ref()
            .take(PROBE_BYTES)
            .read_to_end(&mut head)
            .map_err(|error| self.unreadable(error))?;
        Ok(Probe { name: self.name(), head, size: (!input.is_compressed()).then_some(self.size) })
    }
}

impl Input {
    /// A compressed file can only be read from its start, so it is one span.
    pub(crate) fn is_compressed(&self) -> bool {
        !matches!(self, Self::Plain(_))
    }

    /// Passes over `bytes`. Past the end, the next read finds nothing.
    pub(crate) fn skip(&mut self, bytes: u64) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.seek_relative(bytes.try_into().map_err(io::Error::other)?),
            _ => io::copy(&mut self.take(bytes), &mut io::sink()).map(drop),
        }
    }

    /// About how many bytes of the file itself have been read.
    pub(crate) fn file_position(&self) -> u64 {
        let file = match self {
            Self::Plain(file) => file.get_ref(),
            Self::Gzip(decoder) => decoder.get_ref().get_ref(),
            Self::Zstd(decoder) => decoder.get_ref().get_ref(),
        };
        file.position()
    }
}

impl Read for Input {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // One read of the file can decompress to gigabytes.
        progress::check_io()?;
        match self {
            Self::Plain(file) => file.read(bytes),
            Self::Gzip(decoder) => decoder.read(bytes),
            Self::Zstd(decoder) => decoder.read(bytes),
        }
    }
}

/// What a format is shown of a file in order to recognise it.
pub(crate) struct Probe {
    /// As [`SourceFile::name`] gives it.
    pub(crate) name: String,
    /// Its first 64 KiB, decompressed.
    pub(crate) head: Vec<u8>,
    /// Its length, unless it is compressed.
    pub(crate) size: Option<u64>,
}
