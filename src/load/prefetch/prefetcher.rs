//! Following a strategy: moving from window to window, with the next one read in the background.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::route::is_streamed;
use super::strategy::{Fill, Finish, Memory, Strategy, choose};
use super::window::{Window, WindowId};
use super::workload::measure;
use crate::load::plan::{BatchPlan, Step};
use crate::memory::{memory_limit, memory_to_spare};
use crate::order::{BlockOrder, Blocks, Mode};
use crate::progress;
use crate::table::SlabPool;

/// One pass's reading ahead.
pub(in crate::load) struct Prefetcher {
    plan: Arc<BatchPlan>,
    strategy: Strategy,
    blocks: Blocks,
    /// Any epoch's order, since windows begin at the same positions in all.
    order: BlockOrder,
    pool: SlabPool,
    current: Mutex<Option<Arc<Window>>>,
}

impl Prefetcher {
    /// `None` if the plan's order gains nothing from reading ahead. Unless it `may_hold` windows in
    /// this process's memory, it reads them into the page cache.
    pub(in crate::load) fn new(plan: &Arc<BatchPlan>, may_hold: bool) -> Option<Self> {
        Self::within(plan, memory_limit, || if may_hold { memory_to_spare() } else { 0 })
    }

    /// Memory is slow to measure, so each figure is asked for only if it can matter.
    pub(super) fn within(
        plan: &Arc<BatchPlan>,
        limit: impl FnOnce() -> u64,
        spare: impl FnOnce() -> u64,
    ) -> Option<Self> {
        let (blocks, mut workload) = measure(plan)?;
        let order = BlockOrder::new(plan.dataset.rows, blocks, plan.seed, 0);
        let is_dealt = !workload.is_sequential && !workload.is_grouped;
        workload.is_streamed =
            is_streamed(plan, if is_dealt { order.shares(workload.ranks) } else { 1 });
        let limit = limit();
        let mut strategy = choose(&workload, &Memory { limit, spare: 0 })?;
        if strategy.finish == Finish::Evict || workload.is_streamed {
            strategy = choose(&workload, &Memory { limit, spare: spare() })?;
        }
        let (pool, current) = Default::default();
        Some(Self { plan: plan.clone(), strategy, blocks, order, pool, current })
    }

    /// The window in which a step begins, or its pool does, to be kept while its batch is made.
    /// `None` if a later step has already left that window, or the job was cancelled.
    ///
    /// All of it has been asked for by then: rows that were fetched one by one meanwhile would
    /// break its large reads into small ones.
    pub(in crate::load) fn enter(&self, step: &Step) -> Option<Arc<Window>> {
        let (epoch, position) = step.entry();
        let id = WindowId { epoch, number: self.order.window_at(position) };
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = current.as_ref().is_none_or(|window| window.id < id);
        let mut finished = None;
        if is_new {
            let next = current.as_ref().and_then(|window| window.next.get().cloned());
            let window = next.filter(|next| next.id == id);
            finished = current.replace(window.unwrap_or_else(|| self.window(id)));
        }
        // Its memory may be needed for the new one, so the batches that still use it end first.
        if let Some(finished) = finished.take_if(|_| self.strategy.fill == Fill::Hold) {
            while Arc::strong_count(&finished) > 1 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        let window = current.clone().filter(|window| window.id == id)?;
        drop((current, finished));
        // Where reads block, the reader threads start at once and share this window's. Otherwise they
        // start after it, since a small page cache must get this window before the next.
        let reads_block = self.strategy.fill != Fill::Prefetch;
        if is_new && reads_block {
            self.start_readers(&window);
        }
        while window.fill_next(self.strategy.max_rows) {
            progress::check().ok()?;
        }
        window.wait_until_filled();
        if is_new && !reads_block {
            self.start_readers(&window);
        }
        self.read_past_the_end(&window, step);
        Some(window)
    }

    /// A step may end in the next window, of which only a part may have been asked for.
    fn read_past_the_end(&self, window: &Window, step: &Step) {
        let BatchPlan { dataset, mode, seed, .. } = &*self.plan;
        let is_past = |&position: &u64| self.order.window_at(position) > window.id.number;
        if (step.group.is_some() || is_past(&(step.span.end - 1)))
            && window.next.get().is_none_or(|next| !next.is_warm)
        {
            let (mut rows, _) = self.plan.positions(step);
            rows.retain(|position| is_past(position) && *position < dataset.rows);
            mode.order(dataset.rows, *seed, window.id.epoch).apply(&mut rows);
            rows.into_iter().for_each(|row| window.read_into_page_cache(&(row..row + 1)));
        }
    }

    fn window(&self, id: WindowId) -> Arc<Window> {
        let BatchPlan { dataset, seed, steps, mode, .. } = &*self.plan;
        let order = BlockOrder::new(dataset.rows, self.blocks, *seed, id.epoch);
        let runs = match mode {
            Mode::Sequential => {
                let (rows, step) = (order.positions(id.number), self.blocks.block_rows);
                rows.clone().step_by(step as usize).map(|at| at..rows.end.min(at + step)).collect()
            }
            // Rows are sorted across ranks, so a rank may get any of the window's.
            _ if self.plan.grouping.is_some() => order.runs(id.number, 0, 1),
            _ => order.runs(id.number, steps.rank, steps.world_size),
        };
        Arc::new(Window::new(dataset, self.strategy, id, runs, &self.pool))
    }

    /// The window after this one, unless the pass ends with it.
    fn after(&self, WindowId { epoch, number }: WindowId) -> Option<WindowId> {
        if number + 1 < self.order.windows() {
            return Some(WindowId { epoch, number: number + 1 });
        }
        let goes_on = self.plan.epochs.is_none_or(|epochs| epoch % epochs + 1 < epochs);
        goes_on.then_some(WindowId { epoch: epoch.wrapping_add(1), number: 0 })
    }

    /// Starts threads that fill this window, and as much of the next as there is room for.
    /// They end by themselves once that is done or the windows are dropped.
    fn start_readers(&self, window: &Arc<Window>) {
        let next = self.after(window.id).map(|id| window.next.get_or_init(|| self.window(id)));
        if window.is_warm && next.is_none_or(|next| next.is_warm) {
            return;
        }
        let Strategy { max_rows, readers, verify_ahead, .. } = self.strategy;
        let windows = [
            (Arc::downgrade(window), max_rows),
            (next.map_or_else(Weak::new, Arc::downgrade), max_rows.saturating_sub(window.rows)),
        ];
        for reader in 0..readers {
            let windows = windows.clone();
            let read = move || {
                let run_all = |step: fn(&Window, u64) -> bool| {
                    for (window, max_rows) in &windows {
                        while window.upgrade().is_some_and(|window| step(&window, *max_rows)) {}
                    }
                };
                run_all(Window::fill_next);
                if verify_ahead && reader == 0 {
                    run_all(Window::verify_next);
                }
            };
            // If the system refuses a thread, each window is read when it is entered.
            let _ = std::thread::Builder::new().name("rowmap-readahead".into()).spawn(read);
        }
    }
}
