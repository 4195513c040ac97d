//! Splits a text file into records: lines, except where a quoted field holds a line end, or what a
//! [`Framing`] finds.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr2, memchr2_iter, memchr3, memmem};

use super::cells::closing_quote;
use super::delimiter::{Dialect, shorten_delimiters};
use super::encoding;
use super::framing::{Frame, Framing, Malformed};
use crate::error::Result;
use crate::source::{IngestOptions, Input, SourceFile};

const MAX_RECORD_BYTES: usize = 64 << 20;
/// Small enough to stay in the processor's cache between being read and being parsed.
const BLOCK_BYTES: u64 = 256 << 10;
const MIN_BLOCK_BYTES: u64 = 4 << 10;

/// Reads `bytes` as UTF-8 with no byte-order mark. UTF-8 passes through unchecked.
pub(super) fn decoder<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes)
}

/// A text file. Offsets into it count bytes of its decoded text.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub(crate) file: &'a SourceFile,
    pub(super) options: &'a IngestOptions,
    encoding: Option<&'static Encoding>,
    /// Where the text begins in the file, if it is uncompressed UTF-8 and so allows seeking.
    seekable_start: Option<u64>,
    /// How its fields are written, if it is delimited text.
    pub(super) dialect: Option<Dialect<'a>>,
    /// What its records are, if they are not lines.
    pub(crate) framing: Option<Framing>,
}

impl<'a> Text<'a> {
    pub(crate) fn open(file: &'a SourceFile, options: &'a IngestOptions) -> Result<Self> {
        let named = options.encoding.as_deref().map(encoding::named);
        let (named, mut input, mut head) = (named.transpose()?, file.open()?, Vec::new());
        input.by_ref().take(3).read_to_end(&mut head).map_err(|error| file.unreadable(error))?;
        let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((named.unwrap_or(UTF_8), 0));
        let encoding = Some(encoding).filter(|&encoding| encoding != UTF_8);
        let seekable_start = (encoding.is_none() && !input.is_compressed()).then_some(mark as u64);
        Ok(Self { file, options, encoding, seekable_start, dialect: None, framing: None })
    }

    /// Fails if the decoder replaced invalid bytes with U+FFFD. UTF-16 is exempt, as it may hold a
    /// real one.
    fn check_decoded(&self, record: &[u8], line: u64) -> Result<()> {
        match self.encoding.filter(|encoding| ![UTF_16LE, UTF_16BE].contains(encoding)) {
            Some(encoding) if memmem::find(record, "\u{fffd}".as_bytes()).is_some() => {
                Err(self.file.at().line(line).error(format!(
                    "it has bytes that are not {}; name the file's own encoding with --encoding",
                    encoding.name()
                )))
            }
            _ => Ok(()),
        }
    }

    /// The same text, whose records are rows of fields.
    pub(super) fn delimited(self, dialect: Dialect<'a>) -> Self {
        Self { dialect: Some(dialect), ..self }
    }

    pub(crate) fn framed(self, framing: Framing) -> Self {
        Self { framing: Some(framing), ..self }
    }

    /// Whether a quoted field may hold line ends.
    pub(super) fn has_quoting(&self) -> bool {
        self.dialect.is_some_and(|dialect| dialect.has_quoting)
    }

    /// A short stretch of the text, wherever its records begin and end.
    pub(crate) fn head(self, range: Range<u64>) -> Result<Vec<u8>> {
        let (len, mut bytes) = (range.end - range.start, Vec::new());
        let input = self.records(range, 1)?.input;
        input.take(len).read_to_end(&mut bytes).map_err(|error| self.file.unreadable(error))?;
        Ok(bytes)
    }

    /// Its length, if it allows seeking.
    pub(crate) fn len(&self) -> Option<u64> {
        self.seekable_start.map(|start| self.file.size.saturating_sub(start))
    }

    /// All of it, as UTF-8.
    pub(crate) fn reader(self) -> Result<impl Read> {
        Ok(decoder(self.file.open()?, self.encoding))
    }

