//! Grouping an order's rows by length. The terms are format-spec.md's.
//!
//! An epoch's positions are cut into *pools*. Each is sorted by length and cut into steps, which
//! are then shuffled. A state's position counts the rows that have been delivered.

mod pool;
mod rule;

use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

pub(crate) use pool::{Cut, Pool};
pub(crate) use rule::{Budget, Rule};

use super::{BlockOrder, Mode};
use crate::error::{Count, Error, Result};
use crate::random::{Purpose, Stream};
use crate::{memory, progress};
use pool::Entry;
use rule::Demand;

/// A pool has about this many steps. More would pad less, and vary less from epoch to epoch.
const POOL_STEPS: u64 = 128;
/// Under a budget each pool also gets a few steps to spare, which count for less in a larger one.
const BUDGET_POOL_STEPS: u64 = 256;
/// Sorting a row takes two entries, and its position before and after.
const BYTES_A_ROW: u64 = 48;

/// An order that is grouped by length, in any epoch.
pub(crate) struct Groups {
    lengths: Vec<u32>,
    mode: Mode,
    seed: u64,
    rule: Rule,
    /// The rows of an average step.
    pub(crate) step_rows: u64,
    pub(crate) pool_rows: u64,
    /// The steps of whole rounds in every epoch.
    pub(crate) steps: u64,
    /// Those of the last two epochs that were asked for. No lock is held, for the sake of `fork`.
    layouts: [ArcSwapOption<Layout>; 2],
}

/// The pools of one epoch, from its start or from a resume on.
pub(crate) struct Layout {
    pub(crate) epoch: u64,
    /// The position of its first step.
    pub(crate) start: u64,
    /// The cuts that the first pool had before a resume cut it again.
    earlier: Vec<Cut>,
    cuts: Vec<Cut>,
    /// The number of each cut's first step, and the number of steps in all.
    firsts: Vec<u64>,
    /// How many of the first cut's steps come before `start`.
    skipped: u64,
    /// The last two that were asked for.
    pools: [ArcSwapOption<Pool>; 2],
}

impl Layout {
    fn new(epoch: u64, start: u64, cuts: Vec<Cut>) -> Self {
        let mut firsts = vec![0];
        cuts.iter().for_each(|cut| firsts.push(firsts[firsts.len() - 1] + cut.steps));
        let (earlier, skipped, pools) = Default::default();
        Self { epoch, start, earlier, cuts, firsts, skipped, pools }
    }

    /// Its steps of whole rounds.
    pub(crate) fn steps(&self) -> u64 {
        self.firsts[self.cuts.len()] - self.skipped
    }

    /// What a state at this position must record: the cuts that have delivered a part of its pool.
    pub(crate) fn cuts_at(&self, position: u64) -> Vec<Cut> {
        let at = self.cuts.partition_point(|cut| cut.end <= position);
        let earlier = if at == 0 { &self.earlier[..] } else { &[] };
        let current = self.cuts.get(at).filter(|cut| cut.start < position);
        earlier.iter().chain(current).copied().collect()
    }
}

impl Groups {
    /// Every row must fit the rule's budget, which a weighted order cannot have.
    pub(crate) fn new(lengths: Vec<u32>, mode: Mode, seed: u64, rule: Rule) -> Result<Self> {
        let demand = rule.budget.map(|budget| Demand::new(&budget, &lengths)).transpose()?;
        let step_rows = rule.round * demand.as_ref().map_or(1, Demand::mean_batch_size);
        let pool_steps = if demand.is_some() { BUDGET_POOL_STEPS } else { POOL_STEPS };
        let (pool_rows, steps) = (step_rows.saturating_mul(pool_steps), lengths.len() as u64);
        let (steps, layouts) = (steps / rule.round, Default::default());
        let mut groups = Self { lengths, mode, seed, rule, step_rows, pool_rows, steps, layouts };
        let cuts = groups.cuts_from(0)?;
        require_room(cuts.iter().map(|cut| cut.end - cut.start).max().unwrap_or(0))?;
        if let Some(demand) = demand {
            groups.steps = if cuts.len() > 1 {
                demand.enough_steps(rule.round, cuts.len() as u64)
            } else {
                let mut sorted = groups.lengths.clone();
                sorted.sort_unstable_by(|a, b| b.cmp(a));
                rule.fill(steps, |row| sorted[row]).len() as u64
            };
        }
        Ok(groups)
    }

    fn rows(&self) -> u64 {
        self.lengths.len() as u64
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.rule.budget.is_some()
    }

