//! The bounded cache of decoded row groups.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use once_cell::sync::OnceCell;

use super::decode::Decoded;
use crate::error::Result;

/// What an entry costs besides its buffers.
const ENTRY_BYTES: u64 = 384;

/// A column, and the store's row at which a row group begins.
pub(super) type Key = (usize, u64);

/// One column of one row group, which one thread decodes for all that want it.
#[derive(Default)]
pub(super) struct Slot {
    decoded: OnceCell<Decoded>,
    claimed: AtomicBool,
}

impl Slot {
    /// Whether the caller is the first to offer to fill it.
    pub(super) fn claim(&self) -> bool {
        !self.claimed.swap(true, Relaxed)
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.claimed.load(Relaxed)
    }

    /// Its buffers, after decoding them or waiting for the thread that does.
    pub(super) fn fill(&self, decode: impl FnOnce() -> Result<Decoded>) -> Result<&Decoded> {
        self.decoded.get_or_try_init(|| {
            self.claim();
            decode()
        })
    }
}

struct Entry {
    slot: Arc<Slot>,
    bytes: u64,
    /// Whether it was wanted since the hand last passed it.
    wanted: bool,
}

/// Entries are evicted by the clock algorithm, with a hand that goes round the keys.
#[derive(Default)]
struct Clock {
    entries: BTreeMap<Key, Entry>,
    bytes: u64,
    hand: Key,
}

impl Clock {
    fn insert(&mut self, key: Key, bytes: u64) -> Arc<Slot> {
        self.bytes += bytes;
        let entry = Entry { slot: Arc::default(), bytes, wanted: true };
        self.entries.entry(key).or_insert(entry).slot.clone()
    }

    fn remove(&mut self, key: Key) -> Option<Arc<Slot>> {
        let entry = self.entries.remove(&key)?;
        self.bytes -= entry.bytes;
        Some(entry.slot)
    }

    fn shrink_to(&mut self, bytes: u64) {
        while self.bytes > bytes {
            let unwanted = |(&key, entry): (&Key, &mut Entry)| {
                (!std::mem::take(&mut entry.wanted)).then_some(key)
            };
            let found = self.entries.range_mut(self.hand..).find_map(unwanted);
            found.map(|key| self.remove(key));
            self.hand = found.unwrap_or_default();
        }
    }
}

pub(in crate::store) struct GroupCache {
    clock: Mutex<Clock>,
    pub(super) bound: u64,
}

impl GroupCache {
    pub(super) fn new(bound: u64) -> Self {
        Self { clock: Mutex::default(), bound }
    }

    fn lock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each key's slot. A new one takes the room of others, or is not kept if it is too large.
    pub(super) fn slots(
        &self,
        wanted: impl Iterator<Item = (Key, impl FnOnce() -> u64)>,
    ) -> Vec<Arc<Slot>> {
        let mut clock = self.lock();
        let slots = wanted.map(|(key, size)| {
            if let Some(entry) = clock.entries.get_mut(&key) {
                entry.wanted = true;
                return entry.slot.clone();
            }
            let bytes = size().saturating_add(ENTRY_BYTES);
            self.bound.checked_sub(bytes).map_or_else(Arc::default, |others| {
                clock.shrink_to(others);
                clock.insert(key, bytes)
            })
        });
        slots.collect()
    }

    pub(super) fn find(&self, key: Key) -> Option<Arc<Slot>> {
        self.lock().entries.get(&key).map(|entry| entry.slot.clone())
    }

    /// A new slot for a group that has none, if that evicts no other.
    pub(super) fn spare_slot(&self, key: Key, size: u64) -> Option<Arc<Slot>> {
        let (mut clock, bytes) = (self.lock(), size.saturating_add(ENTRY_BYTES));
        (bytes <= self.bound - clock.bytes && !clock.entries.contains_key(&key))
            .then(|| clock.insert(key, bytes))
    }

    pub(super) fn forget(&self, key: Key) {
        // Its memory is freed after the lock is.
        let _slot = self.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn want(cache: &GroupCache, row: u64, size: u64) -> Arc<Slot> {
        cache.slots([((0, row), || size - ENTRY_BYTES)].into_iter()).remove(0)
    }

    #[test]
    fn it_keeps_to_its_bound_and_keeps_what_is_in_use() {
        let cache = GroupCache::new(10_000);
        (0..20).for_each(|row| drop(want(&cache, row, 1000)));
        let busy = want(&cache, 500, 1000);
        for row in 20..200 {
            want(&cache, row * 7 % 499, 1000 + row);
            assert!(Arc::ptr_eq(&busy, &want(&cache, 500, 1000)));
            let clock = cache.lock();
            assert_eq!(clock.bytes, clock.entries.values().map(|entry| entry.bytes).sum::<u64>());
            assert!((8000..=10_000).contains(&clock.bytes));
        }
    }

    #[test]
    fn a_group_that_is_too_large_or_early_evicts_nothing() {
        let cache = GroupCache::new(10_000);
        want(&cache, 0, 6000);
        want(&cache, 1, 10_001);
        assert!(cache.spare_slot((0, 2), 6000).is_none());
        assert_eq!(Vec::from_iter(cache.lock().entries.keys().copied()), [(0, 0)]);
        cache.forget((0, 0));
        assert!(cache.spare_slot((0, 2), 6000).is_some());
    }
}
