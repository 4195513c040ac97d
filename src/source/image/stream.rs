//! Walking a file of records, and cutting it into spans on the way.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use serde_json::Value as Json;

use crate::error::{At, Result};
use crate::source::{Input, Request, SourceFile, Span};
use crate::storage::{self, tar};

/// Small, since a survey wants only the start of each record, and large reads bypass it.
const BUFFER_BYTES: usize = 8 << 10;

enum Reader {
    Plain(BufReader<storage::Reader>),
    Compressed(BufReader<Input>),
}

/// A file's bytes from some place on. A length that the file claims is never taken on trust.
pub(super) struct Stream<'a> {
    pub(super) file: &'a SourceFile,
    reader: Reader,
    start: u64,
    /// Counted after decompression.
    pub(super) position: u64,
    /// Where the next span's first record begins.
    pub(super) stop: u64,
}

impl<'a> Stream<'a> {
    pub(super) fn whole(file: &'a SourceFile) -> Result<Self> {
        Self::open(file, 0, u64::MAX)
    }

    /// For a span that [`Cuts`] made.
    pub(super) fn of(span: &'a Span) -> Result<Self> {
        Self::open(&span.file, span.range.start, span.range.end)
    }

    fn open(file: &'a SourceFile, start: u64, stop: u64) -> Result<Self> {
        let reader = match file.open()? {
            Input::Plain(reader) => {
                let mut plain = reader.into_inner();
                plain.seek(SeekFrom::Start(start)).at(&file.path)?;
                Reader::Plain(BufReader::with_capacity(BUFFER_BYTES, plain))
            }
            compressed => Reader::Compressed(BufReader::with_capacity(BUFFER_BYTES, compressed)),
        };
        Ok(Self { file, reader, start, position: start, stop })
    }

    fn reader(&mut self) -> &mut dyn BufRead {
        match &mut self.reader {
            Reader::Plain(reader) => reader,
            Reader::Compressed(reader) => reader,
        }
    }

    fn advance(&mut self, read: io::Result<u64>) -> Result<u64> {
        let bytes = read.map_err(|error| self.file.unreadable(error))?;
        self.position += bytes;
        Ok(bytes)
    }

    /// How many bytes are left, unless the file is compressed.
    pub(super) fn left(&self) -> Option<u64> {
        matches!(self.reader, Reader::Plain(_))
            .then(|| self.file.size.saturating_sub(self.position))
    }

    /// Appends up to `bytes` bytes, and says whether there were as many.
    pub(super) fn read(&mut self, bytes: u64, to: &mut Vec<u8>) -> Result<bool> {
        let Some(left) = self.left() else {
            let read = self.reader().take(bytes).read_to_end(to).map(|bytes| bytes as u64);
            return Ok(self.advance(read)? == bytes);
        };
        let (before, present) = (to.len(), bytes.min(left));
        to.resize(before + present as usize, 0);
        let read = self.reader().read_exact(&mut to[before..]).map(|()| present);
        Ok(self.advance(read)? == bytes)
    }

    /// Passes over up to `bytes` bytes, and says whether there were as many.
    pub(super) fn skip(&mut self, bytes: u64) -> Result<bool> {
        let present = bytes.min(self.left().unwrap_or(bytes));
        let skipped = match &mut self.reader {
            Reader::Plain(reader) => reader.seek_relative(present as i64).map(|()| present),
            Reader::Compressed(reader) => io::copy(&mut reader.take(bytes), &mut io::sink()),
        };
        Ok(self.advance(skipped)? == bytes)
    }

    /// Moves to just after the next `byte`, or else to the end.
    pub(super) fn skip_past(&mut self, byte: u8) -> Result<()> {
        let skipped = self.reader().skip_until(byte).map(|bytes| bytes as u64);
        self.advance(skipped).map(drop)
    }

    /// About how many of the file's own bytes lie behind.
    fn file_position(&self) -> u64 {
        match &self.reader {
            Reader::Plain(_) => self.position,
            Reader::Compressed(reader) => reader.get_ref().file_position(),
        }
    }

    /// How much of the span has been read.
    pub(super) fn fraction(&self) -> f64 {
        let all = self.stop.min(self.file.size).saturating_sub(self.start).max(1);
        (self.file_position() - self.start) as f64 / all as f64
    }
}

impl tar::Input for Stream<'_> {
    fn position(&self) -> u64 {
        self.position
    }

    fn read(&mut self, bytes: u64, to: &mut Vec<u8>) -> Result<bool> {
        Stream::read(self, bytes, to)
    }

    fn skip(&mut self, bytes: u64) -> Result<bool> {
        Stream::skip(self, bytes)
    }
}

/// Where a survey cuts one file: between records, and never in a compressed file.
pub(super) struct Cuts<'a> {
    request: &'a Request<'a>,
    weight: u64,
    /// Each span's first byte and first record.
    starts: Vec<(u64, u64)>,
    records: u64,
    reported: u64,
}

impl<'a> Cuts<'a> {
    pub(super) fn new(request: &'a Request<'a>, weight: u64) -> Self {
        Self { request, weight, starts: vec![(0, 0)], records: 0, reported: 0 }
    }

    /// The number of the next record.
    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// Counts a record that began at byte `start`, and returns the number of its span.
    pub(super) fn add(&mut self, start: u64, stream: &Stream<'_>) -> Result<usize> {
        let (span_start, first) = self.starts[self.starts.len() - 1];
        let is_full = stream.position - span_start > self.request.span_bytes / self.weight;
        if is_full && first < self.records && stream.left().is_some() {
            self.starts.push((start, self.records));
        }
        self.records += 1;
        if self.records.is_multiple_of(256) {
            let reached = stream.file_position().max(self.reported);
            self.request.advance(reached - std::mem::replace(&mut self.reported, reached))?;
        }
        Ok(self.starts.len() - 1)
    }

    /// The spans, with a row for each record. `detail` is given the number of a span's first.
    pub(super) fn spans(
        self,
        file: &SourceFile,
        detail: impl Fn(u64) -> Json,
    ) -> Result<Vec<Span>> {
        self.request.advance(file.size.saturating_sub(self.reported))?;
        let ends = self.starts[1..].iter().copied().chain([(u64::MAX, self.records)]);
        let spans = self.starts.iter().zip(ends).map(|(&(start, first), (stop, next))| Span {
            file: file.clone(),
            range: start..stop,
            bytes: (stop.min(file.size) - start).saturating_mul(self.weight),
            rows: Some(next - first),
            detail: detail(first),
            paired: None,
        });
        Ok(spans.collect())
    }
}