    /// How many of the rows from `position` on fill no round. They make the epoch's last step.
    pub(crate) fn remainder(&self, position: u64) -> u64 {
        (self.rows() - position) % self.rule.round
    }

    /// The cut of whole rounds from `start` that reaches `end`, with a step for each round.
    fn cut(&self, start: u64, end: u64) -> Cut {
        let (rows, rule) = (self.rows(), self.rule);
        let end = start + (end - start).next_multiple_of(rule.round);
        let end = if end + rule.round > rows { rows } else { end };
        Cut { start, end, steps: (end - start) / rule.round, rule }
    }

    /// The pools from this position on. In block order each ends with its window, or sooner.
    fn cuts_from(&self, mut start: u64) -> Result<Vec<Cut>> {
        let (rows, mut cuts) = (self.rows(), Vec::new());
        let windows = match self.mode {
            Mode::Block(blocks) if rows > 0 => Some(BlockOrder::new(rows, blocks, 0, 0)),
            _ => None,
        };
        while start < rows {
            let limit = windows.as_ref().map_or(rows, |it| it.positions(it.window_at(start)).end);
            let is_last = (limit - start) / 2 < self.pool_rows;
            let cut = self.cut(start, if is_last { limit } else { start + self.pool_rows });
            memory::push(&mut cuts, cut, "the pools of rows", "raise block_rows or window")?;
            start = cut.end;
        }
        Ok(cuts)
    }

    /// A cut's rising `positions` sorted by length, and the rounds in each of its fewest steps.
    fn sort(&self, epoch: u64, cut: &Cut, positions: &[u64]) -> Result<(Vec<Entry>, Vec<u64>)> {
        let order = self.mode.order(self.rows(), self.seed, epoch);
        let mut entries = Vec::with_capacity(positions.len());
        for some in positions.chunks(1 << 12) {
            progress::check()?;
            let mut rows = some.to_vec();
            order.apply(&mut rows);
            entries
                .extend(rows.iter().zip(some).map(|(&row, &at)| (self.lengths[row as usize], at)));
        }
        let dropped = if cut.rule.drop { (cut.end - cut.start) % cut.rule.round } else { 0 };
        pool::sort(&mut entries[..positions.len() - dropped as usize])?;
        let sizes = cut.rule.fill(cut.rounds(), |at| entries[at].0);
        Ok((entries, sizes))
    }

    /// The same cut of these rising positions, with no more steps than it needs.
    fn tightened(&self, epoch: u64, cut: Cut, positions: impl Iterator<Item = u64>) -> Result<Cut> {
        if !self.has_budget() {
            return Ok(cut);
        }
        let (_, sizes) = self.sort(epoch, &cut, &Vec::from_iter(positions))?;
        Ok(Cut { steps: sizes.len() as u64, ..cut })
    }

    fn pool(&self, epoch: u64, cut: Cut, positions: &[u64]) -> Result<Pool> {
        let (sorted, sizes) = self.sort(epoch, &cut, positions)?;
        if !(sizes.len() as u64..=cut.rounds()).contains(&cut.steps) {
            return Err(changed_cuts());
        }
        let shuffle = (!matches!(self.mode, Mode::Sequential))
            .then(|| Stream::new(Purpose::Groups, &[self.seed, epoch, cut.start]));
        Ok(Pool::new(cut, &sorted, &sizes, shuffle))
    }

    /// The pool as the last of its cuts leaves it.
    fn replay(&self, epoch: u64, earlier: &[Cut], last: Cut) -> Result<Pool> {
        let mut pool: Option<Pool> = None;
        for &cut in earlier.iter().chain([&last]) {
            let positions = match pool {
                None => Vec::from_iter(cut.start..cut.end),
                Some(pool) => undelivered(&pool, &cut)?,
            };
            pool = Some(self.pool(epoch, cut, &positions)?);
        }
        pool.ok_or_else(changed_cuts)
    }

    /// An epoch from its start. Under a budget this looks at every row's length, since the steps
    /// that the epoch has to spare go to the pools that have rows for them.
    pub(crate) fn layout(&self, epoch: u64) -> Result<Arc<Layout>> {
        let slot = &self.layouts[epoch as usize % 2];
        if let Some(layout) = slot.load_full().filter(|layout| layout.epoch == epoch) {
            return Ok(layout);
        }
        let mut cuts = self.cuts_from(0)?;
        for cut in &mut cuts {
            *cut = self.tightened(epoch, *cut, cut.start..cut.end)?;
        }
        let mut spare = self.steps - cuts.iter().map(|cut| cut.steps).sum::<u64>();
        let mut open = Vec::from_iter(&mut cuts);
        while spare > 0 && !open.is_empty() {
            open.retain_mut(|cut| {
                let takes = spare > 0 && cut.steps < cut.rounds();
                (cut.steps, spare) = (cut.steps + u64::from(takes), spare - u64::from(takes));
                takes
            });
        }
        let layout = Arc::new(Layout::new(epoch, 0, cuts));
        slot.store(Some(layout.clone()));
        Ok(layout)
    }

