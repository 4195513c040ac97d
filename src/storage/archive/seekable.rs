//! Reading a compressed stream at any offset, in bounded memory.
//!
//! A block is decoded from the nearest place before it at which a decoder stands: one that a reader
//! has left, or a *checkpoint*, which is a copy of a decoder's state. Recent blocks are cached.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use bytes::Bytes;

use crate::storage::compression::Decoder;
use crate::storage::reader::as_damage;
use crate::threads::PerProcess;
use crate::{memory, progress};

pub(super) const BLOCK_BYTES: u64 = 256 << 10;
const MIN_CACHE_BYTES: u64 = 16 << 20;
/// When reads are so scattered that the stream is decoded again and again, its cache grows by this
/// factor and its checkpoints double. These are how many times over it must have been decoded for
/// each step. An ingest in order takes about three.
const CACHE_GROWTH: u64 = 4;
const PASSES_BEFORE_GROWTH: [u64; 3] = [5, 8, 11];
pub(super) const MAX_CACHE_BYTES: u64 =
    MIN_CACHE_BYTES * CACHE_GROWTH.pow(PASSES_BEFORE_GROWTH.len() as u32);
/// Each thread, and each column of a Parquet file, may be reading at a place of its own.
const MAX_IDLE_DECODERS: usize = 256;
/// How many streams a thread keeps open: one of images and one of masks, say.
const STREAMS_PER_THREAD: usize = 2;

/// A decoder, at some place in its output.
pub(super) trait Stream: Read + Send {
    /// A copy that goes on from the same place, if this decoder can be copied.
    fn checkpoint(&self) -> Option<Box<dyn Stream>> {
        None
    }
}

impl Stream for Decoder {}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Seekable {
    start: Box<dyn Fn() -> io::Result<Box<dyn Stream>> + Send + Sync>,
    /// Its length, or more.
    len: u64,
    /// Held while new blocks are decoded, so that other threads wait for the checkpoints.
    frontier: Mutex<()>,
    state: Mutex<State>,
}

/// Places are the numbers of blocks.
#[derive(Default)]
struct State {
    cache: HashMap<u64, Bytes>,
    oldest_first: VecDeque<u64>,
    cache_bytes: u64,
    /// How many steps of growth it has taken.
    growths: usize,
    /// At multiples of `spacing`.
    checkpoints: BTreeMap<u64, Box<dyn Stream>>,
    max_checkpoints: usize,
    spacing: u64,
    idle: VecDeque<(u64, Box<dyn Stream>)>,
    /// The first block that has never been decoded, and whether the stream ends before it.
    reached: u64,
    has_ended: bool,
    /// How many blocks have been decoded, each time counted.
    decoded: u64,
}

impl Seekable {
    /// `start` makes a decoder at the stream's start. With more checkpoints, a seek decodes less.
    pub(super) fn new(
        start: impl Fn() -> io::Result<Box<dyn Stream>> + Send + Sync + 'static,
        len: u64,
        max_checkpoints: usize,
    ) -> Self {
        let state =
            State { cache_bytes: MIN_CACHE_BYTES, max_checkpoints, spacing: 1, ..State::default() }
                .into();
        Self { start: Box::new(start), len, frontier: Mutex::new(()), state }
    }

    /// A block's bytes. The last is short, and any after it are empty.
    pub(super) fn block(&self, number: u64) -> io::Result<Bytes> {
        let is_new = number >= lock(&self.state).reached;
        let _frontier = is_new.then(|| lock(&self.frontier));
        let mut state = lock(&self.state);
        if let Some(block) = state.cache.get(&number) {
            return Ok(block.clone());
        } else if state.has_ended && number >= state.reached {
            return Ok(Bytes::new());
        }
        let nearest = state.nearest_decoder(number);
        drop(state);
        let (mut at, mut decoder) = match nearest {
            Some(nearest) => nearest,
            None => (0, (self.start)().map_err(as_damage)?),
        };
        loop {
            progress::check_io()?;
            let mut block = Vec::with_capacity(self.len.min(BLOCK_BYTES) as usize);
            (&mut decoder).take(BLOCK_BYTES).read_to_end(&mut block).map_err(as_damage)?;
            let (block, mut state) = (Bytes::from(block), lock(&self.state));
            state.add_block(at, block.clone());
            if (block.len() as u64) < BLOCK_BYTES {
                state.has_ended = true;
                return Ok(if at == number { block } else { Bytes::new() });
            }
            at += 1;
            state.add_checkpoint(at, &*decoder);
            if at > number {
                state.add_idle(at, decoder);
                return Ok(block);
            }
        }
    }
}

impl State {
    /// The decoder that stands nearest before block `number`, with its place.
    fn nearest_decoder(&mut self, number: u64) -> Option<(u64, Box<dyn Stream>)> {
        let checkpoint = self.checkpoints.range(..=number).next_back();
        let least = checkpoint.map_or(0, |(&at, _)| at);
        let usable = (0..self.idle.len()).filter(|&it| (least..=number).contains(&self.idle[it].0));
        let Some(best) = usable.max_by_key(|&it| self.idle[it].0) else {
            return Some((least, checkpoint?.1.checkpoint()?));
        };
        // One that stands before the block is another reader's, who will want it again.
        let (at, decoder) = &self.idle[best];
        let copy = (*at < number).then(|| Some((*at, decoder.checkpoint()?))).flatten();
        copy.or_else(|| self.idle.remove(best))
    }