    /// The records that begin within `range`, whose start is that of line number `line`.
    pub(crate) fn records(self, range: Range<u64>, line: u64) -> Result<Records<'a>> {
        let (mut input, file_position) = (self.file.open()?, Rc::new(Cell::new(0)));
        let input: io::Result<Box<dyn Read>> = match self.seekable_start {
            Some(start) => input.skip(start + range.start).map(|()| Box::new(input) as _),
            None => {
                let mut text =
                    decoder(PositionTracker(input, file_position.clone()), self.encoding);
                let skipped = io::copy(&mut text.by_ref().take(range.start), &mut io::sink());
                skipped.map(|_| Box::new(text) as _)
            }
        };
        let expected =
            self.len().map_or(BLOCK_BYTES, |len| len.min(range.end).saturating_sub(range.start));
        Ok(Records {
            input: input.map_err(|error| self.file.unreadable(error))?,
            text: self,
            file_position,
            buffer: vec![0; expected.saturating_add(MIN_BLOCK_BYTES).min(BLOCK_BYTES) as usize],
            unread: 0..0,
            offset: range.start,
            range,
            line,
            is_exhausted: false,
            quotes: Vec::new(),
        })
    }

    /// Where the first record after `lines` lines begins, and the number of its line.
    pub(super) fn start_after(self, lines: Option<u64>) -> Result<(u64, u64)> {
        let Some(lines) = lines else { return Ok((0, 1)) };
        let mut records = Self { dialect: None, ..self }.records(0..u64::MAX, 1)?;
        while let Some(record) = records.next()? {
            if record.line > lines {
                return Ok((record.offset, record.line));
            }
        }
        Ok(records.position())
    }
}

/// Publishes the file position of an input that a decoder owns.
struct PositionTracker(Input, Rc<Cell<u64>>);

impl Read for PositionTracker {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|_| self.1.set(self.0.file_position()))
    }
}

/// One record. It is empty only if it is one of [`Framing::EveryLine`].
pub(crate) struct Record<'a> {
    /// The buffer around the record, so that SIMD loads may run past its end.
    pub(super) text: &'a [u8],
    /// Where it lies in `text`, without its line end.
    pub(super) range: Range<usize>,
    /// Where its quoted fields lie in `text`.
    pub(super) quotes: &'a [Range<usize>],
    /// A quote that opens a field and is not closed at the end of one. It is left as text.
    pub(super) stray_quote: Option<usize>,
    pub(crate) offset: u64,
    pub(crate) line: u64,
    /// How many line ends lie inside its quoted fields.
    pub(super) inner_line_ends: u64,
}

impl Record<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.text[self.range.clone()]
    }
}

/// Reads records in blocks. Empty lines are skipped, and a line ends with LF, CRLF or CR.
pub(crate) struct Records<'a> {
    text: Text<'a>,
    input: Box<dyn Read>,
    file_position: Rc<Cell<u64>>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// The offset of the buffer's first byte.
    offset: u64,
    range: Range<u64>,
    line: u64,
    is_exhausted: bool,
    quotes: Vec<Range<usize>>,
}

/// The buffer ended before the record did.
struct Incomplete;

