//! Reading ahead in each source of a mixture, within one budget of memory.

use std::sync::{Arc, OnceLock};

use super::fetcher::Fetcher;
use super::prefetcher::Prefetcher;
use super::workload::measure;
use crate::error::Result;
use crate::load::plan::{BatchPlan, Step};
use crate::memory::memory_limit;

struct Source {
    plan: Arc<BatchPlan>,
    /// The memory that it may count on.
    limit: u64,
    /// Made when the source is first drawn from.
    prefetcher: OnceLock<Option<Prefetcher>>,
    fetcher: OnceLock<Option<Fetcher>>,
}

/// One pass's reading ahead. It holds no window itself, since a gather looks in only one.
pub(in crate::load) struct SourcePrefetchers(Vec<Source>);

impl SourcePrefetchers {
    /// `None` if no source's order gains from reading ahead.
    pub(in crate::load) fn new(plans: &[Arc<BatchPlan>]) -> Option<Self> {
        let sizes = plans.iter().map(|plan| match measure(plan) {
            Some((_, work)) => (work.window.resident(), work.epoch.resident()),
            None => (0.0, 0.0),
        });
        let (windows, epochs): (Vec<f64>, Vec<f64>) = sizes.unzip();
        let [all_windows, all_epochs] = [&windows, &epochs].map(|it| it.iter().sum::<f64>());
        let is_remote =
            |plan: &Arc<BatchPlan>| plan.dataset.sum_over_tables(|it| it.is_remote.into()) > 0.0;
        if all_windows == 0.0 && !plans.iter().any(is_remote) {
            return None;
        }
        // Divided by the sources' sizes, the memory has room for each if it has for all. Otherwise
        // it is their windows that need it.
        let limit = memory_limit() as f64;
        let source = |(at, plan): (usize, &Arc<BatchPlan>)| {
            let share = if all_epochs < limit {
                epochs[at] / all_epochs
            } else {
                windows[at] / all_windows
            };
            Source {
                plan: plan.clone(),
                limit: (limit * share) as u64,
                prefetcher: OnceLock::new(),
                fetcher: OnceLock::new(),
            }
        };
        Some(Self(plans.iter().enumerate().map(source).collect()))
    }

    /// Reads the window of one source that has this position, and starts on the next.
    pub(in crate::load) fn enter(&self, source: usize, epoch: u64, position: u64) -> Result<()> {
        let Source { plan, limit, prefetcher, fetcher } = &self.0[source];
        let mut is_first = false;
        let fetcher = fetcher.get_or_init(|| {
            is_first = true;
            let size = |plan: &BatchPlan| plan.dataset.rows as f64 * plan.dataset.row_bytes();
            let all = self.0.iter().map(|source| size(&source.plan)).sum::<f64>();
            Fetcher::new(plan, (epoch, position), size(plan) / all)
        });
        if let Some(fetcher) = fetcher
            && fetcher.enter((epoch, position), is_first)?.is_some()
        {
            return Ok(());
        }
        if let Some(it) = prefetcher.get_or_init(|| Prefetcher::within(plan, || *limit, || 0)) {
            it.enter(&Step { epoch, span: position..position + 1, group: None });
        }
        Ok(())
    }
}
