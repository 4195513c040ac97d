//! In block order and in sequential order the future is known. So a pass asks for the coming
//! window of rows and lets the finished one go. If the rows will not stay in the page cache until
//! the next epoch, it holds each window itself.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, Weak};
use std::time::Duration;

use super::footprint::Footprint;
use super::plan::BatchPlan;
use crate::order::{BlockOrder, Blocks, Mode};
use crate::store::{Advice, Held, Holder, Spares, memory_limit, memory_to_spare};

/// Smaller blocks, or windows of fewer steps, gain nothing over asking for each batch's rows.
const MIN_BLOCK_BYTES: f64 = 16384.0;
const MIN_WINDOW_STEPS: u64 = 4;
/// A window of more blocks than this would itself take too much memory to list.
const MAX_BLOCKS: u64 = 1 << 18;
/// A sequential pass reads windows of this many blocks of this size.
const SEQUENTIAL: (u64, f64) = (4, (8 << 20) as f64);
/// A window counts as warm if this many of its blocks are.
const WARM_SAMPLES: usize = 16;
/// Populating and holding wait for each read, so it takes several threads to keep the disk busy.
const READERS: usize = 4;

/// An epoch, and the number of a window in it.
type Number = (u64, u64);

/// One pass's reading ahead.
pub(super) struct Readahead {
    plan: Arc<BatchPlan>,
    blocks: Blocks,
    /// Any epoch's order, since windows begin at the same positions in all.
    order: BlockOrder,
    /// How many rows may be in memory at once.
    room: u64,
    /// What to say of a coming window, and of a finished one.
    advice: (Advice<'static>, Option<Advice<'static>>),
    /// Set if windows are read into the pass's own memory.
    memory: Option<Spares>,
    current: Mutex<Option<Arc<Window>>>,
}

/// The rows that this rank draws from in one window. They are let go when it is dropped.
pub(super) struct Window {
    plan: Arc<BatchPlan>,
    number: Number,
    /// In rising order.
    runs: Vec<Range<u64>>,
    rows: u64,
    is_warm: bool,
    /// How many of the runs have been asked for, and how many have been prepared.
    asked: AtomicUsize,
    prepared: AtomicUsize,
    /// Shared by the threads that are asking for a run.
    asking: RwLock<()>,
    holder: Option<Holder>,
    held: OnceLock<Arc<Held>>,
    on_finish: Option<Advice<'static>>,
    next: OnceLock<Arc<Window>>,
}

/// The memory that rows take. Those of Parquet are there twice: compressed, and decoded.
fn in_memory(rows: &Footprint) -> f64 {
    rows.mapped + 2.0 * rows.decoded
}

/// The bytes in which a rank may hold windows of this size itself, if it should.
fn room_to_hold(plan: &BatchPlan, window: f64) -> Option<f64> {
    let mut bound = f64::MAX;
    plan.dataset.stores(&mut |store| bound = bound.min(store.holding_bound() as f64));
    // Slabs are not filled to the brim, and the other ranks may all be on this machine.
    let free = 0.95 * memory_to_spare() as f64 / plan.steps.world_size as f64;
    // Under a lower bound, the page cache would read more of the next window ahead.
    (window <= free && 2.0 * window <= bound).then(|| free.min(bound))
}

