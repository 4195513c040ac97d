//! Values that are costly to make again, kept within one bound for the whole process.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::memory::{cache_limit, memory_limit};
use crate::threads::PerProcess;

/// What an entry costs besides its value's buffers.
const ENTRY_BYTES: u64 = 384;

/// Two numbers of the owner's choosing.
pub(crate) type Key = (usize, u64);

type Value = Arc<dyn Any + Send + Sync>;

struct Entry {
    value: Value,
    bytes: u64,
    /// Whether it was used since the clock's hand last passed it.
    referenced: bool,
}

/// One owner's entries. They are evicted by the clock algorithm, with a hand that goes round the keys.
#[derive(Default)]
struct Clock {
    entries: BTreeMap<Key, Entry>,
    bytes: u64,
    hand: Key,
    /// The ledger's `uses` when the owner last asked for entries.
    last_used: u64,
}

impl Clock {
    /// The next entry that was not used lately. There must be an entry.
    fn victim(&mut self) -> Key {
        loop {
            let unreferenced = |(&key, entry): (&Key, &mut Entry)| {
                (!std::mem::take(&mut entry.referenced)).then_some(key)
            };
            let found = self.entries.range_mut(self.hand..).find_map(unreferenced);
            self.hand = found.unwrap_or_default();
            if let Some(key) = found {
                return key;
            }
        }
    }
}

/// Every owner's entries.
struct Ledger {
    owners: HashMap<u64, Clock>,
    bytes: u64,
    limit: u64,
    uses: u64,
}

impl Ledger {
    fn new(limit: u64) -> Self {
        Self { owners: HashMap::new(), bytes: 0, limit, uses: 0 }
    }

    fn clock(&mut self, owner: u64) -> &mut Clock {
        self.owners.entry(owner).or_default()
    }

    fn insert(&mut self, owner: u64, key: Key, value: Value, bytes: u64) {
        self.bytes += bytes;
        let clock = self.clock(owner);
        clock.bytes += bytes;
        clock.entries.insert(key, Entry { value, bytes, referenced: true });
    }

    fn remove(&mut self, owner: u64, key: Key) -> Option<Entry> {
        let entry = self.clock(owner).entries.remove(&key)?;
        self.clock(owner).bytes -= entry.bytes;
        self.bytes -= entry.bytes;
        Some(entry)
    }

    fn evict_from(&mut self, owner: u64) -> Option<Entry> {
        let key = self.clock(owner).victim();
        self.remove(owner, key)
    }

    /// Moves entries to `evicted` until `bytes` more fit within the owner's `bound` and the
    /// process's limit, and says whether they can. For that limit, the owner that has been idle
    /// longest gives way.
    fn make_room(&mut self, owner: u64, bound: u64, bytes: u64, evicted: &mut Vec<Entry>) -> bool {
        if bytes > bound.min(self.limit) {
            return false;
        }
        while self.clock(owner).bytes > bound - bytes {
            evicted.extend(self.evict_from(owner));
        }
        while self.bytes > self.limit - bytes
            && let Some((&idle, _)) =
                self.owners.iter().filter(|it| it.1.bytes > 0).min_by_key(|it| it.1.last_used)
        {
            evicted.extend(self.evict_from(idle));
        }
        true
    }
}

/// One owner's share of the process's cache. Its entries go when it is dropped.
pub(crate) struct Cache<T> {
    ledger: &'static PerProcess<Mutex<Ledger>>,
    owner: u64,
    size: u64,
    values: PhantomData<fn() -> T>,
}

impl<T> Cache<T> {
    /// A cache of at most `size` bytes. All of them together keep within [`cache_limit`].
    pub(crate) fn new(size: u64) -> Self {
        static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new();
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        Self { ledger: &LEDGER, owner: OWNERS.fetch_add(1, Relaxed), size, values: PhantomData }
    }

    fn lock(&self) -> MutexGuard<'static, Ledger> {
        let ledger =
            self.ledger.get_or_init(|| Mutex::new(Ledger::new(cache_limit(memory_limit()))));
        ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The most bytes that it can keep.
    pub(crate) fn bound(&self) -> u64 {
        self.size.min(self.lock().limit)
    }

    pub(crate) fn remove(&self, key: Key) {
        // Its memory is freed after the lock is released.
        let _entry = self.lock().remove(self.owner, key);
    }
}

impl<T: Any + Default + Send + Sync> Cache<T> {
    pub(crate) fn get(&self, key: Key) -> Option<Arc<T>> {
        self.lock().clock(self.owner).entries.get(&key)?.value.clone().downcast().ok()
    }

