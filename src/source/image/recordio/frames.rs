//! RecordIO's framing, which turns a file into payloads.

use crate::error::Result;
use crate::source::image::stream::Stream;

pub(super) const MAGIC: [u8; 4] = 0xced7_230a_u32.to_le_bytes();
const HEAD_BYTES: usize = 8;
const LENGTH_BITS: u32 = 29;

/// The fields of a frame's header.
#[derive(Clone, Copy)]
struct Frame {
    is_first: bool,
    is_last: bool,
    length: u64,
}

/// One record, whose payload is in the caller's buffer.
pub(super) struct Record {
    /// Where its first frame begins.
    pub(super) start: u64,
    /// Why it could not be read.
    pub(super) damage: Option<String>,
}

/// Reads records in order. After damage it resynchronises at the next record that it finds.
pub(super) struct Frames<'a> {
    pub(super) stream: Stream<'a>,
    /// What has been read of the next frame's header.
    head: Vec<u8>,
    needs_resync: bool,
}

impl<'a> Frames<'a> {
    pub(super) fn new(stream: Stream<'a>) -> Self {
        Self { stream, head: Vec::new(), needs_resync: false }
    }

    fn position(&self) -> u64 {
        self.stream.position - self.head.len() as u64
    }

    fn peek(&mut self) -> Result<Option<Frame>> {
        self.stream.read((HEAD_BYTES - self.head.len()) as u64, &mut self.head)?;
        let &[MAGIC, word] = self.head.as_chunks().0 else { return Ok(None) };
        let word = u32::from_le_bytes(word);
        let (flag, length) = (word >> LENGTH_BITS, u64::from(word % (1 << LENGTH_BITS)));
        Ok((flag < 4).then_some(Frame { is_first: flag < 2, is_last: flag % 3 == 0, length }))
    }

    fn find_record(&mut self) -> Result<()> {
        while !self.peek()?.is_some_and(|frame| frame.is_first) {
            if self.head.len() < HEAD_BYTES {
                self.head.clear();
                break;
            } else if let Some(at) = memchr::memchr(MAGIC[0], &self.head[1..]) {
                self.head.drain(..=at);
            } else {
                self.stream.skip_past(MAGIC[0])?;
                self.head = vec![MAGIC[0]];
            }
        }
        Ok(())
    }

    /// The next record. `wanted` gets the payload so far and returns how much of it is needed. The
    /// rest is skipped.
    pub(super) fn next(
        &mut self,
        payload: &mut Vec<u8>,
        wanted: impl Fn(&[u8]) -> usize,
    ) -> Result<Option<Record>> {
        if std::mem::take(&mut self.needs_resync) {
            self.find_record()?;
        }
        self.peek()?;
        let start = self.position();
        if self.head.is_empty() || start >= self.stream.stop {
            return Ok(None);
        }
        payload.clear();
        let mut record = Record { start, damage: None };
        if let Some(problem) = self.join_frames(&mut record, payload, wanted)? {
            (self.needs_resync, record.damage) = (true, Some(problem));
        }
        Ok(Some(record))
    }

    /// Joins a record's frames. Returns any damage that leaves the next record's offset unknown.
    fn join_frames(
        &mut self,
        record: &mut Record,
        payload: &mut Vec<u8>,
        wanted: impl Fn(&[u8]) -> usize,
    ) -> Result<Option<String>> {
        let start = record.start;
        let truncated = || Some(format!("the file is cut short in the record at byte {start}"));
        loop {
            let (at, frame) = (self.position(), self.peek()?);
            let frame = match frame {
                Some(frame) if frame.is_first == (at == start) => frame,
                None if self.head.len() < HEAD_BYTES => return Ok(truncated()),
                None => {
                    return Ok(Some(format!(
                        "no RecordIO frame begins at byte {at}, where the bytes are {:02x?}",
                        self.head
                    )));
                }
                Some(_) => {
                    let part = if at == start { "first" } else { "last" };
                    return Ok(Some(format!("the record at byte {start} lacks its {part} part")));
                }
            };
            self.head.clear();
            let padded = frame.length.next_multiple_of(4);
            if self.stream.left().is_some_and(|left| left < padded) {
                return Ok(truncated());
            } else if (at - start + frame.length) >> (LENGTH_BITS + 1) > 0 {
                return Ok(Some(format!("the record at byte {start} is over 1 GiB long")));
            }
            // The writer splits a payload at each magic number in it, and leaves that number out.
            if at > start && payload.len() < wanted(payload) {
                payload.extend(MAGIC);
            }
            let (before, end) = (payload.len(), self.stream.position + frame.length);
            while let more @ 1.. = (wanted(payload).saturating_sub(payload.len()) as u64)
                .min(end - self.stream.position)
            {
                if !self.stream.read(more, payload)? {
                    return Ok(truncated());
                }
            }
            if memchr::memmem::find_iter(&payload[before..], &MAGIC).any(|at| at % 4 == 0) {
                record.damage = Some(format!(
                    "the frame at byte {at} has a wrong length, and runs over the records up to byte {end}"
                ));
            }
            if !self.stream.skip(end - self.stream.position + padded - frame.length)? {
                return Ok(truncated());
            } else if frame.is_last {
                return Ok(None);
            }
        }
    }
}
