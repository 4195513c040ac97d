//! A file that leaves out some runs of its bytes, because they are in memory anyway.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::backend::{File, Hint};
use super::reader::Reader;

/// The runs that a file leaves out, in order.
#[derive(Default)]
pub(crate) struct Splices(Vec<Splice>);

struct Splice {
    /// Where it ends among all the bytes.
    end: u64,
    /// How many bytes the file itself has before it.
    stored_before: u64,
    bytes: Bytes,
}

impl Splice {
    fn start(&self) -> u64 {
        self.end - self.bytes.len() as u64
    }
}

impl Splices {
    /// Adds a run that follows the others, and the first `stored_before` bytes of the file.
    pub(crate) fn push(&mut self, stored_before: u64, bytes: Bytes) {
        let end = stored_before + self.bytes() + bytes.len() as u64;
        self.0.push(Splice { end, stored_before, bytes });
    }

    /// The length of all the runs together.
    pub(crate) fn bytes(&self) -> u64 {
        left_out(&self.0)
    }
}

fn left_out(first: &[Splice]) -> u64 {
    first.last().map_or(0, |last| last.end - last.stored_before)
}

impl fmt::Debug for Splices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.bytes())
    }
}

impl Reader {
    /// A reader of this one's file with the runs that it leaves out put back.
    pub(crate) fn spliced(self, splices: Arc<Splices>) -> Self {
        Self::new(Arc::new(Spliced { stored: self, splices }))
    }
}

struct Spliced {
    stored: Reader,
    splices: Arc<Splices>,
}

impl File for Spliced {
    fn len(&self) -> u64 {
        self.stored.size() + self.splices.bytes()
    }

    fn mapping(&self) -> Option<Bytes> {
        None
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let all = &self.splices.0;
        let (passed, coming) = all.split_at(all.partition_point(|it| it.end <= offset));
        match coming.first() {
            Some(run) if run.start() <= offset => {
                (&run.bytes[(offset - run.start()) as usize..]).read(bytes)
            }
            next => {
                let stored = self.stored.starting_at(offset - left_out(passed));
                stored.take(next.map_or(u64::MAX, |run| run.start() - offset)).read(bytes)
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
