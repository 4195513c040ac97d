//! The rows of one array in order, as little-endian, row-major bytes.

use std::io::{self, BufReader, Read};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use serde::{Deserialize, Serialize};

use crate::error::{Count, Location, Result};
use crate::schema::DType;
use crate::source::{BATCH_BYTES, Input, SourceFile, shape};
use crate::value::Buffer;

const MAX_ROW_BYTES: u64 = 1 << 30;
/// A batch of a Fortran array needs a pass over the whole array, so its batches are larger.
const FORTRAN_BATCH_BYTES: usize = 32 << 20;
const MAX_COMPRESSED_FORTRAN_BYTES: u64 = 512 << 20;

/// The fields of an array's header.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Array {
    pub(super) dtype: DType,
    pub(super) big_endian: bool,
    /// The first axis varies fastest.
    pub(super) fortran: bool,
    pub(super) rows: u64,
    /// The shape of one row.
    pub(super) shape: Vec<usize>,
    /// Where the elements begin.
    pub(super) offset: u64,
    /// Each row is a string, padded with zeros: code points if `u32`, and else bytes.
    pub(super) is_string: bool,
    /// The deflated stream that it lies in, if it does.
    pub(super) deflated: Option<Deflated>,
}

/// A deflated member of a ZIP archive.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Deflated {
    pub(super) start: u64,
    pub(super) crc: u32,
}

impl Array {
    /// A little-endian, row-major array of numbers.
    pub(super) fn new(dtype: DType, rows: u64, shape: Vec<usize>, offset: u64) -> Self {
        let (big_endian, fortran, is_string) = (false, false, false);
        Self { dtype, big_endian, fortran, rows, shape, offset, is_string, deflated: None }
    }

    pub(super) fn row_bytes(&self) -> usize {
        shape::elements(&self.shape).saturating_mul(self.dtype.size())
    }

    /// How many bytes of rows to read at a time.
    pub(super) fn batch_bytes(&self) -> usize {
        if self.fortran { FORTRAN_BATCH_BYTES } else { BATCH_BYTES }
    }

    /// Checks it against the limits, and against the `size` of what holds it if that is known.
    pub(super) fn check(&self, at: &Location, size: Option<u64>, compressed: bool) -> Result<()> {
        let Self { rows, shape, dtype, .. } = self;
        let bytes = rows.saturating_mul(self.row_bytes() as u64);
        let expected = bytes.saturating_add(self.offset);
        let problem = if !(1..=MAX_ROW_BYTES).contains(&(self.row_bytes() as u64)) {
            format!("its rows are {dtype}{shape:?}, and a row must be 1 byte to 1 GiB")
        } else if let Some(actual) = size.filter(|&actual| actual != expected) {
            let state = if actual < expected { "it is cut short" } else { "it is too long" };
            format!(
                "{state}: its header promises {rows} of {dtype}{shape:?} in {expected}, but it has {actual}",
                rows = Count(rows, "row"),
                expected = Count(expected, "byte")
            )
        } else if compressed && self.fortran && bytes > MAX_COMPRESSED_FORTRAN_BYTES {
            "a compressed array in Fortran order can hold at most 512 MiB; decompress it first"
                .into()
        } else {
            return Ok(());
        };
        Err(at.clone().error(problem))
    }
}

enum Stream {
    File(Input),
    Member(Box<CrcReader<DeflateDecoder<BufReader<Input>>>>),
}

impl Stream {
    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Self::File(input) => input,
            Self::Member(member) => member,
        }
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        match self {
            Self::File(input) => input.skip(bytes),
            Self::Member(member) => io::copy(&mut member.take(bytes), &mut io::sink()).map(drop),
        }
    }
}

/// Reads an array's rows in order.
pub(super) struct Elements<'a> {
    file: &'a SourceFile,
    array: &'a Array,
    stream: Stream,
    next: u64,
}

impl<'a> Elements<'a> {
    pub(super) fn open(file: &'a SourceFile, array: &'a Array, first_row: u64) -> Result<Self> {
        let (mut input, unreadable) = (file.open()?, |error| file.unreadable(error));
        let mut stream = match array.deflated {
            Some(Deflated { start, .. }) => {
                input.skip(start).map_err(unreadable)?;
                Stream::Member(CrcReader::new(DeflateDecoder::new(BufReader::new(input))).into())
            }
            None => Stream::File(input),
        };
        let before = if array.fortran { 0 } else { first_row * array.row_bytes() as u64 };
        stream.skip(array.offset + before).map_err(unreadable)?;
        Ok(Self { file, array, stream, next: first_row })
    }

    /// The next `count` rows.
    pub(super) fn rows(&mut self, count: usize) -> Result<Buffer<'static>> {
        let array = self.array;
        let mut rows = Buffer::zeroed(count.saturating_mul(array.row_bytes()))?;
        if array.fortran {
            *self = Self::open(self.file, array, self.next)?;
            self.read_fortran(rows.to_mut())
        } else {
            self.stream.reader().read_exact(rows.to_mut())
        }
        .map_err(|error| self.file.unreadable(error))?;
        self.next += count as u64;
        if array.big_endian {
            rows.to_mut().chunks_exact_mut(array.dtype.size()).for_each(<[u8]>::reverse);
        }
        if array.dtype == DType::Bool {
            // NumPy reads any byte but zero as true.
            rows.to_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(rows)
    }

    /// Reads from Fortran order, in which each element's values for all rows are contiguous.
    fn read_fortran(&mut self, rows: &mut [u8]) -> io::Result<()> {
        let Self { array, stream, next, .. } = self;
        let (size, row_bytes) = (array.dtype.size(), array.row_bytes());
        let mut run = vec![0; rows.len() / row_bytes * size];
        let (before, all) = (*next * size as u64, array.rows * size as u64);
        for element in 0..row_bytes / size {
            let (mut index, mut rest) = (0, element);
            for &length in &array.shape {
                (index, rest) = (index * length + rest % length, rest / length);
            }
            stream.skip(before)?;
            stream.reader().read_exact(&mut run)?;
            stream.skip(all - before - run.len() as u64)?;
            for (row, value) in rows.chunks_exact_mut(row_bytes).zip(run.chunks_exact(size)) {
                row[index * size..][..size].copy_from_slice(value);
            }
        }
        Ok(())
    }

    /// After the last row, tests a compressed stream's own checksum, which lies at its end.
    pub(super) fn finish(mut self) -> Result<()> {
        let Self { file, array, .. } = self;
        if self.next < array.rows || matches!(&self.stream, Stream::File(it) if !it.is_compressed())
        {
            return Ok(());
        }
        if self.stream.reader().read(&mut [0]).map_err(|error| file.unreadable(error))? > 0 {
            let rows = array.rows;
            let problem = format!(
                "it is too long: more follows the {rows} that its header promises",
                rows = Count(rows, "row")
            );
            return Err(file.at().error(problem));
        }
        match (&self.stream, array.deflated) {
            (Stream::Member(member), Some(Deflated { crc, .. })) if member.crc().sum() != crc => {
                Err(file.unreadable(io::Error::other("an array does not match its checksum")))
            }
            _ => Ok(()),
        }
    }
}
