//! Values that are costly to make again, kept within bounds that the whole process shares.
//!
//! Owners that ask for the same size share it, and one that asks for less counts against those
//! that ask for more. So any set of owners keeps no more than the largest of their sizes.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::memory::{cache_limit, memory_limit};
use crate::storage::fork;
use crate::threads::PerProcess;

/// What an entry costs besides its value's buffers.
const ENTRY_BYTES: u64 = 384;

/// Two numbers of the owner's choosing.
pub(crate) type Key = (usize, u64);
/// An owner, and its key.
type Id = (u64, Key);

type Value = Arc<dyn Any + Send + Sync>;

struct Entry {
    value: Value,
    bytes: u64,
    /// Whether it was used since the clock's hand last passed it.
    referenced: bool,
}

/// The entries of all owners of one size. They are evicted by the clock algorithm.
#[derive(Default)]
struct Clock {
    entries: BTreeMap<Id, Entry>,
    /// Those that will not be needed soon, and so go first.
    released: BTreeSet<Id>,
    bytes: u64,
    hand: Id,
    /// The ledger's `uses` when an owner last asked for entries.
    last_used: u64,
}

impl Clock {
    /// The next entry that was not used lately. There must be an entry.
    fn victim(&mut self) -> Id {
        if let Some(&id) = self.released.last() {
            return id;
        }
        loop {
            let unreferenced = |(&id, entry): (&Id, &mut Entry)| {
                (!std::mem::take(&mut entry.referenced)).then_some(id)
            };
            let found = self.entries.range_mut(self.hand..).find_map(unreferenced);
            self.hand = found.unwrap_or_default();
            if let Some(id) = found {
                return id;
            }
        }
    }

    fn touch(&mut self, id: Id) -> Option<Value> {
        let entry = self.entries.get_mut(&id)?;
        if !std::mem::replace(&mut entry.referenced, true) {
            self.released.remove(&id);
        }
        Some(entry.value.clone())
    }

    fn insert(&mut self, id: Id, value: Value, bytes: u64) {
        self.bytes += bytes;
        self.entries.insert(id, Entry { value, bytes, referenced: true });
    }

    fn remove(&mut self, id: Id) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        self.released.remove(&id);
        self.bytes -= entry.bytes;
        Some(entry)
    }
}

/// Which entries may give way to a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evict {
    Any,
    Released,
}

/// Every owner's entries.
struct Ledger {
    /// By their owners' size.
    clocks: BTreeMap<u64, Clock>,
    limit: u64,
    uses: u64,
}

impl Ledger {
    fn new(limit: u64) -> Self {
        Self { clocks: BTreeMap::new(), limit, uses: 0 }
    }

    /// A forked child's takes over its parent's entries, which are in its memory in any case.
    fn inheriting(parent: Option<&Mutex<Self>>) -> Self {
        let mut ledger = Self::new(cache_limit(memory_limit()));
        if let Some(mut parent) = parent.and_then(|parent| parent.try_lock().ok()) {
            ledger.clocks = std::mem::take(&mut parent.clocks);
        }
        for clock in ledger.clocks.values_mut() {
            // A thread that the child lacks may have been filling these, and would never finish.
            let in_use = clock.entries.iter().filter(|(_, it)| Arc::strong_count(&it.value) > 1);
            for id in Vec::from_iter(in_use.map(|(&id, _)| id)) {
                clock.remove(id);
            }
        }
        ledger
    }

    fn clock(&mut self, size: u64) -> &mut Clock {
        self.clocks.entry(size).or_default()
    }

    /// The least size that its owners and those of smaller sizes would exceed, if an owner of
    /// `size` took `bytes` more.
    fn exceeded(&self, size: u64, bytes: u64) -> Option<u64> {
        let mut total = bytes;
        self.clocks.iter().find_map(|(&bound, clock)| {
            total = total.saturating_add(clock.bytes);
            (bound >= size && total > bound.min(self.limit)).then_some(bound)
        })
    }