impl Readahead {
    pub(super) fn new(plan: &Arc<BatchPlan>) -> Option<Self> {
        let BatchPlan { dataset, steps, mode, seed, .. } = &**plan;
        let (row_bytes, is_sequential) = (dataset.row_bytes(), matches!(mode, Mode::Sequential));
        let blocks = match *mode {
            Mode::Block(blocks) => blocks,
            Mode::Sequential => Blocks {
                window: SEQUENTIAL.0,
                block_rows: (SEQUENTIAL.1 / row_bytes).ceil() as u64,
            },
            Mode::Shuffled | Mode::Weighted(_) => return None,
        };
        let order = BlockOrder::new(dataset.rows, blocks, *seed, 0);
        let hands = order.widest_window().0;
        let rows = dataset.rows.min(hands * blocks.block_rows);
        if row_bytes * (rows.min(blocks.block_rows) as f64) < MIN_BLOCK_BYTES
            || rows < MIN_WINDOW_STEPS * steps.stride()
            || hands > MAX_BLOCKS
        {
            return None;
        }
        let (window, all) = (dataset.footprint(rows, hands), dataset.footprint(dataset.rows, 1));
        // A view that scatters its rows is read like a shuffle.
        if is_sequential && in_memory(&window) > 8.0 * row_bytes * rows as f64 {
            return None;
        }
        let memory = 0.75 * memory_limit() as f64;
        let fits = in_memory(&all) <= memory;
        let is_shared = is_sequential || !hands.is_multiple_of(steps.world_size);
        let reads_all = (is_shared || steps.world_size == 1)
            && all.mapped + all.decoded >= 0.95 * dataset.sum_of_stores(|it| it.decoded_bytes);
        let on_approach = if fits && reads_all { Advice::Populate } else { Advice::Prefetch };
        // What fits is worth keeping for the next epoch, and what is shared for a slower rank.
        let on_finish = match fits || (is_shared && steps.world_size > 1) {
            true => (all.decoded > 0.0).then_some(Advice::DropDecoded),
            false => Some(Advice::Evict),
        };
        let each = in_memory(&window) / rows as f64;
        let own = matches!(on_finish, Some(Advice::Evict))
            .then(|| room_to_hold(plan, each * (order.widest_window().1 / steps.world_size) as f64))
            .flatten();
        let room = if fits { u64::MAX } else { (own.unwrap_or(memory) / each) as u64 };
        let (plan, current, memory) =
            (plan.clone(), Mutex::default(), own.map(|_| Spares::default()));
        Some(Self { plan, blocks, order, room, advice: (on_approach, on_finish), memory, current })
    }

    /// The window of the step that begins at `position`, to be held while its batch is made.
    ///
    /// All of it has been asked for by then: rows that were fetched one by one meanwhile would
    /// break its large reads into small ones.
    pub(super) fn enter(&self, epoch: u64, position: u64) -> Option<Arc<Window>> {
        let number = (epoch, self.order.window_at(position));
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = current.as_ref().is_none_or(|window| window.number < number);
        let mut finished = None;
        if is_new {
            let next = current.as_ref().and_then(|window| window.next.get().cloned());
            let window = next.filter(|next| next.number == number);
            finished = current.replace(window.unwrap_or_else(|| self.window(number)));
        }
        // Its memory may be needed for the new one, so the batches that still use it end first.
        if let Some(finished) = finished.take_if(|_| self.memory.is_some()) {
            while Arc::strong_count(&finished) > 1 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        let window = current.clone().filter(|window| window.number == number)?;
        drop((current, finished));
        // Where the page cache is short, the next window must wait until this one has been asked for.
        let waits = self.memory.is_some() || matches!(self.advice.0, Advice::Populate);
        if is_new && waits {
            self.look_ahead(&window, READERS);
        }
        while window.step(self.advice.0, self.room) {}
        window.wait_for_askers();
        if is_new && !waits {
            self.look_ahead(&window, 1);
        }
        self.ask_past_the_end(&window, position);
        Some(window)
    }

    /// A step may end in the next window, of which only a part may have been asked for.
    fn ask_past_the_end(&self, window: &Window, position: u64) {
        let BatchPlan { dataset, steps, mode, seed, .. } = &*self.plan;
        let is_past = |&position: &u64| self.order.window_at(position) > window.number.1;
        if is_past(&(position + steps.stride() - 1))
            && window.next.get().is_none_or(|next| !next.is_warm)
        {
            let mut rows = steps.positions(position);
            rows.retain(|position| is_past(position) && *position < dataset.rows);
            mode.order(dataset.rows, *seed, window.number.0).apply(&mut rows);
            rows.into_iter().for_each(|row| window.advise(&(row..row + 1), self.advice.0));
        }
    }

    fn window(&self, number @ (epoch, window): Number) -> Arc<Window> {
        let BatchPlan { dataset, seed, steps, mode, .. } = &*self.plan;
        let order = BlockOrder::new(dataset.rows, self.blocks, *seed, epoch);
        let mut runs = match mode {
            Mode::Sequential => {
                let (rows, step) = (order.positions(window), self.blocks.block_rows);
                rows.clone().step_by(step as usize).map(|at| at..rows.end.min(at + step)).collect()
            }
            _ => order.runs(window, steps.rank, steps.world_size),
        };
        runs.sort_unstable_by_key(|rows| rows.start);
        let rows = runs.iter().map(|rows| rows.end - rows.start).sum();
        let is_warm = |rows: &Range<u64>| {
            let row = rows.start.midpoint(rows.end);
            (0..dataset.columns.len()).all(|column| {
                let run = dataset.run(column, row..row + 1);
                run.is_some_and(|run| run.store.is_warm(run.column, run.rows.start).unwrap_or(true))
            })
        };
        let is_warm = runs.iter().step_by(runs.len().div_ceil(WARM_SAMPLES).max(1)).all(is_warm);
        let (asked, prepared, asking, held, next) = Default::default();
        let (plan, on_finish) = (self.plan.clone(), self.advice.1);
        Arc::new(Window {
            plan,
            number,
            runs,
            rows,
            is_warm,
            asked,
            prepared,
            asking,
            holder: self.memory.as_ref().filter(|_| !is_warm).map(Spares::holder),
            held,
            on_finish,
            next,
        })
    }

    /// Starts threads that ask for this window and as much of the next as there is room for, and
    /// check or decode both. They end by themselves once the windows are dropped.
    fn look_ahead(&self, window: &Arc<Window>, readers: usize) {
        let (epoch, after) = (window.number.0, window.number.1 + 1);
        let goes_on = self.plan.epochs.is_none_or(|epochs| epoch % epochs + 1 < epochs);
        let next = match after < self.order.windows() {
            true => Some((epoch, after)),
            false => goes_on.then_some((epoch.wrapping_add(1), 0)),
        };
        let next = next.map(|number| window.next.get_or_init(|| self.window(number)));
        if window.is_warm && next.is_none_or(|next| next.is_warm) {
            return;
        }
        let next = next.map_or_else(Weak::new, Arc::downgrade);
        let spare = self.room.saturating_sub(window.rows);
        let own = Arc::downgrade(window);
        let both = |advice| [(own.clone(), advice, self.room), (next.clone(), advice, spare)];
        for reader in 0..readers {
            let mut jobs = Vec::from(both(self.advice.0));
            if self.plan.threads > 1 && reader == 0 && self.memory.is_none() {
                jobs.extend(both(Advice::VerifyAhead));
            }
            // If the system refuses a thread, each window is read when it is entered.
            let _ = std::thread::Builder::new().name("rowmap-readahead".into()).spawn(move || {
                for (window, advice, room) in jobs {
                    while window.upgrade().is_some_and(|window| window.step(advice, room)) {}
                }
            });
        }
    }
}

impl Window {
    /// The rows that it holds itself. It must have been entered.
    pub(super) fn held(&self) -> Option<&Arc<Held>> {
        self.holder.as_ref().map(|holder| self.held.get_or_init(|| Arc::new(holder.finish())))
    }

