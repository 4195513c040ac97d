//! A file of the in-memory storage, and the log of what is asked of it.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use bytes::Bytes;

use crate::storage::backend::{File, FileKind, Hint, Stat};
use crate::storage::os;
use crate::value::Buffer;

/// A lazy map is fetched this many bytes at a time.
const PAGE: usize = 4096;

/// A call that reached a file, with its range of bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Read(Range<usize>),
    DirectRead(Range<usize>),
    /// One page came into a lazy map.
    Fetch(Range<usize>),
    Hint(Range<usize>, Hint),
}

pub(super) struct Object {
    bytes: Bytes,
    /// Stands for its ctime: each object gets the next number.
    generation: i64,
    /// In seconds since 1970.
    pub(super) modified: AtomicI64,
    events: Mutex<Vec<Event>>,
    garbles: AtomicBool,
    pub(super) times_out: AtomicBool,
    pub(super) is_cold: AtomicBool,
}

impl Object {
    pub(super) fn new(bytes: &[u8]) -> Arc<Self> {
        static GENERATIONS: AtomicI64 = AtomicI64::new(1);
        Arc::new(Self {
            bytes: Bytes::from_owner(Buffer::copy_of(bytes)),
            generation: GENERATIONS.fetch_add(1, Relaxed),
            // A minute ago, so that no ingest waits for the clock to tick.
            modified: AtomicI64::new(
                std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - 60,
            ),
            events: Mutex::default(),
            garbles: false.into(),
            times_out: false.into(),
            is_cold: false.into(),
        })
    }

    pub(super) fn stat(&self) -> Stat {
        let (modified, changed) = ((self.modified.load(Relaxed), 0), (self.generation, 0));
        let size = self.bytes.len() as u64;
        Stat {
            kind: FileKind::File,
            size,
            modified,
            changed,
            inode: None,
            created: None,
            crc: None,
        }
    }

    fn log(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    pub(super) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    pub(super) fn garble_next_fetch(&self) {
        self.garbles.store(true, Relaxed);
    }

    pub(super) fn read_whole(&self) -> Vec<u8> {
        self.log(Event::Read(0..self.bytes.len()));
        self.bytes.to_vec()
    }

    fn copy(&self, bytes: &mut [u8], offset: u64, event: fn(Range<usize>) -> Event) -> usize {
        let start = self.bytes.len().min(offset as usize);
        let len = bytes.len().min(self.bytes.len() - start);
        bytes[..len].copy_from_slice(&self.bytes[start..][..len]);
        self.log(event(start..start + len));
        len
    }
}

pub(super) struct OpenObject {
    object: Arc<Object>,
    mapping: Option<Bytes>,
    /// The sparse file under a lazy map, and which of its pages are present.
    local_copy: Option<(fs::File, Mutex<Vec<bool>>)>,
}

impl OpenObject {
    pub(super) fn new(object: Arc<Object>, is_mapped: bool, is_lazy: bool) -> io::Result<Self> {
        let (mut bytes, mut local_copy) = (object.bytes.clone(), None);
        let is_mapped = is_mapped && !bytes.is_empty();
        if is_mapped && is_lazy {
            let sparse = tempfile::tempfile()?;
            sparse.set_len(bytes.len() as u64)?;
            bytes = Bytes::from_owner(os::map(&sparse)?);
            local_copy = Some((sparse, Mutex::new(vec![false; bytes.len().div_ceil(PAGE)])));
        }
        let mapping = is_mapped.then_some(bytes);
        Ok(Self { object, mapping, local_copy })
    }
}

fn pages(range: Range<usize>) -> Range<usize> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

impl File for OpenObject {
    fn len(&self) -> u64 {
        self.object.bytes.len() as u64
    }

    fn mapping(&self) -> Option<Bytes> {
        self.mapping.clone()
    }

    fn fetch(&self, range: Range<usize>) -> io::Result<bool> {
        let Some((sparse, present)) = &self.local_copy else { return Ok(true) };
        let mut present = present.lock().unwrap();
        for page in pages(range) {
            if !std::mem::replace(&mut present[page], true) {
                let range = page * PAGE..self.object.bytes.len().min((page + 1) * PAGE);
                let mut bytes = self.object.bytes[range.clone()].to_vec();
                bytes[0] ^= u8::from(self.object.garbles.swap(false, Relaxed));
                sparse.write_all_at(&bytes, range.start as u64)?;
                self.object.log(Event::Fetch(range));
            }
        }
        Ok(true)
    }

    fn refetch(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        self.object.log(Event::Read(range.clone()));
        Ok(self.object.bytes[range].to_vec())
    }

    fn correct(&self, offset: usize, verified: &[u8]) {
        if let Some((sparse, _)) = &self.local_copy {
            sparse.write_all_at(verified, offset as u64).unwrap();
        }
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset > 0 && self.object.times_out.load(Relaxed) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(self.object.copy(bytes, offset, Event::Read))
    }

    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(self.object.copy(bytes, offset, Event::DirectRead))
    }

    fn is_resident(&self, at: usize) -> Option<bool> {
        let is_present = |(_, present): &(_, Mutex<Vec<bool>>)| present.lock().unwrap()[at / PAGE];
        Some(!self.object.is_cold.load(Relaxed) && self.local_copy.as_ref().is_none_or(is_present))
    }

    fn hint(&self, range: Range<usize>, hint: Hint) {
        assert!(!range.is_empty() && range.end <= self.object.bytes.len(), "{range:?}");
        self.object.log(Event::Hint(range, hint));
    }
}