    /// The rest of an epoch, after a state's position and cuts.
    pub(crate) fn resume(&self, epoch: u64, position: u64, saved: &[Cut]) -> Result<Layout> {
        let (mut earlier, mut cuts, mut skipped) = (saved.to_vec(), Vec::new(), 0);
        if let Some((&last, before)) = saved.split_last() {
            self.check(saved, position)?;
            let pool = self.replay(epoch, before, last)?;
            let delivered = pool.starts.binary_search(&((position - last.start) as usize));
            let delivered = delivered.map_err(|_| changed_cuts())?;
            if last.rule == self.rule {
                cuts.extend(earlier.pop());
                skipped = delivered as u64;
            } else {
                let cut = self.cut(position, last.end);
                cuts.push(self.tightened(epoch, cut, undelivered(&pool, &cut)?.into_iter())?);
            }
        }
        // A pool that an unbroken epoch has too keeps its spare steps.
        let later = self.cuts_from(cuts.first().map_or(position, |cut| cut.end))?;
        let unbroken = if later.is_empty() { None } else { Some(self.layout(epoch)?) };
        let unbroken = unbroken.as_ref().map_or(&[][..], |layout| &layout.cuts);
        for cut in later {
            cuts.push(match unbroken.binary_search_by_key(&cut.start, |cut| cut.start) {
                Ok(same) => unbroken[same],
                Err(_) => self.tightened(epoch, cut, cut.start..cut.end)?,
            });
        }
        Ok(Layout { earlier, skipped, ..Layout::new(epoch, position, cuts) })
    }

    /// Fails unless these cuts could be computed with, and lead to this position.
    fn check(&self, cuts: &[Cut], position: u64) -> Result<()> {
        let later = cuts[1..].iter().map(|cut| (cut.start, cut.end));
        for (cut, (start, end)) in cuts.iter().zip(later.chain([(position, self.rows())])) {
            if !(cut.rule.is_valid() && cut.start < start && start < cut.end && cut.end <= end)
                || cut.end < self.rows() && !(cut.end - cut.start).is_multiple_of(cut.rule.round)
            {
                return Err(changed_cuts());
            }
        }
        cuts.iter().try_for_each(|cut| require_room(cut.end - cut.start))
    }

    /// The pool of one of a layout's steps, and the state's positions before and after that step.
    pub(crate) fn step(&self, layout: &Layout, number: u64) -> Result<(Arc<Pool>, Range<u64>)> {
        let number = number + layout.skipped;
        let at = layout.firsts[..layout.cuts.len()].partition_point(|&first| first <= number) - 1;
        let (cut, slot) = (layout.cuts[at], &layout.pools[at % 2]);
        let pool = match slot.load_full().filter(|pool| pool.cut == cut) {
            Some(pool) => pool,
            None => {
                let earlier = if at == 0 { &layout.earlier[..] } else { &[] };
                let pool = Arc::new(self.replay(layout.epoch, earlier, cut)?);
                slot.store(Some(pool.clone()));
                pool
            }
        };
        let step = pool.step((number - layout.firsts[at]) as usize);
        Ok((pool, step))
    }
}

/// The rising positions of a cut that follows another of the same pool.
fn undelivered(pool: &Pool, cut: &Cut) -> Result<Vec<u64>> {
    require_room(cut.end - cut.start)?;
    let mut positions = pool.positions(&(cut.start..pool.cut.end)).to_vec();
    positions.sort_unstable();
    positions.extend(pool.cut.end..cut.end);
    Ok(positions)
}

fn require_room(rows: u64) -> Result<()> {
    let what = format!("sorting {} by length", Count(rows, "row"));
    memory::require(rows.saturating_mul(BYTES_A_ROW), what, "make the batches smaller")
}

pub(crate) fn changed_cuts() -> Error {
    Error::usage(
        "the saved state's cuts do not lead to its position, so it was changed after it was saved; \
         load it unchanged, or begin its epoch again with set_epoch",
    )
}