    fn advise(&self, rows: &Range<u64>, advice: Advice<'_>) {
        for column in 0..self.plan.dataset.columns.len() {
            // A damaged shard is reported when its rows are read.
            let _ = self.plan.dataset.advise(column, rows.clone(), advice);
        }
    }

    /// Gives this advice on the next run that needs it, if that is among the first `room` rows.
    fn step(&self, advice: Advice<'_>, room: u64) -> bool {
        if self.is_warm {
            return false;
        }
        let (done, _asking) = if matches!(advice, Advice::VerifyAhead) {
            self.wait_for_askers();
            (&self.prepared, None)
        } else {
            (&self.asked, Some(self.asking.read()))
        };
        let share = (room as f64 / self.rows as f64).min(1.0);
        let end = (self.runs.len() as f64 * share) as usize;
        let at = done.fetch_update(Relaxed, Relaxed, |at| (at < end).then_some(at + 1));
        // A sweep's readers work far apart, or they would all wait for and check one page.
        let stretch = if matches!(advice, Advice::Populate) { end / READERS } else { 0 };
        let run =
            |at| if at < stretch * READERS { at % READERS * stretch + at / READERS } else { at };
        let advice = self.holder.as_ref().map_or(advice, Advice::Hold);
        at.map(|at| self.advise(&self.runs[run(at)], advice)).is_ok()
    }

    /// Touching a run that another thread is about to ask for would read all around it.
    fn wait_for_askers(&self) {
        drop((!self.is_warm).then(|| self.asking.write()));
    }

    fn overlaps(&self, rows: &Range<u64>) -> bool {
        let first = self.runs.partition_point(|run| run.end <= rows.start);
        self.runs.get(first).is_some_and(|run| run.start < rows.end)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let Some(on_finish) = self.on_finish else { return };
        // The next epoch's first window may have some of the same rows.
        let is_finished = |rows: &&Range<u64>| !self.next.get().is_some_and(|it| it.overlaps(rows));
        self.runs.iter().filter(is_finished).for_each(|rows| self.advise(rows, on_finish));
    }
}
