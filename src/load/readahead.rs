//! In block order the future is known, so a thread asks for the coming window and lets the
//! finished one go.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::plan::Plan;
use crate::order::{BlockOrder, Blocks, Mode};
use crate::store::{Advice, memory_limit};

/// An epoch, and the number of a window in it.
type Window = (u64, u64);

pub(super) struct Readahead {
    /// Any epoch's order, since windows begin at the same positions in all.
    order: BlockOrder,
    current: Option<Window>,
    sender: Option<Sender<Window>>,
    process: u32,
}

impl Readahead {
    pub(super) fn start(plan: &Arc<Plan>, epoch: u64, position: u64) -> Option<Self> {
        let Mode::Block(blocks) = plan.mode else { return None };
        let order = BlockOrder::new(plan.dataset.rows, blocks, plan.seed, epoch);
        let (sender, receiver) = mpsc::channel();
        let plan = plan.clone();
        std::thread::Builder::new()
            .name("rowmap-readahead".into())
            .spawn(move || serve(&plan, blocks, &receiver))
            .ok()?;
        let mut readahead =
            Self { order, current: None, sender: Some(sender), process: std::process::id() };
        readahead.reached(epoch, position);
        Some(readahead)
    }

    /// Says which position the consumer is about to take.
    pub(super) fn reached(&mut self, epoch: u64, position: u64) {
        let window = (epoch, self.order.window_at(position));
        if self.current.replace(window) != Some(window)
            && let Some(sender) = &self.sender
        {
            let _ = sender.send(window);
        }
    }
}

impl Drop for Readahead {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // In a forked child the channel's lock may be held for ever.
            std::mem::forget(self.sender.take());
        }
    }
}

fn serve(plan: &Plan, blocks: Blocks, reached: &mpsc::Receiver<Window>) {
    let dataset = &plan.dataset;
    let order = |epoch| BlockOrder::new(dataset.rows, blocks, plan.seed, epoch);
    let advise = |(epoch, window): Window, advice| {
        let mut runs = order(epoch).runs(window, plan.steps.rank, plan.steps.world_size);
        runs.sort_unstable_by_key(|rows| rows.start);
        for rows in runs {
            // A damaged shard is reported when its rows are read.
            (0..dataset.columns.len())
                .for_each(|column| drop(dataset.advise(column, rows.clone(), advice)));
        }
    };
    // Data that fits in memory is worth keeping for the next epoch.
    let release = dataset.row_bytes() * dataset.rows as f64 > memory_limit() as f64 / 2.0;
    let mut held: Vec<Window> = Vec::new();
    while let Ok(window) = reached.recv() {
        let (epoch, window) = reached.try_iter().last().unwrap_or(window);
        let wanted: Vec<Window> = (window..order(epoch).windows().min(window + 2))
            .map(|window| (epoch, window))
            .collect();
        held.iter()
            .filter(|old| release && !wanted.contains(old))
            .for_each(|&old| advise(old, Advice::Finished));
        wanted
            .iter()
            .filter(|new| !held.contains(new))
            .for_each(|&new| advise(new, Advice::Coming));
        held = wanted;
    }
}
