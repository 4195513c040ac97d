//! A deflate or gzip decoder that can be copied, which flate2's cannot.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use flate2::bufread::GzDecoder;
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};

use super::seekable::Stream;
use crate::storage::reader::Reader;

const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Inflate {
    input: BufReader<Reader>,
    /// `None` between gzip's members, and at the end.
    state: Option<Box<InflateState>>,
    /// For gzip, the CRC of the present member so far.
    gzip_crc: Option<crc32fast::Hasher>,
}

impl Inflate {
    pub(super) fn raw(input: Reader) -> Self {
        let state = Some(InflateState::new_boxed(DataFormat::Raw));
        Self { input: BufReader::with_capacity(BUFFER_BYTES, input), state, gzip_crc: None }
    }

    pub(super) fn gzip(input: Reader) -> Self {
        let gzip_crc = Some(crc32fast::Hasher::new());
        Self { input: BufReader::with_capacity(BUFFER_BYTES, input), state: None, gzip_crc }
    }

    /// Passes over the header of gzip's next member, and says whether there is one.
    fn begin_member(&mut self) -> io::Result<bool> {
        // bsdtar pads what it writes to a pipe with zeros.
        while self.gzip_crc.is_some() && self.input.fill_buf()?.first() == Some(&0) {
            self.input.consume(1);
        }
        if self.gzip_crc.is_none() || self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut member = GzDecoder::new(&mut self.input);
        if member.header().is_none() {
            // A read reports what was wrong with the header.
            return Err(member.read(&mut [0]).err().unwrap_or(ErrorKind::InvalidData.into()));
        }
        self.state = Some(InflateState::new_boxed(DataFormat::Raw));
        Ok(true)
    }

    fn end_member(&mut self) -> io::Result<()> {
        self.state = None;
        let Some(crc) = self.gzip_crc.as_mut().map(std::mem::take) else { return Ok(()) };
        let mut trailer = [0; 8];
        self.input.read_exact(&mut trailer)?;
        if trailer[..4] != crc.finalize().to_le_bytes() {
            return Err(io::Error::other("it does not match its checksum"));
        }
        Ok(())
    }
}

impl Read for Inflate {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            if bytes.is_empty() || (self.state.is_none() && !self.begin_member()?) {
                return Ok(0);
            }
            let Some(state) = &mut self.state else { continue };
            let done = inflate(state, self.input.fill_buf()?, bytes, MZFlush::None);
            self.input.consume(done.bytes_consumed);
            if let Some(crc) = &mut self.gzip_crc {
                crc.update(&bytes[..done.bytes_written]);
            }
            match done.status {
                Ok(MZStatus::StreamEnd) => self.end_member()?,
                Ok(_) => {}
                Err(MZError::Buf) if done.bytes_written > 0 => {}
                Err(MZError::Buf) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(_) => return Err(io::Error::other("corrupt deflate stream")),
            }
            if done.bytes_written > 0 {
                return Ok(done.bytes_written);
            }
        }
    }
}

impl Stream for Inflate {
    fn checkpoint(&self) -> Option<Box<dyn Stream>> {
        let file = self.input.get_ref();
        let unread = file.starting_at(file.position() - self.input.buffer().len() as u64);
        let input = BufReader::with_capacity(BUFFER_BYTES, unread);
        Some(Box::new(Self { input, state: self.state.clone(), gzip_crc: self.gzip_crc.clone() }))
    }
}
