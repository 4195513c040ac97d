//! An open object, as the layers above read it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::in_memory::in_memory;
use super::object::Object;
use super::queue;
use super::runtime::wait;
use crate::storage::backend::{File, Hint, OpenMode, Urgency};
use crate::threads;

/// A stream is read at least this far ahead, and at most this far.
const READ_AHEAD: Range<usize> = 256 << 10..64 << 20;
/// How many places in one file are followed, for the threads and the columns that read it.
const FOLLOWED_RUNS: usize = 64;

/// An object that all who open it share, until one discards it.
pub(super) struct Shared {
    pub(super) object: Arc<Object>,
    pub(super) is_discarded: AtomicBool,
}

pub(super) struct RemoteFile {
    shared: Arc<Shared>,
    mode: OpenMode,
    /// The latest runs of consecutive reads.
    runs: Mutex<VecDeque<Range<usize>>>,
}

impl RemoteFile {
    pub(super) fn new(shared: Arc<Shared>, mode: OpenMode) -> Self {
        Self { shared, mode, runs: Mutex::default() }
    }

    fn object(&self) -> &Arc<Object> {
        &self.shared.object
    }

    /// Asks for a read's bytes, and for up to twice as many again as its run has had.
    fn read_ahead(&self, read: &Range<usize>) {
        let mut before = 0;
        // A forked child may find it locked for ever.
        if let Ok(mut runs) = self.runs.try_lock() {
            let goes_on =
                |run: &Range<usize>| (run.start..run.end + READ_AHEAD.start).contains(&read.start);
            let run = runs.iter().position(goes_on).and_then(|at| runs.remove(at));
            let start = run.map_or(read.start, |run| run.start);
            runs.truncate(FOLLOWED_RUNS - 1);
            runs.push_front(start..read.end);
            before = read.start - start;
        }
        let object = self.object();
        let a_thread = object.memory as usize / 4 / threads::cores();
        let step = before.min(a_thread.min(READ_AHEAD.end) / 2).max(READ_AHEAD.start);
        // Whole steps keep the requests large.
        let step = 1 << step.ilog2();
        let end = (read.end + before.min(step)).next_multiple_of(step).min(object.revision.len);
        queue::request(object, &(read.start..end), Urgency::Soon);
    }
}

impl File for RemoteFile {
    fn len(&self) -> u64 {
        self.object().revision.len as u64
    }

    fn mapping(&self) -> Option<Bytes> {
        let local = self.object().local.as_ref().filter(|_| self.mode == OpenMode::Mapped);
        local.map(|local| local.bytes.clone())
    }

    fn fetch(&self, range: Range<usize>) -> io::Result<bool> {
        let object = self.object();
        if object.is_local(&range) {
            return Ok(true);
        }
        queue::fetch(object, &range).map(|()| object.is_local(&range))
    }

    fn refetch(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let object = self.object().clone();
        wait(async move {
            let (mut all, revision) = (Vec::with_capacity(range.len()), object.revision.clone());
            let sink = |bytes: Bytes| all.extend_from_slice(&bytes);
            object.bucket.read_range(&object.key, range, Some(revision), sink).await?;
            Ok(all)
        })
    }

    fn correct(&self, offset: usize, verified: &[u8]) {
        let object = self.object();
        // If this fails, the bytes fail their checksum again.
        object.local.iter().for_each(|local| drop(local.correct(offset, verified)));
        if !object.is_local(&(offset..offset + verified.len())) {
            let bytes = Bytes::copy_from_slice(verified);
            in_memory().insert(object.id, offset, bytes, object.memory);
        }
    }

    fn discard(&self) {
        let object = self.object();
        object.local.iter().for_each(|local| drop(local.remove()));
        in_memory().remove(object.id, &(0..object.revision.len));
        self.shared.is_discarded.store(true, Relaxed);
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let (object, start) = (self.object(), offset.min(self.len()) as usize);
        let range = start..object.revision.len.min(start + bytes.len());
        if range.is_empty() {
            return Ok(0);
        } else if self.mode == OpenMode::Stream {
            self.read_ahead(&range);
        }
        let mut found = object.first_present(&range);
        if found.is_empty() {
            // So much at most that memory keeps it until it is read.
            let range = start..range.end.min(start + object.memory as usize / 4);
            queue::fetch(object, &range)?;
            found = object.first_present(&range);
            if found.is_empty() {
                found = self.refetch(range)?.into();
            }
        }
        bytes[..found.len()].copy_from_slice(&found);
        Ok(found.len())
    }

    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let start = offset.min(self.len()) as usize;
        let range = start..(self.len() as usize).min(start + bytes.len());
        match self.object().local.as_ref().filter(|local| local.has(&range)) {
            Some(local) => Ok(local.file.read_direct(bytes, offset)?.min(range.len())),
            None => self.read_exact_at(&mut bytes[..range.len()], offset).map(|()| range.len()),
        }
    }

    fn is_resident(&self, at: usize) -> Option<bool> {
        match self.object().local.as_ref().filter(|local| local.has(&(at..at + 1))) {
            Some(local) => local.file.is_resident(at),
            None => Some(false),
        }
    }

    fn hint(&self, range: Range<usize>, hint: Hint) {
        let urgency = match hint {
            Hint::ReadAsync => Some(Urgency::Now),
            Hint::ReadHugePages => Some(Urgency::Soon),
            Hint::Fetch(urgency) => Some(urgency),
            Hint::Evict => None,
        };
        urgency.map(|urgency| queue::request(self.object(), &range, urgency));
        if let Some(local) =
            self.object().local.as_ref().filter(|_| !matches!(hint, Hint::Fetch(_)))
        {
            local.runs(&range, true).into_iter().for_each(|run| local.file.hint(run, hint));
        }
    }
}