    /// Each key's value. A new one is a default that will grow to the given size. It evicts others
    /// to make room, or is not kept if it is too large.
    pub(crate) fn get_or_insert_all(
        &self,
        wanted: impl Iterator<Item = (Key, impl FnOnce() -> u64)>,
    ) -> Vec<Arc<T>> {
        // This is declared first, so that its memory is freed after the lock is released.
        let mut evicted = Vec::new();
        let mut ledger = self.lock();
        ledger.uses += 1;
        ledger.clock(self.owner).last_used = ledger.uses;
        let values = wanted.map(|(key, size)| {
            if let Some(entry) = ledger.clock(self.owner).entries.get_mut(&key) {
                entry.referenced = true;
                return entry.value.clone().downcast().unwrap_or_default();
            }
            let (value, bytes) = (Arc::<T>::default(), size().saturating_add(ENTRY_BYTES));
            if ledger.make_room(self.owner, self.size, bytes, &mut evicted) {
                ledger.insert(self.owner, key, value.clone(), bytes);
            }
            value
        });
        values.collect()
    }

    /// A new value for a key that has none, if that evicts no other.
    pub(crate) fn insert_if_room(&self, key: Key, size: u64) -> Option<Arc<T>> {
        let (mut ledger, bytes) = (self.lock(), size.saturating_add(ENTRY_BYTES));
        let free = ledger.limit - ledger.bytes;
        let clock = ledger.clock(self.owner);
        if bytes > free.min(self.size - clock.bytes) || clock.entries.contains_key(&key) {
            return None;
        }
        let value = Arc::<T>::default();
        ledger.insert(self.owner, key, value.clone(), bytes);
        Some(value)
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        let mut ledger = self.lock();
        let clock = ledger.owners.remove(&self.owner).unwrap_or_default();
        ledger.bytes -= clock.bytes;
        // The entries' memory is freed after the lock is released.
        drop(ledger);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Caches of these sizes, in a process that may keep `limit` bytes.
    fn caches<const N: usize>(limit: u64, sizes: [u64; N]) -> [Cache<()>; N] {
        let ledger = Box::leak(Box::new(PerProcess::new()));
        ledger.get_or_init(|| Mutex::new(Ledger::new(limit)));
        std::array::from_fn(|at| Cache {
            ledger,
            owner: at as u64,
            size: sizes[at],
            values: PhantomData,
        })
    }

    fn want(cache: &Cache<()>, row: u64, size: u64) -> Arc<()> {
        cache.get_or_insert_all([((0, row), || size - ENTRY_BYTES)].into_iter()).remove(0)
    }

    fn bytes(cache: &Cache<()>) -> u64 {
        let mut ledger = cache.lock();
        assert_eq!(ledger.bytes, ledger.owners.values().map(|clock| clock.bytes).sum::<u64>());
        let clock = ledger.clock(cache.owner);
        assert_eq!(clock.bytes, clock.entries.values().map(|entry| entry.bytes).sum::<u64>());
        clock.bytes
    }

    #[test]
    fn it_keeps_to_its_bound_and_keeps_what_is_in_use() {
        let [cache] = caches(u64::MAX, [10_000]);
        (0..20).for_each(|row| drop(want(&cache, row, 1000)));
        let busy = want(&cache, 500, 1000);
        for row in 20..200 {
            want(&cache, row * 7 % 499, 1000 + row);
            assert!(Arc::ptr_eq(&busy, &want(&cache, 500, 1000)));
            assert!((8000..=10_000).contains(&bytes(&cache)));
        }
    }

    #[test]
    fn a_value_that_is_too_large_or_early_evicts_nothing() {
        let [cache] = caches(u64::MAX, [10_000]);
        want(&cache, 0, 6000);
        want(&cache, 1, 10_001);
        assert!(cache.insert_if_room((0, 2), 6000).is_none());
        assert_eq!([0, 1, 2].map(|row| cache.get((0, row)).is_some()), [true, false, false]);
        cache.remove((0, 0));
        assert!(cache.insert_if_room((0, 2), 6000).is_some());
    }

    #[test]
    fn caches_share_the_limit_of_the_process() {
        let [idle, busy, huge] = caches(10_000, [8000, 8000, u64::MAX]);
        assert_eq!([idle.bound(), huge.bound()], [8000, 10_000]);
        (0..20).for_each(|row| drop(want(&idle, row, 1000)));
        assert!(busy.insert_if_room((0, 0), 3000).is_none());
        (0..20).for_each(|row| drop(want(&busy, row, 1000)));
        assert_eq!(bytes(&idle) + bytes(&busy), 10_000);
        assert_eq!(bytes(&busy), 8000, "the idle one gave way");
        want(&huge, 0, 10_001);
        assert_eq!(bytes(&huge), 0);

        drop(idle);
        assert!(huge.insert_if_room((0, 1), 1000).is_some());
    }
}