    /// Moves entries to `evicted` until an owner of `size` can take `bytes` more, and says whether
    /// it can. Between sizes, the one that has been idle longest gives way.
    fn make_room(&mut self, size: u64, bytes: u64, evict: Evict, evicted: &mut Vec<Entry>) -> bool {
        if bytes > size.min(self.limit) {
            return false;
        }
        while let Some(bound) = self.exceeded(size, bytes) {
            let clocks = self.clocks.range_mut(..=bound).map(|(_, clock)| clock);
            let can_give = |it: &&mut Clock| match evict {
                Evict::Any => it.bytes > 0,
                Evict::Released => !it.released.is_empty(),
            };
            let idlest =
                clocks.filter(can_give).min_by_key(|it| (it.released.is_empty(), it.last_used));
            let Some(clock) = idlest else { return false };
            let victim = clock.victim();
            evicted.extend(clock.remove(victim));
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

    /// What `action` adds to its list is freed after the lock is released.
    fn with_ledger<R>(&self, action: impl FnOnce(&mut Ledger, &mut Vec<Entry>) -> R) -> R {
        let mut removed = Vec::new();
        let ledger = self.ledger.get_or_inherit(|parent| Mutex::new(Ledger::inheriting(parent)));
        // A child could not free the entries of a ledger that was locked when it was forked.
        let _forks = fork::postpone();
        let mut ledger = ledger.lock().unwrap_or_else(PoisonError::into_inner);
        action(&mut ledger, &mut removed)
    }

    /// The most bytes that it can keep, alone or with others that are no larger.
    pub(crate) fn bound(&self) -> u64 {
        self.with_ledger(|ledger, _| self.size.min(ledger.limit))
    }

    pub(crate) fn remove(&self, key: Key) {
        self.with_ledger(|ledger, removed| {
            removed.extend(ledger.clock(self.size).remove((self.owner, key)));
        });
    }

    /// Keeps an entry only until its room is wanted, unless it is used again before that.
    pub(crate) fn release(&self, key: Key) {
        self.with_ledger(|ledger, _| {
            let (clock, id) = (ledger.clock(self.size), (self.owner, key));
            if let Some(entry) = clock.entries.get_mut(&id) {
                entry.referenced = false;
                clock.released.insert(id);
            }
        });
    }
}

impl<T: Any + Default + Send + Sync> Cache<T> {
    pub(crate) fn get(&self, key: Key) -> Option<Arc<T>> {
        let value = self.with_ledger(|ledger, _| ledger.clock(self.size).touch((self.owner, key)));
        value?.downcast().ok()
    }

    /// Each key's value. A new one is a default that will grow to the given size. It evicts others
    /// to make room, or is not kept if it is too large.
    pub(crate) fn get_or_insert_all(
        &self,
        wanted: impl Iterator<Item = (Key, impl FnOnce() -> u64)>,
    ) -> Vec<Arc<T>> {
        self.with_ledger(|ledger, evicted| {
            ledger.uses += 1;
            ledger.clock(self.size).last_used = ledger.uses;
            let values = wanted.map(|(key, size)| {
                if let Some(value) = ledger.clock(self.size).touch((self.owner, key)) {
                    return value.downcast().unwrap_or_default();
                }
                let (value, bytes) = (Arc::<T>::default(), size().saturating_add(ENTRY_BYTES));
                if ledger.make_room(self.size, bytes, Evict::Any, evicted) {
                    ledger.clock(self.size).insert((self.owner, key), value.clone(), bytes);
                }
                value
            });
            values.collect()
        })
    }

    /// A new value for a key that has none, if that evicts only what was released.
    pub(crate) fn insert_if_room(&self, key: Key, size: u64) -> Option<Arc<T>> {
        let (id, bytes) = ((self.owner, key), size.saturating_add(ENTRY_BYTES));
        self.with_ledger(|ledger, evicted| {
            let is_new = !ledger.clock(self.size).entries.contains_key(&id);
            (is_new && ledger.make_room(self.size, bytes, Evict::Released, evicted)).then(|| {
                let value = Arc::<T>::default();
                ledger.clock(self.size).insert(id, value.clone(), bytes);
                value
            })
        })
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        self.with_ledger(|ledger, removed| {
            let clock = ledger.clock(self.size);
            let own = clock.entries.range((self.owner, (0, 0))..(self.owner + 1, (0, 0)));
            let own = Vec::from_iter(own.map(|(&id, _)| id));
            removed.extend(own.into_iter().filter_map(|id| clock.remove(id)));
            ledger.clocks.retain(|_, clock| clock.bytes > 0);
        });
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
        cache.with_ledger(|ledger, _| {
            let clock = ledger.clock(cache.size);
            assert_eq!(clock.bytes, clock.entries.values().map(|entry| entry.bytes).sum::<u64>());
            let own = clock.entries.iter().filter(|(id, _)| id.0 == cache.owner);
            own.map(|(_, entry)| entry.bytes).sum()
        })
    }

    #[test]
    fn any_caches_together_keep_within_the_largest_of_their_sizes() {
        let all = caches(u64::MAX, [5000, 5000, 5000, 8000, 50_000]);
        let total = |count| all[..count].iter().map(bytes).sum::<u64>();
        for count in [3, 4, 5] {
            for row in 0..100 {
                all[..count].iter().for_each(|cache| drop(want(cache, row, 1000)));
                assert!(total(3) <= 5000 && total(4) <= 8000 && total(5) <= 50_000);
            }
            assert_eq!(total(5), all[count - 1].size);
        }
    }

    #[test]
    fn what_was_released_gives_way_first_unless_it_is_used_again() {
        let [one, other] = caches(u64::MAX, [3000, 3000]);
        (0..3).for_each(|row| drop(want(&one, row, 1000)));
        (1..3).for_each(|row| one.release((0, row)));
        want(&one, 2, 1000);
        let inserted = [0, 1].map(|row| other.insert_if_room((0, row), 500).is_some());
        assert_eq!(inserted, [true, false]);
        assert_eq!([0, 1, 2].map(|row| one.get((0, row)).is_some()), [true, false, true]);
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
        let [idle, busy, huge] = caches(10_000, [8000, 12_000, u64::MAX]);
        assert_eq!([idle.bound(), huge.bound()], [8000, 10_000]);
        (0..20).for_each(|row| drop(want(&idle, row, 1000)));
        assert!(busy.insert_if_room((0, 0), 3000).is_none());
        (0..8).for_each(|row| drop(want(&busy, row, 1000)));
        assert_eq!(bytes(&idle) + bytes(&busy), 10_000);
        assert_eq!(bytes(&busy), 8000, "the idle one gave way");
        want(&huge, 0, 10_001);
        assert_eq!(bytes(&huge), 0);

        drop(idle);
        assert!(huge.insert_if_room((0, 1), 1000).is_some());
    }
}