impl Records<'_> {
    /// The offset and line that reading has reached: after the last record, those of the next.
    pub(crate) fn position(&self) -> (u64, u64) {
        (self.offset + self.unread.start as u64, self.line)
    }

    /// About what fraction of the range has been read.
    pub(crate) fn fraction(&self) -> f64 {
        let (done, all) = match self.text.seekable_start {
            Some(_) => (
                self.position().0 - self.range.start,
                self.range.end.saturating_sub(self.range.start),
            ),
            None => (self.file_position.get(), self.text.file.size),
        };
        (done as f64 / all.max(1) as f64).min(1.0)
    }

    pub(crate) fn next(&mut self) -> Result<Option<Record<'_>>> {
        if let Some(framing) = self.text.framing {
            return self.next_framed(framing);
        }
        let (end, mut stray_quote) = loop {
            let line_end = match self.buffer[self.unread.clone()] {
                [] if self.is_exhausted => return Ok(None),
                [] | [b'\r'] if !self.is_exhausted => 0,
                [b'\r', b'\n', ..] => 2,
                [b'\r' | b'\n', ..] => 1,
                _ if self.position().0 >= self.range.end => return Ok(None),
                _ => match self.find_end() {
                    Ok(found) => break found,
                    Err(Incomplete) => 0,
                },
            };
            match line_end {
                0 => self.fill()?,
                _ => (self.unread.start, self.line) = (self.unread.start + line_end, self.line + 1),
            }
        };
        let (text, (offset, line)) = (&self.buffer[..self.unread.end], self.position());
        let inner_line_ends = match (self.quotes.first(), self.quotes.last()) {
            (Some(first), Some(last)) => line_ends(&text[first.start..last.end]),
            _ => 0,
        };
        let mut range = self.unread.start..end;
        self.text.check_decoded(&text[range.clone()], line)?;
        (self.unread.start, self.line) = (end, line + inner_line_ends);
        if let Some(long) = self.text.dialect.and_then(|dialect| dialect.long_delimiter) {
            let (text, quotes) = (&mut self.buffer, &mut self.quotes);
            range.end =
                shorten_delimiters(text, range.clone(), long.as_bytes(), quotes, &mut stray_quote);
        }
        Ok(Some(Record {
            text: &self.buffer[..self.unread.end],
            range,
            quotes: &self.quotes,
            stray_quote,
            offset,
            line,
            inner_line_ends,
        }))
    }

    #[inline(never)]
    fn next_framed(&mut self, framing: Framing) -> Result<Option<Record<'_>>> {
        loop {
            let (text, (offset, line)) = (&self.buffer[self.unread.clone()], self.position());
            if offset >= self.range.end || (text.is_empty() && self.is_exhausted) {
                return Ok(None);
            }
            let malformed = |Malformed { at, problem }| {
                let place = self.text.file.at().line(line + line_ends(&text[..at]));
                place.error(format!("at byte {} of its text, {problem}", offset + at as u64))
            };
            let Some(Frame { record, end }) =
                framing.frame(text, self.is_exhausted).map_err(malformed)?
            else {
                self.fill()?;
                continue;
            };
            let start = self.unread.start;
            (self.unread.start, self.line) = (start + end, line + line_ends(&text[..end]));
            let Some(record) = record else { continue };
            let line = line + line_ends(&text[..record.start]);
            self.text.check_decoded(&text[record.clone()], line)?;
            return Ok(Some(Record {
                text: &self.buffer[..self.unread.end],
                range: start + record.start..start + record.end,
                quotes: &[],
                stray_quote: None,
                offset: offset + record.start as u64,
                line,
                inner_line_ends: 0,
            }));
        }
    }

    /// Where the next record ends, and its first stray quote. A quote only opens a whole field.
    fn find_end(&mut self) -> Result<(usize, Option<usize>), Incomplete> {
        let (text, start) = (&self.buffer[..self.unread.end], self.unread.start);
        let at_end = || if self.is_exhausted { Ok(text.len()) } else { Err(Incomplete) };
        let Some(dialect) = self.text.dialect.filter(|dialect| dialect.has_quoting) else {
            let end =
                memchr2(b'\n', b'\r', &text[start..]).map_or_else(at_end, |at| Ok(start + at));
            return Ok((end?, None));
        };
        self.quotes.clear();
        let (mut at, mut stray) = (start, None);
        loop {
            let Some(found) = memchr3(b'\n', b'\r', b'"', &text[at..]).map(|found| at + found)
            else {
                return Ok((at_end()?, stray));
            };
            if text[found] != b'"' {
                return Ok((found, stray));
            }
            at = found + 1;
            if !dialect.opens_field(&text[start..found]) {
                continue;
            }
            let end = closing_quote(text, at);
            let closes = match end.and_then(|end| dialect.closes_field(&text[end..])) {
                Some(closes) => closes,
                None => at_end().map(|_| end.is_some())?,
            };
            match end.filter(|_| closes) {
                Some(end) => {
                    self.quotes.push(found..end);
                    at = end;
                }
                None => stray = stray.or(Some(found)),
            }
        }
    }

    /// Moves what is unread to the front of the buffer, and fills the rest.
    fn fill(&mut self) -> Result<()> {
        let Text { file, options, framing, .. } = self.text;
        options.progress.advance(0)?;
        self.buffer.copy_within(self.unread.clone(), 0);
        (self.offset, self.unread) = (self.position().0, 0..self.unread.len());
        if self.unread.end > MAX_RECORD_BYTES {
            let cause = match framing {
                Some(Framing::Paragraph | Framing::Whole) => "; give --row line",
                Some(Framing::EveryLine) => "; break it at spaces, as `fold -s -w 10000` does",
                None if self.text.has_quoting() && line_ends(&self.buffer) > 0 => {
                    "; it may have a quote that is never closed, and --quote none reads quotes as text"
                }
                _ => "",
            };
            let problem = format!(
                "the row is longer than the limit of {} MiB{cause}",
                MAX_RECORD_BYTES >> 20
            );
            return Err(file.at().line(self.line).error(problem));
        }
        if self.unread.end == self.buffer.len() {
            self.buffer.resize((2 * self.buffer.len()).min(MAX_RECORD_BYTES + 1), 0);
        }
        while self.unread.end < self.buffer.len() && !self.is_exhausted {
            match self.input.read(&mut self.buffer[self.unread.end..]) {
                Ok(0) => self.is_exhausted = true,
                Ok(count) => self.unread.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(file.unreadable(error)),
            }
        }
        Ok(())
    }
}

pub(crate) fn line_ends(text: &[u8]) -> u64 {
    memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
