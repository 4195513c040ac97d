//! A TFRecord file's records: a length, its checksum, the bytes, and theirs.

use std::io::{ErrorKind, Read};

use crate::error::Result;
use crate::source::{Input, SourceFile};

const HEADER_BYTES: usize = 12;
const CRC_BYTES: u64 = 4;
const MAX_RECORD_BYTES: u64 = 1 << 30;

/// TensorFlow's CRC-32C, which is rotated and offset so that data may hold CRCs of its own.
fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The length of the record that begins with `head`, if its checksum is right.
fn length(head: &[u8]) -> Option<u64> {
    let (length, rest) = head.split_first_chunk()?;
    rest.starts_with(&masked_crc(length)).then(|| u64::from_le_bytes(*length))
}

pub(in crate::source) fn begins(head: &[u8]) -> bool {
    length(head).is_some()
}

/// Whether `head` begins records in a zlib stream, which has no magic number to be known by.
pub(in crate::source) fn begins_in_zlib(head: &[u8]) -> bool {
    let mut header = [0; HEADER_BYTES];
    matches!(head, [0x78, flags, ..] if u16::from_be_bytes([0x78, *flags]).is_multiple_of(31))
        && flate2::bufread::ZlibDecoder::new(head).read_exact(&mut header).is_ok()
        && begins(&header)
}

pub(super) struct Frames<'a> {
    file: &'a SourceFile,
    pub(super) input: Input,
    /// Where the next record begins, counted after decompression, and its number.
    pub(super) position: u64,
    pub(super) number: u64,
    bytes: Vec<u8>,
}

impl<'a> Frames<'a> {
    /// Begins at record `number`, which lies at `position`.
    pub(super) fn open(file: &'a SourceFile, position: u64, number: u64) -> Result<Self> {
        let mut input = file.open()?;
        input.skip(position).map_err(|error| file.unreadable(error))?;
        Ok(Self { file, input, position, number, bytes: Vec::new() })
    }

    /// Reads up to `count` bytes. The allocation is bounded by the file, whatever a length claims.
    fn read(&mut self, count: u64) -> Result<u64> {
        self.bytes.clear();
        let read = self.input.by_ref().take(count).read_to_end(&mut self.bytes);
        Ok(read.map_err(|error| self.file.unreadable(error))? as u64)
    }

    /// The next record, or why it is bad. A damaged length fails, since it hides all that follows.
    pub(super) fn next(&mut self) -> Result<Option<Result<&[u8], String>>> {
        let (file, number) = (self.file, self.number);
        let refuse = |problem| Err(file.at().record(number).error(problem));
        let length = match (self.read(HEADER_BYTES as u64)?, length(&self.bytes)) {
            (0, _) => return Ok(None),
            (_, Some(length @ ..=MAX_RECORD_BYTES)) => length,
            (_, Some(_)) => return refuse("it is over 1 GiB, the limit for a record"),
            (read, None) if read < HEADER_BYTES as u64 => {
                return Err(file.unreadable(ErrorKind::UnexpectedEof.into()));
            }
            (_, None) if number == 0 => {
                return refuse(
                    "it does not begin as a TFRecord file does; check --format, or copy \
                               or download it again",
                );
            }
            (_, None) => {
                return refuse("its length does not match its checksum; copy or download it again");
            }
        };
        if self.read(length + CRC_BYTES)? < length + CRC_BYTES {
            return Err(file.unreadable(ErrorKind::UnexpectedEof.into()));
        }
        self.position += HEADER_BYTES as u64 + length + CRC_BYTES;
        self.number += 1;
        let (record, crc) = self.bytes.split_at(length as usize);
        Ok(Some(match crc == masked_crc(record) {
            true => Ok(record),
            false => Err("it does not match its checksum; copy or download the file again, or \
                          leave such records out with --on-error skip"
                .into()),
        }))
    }
}