    fn grow_if_scattered(&mut self) {
        let Some(&passes) = PASSES_BEFORE_GROWTH.get(self.growths) else { return };
        // Without checkpoints each miss starts again from the beginning, so no step waits.
        let passes = if self.checkpoints.is_empty() { 1 } else { passes };
        if self.decoded <= self.reached * passes {
            return;
        }
        self.growths += 1;
        if memory::has_room(self.cache_bytes * CACHE_GROWTH * 2) {
            self.cache_bytes *= CACHE_GROWTH;
            self.max_checkpoints *= 2;
            self.spacing = self.spacing.div_ceil(2);
        }
    }

    fn add_block(&mut self, number: u64, block: Bytes) {
        (self.reached, self.decoded) = (self.reached.max(number + 1), self.decoded + 1);
        self.grow_if_scattered();
        if self.cache.insert(number, block).is_none() {
            self.oldest_first.push_back(number);
        }
        if self.cache.len() as u64 > self.cache_bytes / BLOCK_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.cache.remove(&oldest);
        }
    }

    fn add_checkpoint(&mut self, at: u64, decoder: &dyn Stream) {
        let is_due = at.is_multiple_of(self.spacing) && !self.checkpoints.contains_key(&at);
        if is_due && self.max_checkpoints > 0 {
            self.checkpoints.extend(decoder.checkpoint().map(|copy| (at, copy)));
        }
        if self.checkpoints.len() > self.max_checkpoints {
            self.spacing *= 2;
            self.checkpoints.retain(|at, _| at.is_multiple_of(self.spacing));
        }
    }

    fn add_idle(&mut self, at: u64, decoder: Box<dyn Stream>) {
        if self.idle.len() == MAX_IDLE_DECODERS {
            self.idle.pop_front();
        }
        self.idle.push_back((at, decoder));
    }
}

/// The streams that each thread has used last, the latest first.
fn retained() -> MutexGuard<'static, HashMap<ThreadId, Vec<Arc<Seekable>>>> {
    static RETAINED: PerProcess<Mutex<HashMap<ThreadId, Vec<Arc<Seekable>>>>> = PerProcess::new();
    lock(RETAINED.get_or_init(Mutex::default))
}

/// Keeps a stream alive between the members or spans that this thread reads from it.
pub(super) fn retain(stream: &Arc<Seekable>) {
    let mut retained = retained();
    let own = retained.entry(thread::current().id()).or_default();
    own.retain(|other| !Arc::ptr_eq(other, stream));
    own.insert(0, stream.clone());
    own.truncate(STREAMS_PER_THREAD);
}

pub(super) fn release_all() {
    retained().clear();
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;

    const BLOCKS: u64 = 400;

    /// Each block is filled with the low byte of its number.
    #[derive(Clone)]
    struct Counted {
        position: u64,
        can_copy: bool,
        decoded: Arc<AtomicU64>,
    }

    impl Read for Counted {
        fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
            let (block, done) = (self.position / BLOCK_BYTES, self.position % BLOCK_BYTES);
            let len =
                if block < BLOCKS { bytes.len().min((BLOCK_BYTES - done) as usize) } else { 0 };
            bytes[..len].fill(block as u8);
            self.position += len as u64;
            self.decoded.fetch_add(len as u64, Relaxed);
            Ok(len)
        }
    }

    impl Stream for Counted {
        fn checkpoint(&self) -> Option<Box<dyn Stream>> {
            self.can_copy.then(|| Box::new(self.clone()) as _)
        }
    }

    /// How many times over the stream is decoded for these reads, and how often its cache grew.
    fn cost(can_copy: bool, checkpoints: usize, reads: impl Iterator<Item = u64>) -> (u64, usize) {
        let first = Counted { position: 0, can_copy, decoded: Arc::default() };
        let decoded = first.decoded.clone();
        let stream = Seekable::new(move || Ok(Box::new(first.clone())), u64::MAX, checkpoints);
        assert!(stream.block(BLOCKS + 1).unwrap().is_empty());
        for number in reads {
            assert_eq!(stream.block(number).unwrap()[9], number as u8);
        }
        let state = lock(&stream.state);
        assert!(state.checkpoints.len() <= checkpoints << state.growths);
        (decoded.load(Relaxed).div_ceil(BLOCKS * BLOCK_BYTES), state.growths)
    }

    #[test]
    fn any_order_of_reads_decodes_a_stream_a_few_times() {
        let scattered = || (0..BLOCKS).map(|it| it * 151 % BLOCKS);
        let four_readers = (0..BLOCKS).map(|it| it % 4 * 100 + it / 4);
        assert_eq!(cost(true, 4096, scattered()), (2, 0));
        assert!(matches!(cost(true, 8, four_readers), (..=3, 0)));
        assert!(cost(true, 8, scattered()).0 <= 9);
        assert!(cost(false, 8, scattered()).0 <= 3);
    }

    #[test]
    fn the_cache_grows_only_as_far_as_the_reads_are_scattered() {
        // Folders of small files, each folder in an order of its own.
        let folders = |blocks: u64| {
            (0..BLOCKS * 20).map(move |it| it / (blocks * 20) * blocks + it * 37 % blocks)
        };
        assert_eq!(cost(true, 64, folders(50)).1, 0);
        assert_eq!(cost(true, 64, folders(200)).1, 1);
    }
}
