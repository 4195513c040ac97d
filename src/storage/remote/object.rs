//! An object that is being read, and where its fetched bytes go.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::path::Path as Key;

use super::bucket::{Bucket, Revision};
use super::in_memory::in_memory;
use super::local_copy::{Claim, LocalCopy, PAGE};
use crate::format::Digest;
use crate::storage::os::HUGE_PAGE;

/// How often a request looks whether another process has finished with its pages.
const CLAIM_POLL: Duration = Duration::from_millis(5);

pub(super) struct Object {
    /// Objects that agree in this have the same bytes, and the same local copy if they have one.
    pub(super) id: Digest,
    pub(super) bucket: &'static Bucket,
    pub(super) key: Key,
    pub(super) revision: Revision,
    pub(super) local: Option<Arc<LocalCopy>>,
    /// The most that the process keeps in memory.
    pub(super) memory: u64,
}

impl Object {
    pub(super) fn is_local(&self, range: &Range<usize>) -> bool {
        self.local.as_ref().is_some_and(|local| local.has(range))
    }

    /// The parts of the pages under a range that are neither in the local copy nor in memory.
    pub(super) fn missing(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let end = range.end.next_multiple_of(PAGE).min(self.revision.len);
        let pages = range.start / PAGE * PAGE..end;
        let absent = match &self.local {
            Some(local) => local.runs(&pages, false),
            None => vec![pages],
        };
        let missing = absent.into_iter().flat_map(|run| in_memory().missing(self.id, run));
        // A correction may have left a part of a page in memory.
        missing.map(|it| it.start / PAGE * PAGE..it.end.next_multiple_of(PAGE).min(end)).collect()
    }

    /// As many of the first bytes of a range as lie together on this machine.
    pub(super) fn first_present(&self, range: &Range<usize>) -> Bytes {
        if let Some(local) = &self.local
            && let Some(run) = local.runs(range, true).first().filter(|it| it.start <= range.start)
        {
            return local.bytes.slice(range.start..run.end.min(range.end));
        }
        let mut bytes = in_memory().get(self.id, range.start);
        bytes.truncate(range.len());
        bytes
    }

    /// Keeps the object's first bytes, before anything else knows of it.
    pub(super) fn keep_start(self: &Arc<Self>, bytes: Bytes) {
        if !bytes.is_empty() {
            let claim = self.local.as_ref().and_then(|it| it.claim(&(0..bytes.len())).ok()?);
            Sink {
                object: Arc::downgrade(self),
                claim,
                range: 0..bytes.len(),
                chunks: vec![bytes],
            }
            .flush();
        }
    }

    /// Fetches what is missing of some whole pages, and calls `arrived` each time that it has kept
    /// more. No other thread may be fetching them. It does not keep the object open.
    pub(super) async fn transfer(
        object: &Weak<Self>,
        range: Range<usize>,
        arrived: fn(),
    ) -> io::Result<()> {
        let Some((bucket, key, revision, local)) = object
            .upgrade()
            .map(|it| (it.bucket, it.key.clone(), it.revision.clone(), it.local.clone()))
        else {
            return Ok(());
        };
        let (mut claim, start) = (None, Instant::now());
        // A process that keeps its claim for too long may have been stopped.
        while let Some(local) = local.as_ref().filter(|local| !local.has(&range))
            && start.elapsed() < bucket.settings.timeout
        {
            match local.claim(&range) {
                Ok(None) => tokio::time::sleep(CLAIM_POLL).await,
                claimed => {
                    claim = claimed.ok().flatten();
                    break;
                }
            }
        }
        let missing = object.upgrade().map(|it| it.missing(&range)).unwrap_or_default();
        let Some((first, last)) = missing.first().zip(missing.last()) else { return Ok(()) };
        let (range, chunks) = (first.start..last.end, Vec::new());
        let mut sink =
            Sink { object: object.clone(), claim, range: range.start..range.start, chunks };
        let push = |bytes| {
            if sink.push(bytes) {
                arrived();
            }
        };
        bucket.read_range(&key, range, Some(revision), push).await?;
        sink.flush();
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        in_memory().remove(self.id, &(0..self.revision.len));
    }
}

/// Keeps a reply's bytes a huge page at a time: in the local copy if it can, or else in memory.
struct Sink {
    object: Weak<Object>,
    claim: Option<Claim>,
    /// Of the bytes in `chunks`.
    range: Range<usize>,
    chunks: Vec<Bytes>,
}

impl Sink {
    /// Says whether it has kept more.
    fn push(&mut self, mut bytes: Bytes) -> bool {
        let before = self.range.start;
        while !bytes.is_empty() {
            let chunk = bytes.split_to(bytes.len().min(HUGE_PAGE - self.range.end % HUGE_PAGE));
            self.range.end += chunk.len();
            self.chunks.push(chunk);
            if self.range.end.is_multiple_of(HUGE_PAGE) {
                self.flush();
            }
        }
        self.range.start > before
    }

    fn flush(&mut self) {
        let (range, chunks) = (self.range.clone(), std::mem::take(&mut self.chunks));
        self.range.start = range.end;
        if !range.is_empty()
            && self.claim.as_mut().is_none_or(|claim| claim.write(&range, &chunks).is_err())
            && let Some(object) = self.object.upgrade()
        {
            let bytes = chunks.concat().into();
            in_memory().insert(object.id, range.start, bytes, object.memory);
        }
    }
}
