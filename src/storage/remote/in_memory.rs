//! Fetched bytes that have no place in a local copy. The process keeps the most recently used.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use crate::format::Digest;
use crate::threads::PerProcess;

/// An object's id, and an offset in it.
type Start = (Digest, usize);

#[derive(Default)]
pub(super) struct InMemory {
    /// They do not overlap. Each has its place in `by_use`.
    pieces: BTreeMap<Start, (Bytes, u64)>,
    by_use: BTreeMap<u64, Start>,
    uses: u64,
    bytes: u64,
    /// The largest that the owner of any piece allows.
    limit: u64,
}

pub(super) fn in_memory() -> MutexGuard<'static, InMemory> {
    static PIECES: PerProcess<Mutex<InMemory>> = PerProcess::new();
    PIECES.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

impl InMemory {
    /// The pieces that have some of a range, in order.
    fn overlapping(&self, id: Digest, range: &Range<usize>) -> Vec<Range<usize>> {
        let before = self.pieces.range((id, 0)..(id, range.end)).rev();
        let before = before.map(|(&(_, start), (bytes, _))| start..start + bytes.len());
        let mut found = Vec::from_iter(before.take_while(|piece| piece.end > range.start));
        found.reverse();
        found
    }

    fn take(&mut self, start: Start) -> Bytes {
        let Some((bytes, last_use)) = self.pieces.remove(&start) else { return Bytes::new() };
        self.by_use.remove(&last_use);
        self.bytes -= bytes.len() as u64;
        bytes
    }

    fn put(&mut self, start: Start, bytes: Bytes) {
        if !bytes.is_empty() {
            (self.uses, self.bytes) = (self.uses + 1, self.bytes + bytes.len() as u64);
            self.by_use.insert(self.uses, start);
            self.pieces.insert(start, (bytes, self.uses));
        }
    }

    pub(super) fn remove(&mut self, id: Digest, range: &Range<usize>) {
        for piece in self.overlapping(id, range) {
            let bytes = self.take((id, piece.start));
            self.put((id, piece.start), bytes.slice(..range.start.saturating_sub(piece.start)));
            self.put((id, range.end), bytes.slice(bytes.len().min(range.end - piece.start)..));
        }
        if self.pieces.is_empty() {
            self.limit = 0;
        }
    }

    /// Keeps bytes in place of any at their offset.
    pub(super) fn insert(&mut self, id: Digest, offset: usize, bytes: Bytes, limit: u64) {
        self.remove(id, &(offset..offset + bytes.len()));
        self.limit = self.limit.max(limit);
        self.put((id, offset), bytes);
        while let Some((_, &oldest)) = self.by_use.first_key_value()
            && self.bytes > self.limit
        {
            self.take(oldest);
        }
    }

    /// The parts of a range that it lacks. The others count as used now.
    pub(super) fn missing(&mut self, id: Digest, range: Range<usize>) -> Vec<Range<usize>> {
        let (mut missing, mut at) = (Vec::new(), range.start);
        for piece in self.overlapping(id, &range) {
            let bytes = self.take((id, piece.start));
            self.put((id, piece.start), bytes);
            missing.push(at..piece.start);
            at = piece.end;
        }
        missing.push(at..range.end);
        missing.retain(|part| !part.is_empty());
        missing
    }

    /// The bytes from an offset to the end of their piece. It is empty if there is none.
    pub(super) fn get(&self, id: Digest, offset: usize) -> Bytes {
        let piece = self.pieces.range((id, 0)..=(id, offset)).next_back();
        piece.map_or_else(Bytes::new, |(&(_, start), (bytes, _))| {
            bytes.slice(bytes.len().min(offset - start)..)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_bytes_replace_old_ones_and_the_least_recently_used_go() {
        let (mut kept, id) = (InMemory::default(), Digest::of(b""));
        kept.insert(id, 10, Bytes::from_static(b"aaaaaa"), 8);
        kept.insert(id, 12, Bytes::from_static(b"bb"), 8);
        assert_eq!([9, 11, 12, 14, 16].map(|at| kept.get(id, at)), ["", "a", "bb", "aa", ""]);
        assert_eq!(kept.missing(id, 0..11), vec![0..10; 1]);
        kept.insert(id, 20, Bytes::from_static(b"cccc"), 8);
        assert_eq!(kept.missing(id, 10..30), [14..20, 24..30]);
    }
}
